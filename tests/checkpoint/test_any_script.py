"""Draws training scripts at random. Each ends as stock `fit` does, or else warns, and never both.

REPRISE_DRAWS sets how many, or with two numbers, as in 100:200, which.
"""

import itertools
import os
import random

import keras
import numpy as np
import pytest
from backends import BACKEND, HAS_STEPS_PER_EXECUTION, HAS_TORCH, tf
from keras import callbacks as stock
from keras import layers, optimizers
from scripts import ARRAYS, STEPS, Log, NoisyBatches, X, Y, data_loader, launch, same

from reprise.callbacks import Diagnostics
from reprise.checkpoint import fits

DRAWS = range(*map(int, os.environ.get("REPRISE_DRAWS", "10").split(":")))


def unbuilt():
    return keras.Sequential([layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(1)])


def functional():
    inputs = keras.Input((4,))
    return keras.Model(inputs, layers.Dense(1)(layers.GaussianNoise(0.1)(layers.Dense(3, "tanh")(inputs))))


def stateful():
    rnn = layers.SimpleRNN(2, stateful=True, unroll=True)
    return keras.Sequential([keras.Input((4,), batch_size=8), layers.Reshape((1, 4)), rnn, layers.Dense(1)])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.parts = {"first": layers.Dense(3), "last": layers.Dense(1)}
        self.seeds = keras.random.SeedGenerator()

    def call(self, x, training=False):
        noise = keras.random.normal((3,), seed=self.seeds) if training else 0
        return self.parts["last"](self.parts["first"](x) + 0.1 * noise)


def generator():
    batches = (np.random.default_rng(step).choice(len(X), 8) for step in itertools.count())
    return {"x": ((X[rows], Y[rows]) for rows in batches), "steps_per_epoch": STEPS}


def shuffled_rows():
    return tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(20)


def with_python_map():
    rng = np.random.default_rng(0)

    @tf.autograph.experimental.do_not_convert
    def add_noise(x, y):
        noise = tf.numpy_function(lambda: rng.normal(0, 0.1, 4).astype(np.float32), [], tf.float32)
        return x + tf.ensure_shape(noise, [4]), y

    return {"x": shuffled_rows().map(add_noise).batch(8).prefetch(2)}


class WarmUp(stock.Callback):
    def __init__(self):
        super().__init__()
        self.rng = random.Random(0)

    def on_train_begin(self, logs=None):
        self.steps = 0

    def on_train_batch_begin(self, batch, logs=None):
        self.steps += 1
        self.model.optimizer.learning_rate = (self.steps + self.rng.random()) / 300


def hidden_counter():
    """State that nothing can reach. It changes the weights themselves, so that no optimizer can hide that."""
    steps = itertools.count(1)

    def nudge(batch, logs):
        bias = callback.model.layers[-1].bias
        bias.assign(bias + next(steps) / 100)

    callback = stock.LambdaCallback(on_train_batch_begin=nudge)
    return callback


MODELS = [unbuilt, functional, Subclassed, *[stateful] * (BACKEND != "jax")]
OPTIMIZERS = {
    "adam": lambda: optimizers.Adam(0.02),
    "averaged": lambda: optimizers.SGD(0.05, 0.9, use_ema=True),
    "accumulating": lambda: optimizers.RMSprop(0.02, gradient_accumulation_steps=3),
    "loss scaling": lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.05), dynamic_growth_steps=3),
}
INPUTS = {
    "arrays": lambda: ARRAYS,
    "arrays, in short epochs": lambda: ARRAYS | {"steps_per_epoch": 2},
    "PyDataset": lambda: {"x": NoisyBatches(np.random.default_rng(0))},
    "PyDataset on the global generator": lambda: {"x": NoisyBatches()},
    "generator": generator,
}
if BACKEND == "tensorflow":
    INPUTS |= {
        "tf.data": lambda: {"x": shuffled_rows().batch(8)},
        "tf.data with a Python map": with_python_map,
        "tf.data of unknown length": lambda: {"x": shuffled_rows().batch(8).take_while(lambda x, y: True)},
        "tf.data in short epochs": lambda: {"x": shuffled_rows().batch(8), "steps_per_epoch": 2},
        "endless tf.data": lambda: {"x": shuffled_rows().repeat().batch(8), "steps_per_epoch": 3},
    }
elif HAS_TORCH:
    INPUTS |= {"DataLoader": lambda: {"x": data_loader()}}
# Threads read these ahead, so what a second fit gets of them varies even without `Resume`.
READ_AHEAD = {"generator", "endless tf.data"} if BACKEND == "tensorflow" else set()
CALLBACKS = {
    "plateau": lambda: stock.ReduceLROnPlateau("loss", patience=1, min_delta=5, factor=0.5),
    "early stop": lambda: stock.EarlyStopping("loss", patience=2, min_delta=5, restore_best_weights=True),
    "schedule": lambda: stock.LearningRateScheduler(lambda epoch, rate: 0.8 * rate),
    "warm-up": WarmUp,
    "diagnostics": Diagnostics,
}


def draw_script(rng):
    make_model = rng.choice(MODELS)
    optimizer = rng.choice(list(OPTIMIZERS))
    data = rng.choice(list(INPUTS))
    chosen = rng.sample(list(CALLBACKS), rng.randint(0, 2))
    is_hidden = make_model in (functional, stateful) and rng.random() < 0.15
    phases = "one" if data in READ_AHEAD else rng.choice(["one", "one", "fine-tuning", "once an epoch", "folds"])
    if (BACKEND, optimizer, phases) == ("jax", "averaged", "once an epoch"):  # stock Keras fails in the second fit
        phases = "one"
    per_execution = rng.choice([1, 1, 1, 2]) if HAS_STEPS_PER_EXECUTION else 1
    options = {"verbose": 0} | ({"validation_data": (X, Y), "validation_batch_size": 8} if rng.random() < 0.3 else {})
    description = (make_model.__name__, optimizer, data, chosen, is_hidden, phases, per_execution, list(options))

    def compile(model):
        model.compile(OPTIMIZERS[optimizer](), "mse", jit_compile=BACKEND == "jax", steps_per_execution=per_execution)
        return model

    def script(callbacks):
        model = compile(make_model())
        inputs = INPUTS[data]()
        own = [CALLBACKS[name]() for name in chosen] + [hidden_counter()] * is_hidden

        def fit(**more):
            history = model.fit(**(inputs | options | more), callbacks=callbacks(*own))
            # The losses count too: `restore_best_weights` may go back to before a run began to differ.
            return [*model.get_weights(), history.history["loss"]]

        if phases == "one":
            return fit(epochs=4)
        if phases == "once an epoch":
            return [fit(initial_epoch=epoch, epochs=epoch + 1) for epoch in range(3)][-1]
        if phases == "folds":
            first = fit(epochs=2)
            model = compile(make_model())
            inputs = {"x": X[:24], "y": Y[:24], "batch_size": 8}
            return first + fit(epochs=2)
        model.layers[-1].trainable = False
        compile(model)
        fit(epochs=2)
        model.layers[-1].trainable = True
        compile(model)
        return fit(epochs=2)

    return script, description, is_hidden


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", DRAWS)
def test_the_same_weights_as_stock_fit_or_a_warning(seed, monkeypatch):
    rng = random.Random(seed)
    script, description, is_hidden = draw_script(rng)
    kills = [rng.randint(1, 11) for _ in range(rng.choice([1, 1, 2]))]
    save_every = rng.choice([None, 1, 3])
    with Log() as log:
        for kill in [*kills, None]:
            monkeypatch.setattr(fits, "_last_fits", {})  # as in a new process
            if (found := launch(script, "run", kill, save_every)) is not None:
                break
    context = f"{description}, killed at {kills}, saved every {save_every}:\n{log.text}"
    is_same = same(found, launch(script))
    assert is_same or is_hidden, context
    assert bool(log.warnings) != is_same, context
    assert all("differ" in warning for warning in log.warnings), context

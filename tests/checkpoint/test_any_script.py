"""Draws training scripts at random. Each is killed and run again, and must end as stock `fit` does.

REPRISE_DRAWS sets how many, or with two numbers, as in 100:200, which.
"""

import copy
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

DRAWS = range(*map(int, os.environ.get("REPRISE_DRAWS", "6").split(":")))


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


class Denoiser(keras.Sequential):
    def call(self, x, training=False):
        return super().call(tf.nn.dropout(x + 0.1 * tf.random.normal(tf.shape(x)), 0.2), training=training)


def with_tf_random():
    return Denoiser([keras.Input((4,)), layers.Dense(2), layers.Dense(1)])


def with_random_map(threads):
    add_noise = tf.autograph.experimental.do_not_convert(lambda x, y: (x + 0.1 * tf.random.normal([4]), y))
    return {"x": shuffled_rows().map(add_noise, num_parallel_calls=threads).batch(8)}


def random_split():
    rows = np.random.permutation(len(X))
    return {"x": X[rows[8:]], "y": Y[rows[8:]], "batch_size": 8, "validation_data": (X[rows[:8]], Y[rows[:8]])}


MODELS = [unbuilt, functional, Subclassed, *[stateful] * (BACKEND != "jax"), *[with_tf_random] * (tf is not None)]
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
    "a random split": random_split,
}
if BACKEND == "tensorflow":
    INPUTS |= {
        "tf.data": lambda: {"x": shuffled_rows().batch(8)},
        "tf.data with a Python map": with_python_map,
        "tf.random in a map": lambda: with_random_map(None),
        "tf.random in a parallel map": lambda: with_random_map(4),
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


SEVERAL_FITS = ["fine-tuning", "once an epoch", "equal fits", "folds", "models in turn", "a search"]


def draw_script(rng):
    """Returns the script, and what it is made of."""
    make_model = rng.choice(MODELS)
    optimizer = rng.choice(list(OPTIMIZERS))
    data = rng.choice(list(INPUTS))
    chosen = rng.sample(list(CALLBACKS), rng.randint(0, 2))
    fits = "one" if data in READ_AHEAD or rng.random() < 0.4 else rng.choice(SEVERAL_FITS)
    if (BACKEND, optimizer) == ("jax", "averaged") and fits in ("once an epoch", "equal fits"):
        fits = "one"  # stock Keras fails in the second fit
    per_execution = rng.choice([1, 1, 1, 2]) if HAS_STEPS_PER_EXECUTION else 1
    options = {"validation_data": (X, Y), "validation_batch_size": 8} if rng.random() < 0.3 else {}

    def compile(model, rate=None):
        model.compile(OPTIMIZERS[optimizer](), "mse", jit_compile=BACKEND == "jax", steps_per_execution=per_execution)
        if rate:
            model.optimizer.learning_rate = rate
        return model

    def script(callbacks, is_stock=False):
        # Stock `fit` repeats only if the map is not parallel.
        inputs = INPUTS[data.replace("parallel ", "") if is_stock else data]()
        own = [] if fits == "a search" else [CALLBACKS[name]() for name in chosen]

        def fit(model, **more):
            *given, last = callbacks(*(own or [CALLBACKS[name]() for name in chosen]))
            given = copy.deepcopy(given) if fits == "a search" else given
            history = model.fit(**(options | inputs | more), callbacks=[*given, last], verbose=0).history
            # The losses count too: `restore_best_weights` may go back to before a run began to differ.
            return [*model.get_weights(), history["loss"], history.get("val_loss", [])]

        if fits == "a search":
            return [part for rate in (0.01, 0.03) for part in fit(compile(make_model(), rate), epochs=2)]
        model = compile(make_model())
        if fits == "one":
            return fit(model, epochs=4)
        if fits == "once an epoch":
            return [fit(model, initial_epoch=epoch, epochs=epoch + 1) for epoch in range(3)][-1]
        if fits == "equal fits":
            return [fit(model) for _ in range(3)][-1]
        if fits == "models in turn":
            return fit(model, epochs=2) + fit(compile(functional()), epochs=2)
        if fits == "folds":
            first = fit(model, epochs=2)
            inputs = {"x": X[:24], "y": Y[:24], "batch_size": 8}
            return first + fit(compile(make_model()), epochs=2)
        model.layers[-1].trainable = False
        fit(compile(model), epochs=2)
        model.layers[-1].trainable = True
        return fit(compile(model), epochs=2)

    return script, (make_model.__name__, optimizer, data, chosen, fits, per_execution, list(options))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", DRAWS)
def test_the_same_weights_as_stock_fit(seed):
    rng = random.Random(seed)
    script, description = draw_script(rng)
    steps = []
    count = stock.LambdaCallback(on_train_batch_end=lambda batch, logs: steps.append(batch))
    expected = launch(lambda callbacks: script(lambda *own: [*own, count], is_stock=True))
    kills = [rng.randint(1, len(steps)) for _ in range(rng.choice([1, 1, 1, 2]))]
    save_every = rng.choice([None, 1, 3])
    with Log() as log:
        for kill in [*kills, None]:
            if (found := launch(script, "run", kill, save_every)) is not None:
                break
    context = f"{description}, killed at {kills}, saved every {save_every}:\n{log.text}"
    assert same(found, expected), context
    assert not log.warnings, context

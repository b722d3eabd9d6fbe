"""Models and inputs as users write them, for the callbacks' tests."""

import os
import time
from pathlib import Path

import keras
import numpy as np
import pytest
from backends import BACKEND, tf
from keras import layers

X = np.random.RandomState(0).randn(44, 5).astype(np.float32)
Y = (X[:, :1] * X[:, 1:2] > 0).astype(np.float32)
VALIDATION = (X[:12] + 0.3, Y[:12])
STEPS = 6  # an epoch, in batches of 8


class Crash(Exception):
    pass


class CrashAt(keras.callbacks.Callback):
    """Raises in the nth call of a hook."""

    def __init__(self, nth, hook="on_train_batch_end", error=Crash):
        super().__init__()
        calls = iter(range(1, 10**6))

        def count(*_, **__):
            if next(calls) == nth:
                raise error()

        setattr(self, hook, count)


def sequential():
    """Not yet built."""
    return keras.Sequential(
        [layers.Dense(6), layers.BatchNormalization(), layers.Dropout(0.3), layers.GaussianNoise(0.1), layers.Dense(1)]
    )


def functional(width=6):
    inputs = keras.Input((5,))
    return keras.Model(inputs, layers.Dense(1)(layers.Dropout(0.3)(layers.Dense(width, "tanh")(inputs))))


class OwnStep(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense, self.seeds = layers.Dense(1), keras.random.SeedGenerator(3)

    def call(self, x):
        return self.dense(x)

    def train_step(self, batch):
        x, y = batch
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self(x + keras.random.normal(tf.shape(x), seed=self.seeds)) - y) ** 2)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


class Shuffling(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.order, self.rng = np.arange(len(X)), np.random.default_rng(1)

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        rows = self.order[8 * index : 8 * index + 8]
        return X[rows], Y[rows]

    def on_epoch_end(self):
        self.rng.shuffle(self.order)


def dataset():
    rows = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(20, seed=1)
    return rows.map(lambda x, y: (x + tf.random.normal([5], stddev=0.1, seed=2), y)).batch(8)


def arrays():
    return {"x": X, "y": Y, "batch_size": 8}


def compiled(build=functional, optimizer=lambda: keras.optimizers.Adam(0.05), **options):
    keras.utils.set_random_seed(7)
    model = build()
    model.compile(optimizer(), "mse", **({"metrics": ["mae"], "jit_compile": BACKEND == "jax"} | options))
    return model


def fit(model, callbacks, data=arrays, epochs=3, **options):
    options = {"validation_data": VALIDATION, "verbose": 0} | options
    return model.fit(**data(), epochs=epochs, callbacks=callbacks, **options).history


def crash(model, callbacks, nth, hook="on_train_batch_end", **options):
    with pytest.raises(Crash):
        fit(model, [*callbacks, CrashAt(nth, hook)], **options)


def state_of(model):
    return [variable.numpy() for variable in (*model.variables, *model.optimizer.variables)]


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(one, other)


def train_until_signal(number, nth):
    """For a process of its own, which sends itself a signal within a step, or with none waits to be killed."""
    from reprise.callbacks import Resume

    def send():
        if number is None:
            Path("waiting").touch()
            time.sleep(600)
        os.kill(os.getpid(), number)

    calls = iter(range(1, 10**6))
    sender = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda *_, **__: next(calls) == nth and send())
    try:
        fit(compiled(), [Resume("run", 4), sender])
    except KeyboardInterrupt:
        raise SystemExit(130) from None

"""`tf.random` goes on from where it was, with the numbers that stock `fit` draws."""

import keras
import numpy as np
import pytest
from backends import needs_tensorflow, tf
from scripts import X, Y, assert_resumes, launch, mlp, same, trained

pytestmark = [needs_tensorflow, pytest.mark.filterwarnings("ignore:`shuffle=True` was passed")]


def every_kind(x):
    shape = tf.shape(x)
    x = tf.nn.dropout(x + tf.random.normal(shape) + tf.random.truncated_normal([4], seed=5), 0.2)
    x += tf.cast(tf.random.uniform(shape, 0, 3, tf.int32), x.dtype) * tf.random.gamma([], tf.ones(4) / 2)
    x = tf.cond(tf.random.uniform([]) > 0.5, lambda: x + tf.random.uniform(shape), lambda: x)
    return tf.gather(x, tf.random.shuffle(tf.range(shape[0])))


def noisy(noise, jit_compile=False):
    class Noisy(keras.Sequential):
        def call(self, x, training=False):
            return super().call(noise(x), training=training)

    model = mlp(kind=Noisy)
    model.compile("sgd", "mse", jit_compile=jit_compile)
    return model


def test_every_kind_of_draw_in_training_and_validation_with_a_short_last_batch_and_a_second_fit():
    def script(callbacks):
        model = noisy(every_kind)
        histories = [model.fit(X, Y, 10, 2, 0, callbacks(), validation_data=(X, Y)).history for _ in range(2)]
        return [*model.get_weights(), *(history["val_loss"] for history in histories)]

    assert_resumes(script, 14)


def test_batches_of_many_shapes_go_to_the_traces_that_they_went_to():
    def script(callbacks):
        sizes = tf.data.Dataset.range(2, 6).shuffle(4)
        batches = sizes.map(lambda size: (tf.constant(X)[:size], tf.constant(Y)[:size]))
        return trained(noisy(lambda x: x + tf.random.normal(tf.shape(x))), callbacks(), 4, x=batches)

    assert_resumes(script, 11)


@pytest.mark.parametrize("case", ["categorical", "XLA", "eager"])
def test_draws_that_have_no_exact_twin_resume_all_the_same(case, log):
    def noise(x):
        if case == "categorical":
            return x + tf.cast(tf.random.categorical(x, 4), x.dtype) + tf.random.poisson([4], 2.0)
        return x + tf.random.normal(tf.shape(x))

    def script(callbacks):
        model = noisy(noise, jit_compile=case == "XLA")
        model.run_eagerly = case == "eager"
        return trained(model, callbacks(), 2)

    launch(script, "run", kill=7)
    assert same(launch(script, "run"), launch(script, "alone"))
    assert not log.warnings


@pytest.mark.parametrize("source", ["tf.random", "a layer", "NumPy"])
def test_draws_in_a_parallel_map(source, log):
    def script(callbacks):
        layer = keras.layers.GaussianNoise(0.1)
        noise = {
            "tf.random": lambda x: x + tf.random.normal([4]),
            "a layer": lambda x: layer(x, training=True),
            "NumPy": lambda x: tf.numpy_function(lambda x: x + np.random.rand(4).astype(x.dtype), [x], x.dtype),
        }[source]
        add = tf.autograph.experimental.do_not_convert(lambda x, y: (tf.ensure_shape(noise(x), [4]), y))
        rows = tf.data.Dataset.from_tensor_slices((X, Y)).repeat(8).shuffle(32)
        return trained(mlp(), callbacks(), x=rows.map(add, num_parallel_calls=8).batch(64).prefetch(2))

    launch(script, "run", kill=7)
    assert same(launch(script, "run"), launch(script, "alone"))
    assert not log.warnings


def test_what_cannot_resume_is_said_at_the_first_step_and_is_never_called_verified(log):
    def crop(x):
        corner, _, _ = tf.image.sample_distorted_bounding_box([9, 9, 1], [[[0, 0, 1, 1]]])
        return x + tf.cast(corner[0], x.dtype) * 0

    def script(callbacks):
        return trained(noisy(crop), callbacks())

    launch(script, "run", kill=2)
    assert ["stopped and resumed, the results differ" in one and "SampleDist" in one for one in log.warnings] == [True]
    launch(script, "run", kill=8)
    launch(script, "run")
    assert "verified" not in log.text


@pytest.mark.parametrize("cause", ["no seed", "deterministic=False"])
def test_so_is_an_input_that_does_not_repeat(cause, log):
    def script(callbacks):
        tf.random.set_seed(None if cause == "no seed" else 0)
        rows = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(32)
        return trained(mlp(), callbacks(), x=rows.batch(8, num_parallel_calls=2, deterministic=cause == "no seed"))

    launch(script, "run", kill=2)
    assert ["results differ" in warning and cause in warning for warning in log.warnings] == [True]

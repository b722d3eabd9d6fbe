"""Loads Keras on the backend that KERAS_BACKEND names. Many tests run on each, and without TensorFlow."""

import importlib
import importlib.util
import os

import pytest

BACKEND = os.environ.get("KERAS_BACKEND", "tensorflow")
if BACKEND == "tensorflow":
    importlib.import_module("reprise.runner.startup").load_backend("tensorflow")
if BACKEND == "jax":
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"  # to shard over
    # The tests compile the same few steps again and again.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ.get("XDG_CACHE_HOME", "cache") + "/jax"
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

tf = importlib.import_module("tensorflow") if BACKEND == "tensorflow" else None
HAS_TORCH = importlib.util.find_spec("torch") is not None
keras = importlib.import_module("keras")
tensor = keras.ops.convert_to_tensor
array = keras.ops.convert_to_numpy
KERAS_VERSION = tuple(map(int, keras.__version__.split(".")[:2]))
# On PyTorch, older versions of Keras refuse any `steps_per_execution` but 1.
HAS_STEPS_PER_EXECUTION = BACKEND != "torch" or KERAS_VERSION >= (3, 16)


def only_on(*backends):
    return pytest.mark.skipif(BACKEND not in backends, reason=f"needs the {' or '.join(backends)} backend")


needs_tensorflow = only_on("tensorflow")


def value_and_gradient(function, x):
    """As arrays: `function(x)`, and the gradient of its sum."""
    x = tensor(x)
    if BACKEND == "jax":
        value, backward = importlib.import_module("jax").vjp(function, x)
        (gradient,) = backward(keras.ops.ones_like(value))
    elif BACKEND == "torch":
        value = function(x.requires_grad_())
        (gradient,) = importlib.import_module("torch").autograd.grad(value.sum(), x)
    else:
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x)
        gradient = tape.gradient(value, x)
    return array(value), array(tensor(gradient))

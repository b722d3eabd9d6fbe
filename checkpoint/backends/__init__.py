"""What differs between TensorFlow, JAX and PyTorch. No other part of the callbacks imports any of them."""

import importlib

import keras

from ...core.errors import UserError, listing
from .base import Backend

SUPPORTED = ("tensorflow", "jax", "torch")  # each has a module here, with a class named `BACKEND`


def backend_of(model: keras.Model) -> Backend:
    name = keras.config.backend()
    if name not in SUPPORTED:
        raise UserError(
            f"Reprise's callbacks do not support Keras's {name} backend. Set KERAS_BACKEND to one of "
            f"{listing(SUPPORTED)} before importing keras."
        )
    return importlib.import_module(f"{__name__}.{name}").BACKEND(model)

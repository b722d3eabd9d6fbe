"""Keras 3 training that resumes bit for bit. Importing this package loads nothing heavy."""

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import os

    import keras

    from .configs.base import Config

__version__ = "1.0.0"
__all__ = ["configure_devices", "fit", "load_weights"]


def configure_devices() -> None:
    """Lets every GPU's memory grow as needed, turns on soft placement, and logs what was found.

    Call it before anything makes a tensor. Called later, it warns and leaves the memory as it is.
    """
    from .runner import devices

    devices.configure_devices()


def fit(config: "Config") -> "tuple[keras.Model, keras.callbacks.History]":
    """Trains a task as `train.py` would, going on from its run folder if there is one.

    Returns the final model and the history of the whole run. A `time_limit` counts from this call, and ends it with
    `SystemExit(75)`.

    Example:
        model, history = reprise.fit(CifarConfig(dataset="demo", epochs=3))
    """
    started_at = time.monotonic()
    from . import runner

    return runner.fit(config, started_at)


def load_weights(model: "keras.Model", path: "str | os.PathLike[str]") -> int:
    """Gives a built model the weights of one of `Resume`'s checkpoints, and returns that checkpoint's step.

    Args:
        path: A `.ckpt` file, or a folder, of which the newest whole checkpoint is taken. Either may be an fsspec URL.
    """
    from .checkpoint import weights

    return weights.load_weights(model, path)

"""Keras 3 training that resumes bit for bit. Importing this package loads nothing heavy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import keras

    from .configs.base import Config

__version__ = "1.0.0"
__all__ = ["configure_devices", "fit"]


def configure_devices() -> None:
    """Lets every GPU's memory grow as needed, turns on soft placement, and logs what was found.

    Call it before anything makes a tensor. Called later, it warns and leaves the memory as it is.
    """
    from .runner import devices

    devices.configure_devices()


def fit(config: "Config") -> "tuple[keras.Model, keras.callbacks.History]":
    """Trains a task as `train.py` would, going on from its run folder if there is one.

    Returns the final model and the history of the whole run.

    Example:
        model, history = reprise.fit(CifarConfig(dataset="demo", epochs=3))
    """
    from . import runner

    return runner.fit(config)

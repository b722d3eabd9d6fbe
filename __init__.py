"""Keras 3 training that resumes bit for bit. Importing this package loads nothing heavy."""

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import os

    import keras

    from .configs.base import Config

__version__ = "1.0.0"
__all__ = ["auto_resume", "configure_devices", "fit", "load", "load_weights"]


def auto_resume(
    run_dir: "str | os.PathLike[str]",
    seed: int | None = None,
    *,
    save_every: int | None = 500,
    save_every_seconds: float | None = None,
    time_limit: float | None = None,
    max_to_keep: int = 3,
    keep_every: int | None = None,
    ignore_changes: bool = False,
    deterministic: bool = True,
) -> None:
    """Makes every later `fit` of this notebook or script resume, as `reprise run` does. Call it in the first cell.

    Args:
        run_dir: A folder or an fsspec URL, for the seed and the checkpoints.
        seed: For Python, NumPy and the backend. By default one is drawn, and stored with the run.
        deterministic: Has a GPU use only kernels that repeat bit for bit.

    The other arguments are `Resume`'s, and `time_limit` counts from this call.
    """
    from .launcher import every_fit

    every_fit.auto_resume(
        run_dir,
        seed,
        deterministic,
        save_every=save_every,
        save_every_seconds=save_every_seconds,
        time_limit=time_limit,
        max_to_keep=max_to_keep,
        keep_every=keep_every,
        ignore_changes=ignore_changes,
    )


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


def load(run_or_file: "str | os.PathLike[str]") -> "keras.Model":
    """The best model of a run, or that of a `.keras` file. Either may be an fsspec URL.

    Its methods take paths too, and read them as `--mode=predict` does.

    Example:
        reprise.load("runs/cifar_crnn-photos").classify("cat.jpg")  # [("cat", 0.97)]
    """
    from .runner.startup import choose_backend, load_backend

    load_backend(choose_backend(None, None))
    from .runner import loading

    return loading.load(run_or_file)


def load_weights(model: "keras.Model", path: "str | os.PathLike[str]") -> int:
    """Gives a built model the weights of one of `Resume`'s checkpoints, and returns that checkpoint's step.

    Args:
        path: A `.ckpt` file, or a folder, of which the newest whole checkpoint is taken. Either may be an fsspec URL.
    """
    from .checkpoint import weights

    return weights.load_weights(model, path)

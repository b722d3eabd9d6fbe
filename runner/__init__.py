"""The path that every task takes. TensorFlow loads only once the command is known to make sense."""

from typing import Any

from ..configs.base import Config
from ..core.errors import UserError
from .locate import locate_run
from .startup import load_tensorflow


def run(asked: Config) -> None:
    """Does what a command asks."""
    config, folder = locate_run(asked)
    load_tensorflow(config.verbosity)
    from . import modes, training

    if config.dry_run:
        modes.dry_run(config, folder)
    else:
        do = {"train": training.train, "eval": modes.evaluate, "predict": modes.predict, "export": modes.export}
        do[config.mode](config, folder)


def fit(asked: Config) -> tuple[Any, Any]:
    if asked.mode != "train" or asked.dry_run:
        raise UserError("`reprise.fit` only trains. Leave out `mode` and `dry_run`; train.py does the rest.")
    config, folder = locate_run(asked)
    load_tensorflow(config.verbosity)
    from .training import train

    return train(config, folder)

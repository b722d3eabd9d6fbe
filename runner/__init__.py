"""The path that every task takes. TensorFlow loads only once the command is known to make sense."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..configs.base import Config
from ..core.errors import UserError
from .inputs import protect_inputs
from .locate import locate_run
from .startup import load_tensorflow


def run(asked: Config, flag_files: Sequence[Path] = ()) -> None:
    """Does what a command asks."""
    config, folder = locate_run(asked)
    load_tensorflow(config.verbosity)
    from . import modes, training

    actions = {"train": training.train, "eval": modes.evaluate, "predict": modes.predict, "export": modes.export}
    action = modes.dry_run if config.dry_run else actions[config.mode]
    with protect_inputs(config, folder, flag_files):
        action(config, folder)


def fit(asked: Config) -> tuple[Any, Any]:
    if asked.mode != "train" or asked.dry_run:
        raise UserError("`reprise.fit` only trains. Leave out `mode` and `dry_run`; train.py does the rest.")
    config, folder = locate_run(asked)
    load_tensorflow(config.verbosity)
    from .training import train

    with protect_inputs(config, folder):
        return train(config, folder)

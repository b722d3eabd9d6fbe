"""The path that every task takes. The framework loads only once the command is known to make sense."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

from ..configs.base import Config
from ..configs.command_line import Command
from ..core.errors import UserError
from ..core.log import log
from ..data.cache import cache_folder
from .compile_cache import keep_compiled_steps
from .inputs import protect_inputs
from .locate import locate_run
from .run_folder import RunFolder
from .startup import choose_backend, load_backend
from .working_copy import working_copy


def run(
    command: Command,
    started_at: float | None = None,
    *,
    owns_process: bool = False,
    callbacks: Sequence[Any] = (),
    model_class: type | None = None,
) -> Any:
    """Does what a command asks. Training returns the model and its history.

    Args:
        started_at: The time of `time.monotonic` from which `--time_limit` counts; by default now.
        owns_process: Whether nothing else will run in this process, so that it may be set up for a quick start.
        callbacks: Keras callbacks that watch training. They run after the runner's own, and before a save.
        model_class: Stands in for the task's own, and takes the same arguments.
    """
    started_at = started_at or time.monotonic()
    with working_copy(command) as (local_command, copy):
        config, folder = locate_run(local_command)
        own = folder.record.settings["backend"] if folder.record else None
        backend = choose_backend(
            config.backend if "backend" in command.values else None, own, exports=config.mode == "export"
        )
        if owns_process:
            keep_compiled_steps(backend, cache_folder(config.cache_dir))
        load_backend(backend, config.verbosity, owns_process)
        config = dataclasses.replace(config, backend=backend)
        return _run_mode(command, config, dataclasses.replace(folder, copy=copy), started_at, callbacks, model_class)


def _run_mode(
    command: Command,
    config: Config,
    folder: RunFolder,
    started_at: float,
    callbacks: Sequence[Any],
    model_class: type | None,
) -> Any:
    from ..tasks.task import task_of
    from . import hardware, modes, training

    hardware.set_up_devices(config)
    task = task_of(config, model_class) if folder.record else _task_of_new_run(config, model_class)
    config = task.config
    hardware.advise_on_gpu(config)
    with (
        protect_inputs(config, folder, command.flag_files, task.listed_files),
        hardware.switches_for_run(config, task.model_class),
        hardware.explain_exhaustion(),
    ):
        if config.trains:
            return training.train(task, folder, started_at, callbacks)
        actions = {"eval": modes.evaluate, "predict": modes.predict, "audit": modes.audit, "export": modes.export}
        action = modes.dry_run if config.dry_run else actions[config.mode]
        return action(task, folder)


def _task_of_new_run(config: Config, model_class: type | None) -> Any:
    """Where the command is silent, a new run takes what suits its data and its hardware."""
    from ..tasks.task import task_of
    from .backends import framework

    if "preset" not in config.given and (preset := task_of(config).preset_for_data()):
        log.info(f"Taking --preset={preset}, which suits this data. For the usual one, pass --preset=default.")
        config = dataclasses.replace(config, preset=preset)
    if framework.gpus():
        config = dataclasses.replace(config, **task_of(config).defaults_on_gpu())
    return task_of(config, model_class)


def fit(config: Config, started_at: float) -> tuple[Any, Any]:
    if not config.trains:
        raise UserError("`reprise.fit` only trains. Leave out `mode` and `dry_run`; train.py does the rest.")
    model, history = run(Command(type(config), config.given), started_at)
    from .precision import in_float32

    return in_float32(model), history

"""Trains any task. Here is the one call of `model.fit`."""

import contextlib
import dataclasses
import functools
import math
import platform
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from .. import __version__
from ..callbacks import Resume
from ..callbacks.best_checkpoint import save_model
from ..checkpoint.store import CheckpointStore
from ..configs.base import Config
from ..core.console import program_name
from ..core.errors import UserError
from ..core.log import log
from ..core.storage import full_name
from ..data.splits import Splits
from ..data.stream import Example, Examples, evaluation_stream, training_batches, training_stream
from ..models import migrations as model_migrations
from ..models.base import BaseModel
from ..tasks.task import Task, task_of
from . import hardware, weights
from .backends import framework
from .backends.base import Replicas
from .epoch_reports import read_history, reporters
from .example_list import write_list
from .length import Length, has_lost_checkpoints, is_finished, log_length, plan_length, refuse_unless_finished
from .precision import dtype_policy, recorded_precision, warn_of_change
from .recorded_model import blame_record, recorded_model
from .run_data import RunData, read_data
from .run_folder import RunFolder
from .run_record import RunRecord
from .stages import RunStages
from .time_limit import seconds_for_training
from .tuning import asks_for_other_tuning, take_last_as_best, tune_models

Trained = tuple[BaseModel, keras.callbacks.History]


@dataclasses.dataclass(frozen=True)
class Setup:
    """All that is made and checked before the run's folder is touched."""

    task: Task
    folder: RunFolder
    replicas: Replicas
    data: RunData
    record: RunRecord
    model: BaseModel
    examples: Examples  # to train on
    jit_compile: bool


def train(task: Task, folder: RunFolder, started_at: float, watchers: Sequence[keras.callbacks.Callback]) -> Trained:
    """Begins the run, or goes on with it."""
    replicas = framework.choose_replicas(task.config)
    with replicas.training():
        setup = _set_up(task, folder, replicas)
        if has_lost_checkpoints(folder):
            refuse_unless_finished(folder, plan_length(task.config, setup.examples.count, None))
            return _load_finished(setup)
        with _claim_folder(setup):
            length = plan_length(task.config, setup.examples.count, CheckpointStore(folder.checkpoints).newest())
            if is_finished(folder, length) and not asks_for_other_tuning(task, folder.record):
                return _load_finished(setup)
            record = _record_launch(setup, length)
            setup = _run_stages(setup, length, started_at)
            compile_model(setup, length)
            history = _fit(setup, length, watchers, started_at)
            _tune(setup)
            _finish(setup, record, length)
            return setup.model, history


def model_and_batches(
    config: Config, model_class: type[BaseModel] | None = None
) -> tuple[BaseModel, Callable[[int], Example]]:
    """The compiled model that a new run on one device would begin with, and its batch of each step. It makes no run."""
    setup = _set_up(task_of(config, model_class), RunFolder(Path(), None), Replicas(has_gpu=False))
    compile_model(setup, plan_length(config, setup.examples.count, None))
    return setup.model, training_batches(setup.examples, config.batch_size, config.seed)


def _set_up(task: Task, folder: RunFolder, replicas: Replicas) -> Setup:
    _refuse_other_backend(task.config, folder)
    data = read_data(task, folder)
    record = _describe_run(task, folder, data)
    model = _build_model(task, folder, record, data.splits, replicas)
    examples = task.examples(model, data.splits["train"], training=True)
    jit_compile = hardware.choose_compilation(task.config, model, replicas.count)
    return Setup(task, folder, replicas, data, record, model, examples, jit_compile)


def _refuse_other_backend(config: Config, folder: RunFolder) -> None:
    """A checkpoint holds the state of its own framework's random generators."""
    own = folder.record.settings["backend"] if folder.record else config.backend
    if own != config.backend and CheckpointStore(folder.checkpoints).paths():
        raise UserError(
            f"The run in {folder.path} trains on {own}, and this is {config.backend}. Go on with --backend={own}, or "
            "start a new --run_dir from its weights, with one of its .keras files as --checkpoint."
        )


def _describe_run(task: Task, folder: RunFolder, data: RunData) -> RunRecord:
    config = task.config
    record = folder.record
    if record is None:
        arguments = task.model_arguments(data.corpus, data.splits)
        record = RunRecord(config.task, config.stored(), data.record, arguments, model_migrations.newest_version())
    versions = {"reprise": __version__, "python": platform.python_version()}
    versions |= {"keras": keras.__version__, "numpy": np.__version__, keras.config.backend(): framework.VERSION}
    start = weights.starting_point(config, folder)
    return dataclasses.replace(
        record, settings=config.stored(), data=data.record, versions=versions, started_from=start
    )


def _build_model(task: Task, folder: RunFolder, record: RunRecord, splits: Splits, replicas: Replicas) -> BaseModel:
    keras.utils.set_random_seed(task.config.seed)
    precision = hardware.choose_precision(task.config, task.model_class, recorded_precision(folder))
    is_new = folder.record is None
    with dtype_policy(precision), replicas.scope():
        model = task.model_class(**record.model_arguments) if is_new else recorded_model(task.model_class, folder)
    model.check_built()
    with contextlib.nullcontext() if is_new else blame_record(folder):
        task.adapt(model, splits["train"])
        if description := task.describe(model, splits):
            log.info(description)
    parameters = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    log.info(f"Model: {parameters:,} parameters, in {precision}")
    return model


@contextlib.contextmanager
def _claim_folder(setup: Setup) -> Iterator[None]:
    """The chief locks the folder. It gives a new run its record, its examples and any first checkpoint."""
    folder, data = setup.folder, setup.data
    start = weights.load_starting_point(setup.task, setup.model, setup.record.started_from, folder)

    def store_examples() -> None:
        if folder.record is None or folder.record.data.examples is None or not folder.examples.exists():
            write_list(folder.examples, data.corpus, data.assignment)

    with contextlib.ExitStack() as claim:
        if setup.replicas.is_chief:
            claim.enter_context(folder.claim(setup.record, setup.task.config.fresh, store_examples))
            if start is not None:
                store = CheckpointStore(folder.checkpoints)
                store.save(start.state)
                store.release()
        setup.replicas.wait()  # the other workers wait here until the folder is ready
        yield


def _record_launch(setup: Setup, length: Length) -> RunRecord:
    config, folder = setup.task.config, setup.folder
    precision = setup.model.dtype_policy.name
    log_length(length, folder)
    warn_of_change(recorded_precision(folder), precision, was_asked_for=config.precision != "auto")
    if config.fresh and config.time_limit:
        log.warning("To go on after the time limit, leave out --fresh: it would start over again.")
    record = dataclasses.replace(setup.record, total_steps=length.total_steps, finished_at=None, precision=precision)
    if setup.replicas.is_chief:
        record.write(folder.path)
    return record


def _run_stages(setup: Setup, length: Length, started_at: float) -> Setup:
    task, data = setup.task, setup.data
    stages = RunStages(task, setup.folder, setup.replicas, started_at, length.total_steps)
    splits = task.prepare(setup.model, data.splits, stages)
    if splits is data.splits:
        return setup
    examples = task.examples(setup.model, splits["train"], training=True)
    return dataclasses.replace(setup, data=dataclasses.replace(data, splits=splits), examples=examples)


def compile_model(setup: Setup, length: Length) -> None:
    model = setup.model
    with setup.replicas.scope():
        model.compile(setup.task.optimizer(model, length.total_steps), jit_compile=setup.jit_compile)
        model.optimizer.build(model.trainable_weights)


def _fit(
    setup: Setup, length: Length, watchers: Sequence[keras.callbacks.Callback], started_at: float
) -> keras.callbacks.History:
    config = setup.task.config
    stream = functools.partial(training_stream, setup.examples, config.batch_size, config.seed, length.steps_done)
    batches = setup.replicas.feed(stream)
    validation = _validation_batches(setup)
    callbacks = reporters(setup.task, setup.folder, setup.data.splits, validation is not None, setup.replicas.is_chief)
    return setup.model.fit(
        batches,
        validation_data=validation,
        epochs=length.epochs,
        steps_per_epoch=length.steps_per_epoch,
        callbacks=[*callbacks, *watchers, _resume(config, setup.folder, started_at)],
        shuffle=False,
        verbose=0,
    )


def _resume(config: Config, folder: RunFolder, started_at: float) -> Resume:
    return Resume(
        full_name(folder.checkpoints),
        config.save_every,
        max_to_keep=config.max_to_keep,
        keep_every=config.keep_every,
        positioned=True,
        max_steps=config.max_steps,
        save_every_seconds=config.save_every_seconds or None,
        time_limit=seconds_for_training(config, started_at),
    )


def _validation_batches(setup: Setup) -> Any:
    if not (items := setup.data.splits["validation"]):
        return None
    examples = setup.task.examples(setup.model, items, training=False)
    if not examples.count:
        log.warning("The validation part is too short for one example: epochs are not scored, and none is the best.")
        return None
    return setup.replicas.feed(functools.partial(evaluation_stream, examples, setup.task.config.batch_size))


def _tune(setup: Setup) -> None:
    task, splits = setup.task, setup.data.splits
    if setup.replicas.is_chief:
        if task.best_is_luck(splits):
            take_last_as_best(setup.folder, setup.model)
        if task.can_tune(splits):
            tune_models(task, setup.folder, setup.model, splits)
    setup.replicas.wait()  # the other workers wait here


def _finish(setup: Setup, record: RunRecord, length: Length) -> None:
    folder = setup.folder
    save_model(setup.model, folder.final)
    if setup.replicas.is_chief:
        dataclasses.replace(record, finished_at=max(length.steps_done, length.total_steps)).write(folder.path)
        best = f". These commands use the best one, {folder.best.name}:" * folder.original(folder.best).exists()
        log.info(f"Finished. The final model is {folder.final}{best}\n{_next_commands(setup)}")


def _load_finished(setup: Setup) -> Trained:
    folder = setup.folder
    log.info(
        f"The run in {folder.path} finished at step {setup.record.finished_at}, so there is nothing to train. "
        f"To go on, raise --epochs or --max_steps; to start over, add --fresh.\n{_next_commands(setup)}"
    )
    return weights.load_model(setup.task.model_class, folder.final), read_history(folder)


def _next_commands(setup: Setup) -> str:
    task = setup.task
    run = f"{program_name()} --run_dir={shlex.quote(str(setup.folder.path))}"
    if task.task_flag:  # it is imported, and the backend with it, before the run is read
        backend = task.config.backend
        run += f" --task={shlex.quote(task.task_flag)}" + f" --backend={backend}" * (backend != "tensorflow")
    split = next(name for name in ("test", "validation", "train") if setup.data.splits[name])
    commands = [f"  To evaluate: {run} --mode=eval" + f" --split={split}" * (split != "test")]
    if flags := task.prediction_flags(setup.model):
        commands.append(f"  To predict:  {run} --mode=predict {flags}")
    return "\n".join(commands)

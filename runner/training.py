"""Trains any task. Here is the one call of `model.fit`."""

import contextlib
import dataclasses
import functools
import math
import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from .. import __version__
from ..callbacks import BestCheckpoint, Diagnostics, Resume, Summaries
from ..callbacks.best_checkpoint import save_model
from ..checkpoint.store import Checkpoint, CheckpointStore
from ..configs.base import Config
from ..core.errors import UserError
from ..core.log import log
from ..core.storage import full_name
from ..data.splits import Splits
from ..data.stream import Example, evaluation_stream, training_batches, training_stream
from ..models import migrations as model_migrations
from ..models.base import BaseModel
from ..models.layers.lstm import lstm_kernels
from ..models.optimizers.muon import Muon, WarmUpAndDecay
from ..tasks.task import Task, task_of
from . import hardware, weights
from .backends import framework
from .backends.base import Replicas
from .epoch_reports import MetricsFile, Previews, UnmeasuredAsNan, read_epochs, read_history
from .example_list import write_list
from .precision import dtype_policy, recorded_precision, warn_of_change
from .recorded_model import blame_record, recorded_model
from .run_data import RunData, read_data
from .run_folder import RunFolder
from .run_record import RunRecord
from .stored_paths import without_absolute_paths
from .time_limit import seconds_for_training
from .tuning import asks_for_other_tuning, tune_models
from .upload_changes import UploadChanges

Trained = tuple[BaseModel, keras.callbacks.History]
# An epoch is reported before it is saved, and its save may take until the next one has ended.
MAX_EPOCHS_BEFORE_FIRST_SAVE = 2


@dataclasses.dataclass(frozen=True)
class Length:
    """Of the whole run, over all its launches."""

    steps_per_epoch: int
    epochs: int
    total_steps: int
    steps_done: int  # before this launch


def train(task: Task, folder: RunFolder, started_at: float, watchers: Sequence[keras.callbacks.Callback]) -> Trained:
    """Begins the run, or goes on with it. The folder is not touched until all that could be wrong has been checked."""
    config = task.config
    replicas = framework.choose_replicas(config)
    is_chief = replicas.is_chief
    with replicas.training(), contextlib.ExitStack() as claim:
        record, data = _describe_run(task, folder)
        splits = data.splits
        trained_in = recorded_precision(folder)
        model = _build_model(task, folder, record, splits, replicas, trained_in)
        precision = model.dtype_policy.name
        examples = task.examples(model, splits["train"], training=True)
        if _has_lost_checkpoints(folder):
            return _result_without_checkpoints(task, folder, record, plan_length(config, examples.count, None))
        _refuse_other_backend(config, folder)
        start = weights.load_starting_point(task, model, record.started_from, folder)
        jit_compile = hardware.choose_compilation(config, model, replicas.count)
        if is_chief:
            claim.enter_context(folder.claim(record, config.fresh, lambda: _store_examples(folder, data)))
            if start is not None:
                store = CheckpointStore(folder.checkpoints)
                store.save(start.state)
                store.release()
        replicas.wait()  # the other workers wait here until the folder is ready

        length = plan_length(config, examples.count, CheckpointStore(folder.checkpoints).newest())
        if _is_finished(folder, record, length) and not asks_for_other_tuning(task, folder.record):
            return _finished_result(task, folder, record)
        _log_length(length, record, folder)
        warn_of_change(trained_in, precision, was_asked_for=config.precision != "auto")
        if config.fresh and config.time_limit:
            log.warning("To go on after the time limit, leave out --fresh: it would start over again.")
        record = dataclasses.replace(record, total_steps=length.total_steps, finished_at=None, precision=precision)
        if is_chief:
            record.write(folder.path)

        with replicas.scope():
            compile_model(model, config, length.total_steps, jit_compile)
        batches = replicas.feed(
            functools.partial(training_stream, examples, config.batch_size, config.seed, length.steps_done)
        )
        validation = _validation_batches(task, model, splits, replicas)
        reporters = _reporters(task, folder, splits, validation is not None, is_chief)
        history = model.fit(
            batches,
            validation_data=validation,
            epochs=length.epochs,
            steps_per_epoch=length.steps_per_epoch,
            callbacks=[*reporters, *watchers, _resume(config, folder, started_at)],
            shuffle=False,
            verbose=0,
        )
        if task.can_tune(splits):
            if is_chief:
                tune_models(task, folder, model, splits)
            replicas.wait()  # the other workers wait here
        save_model(model, folder.final)
        if is_chief:
            dataclasses.replace(record, finished_at=max(length.steps_done, length.total_steps)).write(folder.path)
            log.info(f"Finished. The model is {folder.final}; test it with --mode=eval --run_dir={folder.path}")
        return model, history


def model_and_batches(
    config: Config, model_class: type[BaseModel] | None = None
) -> tuple[BaseModel, Callable[[int], Example]]:
    """The compiled model that a new run on one device would begin with, and its batch of each step. It makes no run."""
    task = task_of(config, model_class)
    folder = RunFolder(Path(), None)
    record, data = _describe_run(task, folder)
    splits = data.splits
    model = _build_model(task, folder, record, splits, Replicas(has_gpu=False), None)
    examples = task.examples(model, splits["train"], training=True)
    length = plan_length(config, examples.count, None)
    compile_model(model, config, length.total_steps, hardware.choose_compilation(config, model, 1))
    return model, training_batches(examples, config.batch_size, config.seed)


def _describe_run(task: Task, folder: RunFolder) -> tuple[RunRecord, RunData]:
    """Reads the data, and makes the record of this launch."""
    data = read_data(task, folder)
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
    ), data


def _store_examples(folder: RunFolder, data: RunData) -> None:
    if folder.record is None or folder.record.data.examples is None or not folder.examples.exists():
        write_list(folder.examples, data.corpus, data.assignment)


def _refuse_other_backend(config: Config, folder: RunFolder) -> None:
    """A checkpoint holds the state of its own framework's random generators."""
    own = folder.record.settings["backend"] if folder.record else config.backend
    if own != config.backend and CheckpointStore(folder.checkpoints).paths():
        raise UserError(
            f"The run in {folder.path} trains on {own}, and this is {config.backend}. Go on with --backend={own}, or "
            "start a new --run_dir from its weights, with one of its .keras files as --checkpoint."
        )


def _has_lost_checkpoints(folder: RunFolder) -> bool:
    """Whether the run once had checkpoints and now has none, as opposed to having been stopped before its first."""
    if folder.record is None or CheckpointStore(folder.checkpoints).paths():
        return False
    if folder.final.exists() or folder.record.finished_at is not None:
        return True
    epochs = len(read_epochs(folder.metrics))
    if not epochs and not folder.best.exists():
        return False
    if epochs > MAX_EPOCHS_BEFORE_FIRST_SAVE or not folder.checkpoints.exists():
        return True
    log.warning(f"{folder.checkpoints} holds no checkpoint, so the run begins again from its first step.")
    return False


def _result_without_checkpoints(task: Task, folder: RunFolder, record: RunRecord, length: Length) -> Trained:
    """Such a run cannot go on, and training it anew would overwrite its models."""
    if _is_finished(folder, record, length, has_checkpoints=False):
        return _finished_result(task, folder, record)
    ways_out = ["Bring them back from a copy", "start over with --fresh, which renames this run"]
    if models := [path for path in (folder.final, folder.best) if path.exists()]:
        ways_out.append(f"start from its weights with a new --run_dir and --checkpoint={models[0]}")
    raise UserError(
        f"The run in {folder.path} has trained before, but its checkpoints are gone from {folder.checkpoints}, so it "
        f"cannot go on. {'; or '.join(ways_out)}."
    )


def _is_finished(folder: RunFolder, record: RunRecord, length: Length, has_checkpoints: bool = True) -> bool:
    """Whether `model.keras` is as far on as the command asks. If only the last checkpoint is lost, it is made anew."""
    if record.finished_at is None or not folder.final.exists():
        return False
    if length.total_steps == record.finished_at and has_checkpoints:
        return length.steps_done >= record.finished_at
    return length.total_steps <= record.finished_at


def _finished_result(task: Task, folder: RunFolder, record: RunRecord) -> Trained:
    log.info(
        f"The run in {folder.path} finished at step {record.finished_at}, so there is nothing to train. "
        "To go on, raise --epochs or --max_steps; to start over, add --fresh."
    )
    return weights.load_model(task.model_class, folder.final), read_history(folder.metrics)


def plan_length(config: Config, examples: int, checkpoint: Checkpoint | None) -> Length:
    """Counts on from the checkpoint, as the epochs before it may have had another length."""
    steps = config.steps_per_epoch or math.ceil(examples / config.batch_size)
    at = checkpoint.state if checkpoint else {"step": 0, "epoch": 0, "batch": 0, "epoch_ended": False}
    epochs_begun = at["epoch"] + 1
    end_of_epoch = at["step"] + (0 if at["epoch_ended"] else max(steps - at["batch"], 0))
    if config.max_steps:
        epochs = epochs_begun + math.ceil(max(config.max_steps - end_of_epoch, 0) / steps)
        return Length(steps, epochs, config.max_steps, at["step"])
    epochs = config.epochs_for(steps)
    return Length(steps, epochs, end_of_epoch + (epochs - epochs_begun) * steps, at["step"])


def _log_length(length: Length, record: RunRecord, folder: RunFolder) -> None:
    before = record.total_steps
    now = length.total_steps
    if length.steps_done and before not in (0, now):
        log.info(f"The run's length goes from {before} steps to {now}; the learning rate's schedule is recomputed.")
    epochs = f"epoch {length.epochs}, at {length.steps_per_epoch} steps an epoch"
    log.info(f"Training to step {now} ({epochs}) in {folder.path}")


def compile_model(model: BaseModel, config: Config, total_steps: int, jit_compile: bool) -> None:
    optimizer = Muon(
        WarmUpAndDecay(config.learning_rate, total_steps, config.warmup),
        adam_for=[weight for layer in model.outer_layers() for weight in layer.weights],
        decay_rate=config.weight_decay,
        gated=lstm_kernels(model) if config.muon_by_gate else (),
        pretrained=model.pretrained_weights(),
        global_clipnorm=config.grad_clip or None,
    )
    model.compile(optimizer, jit_compile=jit_compile)
    model.optimizer.build(model.trainable_weights)


def _build_model(
    task: Task,
    folder: RunFolder,
    record: RunRecord,
    splits: Splits,
    replicas: Replicas,
    trained_in: str | None,
) -> BaseModel:
    keras.utils.set_random_seed(task.config.seed)
    precision = hardware.choose_precision(task.config, task.model_class, trained_in)
    is_new = folder.record is None
    with dtype_policy(precision), replicas.scope():
        model = task.model_class(**record.model_arguments) if is_new else recorded_model(task.model_class, folder)
    with contextlib.nullcontext() if is_new else blame_record(folder):
        task.adapt(model, splits["train"])
        log.info(task.describe(model, splits))
    parameters = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    log.info(f"Model: {parameters:,} parameters, in {precision}")
    return model


def _validation_batches(task: Task, model: BaseModel, splits: Splits, replicas: Replicas) -> Any:
    if not splits["validation"]:
        return None
    examples = task.examples(model, splits["validation"], training=False)
    if not examples.count:
        log.warning("The validation part is too short for one example: epochs are not scored, and none is the best.")
        return None
    return replicas.feed(functools.partial(evaluation_stream, examples, task.config.batch_size))


def _reporters(
    task: Task, folder: RunFolder, splits: Splits, validates: bool, is_chief: bool
) -> list[keras.callbacks.Callback]:
    config = task.config
    logs = config.summary_dir or full_name(folder.original(folder.logs))
    summaries = Summaries(logs, config.summary_every, settings=without_absolute_paths(config.stored(), folder.path))
    callbacks = [UnmeasuredAsNan(), Diagnostics(config.log_every, list_devices=False), summaries]
    if validates:
        metric, mode = task.monitor
        best = full_name(folder.original(folder.best))
        callbacks.append(BestCheckpoint(best, f"val_{metric}", mode=mode, from_epoch=config.best_from_epoch))
    if is_chief:
        previews = Previews(task, splits["validation" if validates else "train"], folder.samples, summaries)
        callbacks += [MetricsFile(folder), previews]
        if folder.copy is not None:
            callbacks.append(UploadChanges(folder.copy))
    return callbacks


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

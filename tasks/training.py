"""Trains any task. Here is the one call of `model.fit`."""

import contextlib
import dataclasses
import math
import platform
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import __version__
from ..callbacks import BestCheckpoint, Diagnostics, Resume, Summaries
from ..callbacks.best_checkpoint import save_model
from ..callbacks.checkpoint_store import Checkpoint, CheckpointStore
from ..configs.base import Config
from ..configs.run_record import RunRecord
from ..core import replicas
from ..core.errors import UserError
from ..core.lock import lock_folder
from ..core.log import log
from ..data.corpus import Splits
from ..data.stream import ALONE, Share, evaluation_stream, training_stream
from ..models.base import BaseModel
from ..models.muon import Muon, WarmUpAndDecay
from . import hardware, weights
from .epoch_reports import MetricsFile, Previews, read_history
from .modes import read_data
from .run_folder import RunFolder
from .task import Task, task_of


@dataclasses.dataclass(frozen=True)
class Length:
    steps_per_epoch: int
    epochs: int
    total_steps: int


def train(config: Config, folder: RunFolder) -> tuple[BaseModel, keras.callbacks.History]:
    hardware.set_up_devices(config)
    strategy, task = hardware.choose_strategy(config), task_of(config)
    with _peers_watched(strategy), contextlib.ExitStack() as held:
        corpus, splits, data = read_data(task)
        if folder.record is not None:
            folder.record.check_data(data, folder.path)
        record = folder.record or RunRecord(config.task, {}, data, task.model_arguments(corpus, splits))
        record = dataclasses.replace(
            record,
            settings=config.stored(),
            versions=_versions(),
            started_from=weights.starting_point(config, folder),
        )
        model = _build(task, record, splits, strategy)
        seed = weights.take_start(model, record.started_from, folder)
        compiled = hardware.choose_compilation(config, model)
        if chief := replicas.is_chief(strategy):
            if folder.record is None:
                folder.make_room(config.fresh)
            held.callback(lock_folder(folder.path).release)
            if folder.record is None:
                record.write(folder.path)
            if seed is not None:
                CheckpointStore(folder.checkpoints).save(seed.state)
        replicas.of_each_replica(strategy, 0)  # the other workers wait here until the folder is ready

        checkpoint = CheckpointStore(folder.checkpoints).newest()
        step = 0 if checkpoint is None else checkpoint.step
        examples = task.examples(model, splits["train"], training=True)
        length = plan_length(config, examples.count, checkpoint)
        if record.finished_at == step >= length.total_steps and folder.final.exists():
            log.info(f"The run in {folder.path} finished at step {step}, so there is nothing to train. To go on, raise "
                     "--epochs or --max_steps; to start over, add --fresh.")  # fmt: skip
            return weights.load_model(task.model_class, folder.final), read_history(folder.metrics)
        if step and record.total_steps not in (0, length.total_steps):
            log.info(f"The run's length goes from {record.total_steps} steps to {length.total_steps}; "
                     "the learning rate's schedule is recomputed.")  # fmt: skip
        log.info(f"Training to step {length.total_steps} (epoch {length.epochs}, at {length.steps_per_epoch} steps "
                 f"an epoch) in {folder.path}")  # fmt: skip
        record = dataclasses.replace(record, total_steps=length.total_steps, finished_at=None)
        if chief:
            record.write(folder.path)

        compile_model(model, config, length.total_steps, compiled)
        validation = task.examples(model, splits["validation"], training=False) if splits["validation"] else None
        history = model.fit(
            _spread(strategy, lambda share: training_stream(examples, config.batch_size, config.seed, step, share)),
            validation_data=validation
            and _spread(strategy, lambda share: evaluation_stream(validation, config.batch_size, share)),
            epochs=length.epochs,
            steps_per_epoch=length.steps_per_epoch,
            callbacks=_callbacks(task, folder, splits, chief),
            shuffle=False,
            verbose=0,
        )
        save_model(model, folder.final)
        if chief:
            dataclasses.replace(record, finished_at=max(step, length.total_steps)).write(folder.path)
            log.info(f"Finished. The model is {folder.final}; test it with --mode=eval --run_dir={folder.path}")
        return model, history


def plan_length(config: Config, examples: int, checkpoint: Checkpoint | None) -> Length:
    """Counts on from the checkpoint, as the epochs before it may have had another length."""
    steps = config.steps_per_epoch or math.ceil(examples / config.batch_size)
    at = checkpoint.state if checkpoint else {"step": 0, "epoch": 0, "batch": 0, "epoch_ended": False}
    epochs_begun = at["epoch"] + 1
    their_end = at["step"] + (0 if at["epoch_ended"] else max(steps - at["batch"], 0))
    if config.max_steps:
        return Length(steps, epochs_begun + math.ceil(max(config.max_steps - their_end, 0) / steps), config.max_steps)
    epochs = config.epochs_for(steps)
    return Length(steps, epochs, their_end + (epochs - epochs_begun) * steps)


def compile_model(model: BaseModel, config: Config, total_steps: int, jit_compile: bool) -> None:
    with (
        model.distribute_strategy.scope()
        if model.distribute_strategy.num_replicas_in_sync > 1
        else contextlib.nullcontext()
    ):
        optimizer = Muon(
            WarmUpAndDecay(config.learning_rate, total_steps, config.warmup),
            adam_for=[weight for layer in model.outer_layers() for weight in layer.weights],
            decay_rate=config.weight_decay,
            global_clipnorm=config.grad_clip or None,
        )
        model.compile(optimizer, jit_compile=jit_compile)
        model.optimizer.build(model.trainable_weights)


def _build(task: Task, record: RunRecord, splits: Splits, strategy: tf.distribute.Strategy) -> BaseModel:
    keras.utils.set_random_seed(task.config.seed)
    precision, usual = hardware.choose_precision(task.config, task.model_class), keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    try:
        with strategy.scope() if strategy.num_replicas_in_sync > 1 else contextlib.nullcontext():
            model = task.model_class(**record.model)
    finally:
        keras.config.set_dtype_policy(usual)
    task.adapt(model, splits["train"])
    log.info(task.describe(model, splits))
    log.info(
        f"Model: {sum(math.prod(weight.shape) for weight in model.trainable_weights):,} parameters, in {precision}"
    )
    return model


def _spread(strategy: tf.distribute.Strategy, stream: Any) -> Any:
    """Each worker reads only its own replicas' share of each batch."""
    if strategy.num_replicas_in_sync == 1:
        return stream(ALONE)
    share = Share(replicas.local_replicas(strategy), strategy.num_replicas_in_sync)
    return strategy.distribute_datasets_from_function(lambda _: stream(share))


def _callbacks(task: Task, folder: RunFolder, splits: Splits, chief: bool) -> list[keras.callbacks.Callback]:
    config = task.config
    logs = Path(config.summary_dir or folder.path / "logs")
    summaries = Summaries(logs, config.summary_every, settings=config.stored())
    callbacks = [Diagnostics(config.log_every, list_devices=False), summaries]
    if splits["validation"]:
        metric, mode = task.monitor
        callbacks.append(BestCheckpoint(folder.best, f"val_{metric}", mode=mode, from_epoch=config.best_from_epoch))
    if chief:
        previews = Previews(task, splits["validation"] or splits["train"], folder.samples, summaries)
        callbacks += [MetricsFile(folder), previews]
    resume = Resume(
        folder.checkpoints,
        config.save_every,
        max_to_keep=config.max_to_keep,
        keep_every=config.keep_every,
        positioned=True,
        max_steps=config.max_steps,
    )
    return [*callbacks, resume]


@contextlib.contextmanager
def _peers_watched(strategy: tf.distribute.Strategy) -> Any:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise UserError(
            f"Out of memory or disk ({error.message.splitlines()[0]}). Lower --batch_size, or free some."
        ) from None
    except (
        tf.errors.UnavailableError,
        tf.errors.AbortedError,
        tf.errors.CancelledError,
        tf.errors.DeadlineExceededError,
    ):
        if not replicas.has_peers(strategy):
            raise
        raise UserError(
            "Another worker has stopped. Start them all again, and they go on from the last checkpoint."
        ) from None


def _versions() -> dict[str, str]:
    libraries = {module.__name__: module.__version__ for module in (keras, np, tf)}
    return {"reprise": __version__, "python": platform.python_version()} | libraries

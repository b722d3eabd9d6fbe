"""Trains any task. Here is the one call of `model.fit`."""

import contextlib
import dataclasses
import math
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import __version__
from ..callbacks import BestCheckpoint, Diagnostics, Resume, Summaries
from ..callbacks.best_checkpoint import save_model
from ..checkpoint.backends import replicas
from ..checkpoint.store import Checkpoint, CheckpointStore
from ..configs.base import Config
from ..configs.run_record import RunRecord
from ..core.log import log
from ..data.splits import Splits
from ..data.stream import Shard, evaluation_stream, training_stream
from ..models.base import BaseModel
from ..models.optimizers.muon import Muon, WarmUpAndDecay
from ..tasks.task import Task, task_of
from . import hardware, weights
from .epoch_reports import MetricsFile, Previews, read_history
from .modes import read_data
from .run_folder import RunFolder


@dataclasses.dataclass(frozen=True)
class Length:
    steps_per_epoch: int
    epochs: int
    total_steps: int
    done: int  # steps, before this launch


def train(config: Config, folder: RunFolder) -> tuple[BaseModel, keras.callbacks.History]:
    hardware.set_up_devices(config)
    strategy, task = hardware.choose_strategy(config), task_of(config)
    chief = replicas.is_chief(strategy)
    with hardware.failures_explained(strategy), contextlib.ExitStack() as held:
        record, splits = _describe_run(task, folder)
        model = _build(task, record, splits, strategy)
        start = weights.take_start(model, record.started_from, folder)
        compiled = hardware.choose_compilation(config, model)
        if chief:  # only now, so that no mistake above has touched the folder
            held.callback(folder.claim(record, config.fresh).release)
            if start is not None:
                store = CheckpointStore(folder.checkpoints)
                store.save(start.state)
                store.release()
        replicas.of_each_replica(strategy, 0)  # the other workers wait here until the folder is ready

        examples = task.examples(model, splits["train"], training=True)
        length = plan_length(config, examples.count, CheckpointStore(folder.checkpoints).newest())
        if record.finished_at == length.done >= length.total_steps and folder.final.exists():
            log.info(
                f"The run in {folder.path} finished at step {length.done}, so there is nothing to train. "
                "To go on, raise --epochs or --max_steps; to start over, add --fresh."
            )
            return weights.load_model(task.model_class, folder.final), read_history(folder.metrics)
        _log_length(length, record, folder)
        record = dataclasses.replace(record, total_steps=length.total_steps, finished_at=None)
        if chief:
            record.write(folder.path)

        compile_model(model, config, length.total_steps, compiled)
        batches = _spread(strategy, training_stream, examples, config.batch_size, config.seed, length.done)
        validation = None
        if splits["validation"]:
            held_out = task.examples(model, splits["validation"], training=False)
            validation = _spread(strategy, evaluation_stream, held_out, config.batch_size)
        history = model.fit(
            batches,
            validation_data=validation,
            epochs=length.epochs,
            steps_per_epoch=length.steps_per_epoch,
            callbacks=_callbacks(task, folder, splits, chief),
            shuffle=False,
            verbose=0,
        )
        save_model(model, folder.final)
        if chief:
            dataclasses.replace(record, finished_at=max(length.done, length.total_steps)).write(folder.path)
            log.info(f"Finished. The model is {folder.final}; test it with --mode=eval --run_dir={folder.path}")
        return model, history


def _describe_run(task: Task, folder: RunFolder) -> tuple[RunRecord, Splits]:
    corpus, splits, data = read_data(task)
    if folder.record is not None:
        folder.record.check_data(data, folder.path)
    record = folder.record or RunRecord(task.config.task, {}, data, task.model_arguments(corpus, splits))
    versions = {"reprise": __version__, "python": platform.python_version()}
    versions |= {module.__name__: module.__version__ for module in (keras, np, tf)}
    start = weights.starting_point(task.config, folder)
    return dataclasses.replace(record, settings=task.config.stored(), versions=versions, started_from=start), splits


def plan_length(config: Config, examples: int, checkpoint: Checkpoint | None) -> Length:
    """Counts on from the checkpoint, as the epochs before it may have had another length."""
    steps = config.steps_per_epoch or math.ceil(examples / config.batch_size)
    at = checkpoint.state if checkpoint else {"step": 0, "epoch": 0, "batch": 0, "epoch_ended": False}
    epochs_begun = at["epoch"] + 1
    their_end = at["step"] + (0 if at["epoch_ended"] else max(steps - at["batch"], 0))
    if config.max_steps:
        epochs = epochs_begun + math.ceil(max(config.max_steps - their_end, 0) / steps)
        return Length(steps, epochs, config.max_steps, at["step"])
    epochs = config.epochs_for(steps)
    return Length(steps, epochs, their_end + (epochs - epochs_begun) * steps, at["step"])


def _log_length(length: Length, record: RunRecord, folder: RunFolder) -> None:
    before, now = record.total_steps, length.total_steps
    if length.done and before not in (0, now):
        log.info(f"The run's length goes from {before} steps to {now}; the learning rate's schedule is recomputed.")
    epochs = f"epoch {length.epochs}, at {length.steps_per_epoch} steps an epoch"
    log.info(f"Training to step {now} ({epochs}) in {folder.path}")


def compile_model(model: BaseModel, config: Config, total_steps: int, jit_compile: bool) -> None:
    with _scope(model.distribute_strategy):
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
        with _scope(strategy):
            model = task.model_class(**record.model)
    finally:
        keras.config.set_dtype_policy(usual)
    task.adapt(model, splits["train"])
    log.info(task.describe(model, splits))
    parameters = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    log.info(f"Model: {parameters:,} parameters, in {precision}")
    return model


def _scope(strategy: tf.distribute.Strategy) -> contextlib.AbstractContextManager[Any]:
    return strategy.scope() if strategy.num_replicas_in_sync > 1 else contextlib.nullcontext()


def _spread(strategy: tf.distribute.Strategy, stream: Callable[..., tf.data.Dataset], *arguments: Any) -> Any:
    """Each worker reads only its own replicas' share of each batch."""
    if strategy.num_replicas_in_sync == 1:
        return stream(*arguments)
    shard = Shard(replicas.local_replicas(strategy), strategy.num_replicas_in_sync)
    return strategy.distribute_datasets_from_function(lambda _: stream(*arguments, shard=shard))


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

"""Chooses the `tf.distribute` strategy, joins a cluster of workers, and feeds them through `tf.data`."""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ...checkpoint.backends import replicas
from ...configs.base import Config
from ...core.errors import UserError
from ...core.log import log
from ...data.stream import Shard, Stream
from ..cluster import read_cluster, wait_for_workers
from .base import Replicas


def choose_replicas(config: Config) -> Replicas:
    return _Strategy(_choose_strategy(config))


def _choose_strategy(config: Config) -> tf.distribute.Strategy:
    choice = config.strategy
    if choice == "auto" and os.environ.get("TF_CONFIG"):
        choice = "multi_worker"
    elif choice == "auto":
        choice = "mirrored" if len(tf.config.get_visible_devices("GPU")) > 1 else "single"
    if choice == "single":
        return tf.distribute.get_strategy()
    strategy = _mirrored_strategy() if choice == "mirrored" else _multi_worker_strategy()
    _check_batch_size(config.batch_size, strategy.num_replicas_in_sync)
    log.info(f"{type(strategy).__name__} over {strategy.num_replicas_in_sync} devices")
    return strategy


class _Strategy(Replicas):
    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        super().__init__(bool(tf.config.get_visible_devices("GPU")))
        self.strategy = strategy
        self.count = strategy.num_replicas_in_sync
        self.is_chief = replicas.is_chief(strategy)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self.strategy.scope() if self.count > 1 else contextlib.nullcontext()

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        errors = tf.errors
        try:
            yield
        except (errors.UnavailableError, errors.AbortedError, errors.CancelledError, errors.DeadlineExceededError):
            if not replicas.has_peers(self.strategy):
                raise
            raise UserError("Another worker has stopped. Start them all again, to go on from the last save.") from None

    def wait(self) -> None:
        replicas.all_gather(self.strategy, 0)

    def feed(self, make_stream: Callable[..., Stream]) -> Any:
        """Each worker reads only its own replicas' shard of each batch."""
        if self.count == 1:
            return _dataset(make_stream(), self.threads, 1)
        shard = Shard(replicas.local_replicas(self.strategy), self.count)
        return self.strategy.distribute_datasets_from_function(
            lambda _: _dataset(make_stream(shard=shard), self.threads, len(shard.replicas))
        )


def _dataset(stream: Stream, threads: int, batches_a_step: int) -> tf.data.Dataset:
    """The first batch gives the shapes and types."""
    template = stream.batch_at(0)
    shapes = {
        name: [*value.shape[:-1], None] if name in stream.ragged else value.shape for name, value in template.items()
    }
    dtypes = [value.dtype for value in template.values()]

    def arrays_at(position: np.ndarray) -> list[np.ndarray]:
        return list(stream.batch_at(int(position)).values())

    @tf.autograph.experimental.do_not_convert
    def tensors_at(position: tf.Tensor) -> dict[str, tf.Tensor]:
        fields = tf.numpy_function(arrays_at, [position], dtypes, stateful=False)
        return {name: tf.ensure_shape(value, shapes[name]) for name, value in zip(shapes, fields, strict=True)}

    positions = tf.data.Dataset.counter() if stream.length is None else tf.data.Dataset.range(stream.length)
    parallelism = {"num_parallel_calls": threads, "deterministic": True} if threads > 1 else {}
    return positions.map(tensors_at, **parallelism).prefetch(2 * batches_a_step)


@functools.cache
def _mirrored_strategy() -> tf.distribute.Strategy:
    """One for the whole process: a second would reuse the first's collective keys, for tensors of other shapes."""
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy(devices)


@functools.cache
def _multi_worker_strategy() -> tf.distribute.Strategy:
    """A process can join a cluster only once.

    As it joins, TensorFlow installs a handler that swallows SIGTERM, so the program's own is put back.
    """
    wait_for_workers(read_cluster())
    own_handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (tf.errors.OpError, RuntimeError, ValueError) as error:
        raise UserError(
            f"Cannot join the cluster in TF_CONFIG: {str(error).splitlines()[0]}\n"
            "Check its addresses and that the ports are free, and make no tensor before training."
        ) from None
    finally:
        if threading.current_thread() is threading.main_thread():  # only it may set handlers
            signal.signal(signal.SIGTERM, own_handler)


def _check_batch_size(batch_size: int, devices: int) -> None:
    if batch_size < devices:
        raise UserError(f"--batch_size={batch_size} is too few for {devices} devices. Make it a multiple of {devices}.")
    if batch_size % devices:
        log.warning(f"--batch_size={batch_size} does not divide among {devices} devices, so some work is wasted.")

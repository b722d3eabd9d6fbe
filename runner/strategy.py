"""Chooses the `tf.distribute` strategy, and joins a cluster of workers."""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Iterator

import tensorflow as tf

from ..checkpoint.backends import replicas
from ..configs.base import Config
from ..core.errors import UserError
from ..core.log import log
from .cluster import read_cluster, wait_for_workers


def choose_strategy(config: Config) -> tf.distribute.Strategy:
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


@contextlib.contextmanager
def explain_lost_workers(strategy: tf.distribute.Strategy) -> Iterator[None]:
    errors = tf.errors
    try:
        yield
    except (errors.UnavailableError, errors.AbortedError, errors.CancelledError, errors.DeadlineExceededError):
        if not replicas.has_peers(strategy):
            raise
        raise UserError("Another worker has stopped. Start them all again, to go on from the last save.") from None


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

"""Chooses the `tf.distribute` strategy, and joins a cluster of workers."""

import concurrent.futures
import contextlib
import functools
import json
import os
import signal
import threading
from collections.abc import Iterator

import tensorflow as tf

from ..checkpoint.backends import replicas
from ..configs.base import Config
from ..core.errors import UserError
from ..core.log import log

TRAINING_ROLES = ("chief", "worker")
POLL_SECONDS = 0.01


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
    """Waits for the other workers. A process can join a cluster only once.

    As it starts to wait, TensorFlow installs a handler that swallows SIGTERM. So another thread waits, while the main
    one, which alone may set handlers, keeps putting the program's own back. This also lets Ctrl-C through.
    """
    log.info(f"Waiting for all of {', '.join(_training_addresses())}")
    if threading.current_thread() is not threading.main_thread():
        return tf.distribute.MultiWorkerMirroredStrategy()
    joined: concurrent.futures.Future[tf.distribute.Strategy] = concurrent.futures.Future()

    def join_cluster() -> None:
        try:
            joined.set_result(tf.distribute.MultiWorkerMirroredStrategy())
        except Exception as error:
            joined.set_exception(error)

    own_handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
    threading.Thread(target=join_cluster, daemon=True).start()  # an executor's thread would keep Ctrl-C waiting
    while True:
        has_joined = concurrent.futures.wait([joined], POLL_SECONDS).done
        signal.signal(signal.SIGTERM, own_handler)
        if has_joined:
            break
    try:
        return joined.result()
    except (tf.errors.OpError, RuntimeError, ValueError) as error:
        raise UserError(
            f"Cannot join the cluster in TF_CONFIG: {str(error).splitlines()[0]}\n"
            "Check its addresses and that the ports are free, and make no tensor before training."
        ) from None


def _training_addresses() -> list[str]:
    """The addresses of the chief and the workers in `TF_CONFIG`, which must make this process one of them."""
    try:
        described = json.loads(os.environ["TF_CONFIG"])
        role = described["task"]["type"]
        if role in TRAINING_ROLES:
            cluster = tf.train.ClusterSpec(described["cluster"])
            cluster.task_address(role, int(described["task"]["index"]))
            return [address for job in TRAINING_ROLES if job in cluster.jobs for address in cluster.job_tasks(job)]
    except (ValueError, LookupError, TypeError):
        raise UserError(
            "TF_CONFIG does not describe a cluster and this worker's place in it. Set it as in "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        ) from None
    raise UserError(
        f"TF_CONFIG gives this process the role {role!r}, and Reprise trains only as a chief or a worker. They "
        "validate every epoch themselves. To test the run from another machine, use --mode=eval."
    )


def _check_batch_size(batch_size: int, devices: int) -> None:
    if batch_size < devices:
        raise UserError(f"--batch_size={batch_size} is too few for {devices} devices. Make it a multiple of {devices}.")
    if batch_size % devices:
        log.warning(f"--batch_size={batch_size} does not divide among {devices} devices, so some work is wasted.")

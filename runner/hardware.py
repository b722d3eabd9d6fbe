"""Chooses devices, a distribution strategy, a precision and whether to compile."""

import contextlib
import json
import os
import re
from collections.abc import Iterator

import tensorflow as tf

from ..checkpoint.backends import replicas
from ..configs.base import Config
from ..core.errors import UserError
from ..core.log import log
from ..models.base import BaseModel
from .devices import configure_devices


def set_up_devices(config: Config) -> None:
    """Call it before anything makes a tensor."""
    # A graph traced beside a GPU holds cuDNN's operations, and would run nowhere else.
    _show_only("cpu" if config.mode == "export" else config.device.lower())
    configure_devices()
    if config.log_device_placement:
        tf.debugging.set_log_device_placement(True)
    if config.deterministic:
        tf.config.experimental.enable_op_determinism()
    if config.mode == "train" and tf.config.get_visible_devices("GPU"):
        if config.preset == "default":
            log.info(f"The default preset suits a laptop's CPU. On a GPU, try --preset={config.gpu_preset}.")
        if not config.deterministic:
            log.info("On a GPU, results repeat bit for bit only with --deterministic.")


def _show_only(device: str) -> None:
    match = re.fullmatch(r"auto|cpu|gpu(?::(\d+(?:,\d+)*))?", device)
    if match is None:
        raise UserError(f"--device cannot be {device!r}. Choose auto, cpu, gpu, or some GPUs, as in gpu:0,2.")
    gpus = tf.config.list_physical_devices("GPU")
    numbers = [int(number) for number in match[1].split(",")] if match[1] else None
    if device.startswith("gpu") and max(numbers or [0]) >= len(gpus):
        raise UserError(
            f"--device={device}, but TensorFlow sees {len(gpus)} GPUs. Install the `gpu` extra with "
            "`pip install '.[gpu]'` in Reprise's folder, or choose another --device."
        )
    if gpus and (device == "cpu" or numbers):
        tf.config.set_visible_devices([gpus[number] for number in numbers or []], "GPU")


def choose_strategy(config: Config) -> tf.distribute.Strategy:
    choice, several_gpus = config.strategy, len(tf.config.get_visible_devices("GPU")) > 1
    if choice == "auto":
        choice = "multi_worker" if os.environ.get("TF_CONFIG") else "mirrored" if several_gpus else "single"
    if choice == "single":
        return tf.distribute.get_strategy()
    if choice == "mirrored":
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        strategy = tf.distribute.MirroredStrategy(devices)
    else:
        log.info(f"Waiting for all of {_workers()}")
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    count = strategy.num_replicas_in_sync
    if config.batch_size < count:
        raise UserError(
            f"--batch_size={config.batch_size} is too few for {count} devices. Make it a multiple of {count}."
        )
    if config.batch_size % count:
        log.warning(
            f"--batch_size={config.batch_size} does not divide among {count} devices, so some of their work is idle."
        )
    log.info(f"{type(strategy).__name__} over {count} devices")
    return strategy


def _workers() -> str:
    try:
        described = json.loads(os.environ["TF_CONFIG"])
        cluster, task = described["cluster"], described["task"]
        cluster[task["type"]][task["index"]]
        return ", ".join(cluster.get("chief", []) + cluster["worker"])
    except (ValueError, LookupError, TypeError):
        raise UserError(
            "TF_CONFIG does not describe a cluster and this worker's place in it. Set it as in "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        ) from None


@contextlib.contextmanager
def failures_explained(strategy: tf.distribute.Strategy) -> Iterator[None]:
    errors = tf.errors
    try:
        yield
    except errors.ResourceExhaustedError as error:
        cause = error.message.splitlines()[0]
        raise UserError(f"Out of memory or disk ({cause}). Lower --batch_size, or free some.") from None
    except (errors.UnavailableError, errors.AbortedError, errors.CancelledError, errors.DeadlineExceededError):
        if not replicas.has_peers(strategy):
            raise
        raise UserError("Another worker has stopped. Start them all again, to go on from the last save.") from None


def choose_precision(config: Config, model: type[BaseModel]) -> str:
    """Half precision pays on GPUs with tensor cores. On a CPU without it in hardware it is many times slower."""
    if config.precision != "auto":
        return config.precision
    details = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    oldest = min((gpu.get("compute_capability", (0, 0)) for gpu in details), default=(0, 0))
    return "mixed_float16" if oldest >= (7, 0) and model.suits_mixed_precision else "float32"


def choose_compilation(config: Config, model: BaseModel) -> bool:
    alone = model.distribute_strategy.num_replicas_in_sync == 1  # XLA cannot compile the exchange between devices
    if config.jit_compile and not (model.compilable and alone):
        cause = "on several devices" if model.compilable else f"of {config.task}"
        raise UserError(f"XLA cannot compile the training step {cause}. Leave out --jit_compile.")
    device = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
    pays = alone and device in model.compiles_well_on and not (config.deterministic and device == "GPU")
    return pays if config.jit_compile is None else config.jit_compile

"""Chooses the devices, the precision and whether to compile."""

import contextlib
import os
import re
from collections.abc import Iterator

import tensorflow as tf

from ..configs.base import Config
from ..core.cpu import cpu_has_bfloat16
from ..core.errors import UserError
from ..core.log import log
from ..models.base import BaseModel
from ..models.keras_internals import op_determinism
from .devices import GPU_EXTRA, configure_devices

FIRST_GPU_WITH = {"float32": (0, 0), "mixed_float16": (7, 0), "mixed_bfloat16": (8, 0)}  # compute capabilities


def set_up_devices(config: Config) -> None:
    """Call it before anything makes a tensor."""
    if config.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS reads it once, when it starts
    # A graph traced beside a GPU holds cuDNN's operations, and would run nowhere else.
    _restrict_devices("cpu" if config.mode == "export" else config.device.lower())
    configure_devices()
    if config.trains and tf.config.get_visible_devices("GPU"):
        if config.preset == "default":
            log.info(f"The default preset suits a laptop's CPU. On a GPU, try --preset={config.gpu_preset}.")
        if not config.deterministic:
            log.info("On a GPU, results repeat bit for bit only with --deterministic.")


def _restrict_devices(device: str) -> None:
    match = re.fullmatch(r"auto|cpu|gpu(?::(\d+(?:,\d+)*))?", device)
    if match is None:
        raise UserError(f"--device cannot be {device!r}. Choose auto, cpu, gpu, or some GPUs, as in gpu:0,2.")
    gpus = tf.config.list_physical_devices("GPU")
    numbers = [int(number) for number in match[1].split(",")] if match[1] else []
    if device.startswith("gpu") and max(numbers, default=0) >= len(gpus):
        advice = "They are numbered from 0." if gpus else GPU_EXTRA
        raise UserError(f"--device={device}, but TensorFlow sees {len(gpus)} GPUs. Choose another --device. {advice}")
    if gpus and (device == "cpu" or numbers):
        try:
            tf.config.set_visible_devices([gpus[number] for number in numbers], "GPU")
        except RuntimeError:
            raise UserError(
                f"It is too late for --device={device}: TensorFlow has already taken its devices. Restart Python."
            ) from None


@contextlib.contextmanager
def switches_for_run(config: Config, model_class: type[BaseModel]) -> Iterator[None]:
    """TensorFlow's switches hold for the whole process, so they are put back for whatever a notebook does next."""
    with contextlib.ExitStack() as undo:
        if config.deterministic:
            undo.enter_context(op_determinism())
        if config.log_device_placement:
            undo.callback(tf.debugging.set_log_device_placement, tf.debugging.get_log_device_placement())
            tf.debugging.set_log_device_placement(True)
        if not model_class.allows_tf32:
            allow_tf32 = tf.config.experimental.enable_tensor_float_32_execution
            undo.callback(allow_tf32, tf.config.experimental.tensor_float_32_execution_enabled())
            allow_tf32(False)
        yield


@contextlib.contextmanager
def explain_exhaustion() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        cause = error.message.splitlines()[0]
        is_disk = re.search("No space left|quota exceeded", cause)
        way_out = "The disk is full. Free some space." if is_disk else "Lower --batch_size, or free some memory."
        raise UserError(f"{cause}\n{way_out}") from None


def choose_precision(config: Config, model_class: type[BaseModel], recorded: str | None = None) -> str:
    """The policy to train in. A run keeps the `recorded` one, that it has trained in so far, if this machine has it.

    Without half precision in hardware, a step in it is up to 20 times slower than in float32.
    """
    if config.precision != "auto":
        return config.precision
    available = _precisions_in_hardware()
    if recorded in available:
        return recorded
    if tf.config.get_visible_devices("GPU"):
        preferred = "mixed_float16" if model_class.suits_mixed_precision else "float32"
    else:
        # Workers must agree, and none knows the others' CPUs.
        is_alone = "TF_CONFIG" not in os.environ
        preferred = "mixed_bfloat16" if config.cpu_bfloat16_pays and is_alone else "float32"
    return preferred if preferred in available else "float32"


def _precisions_in_hardware() -> set[str]:
    gpus = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    if not gpus:
        return {"float32", "mixed_bfloat16"} if cpu_has_bfloat16() else {"float32"}
    oldest = min(gpu.get("compute_capability", (0, 0)) for gpu in gpus)
    return {precision for precision, first in FIRST_GPU_WITH.items() if oldest >= first}


def choose_compilation(config: Config, model: BaseModel) -> bool:
    """Whether XLA is to compile the whole step. It cannot compile the exchange between devices."""
    on_one_device = model.distribute_strategy.num_replicas_in_sync == 1
    if config.jit_compile and not (model.compilable and on_one_device):
        cause = "on several devices" if model.compilable else f"of {config.task}"
        raise UserError(f"XLA cannot compile the training step {cause}. Leave out --jit_compile.")
    if config.jit_compile is not None:
        return config.jit_compile
    device = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
    if config.deterministic and device == "GPU":
        return False
    return on_one_device and device in model.compiles_well_on

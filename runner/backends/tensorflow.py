"""TensorFlow's devices and switches."""

import contextlib
from collections.abc import Iterator, Sequence

import tensorflow as tf

from ...checkpoint.backends.tensorflow import visible_gpus
from ...core.log import log
from ...models.backends.tf_internals import op_determinism
from .base import Gpu
from .tf_strategy import choose_replicas as choose_replicas

NAME = "TensorFlow"
VERSION = tf.__version__
GPU_PRECISIONS = ("mixed_float16",)  # the first that the GPUs have is the default
GPU_ADVICE = (
    "For an NVIDIA card, install the CUDA libraries with `pip install '.[gpu]'` in Reprise's folder, and check "
    "CUDA_VISIBLE_DEVICES. They need Linux (on Windows, WSL 2) and a card of compute capability 7.5 (Turing) or later. "
    "Or try --backend=torch."
)


def prepare(numbers: Sequence[int] | None, deterministic: bool) -> None:
    """Keeps to the GPUs with these numbers, or with None to all, and lets their memory grow as needed."""
    present = tf.config.list_physical_devices("GPU")
    tf.config.set_soft_device_placement(True)
    try:
        if present and numbers is not None:
            tf.config.set_visible_devices([gpu for number, gpu in enumerate(present) if number in numbers], "GPU")
        for gpu in present:
            if not tf.config.experimental.get_memory_growth(gpu):
                tf.config.experimental.set_memory_growth(gpu, True)
    except RuntimeError:
        log.warning(
            "It is too late for memory growth: TensorFlow has already taken the GPUs. Restart the kernel, and call "
            "`reprise.configure_devices()` before making any model or tensor."
        )


def gpus() -> list[Gpu]:
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [Gpu(name, one.get("compute_capability", (0, 0))) for name, one in zip(visible_gpus(), details, strict=True)]


@contextlib.contextmanager
def switches(deterministic: bool, allows_tf32: bool, log_device_placement: bool) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if deterministic:
            undo.enter_context(op_determinism())
        if log_device_placement:
            undo.callback(tf.debugging.set_log_device_placement, tf.debugging.get_log_device_placement())
            tf.debugging.set_log_device_placement(True)
        if not allows_tf32:
            allow_tf32 = tf.config.experimental.enable_tensor_float_32_execution
            undo.callback(allow_tf32, tf.config.experimental.tensor_float_32_execution_enabled())
            allow_tf32(False)
        yield


def exhaustion_in(error: Exception) -> str | None:
    """The error's message, if it is for lack of memory or of space."""
    return error.message if isinstance(error, tf.errors.ResourceExhaustedError) else None

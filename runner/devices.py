"""Sets up the devices before TensorFlow touches one, and says what there is."""

from pathlib import Path

import tensorflow as tf

from ..checkpoint.backends.base import describe_devices
from ..checkpoint.backends.tensorflow import visible_gpus
from ..core.log import log

NVIDIA_DRIVER_CARDS = Path("/proc/driver/nvidia/gpus")
GPU_EXTRA = (
    "For an NVIDIA card, install the CUDA libraries with `pip install '.[gpu]'` in Reprise's folder, and check "
    "CUDA_VISIBLE_DEVICES. They need Linux (on Windows, WSL 2) and a card of compute capability 7.5 (Turing) or later."
)


def configure_devices() -> None:
    tf.config.set_soft_device_placement(True)
    try:
        for gpu in tf.config.list_physical_devices("GPU"):
            if not tf.config.experimental.get_memory_growth(gpu):
                tf.config.experimental.set_memory_growth(gpu, True)
    except RuntimeError:
        log.warning(
            "It is too late for memory growth: TensorFlow has already taken the GPUs. Restart the kernel, and call "
            "`reprise.configure_devices()` before making any model or tensor."
        )
    log.info(describe_devices(visible_gpus()))
    if not tf.config.list_physical_devices("GPU") and any(NVIDIA_DRIVER_CARDS.glob("*")):
        log.warning(f"This machine has a GPU that TensorFlow cannot see. {GPU_EXTRA}")

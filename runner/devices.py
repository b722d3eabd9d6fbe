"""Chooses the devices before the framework touches one, and says what there is."""

import re
from pathlib import Path

from ..checkpoint.backends.base import describe_devices
from ..core.errors import UserError
from ..core.log import log
from .backends import framework

NVIDIA_DRIVER_CARDS = Path("/proc/driver/nvidia/gpus")


def configure_devices(device: str = "auto", deterministic: bool = True) -> None:
    match = re.fullmatch(r"auto|cpu|gpu(?::(\d+(?:,\d+)*))?", device)
    if match is None:
        raise UserError(f"--device cannot be {device!r}. Choose auto, cpu, gpu, or some GPUs, as in gpu:0,2.")
    numbers = sorted(set(map(int, match[1].split(",")))) if match[1] else [] if device == "cpu" else None
    framework.prepare(numbers, deterministic)
    gpus = framework.gpus()
    if device.startswith("gpu") and len(gpus) < len(numbers or [0]):
        raise UserError(
            f"--device={device}, but {framework.NAME} finds {len(gpus)} of those GPUs, which are numbered from 0. "
            f"Choose another --device. {framework.GPU_ADVICE}"
        )
    if numbers is not None and len(gpus) > len(numbers):
        raise UserError(
            f"It is too late for --device={device}: {framework.NAME} has already taken its devices. Restart Python."
        )
    log.info(describe_devices([gpu.description for gpu in gpus]))
    if device == "auto" and not gpus and any(NVIDIA_DRIVER_CARDS.glob("*")):
        log.warning(f"This machine has a GPU that {framework.NAME} cannot see. {framework.GPU_ADVICE}")

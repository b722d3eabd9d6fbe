"""JAX's devices and switches."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import jax
import keras
from jax._src.xla_bridge import backends_are_initialized

from ...configs.base import Config
from ...core.errors import UserError
from ...core.log import log
from .base import Gpu, Replicas

NAME = "JAX"
VERSION = jax.__version__
GPU_PRECISIONS = ("mixed_bfloat16", "mixed_float16")
GPU_ADVICE = "For an NVIDIA card on Linux, run `pip install 'jax[cuda12]'`, and check CUDA_VISIBLE_DEVICES."
DETERMINISTIC_FLAG = "--xla_gpu_deterministic_ops"


def prepare(numbers: Sequence[int] | None, deterministic: bool) -> None:
    """JAX reads all of this once, when it first needs a device. What the user has set stays."""
    flags = os.environ.get("XLA_FLAGS", "")
    wanted = {"XLA_PYTHON_CLIENT_PREALLOCATE": os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "false")}
    if deterministic and DETERMINISTIC_FLAG not in flags:
        wanted["XLA_FLAGS"] = f"{flags} {DETERMINISTIC_FLAG}=true".strip()
    if not backends_are_initialized():
        os.environ |= wanted
        if numbers:
            jax.config.update("jax_cuda_visible_devices", ",".join(map(str, numbers)))
        elif numbers is not None:
            jax.config.update("jax_platforms", "cpu")
    elif gpus() and (late := [f"{name}={value!r}" for name, value in wanted.items() if os.environ.get(name) != value]):
        log.warning(
            f"JAX has already taken the GPUs, so it is too late to set {' and '.join(late)}. Restart with that."
        )


def gpus() -> list[Gpu]:
    def capability(device: Any) -> tuple[int, int]:
        major, dot, minor = getattr(device, "compute_capability", "").partition(".")
        return (int(major), int(minor)) if dot else (0, 0)

    devices = [device for device in jax.devices() if device.platform != "cpu"]
    return [
        Gpu(f"{device.platform.upper()}:{device.id} ({device.device_kind})", capability(device)) for device in devices
    ]


def switches(deterministic: bool, allows_tf32: bool, log_device_placement: bool) -> contextlib.AbstractContextManager:
    return contextlib.nullcontext() if allows_tf32 else jax.default_matmul_precision("highest")


def exhaustion_in(error: Exception) -> str | None:
    return str(error) if isinstance(error, jax.errors.JaxRuntimeError) and "RESOURCE_EXHAUSTED" in str(error) else None


def choose_replicas(config: Config) -> Replicas:
    if config.strategy == "single" or (config.strategy == "auto" and len(gpus()) < 2):
        return Replicas(bool(gpus()))
    count = jax.device_count()
    if config.batch_size % count:
        raise UserError(f"--batch_size={config.batch_size} must be a multiple of the {count} devices.")
    log.info(f"DataParallel over {count} devices")
    return _DataParallel(count)


class _DataParallel(Replicas):
    """Each device has all variables, and a share of each batch. The step computes what it would on one device."""

    def __init__(self, count: int) -> None:
        super().__init__(bool(gpus()))
        self.count = count

    def training(self) -> contextlib.AbstractContextManager[Any]:
        return keras.distribution.DataParallel().scope()

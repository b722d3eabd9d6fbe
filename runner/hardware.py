"""Chooses the devices, the precision and whether to compile."""

import contextlib
import os
import re
from collections.abc import Iterator

import keras

from ..configs.base import Config
from ..core.cpu import cpu_has_bfloat16
from ..core.errors import UserError
from ..core.log import log
from ..models.base import BaseModel
from ..models.keras_internals import without_importing_tensorflow
from .backends import framework
from .devices import configure_devices

FIRST_GPU_WITH = {"float32": (0, 0), "mixed_float16": (7, 0), "mixed_bfloat16": (8, 0)}  # compute capabilities


def set_up_devices(config: Config) -> None:
    """Call it before anything makes a tensor."""
    _refuse_what_needs_tensorflow(config)
    may_be_deterministic = config.deterministic is not False
    if may_be_deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS reads it once, when it starts
    # A graph traced beside a GPU holds cuDNN's operations, and would run nowhere else.
    configure_devices("cpu" if config.mode == "export" else config.device.lower(), may_be_deterministic)


def advise_on_gpu(config: Config) -> None:
    if config.trains and framework.gpus():
        if config.preset == "default" and config.gpu_preset in config.presets:
            log.info(f"The default preset suits a laptop's CPU. On a GPU, try --preset={config.gpu_preset}.")
        if config.deterministic is False:
            log.info("With --nodeterministic, results on a GPU do not repeat bit for bit.")


def _refuse_what_needs_tensorflow(config: Config) -> None:
    has_workers = config.strategy == "multi_worker" or (config.strategy == "auto" and os.environ.get("TF_CONFIG"))
    asked = {
        "--mode=export": config.mode == "export",
        "Training on several workers (TF_CONFIG)": config.trains and has_workers,
        "--log_device_placement": config.log_device_placement,
    }
    for what, is_asked in asked.items():
        if is_asked and keras.config.backend() != "tensorflow":
            raise UserError(f"{what} needs --backend=tensorflow, and this is {keras.config.backend()}.")


def is_deterministic(config: Config) -> bool:
    """Whether the framework is to keep to its deterministic kernels. A CPU repeats itself without that."""
    return bool(framework.gpus()) if config.deterministic is None else config.deterministic


@contextlib.contextmanager
def switches_for_run(config: Config, model_class: type[BaseModel]) -> Iterator[None]:
    """They hold for the whole process, so they are put back for whatever a notebook does next."""
    switches = framework.switches(is_deterministic(config), model_class.allows_tf32, config.log_device_placement)
    with switches, without_importing_tensorflow():
        yield


@contextlib.contextmanager
def explain_exhaustion() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (message := framework.exhaustion_in(error)):
            raise
        cause = message.splitlines()[0]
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
    if framework.gpus():
        preferred = framework.GPU_PRECISIONS if model_class.suits_mixed_precision else ()
    else:
        # Workers must agree, and none knows the others' CPUs. It was measured with TensorFlow's kernels.
        pays = config.cpu_bfloat16_pays and "TF_CONFIG" not in os.environ and keras.config.backend() == "tensorflow"
        preferred = ("mixed_bfloat16",) if pays else ()
    return next((precision for precision in preferred if precision in available), "float32")


def _precisions_in_hardware() -> set[str]:
    if not (gpus := framework.gpus()):
        return {"float32", "mixed_bfloat16"} if cpu_has_bfloat16() else {"float32"}
    oldest = min(gpu.compute_capability for gpu in gpus)
    return {precision for precision, first in FIRST_GPU_WITH.items() if oldest >= first}


def choose_compilation(config: Config, model: BaseModel, replicas: int) -> bool:
    """Whether XLA is to compile the whole step. In TensorFlow it cannot compile the exchange between devices."""
    if keras.config.backend() == "jax":
        return config.jit_compile is not False
    if keras.config.backend() == "torch":
        if config.jit_compile:
            raise UserError("On PyTorch the step is not compiled. Leave out --jit_compile, or take --backend=jax.")
        return False
    if config.jit_compile and not (model.compilable and replicas == 1):
        cause = "on several devices" if model.compilable else f"of {config.task}"
        raise UserError(f"XLA cannot compile the training step {cause}. Leave out --jit_compile.")
    if is_deterministic(config):  # Keras compiles no step then
        if config.jit_compile:
            raise UserError(
                "On TensorFlow, --jit_compile needs --nodeterministic here. Add that, or take --backend=jax."
            )
        return False
    if config.jit_compile is not None:
        return config.jit_compile
    return replicas == 1 and ("GPU" if framework.gpus() else "CPU") in model.compiles_well_on

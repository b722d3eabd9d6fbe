"""Loads TensorFlow with the settings that it reads only at import."""

import contextlib
import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator

from ..core.errors import UserError
from ..core.heap import keep_freed_memory

# Keras, TensorFlow and TensorBoard import these wherever they are installed, for features that no task uses.
OPTIONAL_PACKAGES = ("IPython", "boto3", "botocore", "jax", "matplotlib", "pandas", "scipy", "sklearn", "torch")


def load_tensorflow(verbosity: int, owns_process: bool = False) -> None:
    """`owns_process` allows a quicker start that would harm other code, such as a `fit` on a data frame."""
    if "keras" in sys.modules:
        backend = sys.modules["keras"].config.backend()
        if backend != "tensorflow":
            raise UserError(f"The tasks need Keras's TensorFlow backend, not {backend}. Set KERAS_BACKEND=tensorflow.")
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow turns oneDNN on only for AVX-512, though its convolutions are the faster with AVX2 as well.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    keep_freed_memory()
    with contextlib.ExitStack() as setting:
        if owns_process:
            setting.enter_context(_without_optional_packages())
            setting.enter_context(_without_garbage_collection())
        if verbosity <= 0:
            setting.enter_context(_quietly())
        import keras  # noqa: F401


@contextlib.contextmanager
def _without_optional_packages() -> Iterator[None]:
    """None in `sys.modules` makes an import fail as if the package were missing. Afterwards each can be had again."""
    # One that is loaded already would be imported further, and SciPy then trips over the None that stands for torch.
    hidden = OPTIONAL_PACKAGES if sys.modules.keys().isdisjoint(OPTIONAL_PACKAGES) else ()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Imports make half a million objects that live to the end. Frozen, no later collection looks at them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """TensorFlow's first messages come from C++ before it reads its log level, so they go to the null device."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), 2)
        yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
    for name in ("tensorflow", "absl", "matplotlib", "tf2onnx"):
        logging.getLogger(name).setLevel(logging.ERROR)

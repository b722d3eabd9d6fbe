"""Chooses the framework, and loads it with the settings that it reads only at import."""

import contextlib
import gc
import importlib.util
import logging
import os
import platform
import sys
from collections.abc import Iterator

from ..core.errors import UserError, listing
from ..core.heap import keep_freed_memory

BACKENDS = {"tensorflow": ".", "jax": "'.[jax]'", "torch": "'.[torch]'"}  # each with what pip installs it by
# Keras, TensorFlow and TensorBoard import these wherever they are installed, for features that no task uses.
OPTIONAL_PACKAGES = {"IPython", "boto3", "botocore", "matplotlib", "pandas", "scipy", "sklearn", *BACKENDS}
NEEDED_BY = {"jax": {"scipy", "torch"}}  # SciPy fails on a hidden torch


def choose_backend(flag: str | None, own: str | None, exports: bool = False) -> str:
    """The flag's, or else the one that Keras has loaded, KERAS_BACKEND's, the run's `own`, or TensorFlow.

    Only TensorFlow exports, and it opens the other backends' models.
    """
    if flag:
        return flag
    if "keras" in sys.modules:
        return sys.modules["keras"].config.backend()
    return "tensorflow" if exports else os.environ.get("KERAS_BACKEND") or own or "tensorflow"


def load_backend(name: str, verbosity: int = 0, owns_process: bool = False) -> None:
    """`owns_process` allows a quicker start that would harm other code, such as a `fit` on a data frame."""
    if name not in BACKENDS:
        raise UserError(
            f"The tasks do not run on Keras's backend {name!r}. Set KERAS_BACKEND to one of {listing(BACKENDS)}."
        )
    if "keras" in sys.modules:
        if (loaded := sys.modules["keras"].config.backend()) != name:
            raise UserError(f"Keras is loaded with its {loaded} backend. Restart Python with KERAS_BACKEND={name}.")
        return
    if importlib.util.find_spec(name) is None:
        others = [f"--backend={other}" for other in BACKENDS if importlib.util.find_spec(other)]
        raise UserError(
            f"This needs {name}, which is not installed. In Reprise's folder, run: pip install {BACKENDS[name]}"
            + (f"\nAll but exports also work with {' or '.join(others)}." if others else "")
        )
    os.environ["KERAS_BACKEND"] = name
    if name != "tensorflow":  # which may still read a set from TFDS, and would take the GPU's memory as it starts
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow turns oneDNN on only for AVX-512, though its convolutions are the faster with AVX2 as well.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    keep_freed_memory()
    with contextlib.ExitStack() as setting:
        if owns_process:
            setting.enter_context(_without(OPTIONAL_PACKAGES - {name} - NEEDED_BY.get(name, set())))
            setting.enter_context(_without_garbage_collection())
        if verbosity <= 0:
            setting.enter_context(_quietly())
        import keras  # noqa: F401


@contextlib.contextmanager
def _without(packages: set[str]) -> Iterator[None]:
    """None in `sys.modules` makes an import fail as if the package were missing. Afterwards each can be had again."""
    # One that is loaded already would be imported further, and SciPy then trips over the None that stands for torch.
    hidden = packages if sys.modules.keys().isdisjoint(packages) else set()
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

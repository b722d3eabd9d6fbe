"""Has XLA store the steps that it compiles, so that a later launch need not compile them again."""

import contextlib
import importlib.util
import os
import re
import time
from pathlib import Path

from ..core.cpu import cpu_flags
from ..core.storage import is_writable
from ..data.cache import file_signatures
from ..data.examples import fingerprint

KEPT_SECONDS = 30 * 24 * 3600


def keep_compiled_steps(backend: str, cache: Path) -> None:
    """Call it before the backend loads. On TensorFlow it covers the CPU, where Linux says which that is."""
    folder = cache.absolute() / backend
    if backend == "jax" and is_writable(folder):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    if backend == "tensorflow" and cpu_flags() and (package := importlib.util.find_spec(backend)):
        # TensorFlow finds machine code by its program alone, and the nodes of a cluster may share a cache.
        folder /= fingerprint(cpu_flags(), file_signatures([Path(str(package.origin))]), os.environ.get("XLA_FLAGS"))
        quoted = re.sub(r'["\\]', r"\\\g<0>", str(folder))
        flags = f'--tf_xla_persistent_cache_directory="{quoted}" --tf_xla_persistent_cache_device_types=CPU'
        with contextlib.suppress(OSError):
            if is_writable(folder):
                _drop_old_and_torn_entries(folder)
                os.environ.setdefault("TF_XLA_FLAGS", flags)


def _drop_old_and_torn_entries(folder: Path) -> None:
    """A power cut can leave an entry empty or cut short, and TensorFlow would then fail at every launch."""
    from google.protobuf import empty_pb2, message

    for entry in folder.glob("*.pb"):
        with contextlib.suppress(message.DecodeError):
            if entry.stat().st_mtime > time.time() - KEPT_SECONDS and empty_pb2.Empty().ParseFromString(
                entry.read_bytes()
            ):
                continue
        entry.unlink(missing_ok=True)

"""Checks a resumed run against itself: the steps since its checkpoint are trained twice, and must come out the same."""

import contextlib
import os
import platform
import struct
import zlib
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from ..core.log import log
from . import values
from .backends.base import Backend
from .description import optimizer_settings
from .state import Logs
from .store import CheckpointStore

NAME = ".journal"
STEPS_PAST_A_SAVE = 2  # a run that is told to stop trains so many more, and so many go up to a bucket
HEADER = struct.Struct("16s16s16s")  # the launch that wrote it, the launch that this went on from, and the conditions
ENTRY = struct.Struct("<QI")  # a step and the checksum of its results
THREAD_SETTINGS = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_ENABLE_ONEDNN_OPTS", "XLA_FLAGS")


class Journal:
    """A file with an entry for each step. Each is handed to the system at once, so it survives SIGKILL.

    Args:
        launch: This launch's name.
        parent: The name of the launch whose checkpoint it goes on from, or "" for none.
        on_mismatch: Called with the first step that came out otherwise.
    """

    def __init__(
        self, store: CheckpointStore, backend: Backend, launch: str, parent: str, on_mismatch: Callable[[int], None]
    ) -> None:
        self._store = store
        self._path = store.local_folder / NAME
        self._backend = backend
        self._parent = parent
        self._environment_digest = _environment_digest(backend)
        self._header = HEADER.pack(launch.encode(), parent.encode(), self._environment_digest.encode())
        self._on_mismatch = on_mismatch
        self._entries: dict[int, int] = {}
        self._expected: dict[int, int] = {}
        self._verified = 0
        self._file: int | None = None
        self._sampled: keras.Variable | None = None

    def expect_steps_after(self, step: int) -> None:
        """Reads what the last launch did after the checkpoint, if the same bits are promised here."""
        contents = [self._store.read_note(NAME) or b""]
        with contextlib.suppress(OSError):
            contents.append(self._path.read_bytes())  # for a bucket, this machine's has more steps
        for content in contents:
            header, entries = content[: HEADER.size].ljust(HEADER.size), content[HEADER.size :]
            writer, parent, conditions = (part.rstrip(b"\0").decode(errors="replace") for part in HEADER.unpack(header))
            if (
                self._parent in (writer, parent)
                and conditions == self._environment_digest
                and self._backend.is_deterministic()
            ):
                whole = ENTRY.iter_unpack(entries[: len(entries) - len(entries) % ENTRY.size])
                self._expected |= {other: checksum for other, checksum in whole if other > step}

    def stop_verifying(self) -> None:
        """For a run that is known to differ, if only later."""
        self._expected = {}
        self._verified = 0

    def upload(self) -> None:
        """Where the checkpoints are in a bucket, the next launch may be on another machine."""
        if self._store.is_remote:
            self._store.write_note(NAME, self._content())

    def record(self, step: int, logs: Logs) -> None:
        checksum = self._checksum(logs)
        if self._expected:
            self._compare(step, checksum)
        self._entries[step] = checksum
        # A full disk shows at the next save, and the check is not worth stopping for.
        with contextlib.suppress(OSError):
            if self._file is None:
                self._rewrite()
            else:
                os.write(self._file, ENTRY.pack(step, checksum))

    def forget_up_to(self, step: int) -> None:
        """Call it once the checkpoint of that step is safe."""
        self._entries = {other: checksum for other, checksum in self._entries.items() if other > step}
        if self._file is not None:
            with contextlib.suppress(OSError):
                self._rewrite()

    def close(self, delete: bool = False) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
        if delete:
            self._expected = {}
            self.report()
            self._path.unlink(missing_ok=True)

    def _compare(self, step: int, checksum: int) -> None:
        if self._expected.pop(step, checksum) != checksum:
            self.stop_verifying()
            self._on_mismatch(step)
            return
        self._verified += self._backend.model.steps_per_execution

    def report(self) -> None:
        if self._verified and not self._expected:
            count = "1 step was" if self._verified == 1 else f"{self._verified:,} steps were"
            log.info(f"{count} trained again and verified: the results are the same as before the restart.")
            self._verified = 0

    def _checksum(self, logs: Logs) -> int:
        """Of the losses, which show what went into the step, and of one weight, which shows the update."""
        losses = [logs[name] for name in sorted(logs) if "loss" in name and np.ndim(logs[name]) == 0]
        if self._sampled is None:
            weights = reversed(self._backend.model.trainable_weights)
            self._sampled = min(weights, key=lambda weight: np.prod(weight.shape), default=None)
        weight = b"" if self._sampled is None else self._backend.peek(self._sampled).tobytes()
        return zlib.crc32(np.array([float(loss) for loss in losses]).tobytes() + weight)

    def _content(self) -> bytes:
        return self._header + b"".join(ENTRY.pack(*entry) for entry in self._entries.items())

    def _rewrite(self) -> None:
        """A new file takes the old one's place, so a kill leaves one of the two, and no link is followed."""
        self.close()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_name(f"{NAME}.new")
        draft.unlink(missing_ok=True)
        self._file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o666)
        os.write(self._file, self._content())
        draft.replace(self._path)


def _environment_digest(backend: Backend) -> str:
    """A digest of what may change the bits without any fault: machine, libraries and the optimizer's settings."""
    model = backend.model
    software = [keras.__version__, np.__version__, backend.version(), *map(os.environ.get, THREAD_SETTINGS)]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    hardware = [_processor(), cores, backend.accelerators(), backend.num_replicas]
    execution = [model.dtype_policy.name, bool(model.jit_compile), bool(model.run_eagerly), model.steps_per_execution]
    settings = optimizer_settings(model.optimizer) if isinstance(model.optimizer, keras.Optimizer) else []
    return values.digest([software, hardware, execution, settings])


def _processor() -> list[str]:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return [platform.machine(), platform.processor()]
    return sorted({line for line in lines if line.startswith(("model name", "flags", "Features", "CPU part"))})

"""One launch of `reprise check`. It cuts the script's fits short, and dies before the chosen one ends."""

import hashlib
import itertools
import json
import logging
import os
import signal
from pathlib import Path
from typing import Any

from ..core.console import messages_for_errors
from ..core.log import log
from .every_fit import change_every_fit
from .imports import when_imported
from .script import run_script
from .seeding import seed_everything, use_deterministic_kernels

SAVE_EVERY = 2


def main(script: str, arguments: list[str], scratch: str, fit: int, seed: int, deterministic: bool) -> None:
    warnings: list[str] = []
    numbers = itertools.count(1)

    def note_warning(record: logging.LogRecord) -> bool:
        if "results differ" in record.getMessage():
            warnings.append(record.getMessage())
        return True

    def die(folder: str) -> None:
        Path(scratch, "report.json").write_text(json.dumps({"folder": folder, "warnings": warnings}))
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    def add_callbacks(callbacks: list[Any], arguments: dict[str, Any]) -> list[Any]:
        from ..callbacks import Resume
        from .short_fit import ShortFit

        has_resume = any(isinstance(callback, Resume) for callback in callbacks)
        short_fit = ShortFit(arguments, die if next(numbers) == fit else None)
        return [*callbacks, *([] if has_resume else [Resume("checkpoints")]), short_fit]

    log.addFilter(note_warning)
    seed_everything(seed)
    if deterministic:
        use_deterministic_kernels()
    change_every_fit(add_callbacks)
    when_imported("reprise.callbacks", lambda callbacks: _move_every_resume(callbacks.Resume, Path(scratch)))
    with messages_for_errors():
        run_script(script, arguments)


def _move_every_resume(resume: Any, scratch: Path) -> None:
    """The script's own too, so that its real checkpoints are neither read nor touched."""
    initialize = resume.__init__

    def in_scratch(self: Any, directory: Any, save_every: Any = None, *arguments: Any, **options: Any) -> None:
        folder = scratch / hashlib.sha256(os.fsencode(directory)).hexdigest()[:16]
        options |= {"max_to_keep": 10**6, "save_every_seconds": None, "time_limit": None}
        initialize(self, folder, SAVE_EVERY, *arguments, **options)

    resume.__init__ = in_scratch

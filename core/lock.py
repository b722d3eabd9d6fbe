"""Keeps a second process out of a folder. The system frees the lock when its process dies."""

from pathlib import Path

import filelock

from .errors import UserError


def lock_folder(folder: Path) -> filelock.BaseFileLock:
    """Makes the folder and locks it. The caller releases the lock."""
    lock = filelock.FileLock(folder / ".lock", blocking=False, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"Another process is training in {folder}. Stop it, or choose another folder.") from None
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose a folder that you may write to.") from None
    return lock

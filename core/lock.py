"""Keeps two processes from writing to one folder.

Where the file system has locks, the first process keeps the folder, and the system frees it when that process dies.
Object stores and some network file systems have none. There the newer process takes the folder over, by writing its
token into it, and the older one stops when it finds that its own token has gone.
"""

import contextlib
import errno
import os
import secrets
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import filelock

from .atomic import write_bytes
from .errors import UserError
from .log import log
from .storage import Place, Url, key_of, private_folder

TOKEN_FILE = ".writer"
LEASE_SECONDS = 10.0
KERNELS_ENOTSUPP = 524  # which Cray's file systems pass on
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, KERNELS_ENOTSUPP)


class TakenOver(UserError):
    """A newer process writes to the folder."""


class FolderLock:
    """The right to write to a folder, from `lock_folder`. Any thread may release it, any number of times."""

    def __init__(self, folder: Place, on_lost: Callable[[TakenOver], None] | None) -> None:
        self.folder = folder
        self._on_lost = on_lost
        self._thread = threading.current_thread()
        self._file_lock: filelock.BaseFileLock | None = None
        self._token: bytes | None = None

    def __enter__(self) -> "FolderLock":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def check(self) -> None:
        """Raises `TakenOver` if the folder is no longer ours. Call it before writing or deleting."""
        if self._token is None:
            return
        try:
            token = (self.folder / TOKEN_FILE).read_bytes()
        except FileNotFoundError:
            token = b""
        if token == self._token:
            return
        writer = token.decode(errors="replace").partition("\n")[0][:100]
        cause = f"was taken over by {writer}" if token else "was moved or emptied"
        error = TakenOver(f"{self.folder} {cause}, so this process stops writing there. Give each run its own folder.")
        if self._on_lost is not None:
            self._on_lost(error)
        raise error

    def release(self) -> None:
        """The token stays: deleting it could delete a newer writer's, and it holds up nobody."""
        _tokens_held.discard(self)
        if self._file_lock is not None:
            self._file_lock.release()

    def _lock_file_in(self, folder: Path) -> None:
        path = folder / ".lock"
        if path.is_symlink():  # older versions of filelock would empty the file that it points to
            raise UserError(f"{path} is a link, and Reprise makes none. Delete it.")
        self._file_lock = filelock.FileLock(path, thread_local=False)
        try:
            self._file_lock.acquire(timeout=0)
        except filelock.Timeout:
            raise UserError(
                f"Another process is training in {self.folder}. Stop it, or choose another folder."
            ) from None

    def _take_over(self) -> None:
        if _has_locks(on_this_machine := private_folder(self.folder)):
            self._lock_file_in(on_this_machine)
        token = f"process {os.getpid()} on {socket.gethostname()}\n{secrets.token_hex(16)}\n".encode()
        if isinstance(self.folder, Url):
            (self.folder / TOKEN_FILE).upload(token)
        else:
            self.folder = self.folder.absolute()
            write_bytes(self.folder / TOKEN_FILE, token)
        self._token = token
        _tokens_held.difference_update([lock for lock in _tokens_held if key_of(lock.folder) == key_of(self.folder)])
        _tokens_held.add(self)


_tokens_held: set[FolderLock] = set()


def lock_folder(folder: Place, on_lost: Callable[[TakenOver], None] | None = None) -> FolderLock:
    """Makes the folder and locks it. The caller releases the lock.

    `on_lost` hears of a take-over from whichever thread's `check` finds it.
    """
    lock = FolderLock(folder, on_lost)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(lock.release)
        try:
            if isinstance(folder, Path):
                folder.mkdir(parents=True, exist_ok=True)
            if isinstance(folder, Path) and _has_locks(folder):
                lock._lock_file_in(folder)
            else:
                lock._take_over()
        except OSError as error:
            raise UserError(
                f"Cannot write to {folder}: {error.strerror}. Choose a folder that you may write to."
            ) from None
        on_failure.pop_all()
    return lock


@contextlib.contextmanager
def wait_for_lock(path: Path, work: str | None = None) -> Iterator[None]:
    """Holds the lock file `path` once no other process does, as for making a cache that all of them will read.

    Args:
        work: What the other process is doing, for a line in the log.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink():  # older versions of filelock would empty the file that it points to
        path.unlink(missing_ok=True)
    lock = filelock.FileLock(path) if _has_locks(path.parent) else _Lease(path.with_suffix(".lease"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if work:
            log.info(f"Waiting for another process that is {work}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class _Lease:
    """A file that its holder keeps writing to. One that has stood still for `LEASE_SECONDS` was a killed process's."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._released = threading.Event()

    def acquire(self, blocking: bool = True) -> None:
        seen, seen_at = None, 0.0  # by this machine's clock, which need not agree with the holder's
        while True:
            with contextlib.suppress(FileExistsError):
                threading.Thread(target=self._renew, args=(self._path.open("xb", 0),), daemon=True).start()
                return
            if not blocking:
                raise filelock.Timeout(str(self._path))
            time.sleep(LEASE_SECONDS / 20)
            with contextlib.suppress(FileNotFoundError):
                if (content := self._path.read_bytes()) != seen:
                    seen, seen_at = content, time.monotonic()
                elif time.monotonic() > seen_at + LEASE_SECONDS:
                    self._path.unlink()

    def release(self) -> None:
        self._released.set()
        self._path.unlink(missing_ok=True)

    def _renew(self, file: IO[bytes]) -> None:
        with contextlib.suppress(OSError), file:
            while not self._released.is_set():
                file.seek(0)
                file.write(secrets.token_bytes(16))
                os.fsync(file.fileno())
                self._released.wait(LEASE_SECONDS / 10)


def locks_of_this_thread() -> list[FolderLock]:
    """The locks that this thread took and still holds, and that a newer process may take over."""
    return [lock for lock in list(_tokens_held) if lock._thread is threading.current_thread()]


def _has_locks(folder: Path) -> bool:
    """Asked before filelock is, as it would fail, or fall back to a marker file that outlives a killed process."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in NO_LOCKS:
                return False
            raise
    return True

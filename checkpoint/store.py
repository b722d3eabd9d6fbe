"""A folder of checkpoints, one file each, on a disk or behind a URL. docs/storage.md says what it promises."""

import contextlib
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..core.atomic import atomic_write, write_bytes
from ..core.errors import UserError, listing
from ..core.lock import FolderLock, lock_folder, locks_of_this_thread
from ..core.log import log
from ..core.storage import (
    Place,
    PlaceName,
    StorageError,
    Url,
    key_of,
    list_folder,
    local_file,
    locate,
    private_folder,
    scratch_path,
)
from ..core.uploads import Upload, uploader
from . import format, migrations
from .format import DamagedCheckpoint, State
from .writer import BackgroundWriter, wait_for_writes

CHECKPOINT_NAME = re.compile(r"step-(\d+)(\.kept)?\.ckpt")
SET_ASIDE_NAME = re.compile(r"step-.*\.damaged\d*")
DRAFT_NAME = re.compile(r"\.draft-.*step-\d+.*")
UPLOAD_WAIT = 5.0  # seconds; an upload that takes longer is left to go on beside training
OTHER_UPLOADS_WAIT = 60.0  # seconds that a local checkpoint waits for a best model or summaries to reach their bucket
T = TypeVar("T")


@dataclass(frozen=True)
class Checkpoint:
    path: Place
    state: State

    @property
    def step(self) -> int:
        return self.state["step"]


def write_checkpoint(path: Path, state: State) -> None:
    with atomic_write(path) as draft:
        format.write(draft, migrations.FORMAT_VERSION, state)


def read_checkpoint(path: PlaceName) -> Checkpoint:
    """Reads a file of any format version, and brings its state up to the newest."""
    place = locate(path)
    try:
        return _read_checkpoint(place)
    except (FileNotFoundError, IsADirectoryError):
        raise UserError(f"There is no file {place}. Check the path.") from None


class CheckpointStore:
    """Reads the checkpoints of a folder, and saves new ones in the background.

    Reading waits for this process's saves to the same place, through whichever store they were made.

    Args:
        folder: A path, which may begin with `~`, or an fsspec URL. Nothing is read or made until it is needed.

    Attributes:
        folder: The folder as it was given, without credentials, for messages.
        key: The same for every spelling of the folder.
    """

    def __init__(self, folder: PlaceName) -> None:
        self._given = locate(folder)
        self._place = self._given.absolute() if isinstance(self._given, Path) else self._given
        self.folder = str(self._given) if isinstance(self._given, Url) or isinstance(folder, Url) else os.fspath(folder)
        self.key = key_of(self._place)
        self._top = self  # whose lock and writer this store uses
        self._writer = BackgroundWriter(self.key)
        self._lock: FolderLock | None = None

    def __deepcopy__(self, memo: dict[int, object]) -> "CheckpointStore":
        """A copy is the same folder, with the same lock."""
        return self

    @property
    def is_remote(self) -> bool:
        return isinstance(self._place, Url)

    @property
    def local_folder(self) -> Path:
        """The folder itself, or for a URL a folder on this machine, which other machines do not see."""
        return private_folder(self._place) if isinstance(self._place, Url) else self._place

    def substore(self, name: str) -> "CheckpointStore":
        """The store in a subfolder. It shares this one's lock, and its one save in flight."""
        store = CheckpointStore(self._place / _plain_name(name))
        store.folder = posixpath.join(self.folder, name)
        store._given = self._given / name
        store._top = self._top
        store._writer = self._writer
        return store

    def substore_names(self) -> list[str]:
        self._wait_for_saves()
        return [name for name in list_folder(self._place).folders if not name.startswith(".")]

    def paths(self) -> list[Place]:
        """Oldest first."""
        self._wait_for_saves()
        return [self._as_given() / name for name in _checkpoint_names(list_folder(self._place).files)]

    def newest(self, set_aside: bool = False) -> Checkpoint | None:
        """The newest whole checkpoint, or None for a run that has saved none. `set_aside` renames damaged ones."""
        return self._read_newest(_read_checkpoint, set_aside)

    def newest_step(self) -> int | None:
        """The step of `newest`, without its arrays."""
        return self._read_newest(_read_step, set_aside=False)

    def read_note(self, name: str) -> bytes | None:
        self._wait_for_saves()
        try:
            return (self._place / _plain_name(name)).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write_note(self, name: str, content: bytes) -> None:
        """Writes a small file atomically. It reaches a bucket before any checkpoint that is saved after it."""
        target = self._place / _plain_name(name)
        if isinstance(target, Url):
            uploader.submit(Upload(target, content, locks=self._locks()))
        else:
            self._check_lock()
            write_bytes(target, content)

    def claim(self) -> None:
        """Takes the folder for writing, or raises a `UserError`."""
        top = self._top
        if top._lock is not None:
            return
        top._wait_for_saves()
        top._lock = lock_folder(top._as_given(), on_lost=self._writer.fail)

    def release(self) -> None:
        """Finishes the saves, uploads included, and frees the folder even if that fails. Any thread may call it."""
        top = self._top
        lock = top._lock
        try:
            self._writer.wait()
            if isinstance(top._place, Url):
                uploader.finish(top._place.bucket)
            self._writer.raise_if_failed()
        finally:
            if lock is not None:
                lock.release()
                top._lock = None

    def save(
        self,
        state: State,
        *,
        keep: bool = False,
        max_to_keep: int | None = None,
        only_if: Callable[[], bool] | None = None,
        on_saved: Callable[[Place], None] | None = None,
    ) -> None:
        """Starts to write a checkpoint, in place of any other of its step.

        Args:
            state: It now belongs to the store, and must not be changed.
            keep: Never prune this one.
            max_to_keep: Prune all but so many of the newest, once this one is safe.
            only_if: Asked first, from a background thread. Unless it agrees, nothing is saved.
            on_saved: Called last, from a background thread. A checkpoint that a newer one replaces while it waits for
                its upload is never saved.
        """
        step = state["step"]
        name = _file_name(step, keep)
        locks = self._locks()

        def finish() -> None:
            try:
                self._prune(step, keep, max_to_keep, locks)
                if on_saved is not None:
                    on_saved(self._as_given() / name)
            except Exception as error:
                self._writer.fail(error)

        def write() -> None:
            if only_if is not None and not only_if():
                return
            target = self._place / name
            if isinstance(target, Url):
                spooled = scratch_path(name)
                _write_step(spooled, state, spooled.parent)
                series = target.key if keep else f"{self.key}/newest"
                uploader.submit(Upload(target, spooled, series, is_checkpoint=True, locks=locks, on_done=finish))
            else:
                uploader.wait_for_uploads(OTHER_UPLOADS_WAIT)
                self._check_lock()
                _write_step(target, state, self.folder)
                finish()

        self._writer.start(write)

    def wait(self) -> None:
        """Blocks until the store has let go of the last state, and raises the error of that save, once.

        For a URL the checkpoint is then on the local disk, and in the bucket too unless that is failing or slow.
        """
        self._writer.wait()
        if isinstance(self._place, Url):
            uploader.wait_for_uploads(UPLOAD_WAIT, only_checkpoints=True)
        self._writer.raise_if_failed()

    def raise_if_failed(self) -> None:
        """Raises the error of a save that has ended, once. It never blocks."""
        self._writer.raise_if_failed()

    def _as_given(self) -> Place:
        """The folder: relative if it was given so, unless the working folder has changed since."""
        moved = isinstance(self._given, Path) and self._given.absolute() != self._place
        return self._place if moved else self._given

    def _locks(self) -> list[FolderLock]:
        """For a URL, these include a lock on a folder around this one, such as a run's."""
        own = [] if self._top._lock is None else [self._top._lock]
        if isinstance(self._place, Path):
            return own
        return own + [lock for lock in locks_of_this_thread() if self._top.key.startswith(f"{key_of(lock.folder)}/")]

    def _check_lock(self) -> None:
        for lock in self._locks():
            lock.check()

    def _wait_for_saves(self) -> None:
        wait_for_writes(self.key)
        if isinstance(self._place, Url):
            uploader.finish(self._place.bucket)

    def _read_newest(self, read: Callable[[Place], T], set_aside: bool) -> T | None:
        damaged: list[Place] = []
        for path in reversed(self.paths()):
            try:
                result = read(path)
            except DamagedCheckpoint:
                if path not in self.paths():
                    return self._read_newest(read, set_aside)  # a run that is training has pruned it meanwhile
                damaged.append(path)
                continue
            except FileNotFoundError:
                if path in self.paths():
                    raise UserError(f"{path} is listed, but cannot be opened. Bring it back, or delete it.") from None
                return self._read_newest(read, set_aside)  # a run that is training has pruned it since the listing
            for broken in damaged if set_aside else []:
                log.warning(f"{broken} is damaged. It is set aside as {_set_aside(broken).name}; using {path.name}.")
            return result
        names = [path.name for path in damaged] or list(
            filter(SET_ASIDE_NAME.fullmatch, list_folder(self._place).files)
        )
        if names:
            raise UserError(
                f"No checkpoint in {self.folder} is whole; damaged: {listing(names)}. "
                "Bring one back from a copy, or move the folder away to start over."
            )
        return None

    def _prune(self, step: int, keep: bool, max_to_keep: int | None, locks: list[FolderLock]) -> None:
        """Deletes what the checkpoint of `step` has made needless, and the drafts that kills have left."""
        try:
            files = list_folder(self._place).files
            needless = set(filter(DRAFT_NAME.fullmatch, files))
            if keep:
                needless |= {_file_name(step, keep=False)} & set(files)
            if max_to_keep is not None:
                names = [name for name in _checkpoint_names(files) if name not in needless]
                needless |= {name for name in names[:-max_to_keep] if ".kept" not in name} - {_file_name(step, keep)}
            for lock in locks:
                lock.check()
            for name in needless:
                _delete(self._place / name)
        except StorageError as error:
            log.warning(f"Older checkpoints stay until the next save. {error}")


def _delete(place: Place) -> None:
    """Empties a file first, as Google Drive keeps a deleted one in its bin. No kill leaves an empty checkpoint."""
    if isinstance(place, Path):
        with contextlib.suppress(OSError):
            if not place.is_symlink() and place.stat().st_nlink == 1:  # a link may be someone's backup
                place = place.replace(place.with_name(f".draft-{place.name.removeprefix('.draft-')}"))
                os.truncate(place, 0)
    place.unlink(missing_ok=True)


def _read_checkpoint(place: Place) -> Checkpoint:
    with _open(place) as reader:
        state = reader.state()
    try:
        return Checkpoint(place, migrations.migrate(state, reader.version))
    except (LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{place} lacks a part of format {reader.version} ({error!r}). Use another.") from error


def _read_step(place: Place) -> int:
    with _open(place) as reader:
        return reader.step()


@contextlib.contextmanager
def _open(place: Place) -> Iterator[format.Reader]:
    with local_file(place) as path, path.open("rb") as file:
        reader = format.Reader(file, place)
        migrations.check_version(reader.version, place)
        yield reader


def _write_step(path: Path, state: State, folder: object) -> None:
    try:
        write_checkpoint(path, state)
    except OSError as error:
        message = f"Cannot save step {state['step']} ({error.strerror}); earlier ones are whole"
        raise OSError(error.errno, message, os.path.join(str(folder), path.name)) from None


def _file_name(step: int, keep: bool) -> str:
    return f"step-{step:08d}{'.kept' if keep else ''}.ckpt"


def _checkpoint_names(files: list[str]) -> list[str]:
    """Oldest first."""
    steps = {name: int(match[1]) for name in files if (match := CHECKPOINT_NAME.fullmatch(name))}
    return sorted(steps, key=lambda name: (steps[name], name))


def _plain_name(name: str) -> str:
    if name in ("", ".", "..") or re.search(r"[/\\\0]", name):
        raise UserError(f"Expected a name for a file or folder, without slashes; received {name!r}.")
    return name


def _set_aside(path: Place) -> Place:
    candidates = (path.with_name(f"{path.name}.damaged{number or ''}") for number in itertools.count())
    target = next(candidate for candidate in candidates if not candidate.exists())
    path.rename(target)  # type: ignore[arg-type]  # both are paths, or both URLs
    return target

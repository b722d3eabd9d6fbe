"""Lets `--run_dir` be a URL: the command works in a local copy of the run, whose changes are uploaded.

Every command makes its copy anew, so nothing that this machine holds can prevail over the bucket. Checkpoints,
`best.keras` and the summaries bypass the copy while training, because their callbacks write to URLs themselves.
"""

import contextlib
import dataclasses
import datetime
import itertools
import logging
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from ..checkpoint.store import CheckpointStore
from ..configs.command_line import Command
from ..core.errors import UserError
from ..core.lock import TOKEN_FILE, FolderLock, TakenOver, lock_folder
from ..core.log import log
from ..core.storage import StorageError, Url, list_folder, locate, scratch_folder, scratch_path
from ..core.uploads import Upload, uploader

CONFIG = "config.json"
# All that a command may look at.
DOWNLOADED = (CONFIG, "examples.csv", "metrics.jsonl", "curves.png", "best.keras", "model.keras")
LOCAL_ONLY_FLAGS = ("data_dir", "labels", "language_model", "backbone", "input", "output", "cache_dir")
Signature = tuple[int, int, int]  # a file's inode, size and time of change


class WorkingCopy:
    """The local folder `path`, which stands for the run at `url`."""

    def __init__(self, url: Url, path: Path) -> None:
        self.url = url
        self.path = path
        self._in_bucket: dict[Path, Signature] = {}
        self._lock: FolderLock | None = None
        self._taken_over: TakenOver | None = None

    def url_of(self, path: Path) -> Url:
        return self.url / path.relative_to(self.path).as_posix()

    def download(self) -> None:
        self.path.mkdir()
        files = list_folder(self.url).files
        for name in DOWNLOADED:
            if name in files:
                (self.url / name).download(self.path / name)
        if TOKEN_FILE in files:
            (self.path / ".lock").touch()  # by which a run is known even without its config.json
        self._in_bucket = self._signatures()

    def claim(self) -> None:
        """Takes the run over for training, from whichever machine had it, and uploads what has changed."""
        if self._lock is None:
            # The older writer must lose the checkpoints first, or it could add one whose best model is refused.
            store = CheckpointStore(self.url / "checkpoints")
            store.claim()
            store.release()
            self._lock = lock_folder(self.url, on_lost=self._note_take_over)
        self.upload_changes()

    def check_claim(self) -> None:
        """Raises if a newer process has taken the run over."""
        if self._lock is not None:
            self._lock.check()

    def upload_changes(self) -> None:
        """Returns at once. The files reach the bucket before any checkpoint that is saved later."""
        if self._taken_over is not None:
            raise self._taken_over
        signatures = self._signatures()
        changed = [path for path in signatures if signatures[path] != self._in_bucket.get(path)]
        # config.json goes last, as it may say that model.keras is finished.
        for path in sorted(changed, key=lambda path: path == self.path / CONFIG):
            spooled = shutil.copyfile(path, scratch_path(path.name))
            uploader.submit(Upload(self.url_of(path), spooled))
        self._in_bucket = signatures

    def move_aside(self, started_from: str | None) -> None:
        """Renames the run for `--fresh`. Nothing is deleted before all of it has been copied."""
        if self.url.key == self.url.bucket:
            raise UserError(f"--fresh cannot rename {self.url}, which is a whole bucket. Choose another --run_dir.")
        if isinstance(start := locate(started_from or "."), Url) and start.key.startswith(f"{self.url.key}/"):
            raise UserError(
                f"--fresh would move {self.url} away, and --checkpoint={start} with it. "
                "Leave out --fresh, and give the new run another --run_dir."
            )
        self.claim()
        aside = next(url for url in map(self.url.with_name, dated_names(self.url.name)) if not url.exists())
        # config.json goes first, so that what a kill leaves behind is not taken for a run that can go on.
        files = sorted(_files_under(self.url), key=lambda name: name != CONFIG)
        files.remove(TOKEN_FILE)
        for name in files:
            (self.url / name).copy(aside / name)
        for name in files:
            (self.url / name).unlink(missing_ok=True)
        for path in self._signatures():
            path.unlink()
        log.info(f"Starting over. The old run is now {aside}")

    def finish(self) -> None:
        """Uploads the last changes, and waits for them."""
        try:
            self.upload_changes()
            uploader.finish(self.url.bucket)
            if self._taken_over is not None:
                raise self._taken_over
        finally:
            if self._lock is not None:
                self._lock.release()

    def _note_take_over(self, error: TakenOver) -> None:
        self._taken_over = error

    def _signatures(self) -> dict[Path, Signature]:
        """Of every file but the hidden ones, which are locks and drafts."""
        files = (path for path in self.path.rglob("*") if path.is_file())
        statuses = {path: path.stat() for path in files if "/." not in f"/{path.relative_to(self.path).as_posix()}"}
        return {path: (status.st_ino, status.st_size, status.st_mtime_ns) for path, status in statuses.items()}


@contextlib.contextmanager
def working_copy(command: Command) -> Iterator[tuple[Command, WorkingCopy | None]]:
    """Yields the command with a local `run_dir`, and the copy if that was a URL. However it ends, the copy goes up."""
    _check_urls(command)
    if not command.values.get("run_dir"):
        yield command, None
        return
    run_dir = locate(command.values["run_dir"])
    if isinstance(run_dir, Path):
        yield _with_run_dir(command, run_dir), None
        return
    with scratch_folder() as scratch:
        copy = WorkingCopy(run_dir, scratch / run_dir.name)
        copy.download()
        try:
            with _shown_as(str(copy.path), str(run_dir).rstrip("/")):
                yield _with_run_dir(command, copy.path), copy
        except BaseException as error:
            try:
                copy.finish()
            except (StorageError, TakenOver, OSError) as later:  # the first error keeps its exit status
                if str(later) != str(error):
                    log.error(str(later))
            raise
        copy.finish()


def dated_names(name: str) -> Iterator[str]:
    """Those that `--fresh` tries for the old run."""
    stem = f"{name}.{datetime.datetime.now():%Y%m%d-%H%M%S}"
    return itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(1)))


def _check_urls(command: Command) -> None:
    for name in (*LOCAL_ONLY_FLAGS, "summary_dir"):
        value = command.values.get(name) or ()
        for url in map(locate, value if isinstance(value, list | tuple) else [value]):
            if isinstance(url, Url) and name in LOCAL_ONLY_FLAGS:
                raise UserError(f"--{name}={url} is a URL, and must be a local path.")
            if isinstance(url, Url) and str(url) != url.full_address:
                raise UserError(f"--{name}={url} would show in the log. Put the credentials in the environment.")


def _with_run_dir(command: Command, run_dir: Path) -> Command:
    return dataclasses.replace(command, values=command.values | {"run_dir": str(run_dir)})


def _files_under(folder: Url) -> Iterator[str]:
    listing = list_folder(folder)
    yield from listing.files
    for name in listing.folders:
        yield from (f"{name}/{file}" for file in _files_under(folder / name))


@contextlib.contextmanager
def _shown_as(path: str, url: str) -> Iterator[None]:
    """Makes the log, the results and the errors name the URL, since the copy is gone when the command ends."""

    def reword(text: str) -> str:
        return text.replace(path, url)

    def reword_record(record: logging.LogRecord) -> bool:
        record.msg = reword(str(record.msg))
        return True

    log.addFilter(reword_record)
    try:
        with contextlib.redirect_stdout(_RewordingStream(sys.stdout, reword)):
            yield
    except UserError as error:
        error.args = (reword(str(error)),)
        raise
    finally:
        log.removeFilter(reword_record)


@dataclasses.dataclass(frozen=True)
class _RewordingStream:
    stream: TextIO
    reword: Callable[[str], str]

    def write(self, text: str) -> int:
        self.stream.write(self.reword(text))
        return len(text)

    def flush(self) -> None:
        self.stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

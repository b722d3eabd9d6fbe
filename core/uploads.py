"""One background thread that does all of a process's uploads, in order, and tries again until they succeed.

The order is what keeps a bucket fit to resume from: a checkpoint goes up after the best model, the summaries and
whatever else was written before it, and a failure holds back the later uploads to the same bucket.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .errors import listing
from .lock import FolderLock, TakenOver, locks_of_this_thread
from .log import log
from .shutdown import at_exit
from .storage import StorageError, Url

# All in seconds
FIRST_PAUSE = 1.0  # after a failure; it doubles with each further one
LONGEST_PAUSE = 60.0
PATIENCE = 60.0  # how long `finish` goes on trying


@dataclass(eq=False)
class Upload:
    """A file on its way to a URL.

    Attributes:
        content: Bytes, or a file from `scratch_path`, which is deleted once it is no longer needed.
        series: A newer upload of the same series replaces one that is still waiting. By default, the target.
        is_checkpoint: Goes after the other files that are waiting.
        delay: Seconds that it may wait for newer content, unless something else goes up first.
        locks: Nothing is written once one of these is lost. By default, those that the calling thread holds.
        on_done: Called from the background thread when the file is up.
    """

    target: Url
    content: bytes | Path
    series: str = ""
    is_checkpoint: bool = False
    delay: float = 0.0
    locks: list[FolderLock] = field(default_factory=locks_of_this_thread)
    on_done: Callable[[], None] | None = None
    queued_at: float = field(default_factory=time.monotonic)

    def discard(self) -> None:
        if isinstance(self.content, Path):
            with contextlib.suppress(OSError):
                self.content.unlink()


@dataclass
class Outage:
    """A bucket whose last upload failed."""

    error: Exception
    failures: int = 0
    retry_at: float = 0.0
    awaited_since: float | None = None
    reported: bool = False


class Uploader:
    """Works in rounds. Each takes all that is waiting, so a stream of new files cannot starve a checkpoint."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[str, Upload] = {}  # by series, oldest first
        self._round: list[Upload] = []
        self._outages: dict[str, Outage] = {}
        self._hurried = False
        self._thread: threading.Thread | None = None

    def submit(self, upload: Upload) -> None:
        """Returns at once."""
        upload.series = upload.series or upload.target.key
        with self._changed:
            if self._thread is None:  # first, so that nothing is left waiting if no thread can start
                thread = threading.Thread(target=self._upload_loop, name="reprise-uploads", daemon=True)
                thread.start()
                self._thread = thread
            self._enqueue(upload)
            self._changed.notify_all()

    def wait_for_uploads(self, seconds: float, only_checkpoints: bool = False) -> None:
        """Waits for what has been submitted, unless its bucket is failing or has been behind for `seconds`."""
        called_at = time.monotonic()
        with self._changed:
            if not only_checkpoints:
                self._make_all_due()
            while threading.current_thread() is not self._thread:
                pending = [
                    upload for upload in self._pending(called_at) if upload.is_checkpoint or not only_checkpoints
                ]
                healthy = [upload for upload in pending if upload.target.bucket not in self._outages]
                if not healthy:
                    return
                time_left = min(upload.queued_at + upload.delay for upload in healthy) + seconds - time.monotonic()
                if time_left <= 0:
                    return
                self._changed.wait(time_left)

    def finish(self, bucket: str) -> None:
        """Waits until all that has been submitted for a bucket is up. Raises if that fails for `PATIENCE` seconds."""
        called_at = time.monotonic()
        failures_before = None
        with self._changed:
            self._make_all_due()
            while threading.current_thread() is not self._thread:
                missing = [upload for upload in self._pending(called_at) if upload.target.bucket == bucket]
                if not missing:
                    return
                if (outage := self._outages.get(bucket)) is not None:
                    now = time.monotonic()
                    outage.awaited_since = outage.awaited_since or now
                    failures_before = failures_before or outage.failures
                    if outage.failures > failures_before and now - outage.awaited_since >= PATIENCE:
                        outage.reported = True
                        raise _not_uploaded(missing, outage)
                    outage.retry_at = min(outage.retry_at, now + FIRST_PAUSE)
                    self._changed.notify_all()
                self._changed.wait()

    def _finish_at_exit(self) -> None:
        with self._changed:
            buckets = {upload.target.bucket for upload in self._pending(time.monotonic())}
            buckets -= {bucket for bucket, outage in self._outages.items() if outage.reported}
        for bucket in buckets:
            try:
                self.finish(bucket)
            except StorageError as error:
                log.error(str(error))

    def _pending(self, queued_by: float) -> list[Upload]:
        return [upload for upload in (*self._round, *self._waiting.values()) if upload.queued_at <= queued_by]

    def _enqueue(self, upload: Upload) -> None:
        if (older := self._waiting.pop(upload.series, None)) is not None:
            upload.queued_at = older.queued_at
            older.discard()
        self._waiting[upload.series] = upload

    def _make_all_due(self) -> None:
        self._hurried = bool(self._waiting)
        self._changed.notify_all()

    def _upload_loop(self) -> None:
        while self._begin_round():
            failed_buckets = set()
            for upload in list(self._round):
                if upload.target.bucket in failed_buckets:
                    continue
                error = _attempt(upload)
                with self._changed:
                    if error is None:
                        self._round.remove(upload)
                        self._note_success(upload.target.bucket)
                    else:
                        failed_buckets.add(upload.target.bucket)
                        self._note_failure(upload.target.bucket, error)
                    self._changed.notify_all()

    def _begin_round(self) -> bool:
        """Puts back what the last round left, and sleeps until something is due. False when nothing is left."""
        with self._changed:
            uploads = [*self._round, *self._waiting.values()]
            self._round = []
            self._waiting = {}
            for upload in uploads:
                self._enqueue(upload)
            while self._waiting:
                now = time.monotonic()
                due_at = {upload: self._due_at(upload) for upload in self._waiting.values()}
                if min(due_at.values()) > now:
                    self._changed.wait(min(due_at.values()) - now)
                    continue
                ready = [
                    upload for upload in due_at if due_at[upload] <= now or upload.target.bucket not in self._outages
                ]
                self._round = sorted(ready, key=lambda upload: upload.is_checkpoint)
                self._waiting = {upload.series: upload for upload in due_at if upload not in ready}
                self._hurried = False
                return True
            self._thread = None
            return False

    def _due_at(self, upload: Upload) -> float:
        if (outage := self._outages.get(upload.target.bucket)) is not None:
            return outage.retry_at
        return upload.queued_at + (0 if self._hurried else upload.delay)

    def _note_success(self, bucket: str) -> None:
        if self._outages.pop(bucket, None) is not None:
            log.info(f"Uploads to {bucket} work again.")

    def _note_failure(self, bucket: str, error: Exception) -> None:
        outage = self._outages.setdefault(bucket, Outage(error))
        outage.error = error
        outage.retry_at = time.monotonic() + min(FIRST_PAUSE * 2 ** min(outage.failures, 16), LONGEST_PAUSE)
        outage.failures += 1
        if outage.failures.bit_count() == 1:  # ever more rarely: at 1, 2, 4, 8, ...
            log.warning(f"An upload failed, and will be tried again (failure {outage.failures}). {error}")


def _attempt(upload: Upload) -> Exception | None:
    """Returns the error, if the upload must be tried again."""
    try:
        for lock in upload.locks:
            if isinstance(lock.folder, Path) or lock.folder.bucket == upload.target.bucket:
                lock.check()
        upload.target.upload(upload.content)
        if upload.on_done is not None:
            upload.on_done()
    except TakenOver as error:
        log.warning(f"{upload.target} is not written. {error}")
    except Exception as error:
        return error
    upload.discard()
    return None


def _not_uploaded(missing: list[Upload], outage: Outage) -> StorageError:
    missing = sorted(missing, key=lambda upload: not upload.is_checkpoint)
    names = [
        f"{upload.target} (a copy is at {upload.content})" if isinstance(upload.content, Path) else upload.target
        for upload in missing
    ]
    return StorageError(f"Not uploaded, after {outage.failures} tries: {listing(names, 4)}. {outage.error}")


uploader = Uploader()
at_exit(uploader._finish_at_exit)
if hasattr(os, "register_at_fork"):  # a data loader's worker must not take on its parent's uploads
    os.register_at_fork(after_in_child=uploader._reset)

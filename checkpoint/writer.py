"""The background thread that a store saves in, and the keeping of its error until someone hears of it."""

import os
import threading
from collections.abc import Callable

from ..core.log import log
from ..core.shutdown import at_exit


class BackgroundWriter:
    """Runs one write at a time.

    Args:
        key: The folder that it writes in, from `key_of`.
    """

    def __init__(self, key: str) -> None:
        self.key = key
        self._idle = threading.Event()  # unlike `Thread.join`, waiting for it is safe to interrupt with Ctrl-C
        self._idle.set()
        self._thread: threading.Thread | None = None
        self._errors: list[BaseException] = []

    def start(self, write: Callable[[], None]) -> None:
        self.wait()
        self._idle.clear()
        _busy.add(self)
        self._thread = threading.Thread(target=self._run, args=([write],), name="reprise-save")
        try:
            self._thread.start()
        except RuntimeError:  # the system has no thread to spare, or the interpreter is exiting
            self._thread = threading.current_thread()
            self._run([write])
            self._thread = None

    def wait(self) -> None:
        """Blocks until the write in flight has ended. Its error stays for `raise_if_failed`."""
        if threading.current_thread() is not self._thread:
            self._idle.wait()

    def fail(self, error: BaseException) -> None:
        if all(str(error) != str(known) for known in self._errors):
            self._errors.append(error)
            _failed.add(self)

    def raise_if_failed(self) -> None:
        if not self._errors:
            return
        errors, self._errors = self._errors, []
        _failed.discard(self)
        for later in errors[1:]:
            log.error(str(later))
        if errors:  # unless another thread was quicker
            raise errors[0]

    def _run(self, writes: list[Callable[[], None]]) -> None:
        try:
            writes.pop()()  # popped, so that nothing holds the write's arrays once it returns
        except BaseException as error:
            self.fail(error)
        finally:
            _busy.discard(self)
            self._idle.set()


_busy: set[BackgroundWriter] = set()
_failed: set[BackgroundWriter] = set()


def wait_for_writes(key: str) -> None:
    """Waits for this process's writes to a folder, to those within it and to those around it."""
    for writer in list(_busy):
        if f"{key}/".startswith(f"{writer.key}/") or writer.key.startswith(f"{key}/"):
            writer.wait()


def _finish_at_exit() -> None:
    for writer in list(_busy):
        writer.wait()
    for writer in list(_failed):
        try:
            writer.raise_if_failed()
        except BaseException as error:
            log.error(f"A checkpoint was not saved. {error}")


def _forget_parent() -> None:
    _busy.clear()
    _failed.clear()


at_exit(_finish_at_exit)
if hasattr(os, "register_at_fork"):  # a data loader's worker has none of its parent's threads to wait for
    os.register_at_fork(after_in_child=_forget_parent)

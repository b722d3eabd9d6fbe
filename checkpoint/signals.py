"""Holds back the signals that would end the process until the run has been saved."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

ALWAYS_HELD = (signal.SIGINT, signal.SIGTERM)
# Programs give these meanings of their own, so they are held only where they would end the process.
HELD_IF_FATAL = [getattr(signal, name) for name in ("SIGHUP", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class StopSignals:
    """Notes the first signal in `pending`. A second Ctrl-C, or a signal after the run has ended, acts at once.

    Args:
        is_running: Whether the `fit` still goes on.
    """

    def __init__(self, is_running: Callable[[], bool]) -> None:
        self.pending = 0
        self._is_running = is_running
        self._previous: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():  # only it may handle signals
            held = [number for number in ALWAYS_HELD if signal.getsignal(number) is not signal.SIG_IGN]
            held += [number for number in HELD_IF_FATAL if signal.getsignal(number) is signal.SIG_DFL]
            for number in held:
                self._previous[number] = signal.signal(number, self._note) or signal.SIG_DFL

    def release(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, handler in self._previous.items():
                if signal.getsignal(number) == self._note:
                    signal.signal(number, handler)

    def deliver(self, number: int) -> NoReturn:
        """Lets a signal do what it would have done."""
        self.release()
        with contextlib.suppress(OSError, ValueError):  # after SIGHUP the terminal is gone
            sys.stdout.flush()
        signal.raise_signal(number)
        raise SystemExit(128 + number)  # the program's own handler has returned

    def _note(self, number: int, frame: FrameType | None) -> None:
        # `timeout` and Slurm send SIGTERM to a process and again to its group, so only Ctrl-C can insist.
        if not self._is_running() or self.pending == number == signal.SIGINT:
            self.release()
            signal.raise_signal(number)
        self.pending = self.pending or number

"""When to save, and when to stop for a time limit."""

import collections
import math
import time
from dataclasses import dataclass
from typing import Any

from ..core.errors import UserError

RUN_AGAIN = 75  # EX_TEMPFAIL, the exit status that asks to be run again
SLOW_DISK = 50e6  # bytes a second, which a save is taken to need until one has been timed
MAX_MARGIN = 30.0  # seconds


@dataclass(frozen=True)
class SavingPlan:
    """`Resume`'s arguments. `began` is when its `time_limit` began to count, by `time.monotonic`."""

    save_every: int | None
    save_every_seconds: float | None
    max_to_keep: int
    keep_every: int | None
    max_steps: int | None
    positioned: bool
    ignore_changes: bool
    time_limit: float | None
    began: float


def seconds_until(deadline: float) -> float:
    """A `time_limit`, from a time of `time.monotonic`. Once that has passed, a fit still takes a step."""
    return max(deadline - time.monotonic(), 1e-6)


def check_options(**options: Any) -> None:
    """Those of `Resume`'s arguments that are numbers."""
    for name, value in options.items():
        if name in ("save_every", "keep_every", "max_steps") and value is not None and value < 0:
            raise UserError(f"Expected `{name}` to be a count or None; received {value}.")
        if (
            name in ("save_every_seconds", "time_limit")
            and value is not None
            and (isinstance(value, str) or not value > 0)
        ):
            raise UserError(f"Expected `{name}` to be seconds above 0, or None; received {value!r}.")
        if name == "max_to_keep" and value < 1:
            raise UserError(f"Expected `max_to_keep` to be at least 1; received {value}.")


class Clock:
    """Times the steps and the saves, so that a run stops while there is still time for one of each."""

    def __init__(self, plan: SavingPlan) -> None:
        self._plan = plan
        self._saved_at = time.monotonic()
        self._save_seconds: float | None = None
        self._ticked_at: float | None = None  # None before the first step, which also compiles
        self._intervals: collections.deque[float] = collections.deque(maxlen=100)
        self.state_bytes = 0

    def tick(self) -> None:
        """Call it wherever the run could stop."""
        now = time.monotonic()
        if self._ticked_at is not None:
            self._intervals.append(now - self._ticked_at)
        self._ticked_at = now

    def begin_save(self) -> float:
        self._saved_at = time.monotonic()
        return self._saved_at

    def end_save(self, began: float) -> None:
        self._save_seconds = max(self._save_seconds or 0, time.monotonic() - began)

    def is_save_due(self) -> bool:
        return time.monotonic() - self._saved_at >= (self._plan.save_every_seconds or math.inf)

    def is_time_up(self, steps: int = 1) -> bool:
        """The reserve covers so many steps, a save that is still being written, the last save, and the exit."""
        if self._plan.time_limit is None:
            return False
        save = self.state_bytes / SLOW_DISK if self._save_seconds is None else self._save_seconds
        deadline = self._plan.began + self._plan.time_limit
        margin = min(0.05 * self._plan.time_limit, MAX_MARGIN)
        return time.monotonic() + steps * max(self._intervals, default=0) + 2 * save + margin >= deadline

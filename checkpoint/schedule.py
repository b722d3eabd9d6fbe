"""When to save, and when to stop for a time limit."""

import collections
import math
import time
from dataclasses import dataclass

RUN_AGAIN = 75  # EX_TEMPFAIL, the exit status that asks to be run again
SLOW_DISK = 50e6  # bytes a second, which a save is taken to need until one has been timed
MAX_MARGIN = 30.0  # seconds


@dataclass(frozen=True)
class SavingPlan:
    """`Resume`'s arguments. `deadline` is when its `time_limit` is up, by `time.monotonic`."""

    save_every: int | None
    save_every_seconds: float | None
    max_to_keep: int
    keep_every: int | None
    max_steps: int | None
    positioned: bool
    time_limit: float | None
    deadline: float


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

    def is_time_up(self) -> bool:
        """The reserve covers the next step, a save that is still being written, the last save, and the exit."""
        if self._plan.time_limit is None:
            return False
        save = self.state_bytes / SLOW_DISK if self._save_seconds is None else self._save_seconds
        margin = min(0.05 * self._plan.time_limit, MAX_MARGIN)
        return time.monotonic() + max(self._intervals, default=0) + 2 * save + margin >= self._plan.deadline

"""Where things are in a run's folder."""

import datetime
import itertools
from dataclasses import dataclass
from pathlib import Path

from ..configs.run_record import RunRecord
from ..core.errors import UserError
from ..core.lock import FolderLock, lock_folder
from ..core.log import log


@dataclass(frozen=True)
class RunFolder:
    """`record` is None for a run that has not begun, or is starting over."""

    path: Path
    record: RunRecord | None

    @property
    def config(self) -> Path:
        return self.path / "config.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def best(self) -> Path:
        return self.path / "best.keras"

    @property
    def final(self) -> Path:
        return self.path / "model.keras"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def samples(self) -> Path:
        return self.path / "samples"

    def claim(self, record: RunRecord, fresh: bool) -> FolderLock:
        """Locks the folder for training, and begins it with `record` if the run is new."""
        if self.record is None:
            self._make_room(fresh)
        lock = lock_folder(self.path)
        if self.record is None:
            record.write(self.path)
        return lock

    def _make_room(self, fresh: bool) -> None:
        """Makes sure that a new run overwrites nothing. With `fresh`, an old run is renamed."""
        taken = [path for path in (self.path / "config.json", self.checkpoints, self.best, self.final) if path.exists()]
        if not taken:
            return
        if not fresh or not any(path.exists() for path in (self.checkpoints, self.path / ".lock")):
            raise UserError(f"{taken[0]} is there already, and is not part of this run. Choose another --run_dir.")
        lock_folder(self.path).release()  # a run that is still training must stay where it is
        stem = f"{self.path.resolve()}.{datetime.datetime.now():%Y%m%d-%H%M%S}"
        names = (Path(stem + (f"-{number}" if number else "")) for number in itertools.count())
        aside = self.path.resolve().rename(next(name for name in names if not name.exists()))
        log.info(f"Starting over. The old run is now {aside}")

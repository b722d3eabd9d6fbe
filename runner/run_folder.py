"""Where things are in a run's folder, and how a new run takes the folder without losing anything."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..configs.base import Config
from ..core.errors import UserError
from ..core.lock import lock_folder
from ..core.log import log
from ..core.storage import Place
from ..data.files import walk
from .run_record import RunRecord
from .working_copy import WorkingCopy, dated_names


@dataclass(frozen=True)
class RunFolder:
    """`record` is None for a run that has not begun, or is starting over."""

    path: Path
    record: RunRecord | None
    copy: WorkingCopy | None = None  # where `--run_dir` is a URL, for which `path` stands in
    is_presumed: bool = False  # a default run whose data has gone, which `--data_dir` may or may not be

    @property
    def config(self) -> Path:
        return self.path / "config.json"

    @property
    def examples(self) -> Path:
        return self.path / "examples.csv"

    @property
    def checkpoints(self) -> Place:
        return self.original(self.path / "checkpoints")

    @property
    def stages(self) -> Path:
        return self.path / "stages"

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
    def curves(self) -> Path:
        return self.path / "curves.png"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def samples(self) -> Path:
        return self.path / "samples"

    @property
    def export(self) -> Path:
        return self.path / "export"

    def original(self, path: Path) -> Place:
        """A path of the run itself, or its URL if this is a working copy."""
        return path if self.copy is None else self.copy.url_of(path)

    def read_epochs(self) -> list[dict[str, Any]]:
        """The whole lines of `metrics.jsonl`. It is only a report, so a damaged one is no reason to stop."""
        lines = [*map(_parse_epoch, self.metrics.read_bytes().splitlines())] if self.metrics.is_file() else []
        if None in lines:
            log.warning(f"{self.metrics}, line {lines.index(None) + 1}: it is damaged. Such lines are left out.")
        return [line for line in lines if line is not None]

    def check_apart_from_inputs(self, config: Config) -> None:
        """Refuses a new run whose files would mix with its data, or whose `--fresh` would move what it needs."""
        if config.data_dir is not None and self._overlaps(Path(config.data_dir)):
            raise UserError(
                f"--run_dir={self.path} holds some or all of --data_dir={config.data_dir}, and a run needs a folder "
                "of its own. Choose another --run_dir."
            )
        if not (config.fresh and config.trains and self._existing_files()):
            return
        needed = {"the working folder": "."}
        if config.checkpoint not in (None, "latest", "best"):
            needed[f"--checkpoint={config.checkpoint}"] = config.checkpoint
        if (labels := config.labels) and os.path.exists(labels):
            needed[f"--labels={labels}"] = labels
        for what, path in needed.items():
            if is_inside(os.path.expanduser(path), self.path):
                raise UserError(
                    f"--fresh would move {self.path} away, and {what} with it. "
                    "Leave out --fresh, and give the new run another --run_dir."
                )

    @contextlib.contextmanager
    def claim(self, record: RunRecord, fresh: bool, store_examples: Callable[[], None]) -> Iterator[None]:
        """Holds the folder's lock for training, and begins it with `record` if the run is new."""
        if self.record is None and (taken := self._existing_files()):
            if not (fresh and self._holds_a_run()):
                raise UserError(f"{taken[0]} is there already, and is not part of this run. Choose another --run_dir.")
            if self.copy is None:
                self._move_aside()
            else:
                self.copy.move_aside(record.started_from)
        lock = lock_folder(self.path)
        try:
            store_examples()  # first, so that a run that has begun has them
            if self.record is None:
                record.write(self.path)
            if self.copy is not None:
                self.copy.claim()
            yield
        finally:
            lock.release()

    def _overlaps(self, data_dir: Path) -> bool:
        """A folder of the run's own may lie inside the data: readers pass over it once the run has begun."""
        if is_inside(data_dir, self.path):
            return True
        if not (self.path.is_dir() and any(self.path.iterdir())):
            return False
        data_folders = {path.parent for path in walk(data_dir)}
        return any(is_inside(folder, self.path) for folder in data_folders)

    def _existing_files(self) -> list[Place]:
        """What a new run would overwrite."""
        paths = (
            self.config,
            self.checkpoints,
            self.original(self.stages),
            self.best,
            self.final,
            self.metrics,
            self.curves,
        )
        return [path for path in paths if path.exists()]

    def _holds_a_run(self) -> bool:
        """Even a damaged one. Other programs have a `config.json` too, and `--fresh` must not move their folders."""
        if self.checkpoints.exists() or (self.path / ".lock").exists():
            return True
        try:
            return RunRecord.read(self.path) is not None
        except UserError:
            return False

    def _move_aside(self) -> None:
        lock_folder(self.path).release()  # a run that is still training must stay where it is
        folder = self.path.resolve()
        aside = folder.rename(next(name for name in dated_names(str(folder)) if not os.path.lexists(name)))
        folder.mkdir()  # `--run_dir` may be a link to it
        log.info(f"Starting over. The old run is now {aside}")


def _parse_epoch(text: bytes) -> dict[str, Any] | None:
    try:
        line = json.loads(text)
    except (ValueError, RecursionError):
        return None
    is_epoch = isinstance(line, dict) and all(isinstance(line.get(name), int) for name in ("epoch", "step"))
    return line if is_epoch and all(isinstance(value, int | float | None) for value in line.values()) else None


def is_inside(path: str | Path, folder: str | Path) -> bool:
    """Whether `path` is `folder` or lies in it, whatever links and spellings lead to the two."""
    real = Path(os.path.realpath(path))
    if not os.path.exists(folder):
        return real.is_relative_to(os.path.realpath(folder))
    return any(os.path.exists(above) and above.samefile(folder) for above in (real, *real.parents))

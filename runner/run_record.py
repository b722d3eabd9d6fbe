"""A run's `config.json`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..configs import CONFIGS, config_class_of
from ..configs.base import Config
from ..configs.settings import Values
from ..core.atomic import write_text
from ..core.errors import UserError, listing
from .json_types import check_entries
from .migrations import FORMAT_VERSION, migrate
from .stored_paths import remember_paths, with_absolute_paths, without_absolute_paths

# The names in the file, with their types. Changing one takes a migration.
ENTRIES = {
    "task": str,
    "settings": dict[str, Any],
    "data": dict[str, Any],
    "model": dict[str, Any],
    "model_version": int,
    "versions": dict[str, str],
    "total_steps": int,
    "started_from": str | None,
    "finished_at": int | None,
    "precision": str | None,
    "paths_key": str | None,
}
DATA_ENTRIES = {"name": str, "layout": str, "sizes": str, "fingerprint": str, "examples": str | None}
PRECISIONS = set(Config.settings()["precision"].choices) - {"auto"}


class FromNewerVersion(UserError):
    """A run that is whole, but that this version cannot read."""


@dataclass(frozen=True)
class DataRecord:
    """The data that a run trains on. Only the fingerprints are compared; the rest is for people.

    Attributes:
        fingerprint: Of the examples as they were read.
        examples: Of the same with their splits, as in `examples.csv`. A run of format 1 or 2 has none until it trains.
    """

    name: str
    layout: str
    sizes: str
    fingerprint: str
    examples: str | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.sizes})"


@dataclass(frozen=True)
class RunRecord:
    """All that a later command needs to know about a run. Its paths are absolute, unlike those in the file.

    Attributes:
        model_arguments: What makes the model, in format `model_version` of `models/migrations.py`.
        versions: Of Reprise and its libraries, at the last launch.
        total_steps: The planned length, at the last launch.
        started_from: The file that `--checkpoint` named when the run began.
        finished_at: The step of `model.keras`, once the planned length has been reached.
        precision: What `--precision` came to at the last launch. Older runs have none.
    """

    task: str
    settings: Values
    data: DataRecord
    model_arguments: dict[str, Any]
    model_version: int
    versions: dict[str, str] = field(default_factory=dict)
    total_steps: int = 0
    started_from: str | None = None
    finished_at: int | None = None
    precision: str | None = None

    @classmethod
    def read(cls, run_dir: Path) -> "RunRecord | None":
        """The folder's record, migrated and checked, or None if it has none."""
        path = run_dir / "config.json"
        if not path.is_file():
            return None
        try:
            return cls._from_json(json.loads(path.read_bytes()), run_dir)
        except FromNewerVersion as error:
            raise UserError(f"{path} is from a newer Reprise: {error} Upgrade Reprise.") from None
        except KeyError as error:  # from a migration, which reads entries before they are checked
            raise damaged(path, f"{error.args[0]} is missing.") from None
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise damaged(path, str(error)) from None

    def write(self, run_dir: Path) -> None:
        write_text(run_dir / "config.json", json.dumps(self._to_json(run_dir), indent=2) + "\n")

    @classmethod
    def _from_json(cls, content: Any, run_dir: Path) -> "RunRecord":
        if not isinstance(content, dict):
            raise UserError("it is no JSON object.")
        migrate(content, _format_version(content))
        check_entries(content, ENTRIES)
        if content["precision"] not in (None, *PRECISIONS):
            raise UserError(f"precision cannot be {content['precision']!r:.60}.")
        data = content["data"]
        check_entries(data, DATA_ENTRIES, "data.")
        content = with_absolute_paths(content, run_dir, content["paths_key"])
        settings = with_absolute_paths(content["settings"], run_dir, content["paths_key"])
        return cls(
            task=content["task"],
            settings=_read_settings(content["task"], settings),
            data=DataRecord(**{name: data[name] for name in DATA_ENTRIES}),
            model_arguments=content["model"],
            model_version=content["model_version"],
            versions=content["versions"],
            total_steps=content["total_steps"],
            started_from=content["started_from"],
            finished_at=content["finished_at"],
            precision=content["precision"],
        )

    def _to_json(self, run_dir: Path) -> dict[str, Any]:
        content = {
            "task": self.task,
            "settings": without_absolute_paths(self.settings, run_dir),
            "data": {name: getattr(self.data, name) for name in DATA_ENTRIES},
            "model": self.model_arguments,
            "model_version": self.model_version,
            "versions": self.versions,
            "total_steps": self.total_steps,
            "started_from": self.started_from,
            "finished_at": self.finished_at,
            "precision": self.precision,
            "paths_key": remember_paths(self.settings | {"started_from": self.started_from}),
            "format_version": FORMAT_VERSION,
        }
        return without_absolute_paths(content, run_dir)


def damaged(path: Path, cause: str) -> UserError:
    return UserError(
        f"{path} is damaged, or is not Reprise's: {cause.rstrip('.')}. Mend it, or choose another --run_dir."
    )


def _format_version(content: dict[str, Any]) -> int:
    check_entries(content, {"format_version": int})
    version = content["format_version"]
    if version < 1:
        raise UserError(f"format_version cannot be {version}.")
    if version > FORMAT_VERSION:
        raise FromNewerVersion(f"it has format version {version}, and this one reads up to {FORMAT_VERSION}.")
    return version


def _read_settings(task: str, stored: Values) -> Values:
    """Every stored setting of the task, in its declared type.

    Our own tasks have migrations, so today's defaults never stand in for a missing one. A user's task may gain and
    lose settings at will, and until it is imported only those that all tasks share are known.
    """
    config_class = config_class_of(task)
    if config_class is None:
        return stored | Config.read_values({name: stored[name] for name in Config.stored_names()})
    names = config_class.stored_names()
    if task in CONFIGS:
        if unknown := sorted(stored.keys() - config_class.settings().keys()):
            raise FromNewerVersion(f"this one stores no setting {listing(unknown)}.")
        if missing := [name for name in names if name not in stored]:
            raise UserError(f"settings.{missing[0]} is missing.")
    return config_class(**{name: stored[name] for name in names if name in stored}).stored()

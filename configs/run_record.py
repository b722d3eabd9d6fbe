"""A run's `config.json`, and what a later command may change of it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..core.atomic import write_text
from ..core.errors import UserError
from . import CONFIGS
from .base import Config, Values
from .setting import Scope, show

FORMAT_VERSION = 1
WAY_OUT = "Go back to the run's own, choose another --run_dir, or start over with --fresh."


@dataclass(frozen=True)
class RunRecord:
    """
    Attributes:
        data: The data's name, layout, fingerprint and split sizes.
        model: The arguments that make the model.
        started_from: The file that `--checkpoint` named when the run began.
        finished_at: The step of `model.keras`.
    """

    task: str
    settings: Values
    data: dict[str, Any]
    model: dict[str, Any]
    versions: dict[str, str] = field(default_factory=dict)
    total_steps: int = 0
    started_from: str | None = None
    finished_at: int | None = None
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, run_dir: Path) -> "RunRecord | None":
        path = run_dir / "config.json"
        if not path.is_file():
            return None
        try:
            content = json.loads(path.read_bytes())
            version = int(content["format_version"])
            record = cls(**content) if version <= FORMAT_VERSION else None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise UserError(f"{path} is damaged, or is not Reprise's. Mend it, or choose another --run_dir.") from None
        if (
            record is None
            or record.task not in CONFIGS
            or record.settings.keys() - CONFIGS[record.task].settings().keys()
        ):
            raise UserError(
                f"{path} is from a newer Reprise (format version {version}; this one reads up to {FORMAT_VERSION}, "
                "and only the tasks and settings that it knows). Upgrade Reprise."
            )
        return record

    def write(self, run_dir: Path) -> None:
        write_text(run_dir / "config.json", json.dumps(asdict(self), indent=2) + "\n")

    def apply_to(self, asked: Config) -> Config:
        """The config of a command on this run: the run's own settings wherever the command is silent."""
        if asked.task != self.task:
            raise UserError(f"{asked.run_dir} is a run of {self.task}, not of {asked.task}. {WAY_OUT}")
        own, given = type(asked)(**self.settings), asked.given()
        if given.get("dataset") == "auto":
            del given["dataset"]
        elsewhere = any(given.get(name, getattr(own, name)) != getattr(own, name) for name in ("data_dir", "dataset"))
        inherited, changes = {}, []
        for name, (_, declared) in asked.settings().items():
            if declared.scope is Scope.RUN or (declared.scope is Scope.DATA and not elsewhere):
                inherited[name] = getattr(own, name)
            fixed = declared.scope is Scope.RUN and asked.mode not in declared.free_in
            if fixed and name in given and given[name] != getattr(own, name):
                changes.append(f"--{name} was {show(getattr(own, name))} and is now {show(given[name])}")
        if changes:
            raise UserError(f"The run in {asked.run_dir} has other settings: {'; '.join(changes)}.\n{WAY_OUT}")
        return type(asked)(**inherited | given)

    def check_data(self, data: dict[str, Any], run_dir: Path) -> None:
        if data["fingerprint"] != self.data["fingerprint"]:
            was, now = (
                f"{one['name']} ({one['sizes']}; fingerprint {one['fingerprint']})" for one in (self.data, data)
            )
            raise UserError(f"The run in {run_dir} has other data: it was {was} and is now {now}.\n{WAY_OUT}")

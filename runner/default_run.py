"""Names the run of a command that has no `--run_dir`: `runs/<task>-<data>`, and never that of other data."""

import os
import re
from pathlib import Path

from ..configs.base import Config
from ..core.errors import UserError
from ..core.log import log
from .run_record import RunRecord

RUNS = Path("runs")


def run_named(config: Config, name: str) -> Path:
    return RUNS / _as_file_name(f"{config.task}-{name}")


def run_of_data_dir(config: Config) -> Path:
    """The run that has trained on `--data_dir`, or else one whose data has gone and may be this, or else a new one."""
    assert config.data_dir is not None
    usual, *longer = _names_by_path(config)
    runs = [usual, *longer, run_named(config, config.dataset)]  # runs of format 1 are called after `--dataset`
    if _has_run(usual):
        runs += sorted(RUNS.glob(f"{config.task}-*-{_as_file_name(Path(config.data_dir).name)}"))
    data_dirs = {run: _data_dir_of(run) for run in runs if _has_run(run)}
    for run, data_dir in data_dirs.items():
        if data_dir is not None and os.path.exists(data_dir) and os.path.samefile(data_dir, config.data_dir):
            return run
    for run, data_dir in data_dirs.items():
        if data_dir is not None and not os.path.exists(data_dir) and not config.fresh:
            return run
    new = unused_run(config)
    if new != usual:
        log.info(f"{usual} belongs to other data, so the run is {new}.")
    return new


def unused_run(config: Config) -> Path:
    """The shortest name for `--data_dir` that no run has."""
    for run in _names_by_path(config):
        if not _has_run(run):
            return run
    raise UserError(f"{run} is a run of other data. Name another with --run_dir.")


def _names_by_path(config: Config) -> list[Path]:
    """`data`, `clinic_b-data`, and so on up the folders."""
    parts = Path(config.data_dir or "").parts[1:] or ("",)
    return [run_named(config, "-".join(parts[-count:])) for count in range(1, len(parts) + 1)]


def _has_run(run: Path) -> bool:
    return os.path.exists(run / "config.json")


def _data_dir_of(run: Path) -> str | None:
    """None for a run on a named set. A damaged run counts as one whose data has gone, so that it gets reported."""
    try:
        record = RunRecord.read(run)
    except UserError:
        return ""
    return record.settings["data_dir"] if record else None


def _as_file_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", name)

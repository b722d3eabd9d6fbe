"""`reprise compare RUN...`. It loads no framework, and imports no task."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..checkpoint.best_record import read_record
from ..configs.command_line import Command
from ..configs.options import SavingOptions
from ..configs.settings import Values, show
from ..core.console import Parser, print_result
from ..core.errors import UserError
from ..core.log import log
from ..core.pictures import save_png
from ..reports.plots import draw_curves_together
from ..reports.tables import aligned
from .run_folder import RunFolder
from .run_record import RunRecord
from .working_copy import working_copy

NOT_COMPARED = {"data_dir", "dataset", *SavingOptions.settings()}  # the data has one column
NOTHING = "-"


@dataclass(frozen=True)
class Run:
    """`best` has the epoch of `best.keras`, and its validation scores with the one that chose it first."""

    name: str
    record: RunRecord
    epochs: list[Values]
    best: Values


def main(arguments: Sequence[str]) -> None:
    flags = _parser().parse_intermixed_args(arguments)
    if flags.output and flags.output.suffix.lower() != ".png":
        raise UserError(f"--output={flags.output} must end in .png.")
    runs = [run for name in flags.runs for run in _runs_in(name)]
    if not runs:
        raise UserError("There is no run to compare.")
    tasks = dict.fromkeys(run.record.task for run in runs)
    for number, task in enumerate(tasks):
        alike = [run for run in runs if run.record.task == task]
        print_result("\n" * (number > 0) + "\n".join(aligned(_table(alike))))
        if len({run.record.data.examples or run.record.data for run in alike}) > 1:
            log.warning("These runs differ in their data or its splits, and may not be scored on the same examples.")
    if flags.output:
        curves = {run.name: _by_examples_seen(run) for run in runs if run.epochs}
        if not curves:
            raise UserError("None of these runs has ended an epoch, so there is no curve to draw.")
        save_png(flags.output.expanduser(), draw_curves_together(curves))
        log.info(f"Wrote {flags.output}")


def _parser() -> argparse.ArgumentParser:
    purpose = "A table for each task: its runs, the settings that differ, and each best model's validation scores."
    parser = Parser("reprise compare", description=purpose, allow_abbrev=False)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="A run's folder or URL, or a folder of runs.")
    parser.add_argument("--output", type=Path, metavar="FILE.png", help="Draws their curves together.")
    return parser


def _runs_in(name: str) -> list[Run]:
    if run := _read_run(name):
        return [run]
    inner = [_read_run(str(path.parent)) for path in sorted(Path(name).expanduser().glob("*/config.json"))]
    if not inner:
        log.warning(f"{name} is no run of a task: it has no config.json.")
    return list(filter(None, inner))


def _read_run(name: str) -> Run | None:
    with working_copy(Command(None, {"run_dir": name})) as (command, copy):
        path = Path(command.values["run_dir"]).expanduser()
        folder = RunFolder(path, RunRecord.read(path))
        if folder.record is None:
            return None
        epochs = folder.read_epochs()
        best: Values = {}
        if chosen := read_record(folder.best):
            line = next((line for line in epochs if line["step"] == chosen.step), {})
            scores = {name: value for name, value in line.items() if name.startswith("val_")}
            best = {"best epoch": line.get("epoch"), chosen.monitor: chosen.value} | scores
        return Run(str(copy.url if copy else path), folder.record, epochs, best)


def _table(runs: Sequence[Run]) -> list[list[str]]:
    settings = [{"data": run.record.data.name} | run.record.settings for run in runs]
    names = dict.fromkeys(name for own in settings for name in own if name not in NOT_COMPARED)
    differing = [name for name in names if len({show(own[name]) for own in settings if name in own}) > 1]
    scores = list(dict.fromkeys(name for run in runs for name in run.best))
    rows = [["run", *differing, "steps", *scores]]
    for run, own in zip(runs, settings, strict=True):
        values = [show(own[name]) if name in own else NOTHING for name in differing]
        rows.append([run.name, *values, _steps(run), *(_number(run.best.get(name)) for name in scores)])
    return rows


def _steps(run: Run) -> str:
    if run.record.finished_at is not None:
        return f"{run.record.finished_at:,}"
    done = run.epochs[-1]["step"] if run.epochs else 0
    return f"{done:,} of {run.record.total_steps:,}"


def _number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:#.4g}".rstrip(".")
    return NOTHING if value is None else str(value)


def _by_examples_seen(run: Run) -> list[Values]:
    """Neither steps nor epochs mean the same in runs of other batch sizes or data."""
    return [line | {"examples": line["step"] * run.record.settings["batch_size"]} for line in run.epochs]

"""Everything but training: the dry run, evaluation, prediction, audit and export."""

import dataclasses
import functools
import json
import math
import tempfile
from pathlib import Path
from typing import Any

from ..configs.base import Config
from ..core.console import print_result
from ..core.errors import UserError
from ..core.log import log, printable_lines
from ..core.output_guard import names_folder
from ..core.pictures import save_png
from ..core.storage import is_writable
from ..data.stream import training_batches
from ..tasks.task import Task
from . import weights
from .data_summary import format_summary
from .example_list import write_list
from .locate import data_name
from .run_data import OtherData, items_to_evaluate, read_data
from .run_folder import RunFolder, is_inside

SHEET_EXAMPLES = 24


def dry_run(task: Task, folder: RunFolder) -> None:
    try:
        data = read_data(task, folder)
    except OtherData as error:
        log.info(f"{str(error).splitlines()[0]} This is what a new run would read.")
        data = read_data(task, dataclasses.replace(folder, record=None))
    splits = data.splits
    model = task.model_class(**task.model_arguments(data.corpus, splits))
    task.adapt(model, splits["train"])
    about = f"Data: {data.record.name}\nLayout: {data.record.layout}\nSplits: {data.record.sizes}"
    print_result(printable_lines(f"{about}\n{task.describe(model, splits)}".rstrip()))
    print_result(format_summary(data.corpus, [row for row, _ in data.assignment], task.summarize(splits)))

    examples = task.examples(model, splits["train"], training=True)
    unsorted = dataclasses.replace(examples, lengths=None)  # shows short and long ones together
    batch = training_batches(unsorted, SHEET_EXAMPLES, task.config.seed)(0)
    outputs = _dry_run_folder(task.config, folder)
    if (picture := task.draw_batch(model, batch)) is not None:
        sheet = outputs.samples / "dry_run.png"
        save_png(sheet, picture)
        print_result(f"Examples as training sees them: {sheet}")
    if shown := task.show_data(splits, outputs.samples):
        print_result(shown)
    listed = outputs.samples / "examples.csv" if outputs.config.exists() else outputs.examples  # a run keeps its own
    write_list(listed, data.corpus, data.assignment)
    purpose = "to check, or to edit for --labels" if task.kind and task.config.data_dir else "to check"
    print_result(f"Each example with its label and split, {purpose}: {listed}")


def _dry_run_folder(config: Config, folder: RunFolder) -> RunFolder:
    """Readers pass over a run inside the data only once it has begun. Until then its files would count as data."""
    if not folder.config.exists() and config.data_dir is not None and is_inside(folder.path, config.data_dir):
        return RunFolder(Path(tempfile.mkdtemp(prefix="reprise-")), None)
    return folder


def evaluate(task: Task, folder: RunFolder) -> None:
    config = task.config
    assert folder.record is not None
    reports = _output_folder(config) or _reports_folder(folder)
    model = _load(task, folder)
    split, items, is_own_data = items_to_evaluate(
        task, folder, model, "validation" if config.split == "val" else config.split
    )
    if not items:
        raise UserError(f"{data_name(config)} has no {split} part. Choose another --split, or another --data_dir.")
    stem = reports / (split if is_own_data else f"other-data-{split}")
    results = task.evaluate(model, items, stem)
    report = {
        "task": config.task,
        "dataset": data_name(config),
        "split": split,
        "step": int(model.trained_steps.numpy()),
    }
    print_result(json.dumps(_without_nan(report | results)))


def predict(task: Task, folder: RunFolder) -> None:
    _confirm_presumed_run(task, folder)
    task.predict(_load(task, folder), folder.samples)


def audit(task: Task, folder: RunFolder) -> None:
    reports = _output_folder(task.config) or _reports_folder(folder)
    _confirm_presumed_run(task, folder)
    task.audit(_load(task, folder), reports / "suspects")


def export(task: Task, folder: RunFolder) -> None:
    from .exporting import write_export  # which imports TensorFlow

    target = _output_folder(task.config) or folder.export
    model = _load(task, folder)
    exported = task.export(model)
    items = _validation_items(task, model, folder)
    check = functools.partial(task.check_export, model, items=items) if items else None
    print_result(str(write_export(exported, model, task.config.format, target, check)))


def _validation_items(task: Task, model: Any, folder: RunFolder) -> list[Any]:
    """A run can be exported on a machine that lacks its data."""
    try:
        _, items, _ = items_to_evaluate(task, folder, model, "validation")
        cause = "the data has none."
    except (UserError, OSError) as error:
        if folder.is_presumed:
            raise
        items, cause = [], str(error)
    if not items:
        log.warning(f"The export is not compared with the model on validation examples: {cause}")
    return items


def _confirm_presumed_run(task: Task, folder: RunFolder) -> None:
    """For the modes that would not otherwise compare the data with the run's."""
    if folder.is_presumed:
        read_data(task, folder)


def _output_folder(config: Config) -> Path | None:
    if not config.output:
        return None
    if not names_folder(config.output):
        raise UserError(
            f"--mode={config.mode} writes several files, so --output={config.output} must name a folder. "
            "A new folder with a suffix needs a slash at its end."
        )
    return Path(config.output).expanduser()


def _reports_folder(folder: RunFolder) -> Path:
    if is_writable(folder.original(folder.samples)):
        return folder.samples
    reports = Path(tempfile.mkdtemp(prefix="reprise-"))
    log.info(f"{folder.path} is read-only, so the reports go to {reports}. --output names another folder.")
    return reports


def _load(task: Task, folder: RunFolder) -> Any:
    if folder.record is not None and folder.record.settings["dataset"] == "demo":
        log.info("This run was trained on the demo set.")
    return weights.trained_model(task.model_class, task.config, folder)


def _without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {name: _without_nan(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value

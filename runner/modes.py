"""Everything but training: the dry run, evaluation, prediction and export."""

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
from ..data.splits import Corpus, Splits
from ..data.stream import training_batches
from ..tasks.task import Task
from . import weights
from .data_summary import format_summary
from .default_run import unused_run
from .inheritance import DATA_SOURCE
from .locate import data_name
from .run_folder import RunFolder, is_inside
from .run_record import DataRecord, RunRecord

SHEET_EXAMPLES = 24


def read_data(task: Task) -> tuple[Corpus, Splits, DataRecord]:
    """The data, its splits, and the description of it that `config.json` keeps."""
    name = data_name(task.config)
    corpus = task.read()
    splits = task.split(corpus)
    sizes = ", ".join(f"{len(items):,} {split}" for split, items in splits.items()) + f" {task.unit}"
    log.info(f"Data: {name}, {corpus.layout}; {sizes}")
    if not splits["train"]:
        raise UserError(f"{name} has nothing to train on: {sizes}. Point --data_dir at all of the data.")
    return corpus, splits, DataRecord(name, corpus.layout, sizes, corpus.fingerprint)


def check_is_run_of_data(task: Task, folder: RunFolder) -> None:
    """Tells data that has moved from other data in a folder of the same name."""
    assert folder.record is not None
    if task.read().fingerprint != folder.record.data.fingerprint:
        raise UserError(
            f"{folder.path} was trained on other data than {task.config.data_dir}. For a run of this data, pass "
            f"--run_dir={unused_run(task.config)}; to use that one all the same, --run_dir={folder.path}"
        )


def dry_run(task: Task, folder: RunFolder) -> None:
    corpus, splits, data = read_data(task)
    model = task.model_class(**task.model_arguments(corpus, splits))
    task.adapt(model, splits["train"])
    description = f"Data: {data.name}\nLayout: {data.layout}\nSplits: {data.sizes}\n{task.describe(model, splits)}"
    print_result(printable_lines(description))
    print_result(format_summary(task.summarize(splits)))

    examples = task.examples(model, splits["train"], training=True)
    unsorted = dataclasses.replace(examples, lengths=None)  # shows short and long ones together
    batch = training_batches(unsorted, SHEET_EXAMPLES, task.config.seed)(0)
    sheet = _sheet_folder(task.config, folder) / "dry_run.png"
    save_png(sheet, task.draw_batch(model, batch))
    print_result(f"Examples as training sees them: {sheet}")


def _sheet_folder(config: Config, folder: RunFolder) -> Path:
    """Readers pass over a run inside the data only once it has begun. Until then the sheet would count as data."""
    if not folder.config.exists() and config.data_dir is not None and is_inside(folder.path, config.data_dir):
        return Path(tempfile.mkdtemp(prefix="reprise-"))
    return folder.samples


def evaluate(task: Task, folder: RunFolder) -> None:
    config = task.config
    assert folder.record is not None
    reports = _output_folder(config) or _reports_folder(folder)
    model = _load(task, folder)
    corpus = task.read_for(model)
    log.info(f"Data: {data_name(config)}, {corpus.layout}")
    split, items = _items_to_evaluate(
        task, corpus, folder.record, "validation" if config.split == "val" else config.split
    )
    if not items:
        raise UserError(f"{data_name(config)} has no {split} part. Choose another --split, or another --data_dir.")
    is_own_data = corpus.fingerprint == folder.record.data.fingerprint
    stem = reports / (split if is_own_data else f"other-data-{split}")
    results = task.evaluate(model, items, stem)
    report = {
        "task": config.task,
        "dataset": data_name(config),
        "split": split,
        "step": int(model.trained_steps.numpy()),
    }
    print_result(json.dumps(_without_nan(report | results)))


def _items_to_evaluate(task: Task, corpus: Corpus, record: RunRecord, split: str) -> tuple[str, list[Any]]:
    """The run's own data is split as in training. Other data is taken whole, unless it comes in parts."""
    config = task.config
    if corpus.fingerprint == record.data.fingerprint:
        return split, task.split(corpus)[split]
    if all(getattr(config, name) == record.settings[name] for name in DATA_SOURCE):
        raise UserError(
            f"{config.data_dir or config.dataset} has changed since training, so its {split} part cannot be told from "
            "what was trained on. Put it back as it was, or give --data_dir a folder that holds only test data."
        )
    if any(corpus.parts):
        return split, corpus.part(split)
    return "all", corpus.items


def predict(task: Task, folder: RunFolder) -> None:
    task.predict(_load(task, folder), folder.samples)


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
        if folder.record is None:
            raise UserError("there is no run to take them from.")
        _, items = _items_to_evaluate(task, task.read_for(model), folder.record, "validation")
        if not items:
            raise UserError("the data has none.")
    except (UserError, OSError) as error:
        log.warning(f"The export is not compared with the model on validation examples: {error}")
        return []
    return items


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

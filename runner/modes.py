"""Everything but training: the dry run, evaluation, prediction and export."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

from ..configs.base import Config
from ..core.errors import UserError
from ..core.log import log
from ..core.pictures import save_png
from ..data.splits import Corpus, Splits
from ..data.stream import training_batches
from ..tasks.task import Task, task_of
from . import hardware, weights
from .data_summary import format_summary
from .exporting import write_export
from .locate import data_name
from .run_folder import RunFolder

SHEET_EXAMPLES = 24


def read_data(task: Task) -> tuple[Corpus, Splits, dict[str, Any]]:
    """The data, its splits, and the description of it that `config.json` keeps."""
    corpus = task.read()
    splits = task.split(corpus)
    sizes = ", ".join(f"{len(items):,} {name}" for name, items in splits.items()) + f" {task.unit}"
    log.info(f"Data: {data_name(task.config)}, {corpus.layout}; {sizes}")
    if not splits["train"]:
        raise UserError(
            f"{data_name(task.config)} has nothing to train on: {sizes}. Point --data_dir at all of the data."
        )
    described = {"name": data_name(task.config), "layout": corpus.layout, "sizes": sizes}
    return corpus, splits, described | {"fingerprint": corpus.fingerprint}


def dry_run(config: Config, folder: RunFolder) -> None:
    hardware.set_up_devices(config)
    task = task_of(config)
    corpus, splits, data = read_data(task)
    model = task.model_class(**task.model_arguments(corpus, splits))
    task.adapt(model, splits["train"])
    examples = dataclasses.replace(task.examples(model, splits["train"], training=True), lengths=None)
    batch = training_batches(examples, SHEET_EXAMPLES, config.seed)(0)
    save_png(sheet := folder.samples / "dry_run.png", task.draw_batch(model, batch))
    print(f"Data: {data['name']}\nLayout: {data['layout']}\nSplits: {data['sizes']}")
    print(task.describe(model, splits))
    print(format_summary(task.summarize(splits)))
    print(f"Examples as training sees them: {sheet}")


def evaluate(config: Config, folder: RunFolder) -> None:
    task, model = _load(config, folder)
    assert folder.record is not None
    split, corpus = "validation" if config.split == "val" else config.split, task.read()
    log.info(f"Data: {data_name(config)}, {corpus.layout}")
    if own := corpus.fingerprint == folder.record.data["fingerprint"]:
        items = task.split(corpus)[split]
    elif not any(folder.record.settings[name] != getattr(config, name) for name in ("data_dir", "dataset")):
        raise UserError(
            f"{config.data_dir or config.dataset} has changed since training, so its {split} part cannot be told from "
            "what was trained on. Put it back as it was, or give --data_dir a folder that holds only test data."
        )
    elif any(corpus.parts):
        items = corpus.part(split)
    else:
        split, items = "all", corpus.items
    if not items:
        raise UserError(f"{data_name(config)} has no {split} part. Choose another --split, or another --data_dir.")
    stem = Path(config.output or folder.samples).expanduser() / (split if own else f"other-data-{split}")
    results = task.evaluate(model, items, stem)
    report = {
        "task": config.task,
        "dataset": data_name(config),
        "split": split,
        "step": int(model.trained_steps.numpy()),
    }
    print(json.dumps(_without_nan(report | results)))


def predict(config: Config, folder: RunFolder) -> None:
    task, model = _load(config, folder)
    task.predict(model, folder.samples)


def export(config: Config, folder: RunFolder) -> None:
    task, model = _load(config, folder)
    target = Path(config.output or folder.path / "export").expanduser()
    print(write_export(task.export(model), model, config.format, target))


def _load(config: Config, folder: RunFolder) -> tuple[Task, Any]:
    hardware.set_up_devices(config)
    task = task_of(config)
    if folder.record is not None and folder.record.data["name"] == "demo":
        log.info("This run was trained on the demo set.")
    return task, weights.trained_model(task.model_class, config, folder)


def _without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {name: _without_nan(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value

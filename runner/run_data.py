"""Reads a run's data, and tells which of it to train on and which to evaluate."""

import collections
import contextlib
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import UserError
from ..core.log import log
from ..data.corpus import Corpus
from ..data.examples import Row, rows_fingerprint
from ..data.splits import Assignment, Splits, items_by_split
from ..tasks.task import Task, task_of
from .default_run import unused_run
from .example_list import describe_change, find_stored, read_list
from .inheritance import DATA_SOURCE, way_out
from .locate import data_name
from .old_examples import old_assignment
from .recorded_model import recorded_arguments
from .run_folder import RunFolder
from .run_record import DataRecord


@dataclass(frozen=True)
class RunData:
    corpus: Corpus
    assignment: Assignment
    splits: Splits
    record: DataRecord


class OtherData(UserError):
    """The data is not what the run began with."""


def read_data(task: Task, folder: RunFolder) -> RunData:
    """A new run cuts its splits. One that has begun takes those that it stored, and refuses other data."""
    config = task.config
    name = data_name(config)
    if config.labels is not None and config.dataset != "auto":
        raise UserError(f"--labels is for your own files, and not for --dataset={config.dataset}. Leave one out.")
    if folder.record is None:
        corpus = task.read()
        assignment = task.assign(corpus)
    else:
        corpus, stored, is_same = _read_with_stored(task, folder, recorded_arguments(task.model_class, folder))
        if not is_same or stored is None:
            raise OtherData(_other_data(folder, name, corpus, stored))
        assignment = find_stored(stored, corpus)
    rows = [row for row, _ in assignment]
    sizes = task.describe_sizes(rows)
    log.info(f"Data: {name}, {corpus.layout}; {sizes}")
    if all(row.split != "train" for row in rows):
        raise UserError(
            f"{name} has nothing to train on: {sizes}. It must be all of the data, not only a held-out part."
        )
    if folder.record is not None and folder.record.data.examples is not None:
        record = folder.record.data
    else:
        record = DataRecord(name, corpus.layout, sizes, corpus.fingerprint, rows_fingerprint(rows))
    return RunData(corpus, assignment, task.splits_of(assignment), record)


def items_to_evaluate(task: Task, folder: RunFolder, model: Any, split: str) -> tuple[str, list[Any], bool]:
    """The name of the part, its items, and whether they are the run's own. What the run has trained on is never a test.

    Data that holds most of the run's training examples is the run's, with changes, and gives the stored split. Other
    data is taken whole, unless it comes in parts.
    """
    config = task.config
    corpus, stored, is_same = _read_with_stored(task, folder, model.get_config())
    log.info(f"Data: {data_name(config)}, {corpus.layout}")
    stored = stored or _stored_of_own_data(task, folder, model)
    found = find_stored(stored, corpus)
    in_training = [sum(row.split == "train" for row in rows) for rows in (stored, (row for row, _ in found))]
    if is_same or 2 * in_training[1] > in_training[0]:
        if not is_same:
            log.warning(
                f"This is the run's data, with changes: {describe_change(stored, corpus)}. Only the {split} examples "
                "in its examples.csv are scored. To score new ones, give --data_dir a folder that holds only them."
            )
        return split, task.splits_of(found)[split], True

    has_parts = any(row.split for row in corpus.rows)
    splits_by_content = collections.defaultdict(set)
    for row in stored:
        for mark in (row.content, *row.digest.split()):  # a page may have been cut into other lines
            splits_by_content[mark].add(row.split)

    def is_unseen(row: Row) -> bool:
        splits = splits_by_content.get(row.content) or splits_by_content.get(row.digest.partition(" ")[0], {split})
        return split == "train" or splits <= {split, "test"}

    chosen = [
        pair
        for pair in zip(corpus.rows, corpus.items, strict=True)
        if not has_parts or (pair[0].split or "train") == split
    ]
    unseen = [(row._replace(split="test"), item) for row, item in chosen if is_unseen(row)]
    if chosen and not unseen:
        raise UserError(
            f"The run was trained or tuned on all of these {len(chosen):,} examples, so they test nothing. Give "
            "--data_dir new ones, or score them all the same with --split=train."
        )
    if len(unseen) < len(chosen):
        log.warning(
            f"{len(chosen) - len(unseen):,} examples are not scored, since the run was trained or tuned on them."
        )
    return split if has_parts else "all", items_by_split(unseen)["test"], False


def _read_with_stored(
    task: Task, folder: RunFolder, arguments: Mapping[str, Any]
) -> tuple[Corpus, list[Row] | None, bool]:
    """The data, the run's rows if they can be had, and whether the data is what the run began with."""
    assert folder.record is not None
    data = folder.record.data
    if data.examples is None and (migrated := old_assignment(task, folder.record, lambda: task.read_for(arguments))):
        return migrated[0], [row for row, _ in migrated[1]], True
    corpus = task.read_for(arguments)
    # The second fingerprint is met if `--labels` is the stored list.
    is_same = data.examples is not None and corpus.fingerprint in (data.fingerprint, data.examples)
    if folder.is_presumed and not is_same:
        raise UserError(
            f"{folder.path} was trained on other data than {task.config.data_dir}. For a run of this data, pass "
            f"--run_dir={unused_run(task.config)}; to use that one all the same, --run_dir={folder.path}"
        )
    stored = read_list(folder.examples, data.examples) if data.examples else None
    if stored is None and is_same:
        stored = [row for row, _ in task.assign(corpus)]
        if rows_fingerprint(stored) != data.examples:
            raise UserError(
                f"{folder.examples} is gone, and the run's splits cannot be told without it. Bring it back."
            )
    return corpus, stored, is_same


def _stored_of_own_data(task: Task, folder: RunFolder, model: Any) -> list[Row]:
    """For a run that has no list: its rows from the data that it names, if that is still there."""
    assert folder.record is not None
    config = task.config
    own = {name: folder.record.settings[name] for name in config.data_names()}
    if all(getattr(config, name) == own[name] for name in DATA_SOURCE):
        raise UserError(
            f"{config.data_dir or config.dataset} has changed since training, and the run has no examples.csv to tell "
            "what it was trained on. Put the data back, or give --data_dir a folder that holds only test data."
        )
    stored = None
    if Path(own["data_dir"] or ".").exists():
        own_task = task_of(dataclasses.replace(config, **own), task.model_class)
        with contextlib.suppress(UserError):
            stored = _read_with_stored(own_task, folder, model.get_config())[1]
    if stored is None:
        log.warning("The run has no examples.csv and its data is gone, so make sure that it was not trained on these.")
    return stored or []


def _other_data(folder: RunFolder, name: str, corpus: Corpus, stored: list[Row] | None) -> str:
    assert folder.record is not None
    said = f"The run in {folder.path} has other data: it was {folder.record.data}, and is now {name}"
    if stored is None:
        return f"{said} ({len(corpus.rows):,} examples).\n{way_out({})}"
    is_complete = len(find_stored(stored, corpus)) == len(stored) and folder.copy is None
    only_own = f" To go on with only the examples that it began with, pass --labels={folder.examples}" * is_complete
    return f"{said}, with {describe_change(stored, corpus)}.\n{way_out({})}{only_own}"

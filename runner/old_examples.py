"""The migration that gives a run of format 1 or 2 its list of examples.

Such a run stored only a fingerprint of its data, and cut its splits anew at each launch. Today's readers know more
names of parts and more kinds of table, so this finds the reading that has that fingerprint, and cuts it as then.
"""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..core.errors import UserError
from ..core.log import log, quiet
from ..data.corpus import Corpus
from ..data.examples import SPLITS, Row, fingerprint
from ..data.files import IMAGE_SUFFIXES
from ..data.splits import Assignment, split_by_keys
from ..tasks.task import Task
from .run_record import RunRecord

# Flags that make today's readers pass over what the earlier ones did.
LENIENT: list[dict[str, str]] = [
    {},
    {"split_names": "*:test", "group_column": "none"},
    {"split_names": "*:validation", "group_column": "none", "label_format": "plain"},
    {"split_names": "*:test", "labels": "folders"},
]


def old_assignment(task: Task, record: RunRecord, read: Callable[[], Corpus]) -> tuple[Corpus, Assignment] | None:
    """The run's data and splits, or None if this is other data. It leaves in `task.config` the flags that it took."""
    config = task.config
    refusal = None
    same_sizes = None
    for flags in LENIENT if config.data_dir else LENIENT[:1]:
        task.config = dataclasses.replace(
            config, **{name: flags[name] for name in flags.keys() & config.settings().keys()}
        )
        try:
            with quiet() if flags else contextlib.nullcontext():
                corpus = read()
        except UserError as error:
            refusal = refusal or (None if flags else error)
            continue
        for rows in _readings(corpus):
            if _old_fingerprint(config.task, rows, corpus) == record.data.fingerprint:
                return corpus, _old_split(task, corpus, rows)
            if same_sizes is None and config.data_dir == record.settings["data_dir"]:
                with quiet():
                    assignment = _old_split(task, corpus, rows)
                if task.describe_sizes([row for row, _ in assignment]) == record.data.sizes:
                    same_sizes = task.config, corpus, assignment
    if same_sizes:
        task.config, corpus, assignment = same_sizes
        log.warning(
            f"{config.data_dir} is not read quite as it was when the run began, so it cannot be shown to be the same. "
            f"It is in the same place and gives the same splits ({record.data.sizes}), so it is taken to be."
        )
        return corpus, assignment
    task.config = config
    if refusal:
        raise refusal
    return None


def _readings(corpus: Corpus) -> Iterator[dict[int, Row]]:
    """The rows by their indexes: with all or some of their parts, and with or without files that were not read then."""
    everything = dict(enumerate(corpus.rows))
    unread = {index for index, row in everything.items() if row.label and not row.item and not _had_decoder(row)}
    parts = [part for part in SPLITS if any(row.split == part for row in corpus.rows)]
    for left_out in [set(), unread] if unread else [set()]:
        for count in reversed(range(len(parts) + 1)):
            for kept in itertools.combinations(parts, count):
                yield {
                    index: row if row.split in kept else row._replace(split="")
                    for index, row in everything.items()
                    if index not in left_out
                }


def _had_decoder(row: Row) -> bool:
    return os.path.splitext(row.file)[1].lower() in (IMAGE_SUFFIXES - {".heic", ".heif"}) | {
        ".bvh",
        ".csv",
        ".tsv",
        ".npy",
    }


def _old_keys(task: str, rows: dict[int, Row], corpus: Corpus) -> Sequence[Any]:
    if corpus.signatures is None and "shapes" not in corpus.facts:  # generated
        return list(rows)
    if task == "video_pixel":
        return [f"{row.digest} {int(row.item or 1) - 1}" for row in rows.values()]
    if "shapes" in corpus.facts:
        return [row.digest.split()[0] for row in rows.values()]
    if task == "ocr_ctc":
        return [group or min(row.digest.split()) for row, group in zip(rows.values(), _iam_forms(rows), strict=True)]
    return list(rows) if "digest" in corpus.facts else [row.digest for row in rows.values()]


def _iam_forms(rows: dict[int, Row]) -> list[str | None]:
    return [f"{row.group.split()[0]} {row.split or 'train'}" if row.group else None for row in rows.values()]


def _old_fingerprint(task: str, rows: dict[int, Row], corpus: Corpus) -> str:
    parts = [row.split or None for row in rows.values()]
    labels = [row.label for row in rows.values()]
    digests = [row.digest for row in rows.values()]
    facts = corpus.facts
    if task == "cifar_crnn" and (corpus.signatures is None or "digest" in facts):
        numbers = {name: number for number, name in enumerate(facts["class_names"])}
        return fingerprint(facts.get("digest", "demo"), [numbers[name] for name in labels], facts["class_names"], parts)
    if "shapes" in facts:
        return fingerprint(_old_keys(task, rows, corpus), facts["shapes"], parts, labels)
    if corpus.signatures is None:
        return digests[0]
    if task == "video_pixel":
        return fingerprint(_old_keys(task, rows, corpus), parts)
    if task == "ocr_ctc":
        forms = _iam_forms(rows)
        return fingerprint([digest.split() for digest in digests], parts, labels, *([forms] if any(forms) else []))
    return fingerprint(parts, digests, labels) if task == "cifar_crnn" else fingerprint(digests, parts, labels)


def _old_split(task: Task, corpus: Corpus, rows: dict[int, Row]) -> Assignment:
    """They knew of no near-copies, and held out groups whatever their size."""
    keys = list(map(str, _old_keys(task.config.task, rows, corpus)))
    items = [corpus.items[index] for index in rows]
    read = dataclasses.replace(corpus, rows=[row._replace(group="") for row in rows.values()], items=items)
    assigned = split_by_keys(read, keys, task.fractions, task.config.seed, task.piece_length, large_share=1)
    return [(row, items[index]) for index, row in assigned]

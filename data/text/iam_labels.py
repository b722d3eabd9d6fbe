"""Reads the lists of the IAM Handwriting Database: lines.txt, words.txt and sentences.txt.

    a01-000u-00 ok 154 19 408 746 1661 89 A|MOVE|to|stop
    a01-000u-00-01 ok 154 507 766 213 48 NN MOVE
    a01-000u-s00-00 0 ok 154 19 408 746 1661 89 A|MOVE|to|stop

After the id and the verdict on the segmentation come a grey level, a count of components, a box, and a word's part of
speech. The first two pieces of an id name the form, which is one page by one writer.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...core.errors import UserError
from ...core.log import log
from ..files import part_named, read_text
from ..tables import checked_lines
from .labels import Label, LabelFile, Reading, reading_of

START = r"(?P<id>\S+)\s+(?:\d+\s+)?(?P<verdict>ok|err?)"
LINE = re.compile(rf"{START}(?:\s+-?\d+){{6}}(?:\s+(?P<text>.*))?")
# words.txt describes a count of components, which most copies lack.
WORD = re.compile(rf"{START}(?:\s+-?\d+){{5,6}}\s+(?!-?\d+\s)\S+(?:\s+(?P<text>.*))?")
FORM = re.compile(r"[a-z]\d+-\d+[a-z]?")
FORM_ROW = re.compile(r"\S+ \d+ \d+ (prt|all)( \d+){4}")  # forms.txt has writers and counts, and no texts
# The same handwriting, cut in several ways, with what follows the form in an id. The first is preferred.
UNITS = {"IAM lines": r"-\d+", "IAM sentences": r"-s\d+-\d+", "IAM words": r"-\d+-\d+", "IAM forms": ""}
LIST_SUFFIXES = frozenset({".txt", ".lst", ".list", ".uttlist"})


def is_iam_list(file: LabelFile) -> bool:
    rows = [line.strip() for line in file.sample if not line.startswith("#")]
    return 2 * sum(bool(_parse(row) or FORM_ROW.match(row)) for row in rows) > len(rows)


def read_iam_labels(file: LabelFile) -> Reading | None:
    """For a file that `is_iam_list`."""
    labels = []
    badly_segmented = 0
    for number, line in checked_lines(file.path, file.text).items():
        place = f"{file.path}, line {number}"
        if row := _parse(line.strip()):
            form = FORM.match(row["id"])
            text = (row["text"] or "").replace("|", " ")
            labels.append(Label(place, row["id"], text, group=form[0] if form else None))
            badly_segmented += row["verdict"] != "ok"
        elif not line.startswith("#") and not FORM_ROW.match(line):
            labels.append(Label(place, line.strip().partition(" ")[0], ""))
    if not any(file.is_image_name(label.image) for label in labels):
        return None  # the download has lists for all units, whichever images came with it
    unit = unit_of(labels[0].image) or "IAM lines"
    if badly_segmented and unit == "IAM words":  # in a line, it is only the cuts between its words that are bad
        doubt = (
            f"{badly_segmented:,} words are marked `err`, so their images may show more or less than their texts. They "
            "are used. To leave them out, delete their rows and pass --skip_bad_files."
        )
        return reading_of(labels, unit, doubt)
    return Reading(labels, unit)


def unit_of(name: str) -> str | None:
    """What an id or an image's name stands for, of `UNITS`."""
    return next((unit for unit, rest in UNITS.items() if re.fullmatch(rf"{FORM.pattern}{rest}(\.\w+)?", name)), None)


def choose_unit(readings: dict[Path, Reading]) -> dict[Path, Reading]:
    """The readings without those of IAM's smaller units, where there are larger ones."""
    best = next((unit for unit in UNITS if any(reading.layout == unit for reading in readings.values())), None)
    return {
        path: reading for path, reading in readings.items() if reading.layout == best or reading.layout not in UNITS
    }


def with_listed_parts(reading: Reading, files: Sequence[Path]) -> tuple[Reading, list[Path]]:
    """Takes the parts from lists of ids, such as `trainset.txt` with lines or `test.uttlist` with forms.

    Returns those lists too. A form that is in none of them counts for training.
    """
    known = {name for label in reading.labels for name in _ids(label)}
    part_of_id: dict[str, tuple[str, Path]] = {}
    used = []
    for path in files:
        part = part_named(path.stem, exactly=False)
        if part is None or path.suffix.lower() not in LIST_SUFFIXES:
            continue
        ids = [line.strip() for line in read_text(path).splitlines() if line.strip() and not line.startswith("#")]
        if known.isdisjoint(ids):
            continue
        used.append(path)
        for name in known.intersection(ids):
            other_part, other_path = part_of_id.setdefault(name, (part, path))
            if other_part != part:
                raise UserError(f"{other_path} and {path} both list {name}. Keep one set of lists, and move the other.")
    labels = [
        replace(label, part=next((part_of_id[name][0] for name in _ids(label) if name in part_of_id), None))
        for label in reading.labels
    ]
    if used and (unlisted := sum(label.part is None for label in labels)):
        log.warning(f"{unlisted:,} of IAM's rows are in no list of a part, such as {used[0]}. They count for training.")
    return replace(reading, labels=labels), used


def _parse(row: str) -> re.Match[str] | None:
    name = row.split(None, 1)[0] if row else ""
    return WORD.fullmatch(row) if unit_of(name) == "IAM words" else LINE.fullmatch(row) or WORD.fullmatch(row)


def _ids(label: Label) -> tuple[str, ...]:
    """Its own id, that of a word's line, and that of its form."""
    return label.image, label.image.rpartition("-")[0], label.group or label.image

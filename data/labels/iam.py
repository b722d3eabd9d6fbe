"""Reads the lists of the IAM Handwriting Database: lines.txt, words.txt and sentences.txt.

    a01-000u-00 ok 154 19 408 746 1661 89 A|MOVE|to|stop
    a01-000u-00-01 ok 154 507 766 213 48 NN MOVE
    a01-000u-s00-00 0 ok 154 19 408 746 1661 89 A|MOVE|to|stop

After the id and the verdict on the segmentation come a grey level, a count of components, a box, and a word's part of
speech. The first two pieces of an id name the form, which is one page by one writer.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...core.errors import UserError
from ...core.log import log
from ..files import read_encoded, with_suffix
from .delimited import filled_lines
from .finder import FileFinder
from .options import LabelOptions
from .tables import SAMPLE_ROWS, Table

START = r"(?P<id>\S+)\s+(?:\d+\s+)?(?P<verdict>ok|err?)"
LINE = re.compile(rf"{START}(?:\s+-?\d+){{6}}(?:\s+(?P<text>.*))?")
# words.txt describes a count of components, which most copies lack.
WORD = re.compile(rf"{START}(?:\s+-?\d+){{5,6}}\s+(?!-?\d+\s)\S+(?:\s+(?P<text>.*))?")
FORM = re.compile(r"[a-z]\d+-\d+[a-z]?")
FORM_ROW = re.compile(r"\S+ \d+ \d+ (prt|all)( \d+){4}")  # forms.txt has writers and counts, and no texts
# The same handwriting, cut in several ways, with what follows the form in an id. The first is preferred.
UNITS = {"lines": r"-\d+", "sentences": r"-s\d+-\d+", "words": r"-\d+-\d+", "forms": ""}
MIN_FORMS = 3  # to hold whole ones out


def unit_of(name: str) -> str | None:
    """What an id stands for, of `UNITS`."""
    return next((unit for unit, rest in UNITS.items() if re.fullmatch(FORM.pattern + rest, name)), None)


def is_iam_list(path: Path, text: str) -> bool:
    rows = [row for _, row in itertools.islice(_rows(path, text), SAMPLE_ROWS)]
    return 2 * sum(bool(_parse(row) or FORM_ROW.match(row)) for row in rows) > len(rows)


def read_iam_list(
    path: Path, text: str, files: Sequence[Path], finder: FileFinder, options: LabelOptions
) -> Table | None:
    """The download has lists for all units, whichever images came with it. Of those, the largest unit is read."""
    lines = {number: row for number, row in _rows(path, text) if not FORM_ROW.match(row)}
    ids = {number: row.split()[0] for number, row in lines.items()}
    unit = unit_of(next(iter(ids.values()), ""))
    present = {unit_of(file.stem) for file in with_suffix(files, finder.kind.suffixes)}
    if not ids or (not options.labels and unit not in (None, next(filter(present.__contains__, UNITS), None))):
        return None
    matches = {number: _parse(row) for number, row in lines.items()}
    if unit == "words" and (bad := sum(bool(row and row["verdict"] != "ok") for row in matches.values())):
        log.warning(
            f"{path}: {bad:,} words are marked `err`, so their images may show more or less than their texts. They "
            "are used. To leave them out, delete their rows and their images."
        )
    forms = {name: form[0] if (form := FORM.match(name)) else "" for name in ids.values()}
    listed = _listed_parts(files, options)
    parts = {
        name: listed.get(name) or listed.get(name.rpartition("-")[0]) or listed.get(form, "")
        for name, form in forms.items()
    }
    if listed and (unlisted := sum(not part for part in parts.values())):
        log.warning(f"{unlisted:,} of IAM's rows are in no list of a part. They count for training.")
    if len({forms[name] for name in forms if parts[name] in ("", "train")}) < MIN_FORMS:
        log.warning("Too few forms to hold one out, so their lines are split one by one. That flatters the scores.")
        forms = {}
    rows = {}
    for number, name in ids.items():
        words = ((row := matches[number]) and row["text"]) or ""
        group = forms.get(name, "") and f"{forms[name]} {parts[name]}".strip()  # the lists may divide a form
        rows[number] = [name, words.replace("|", " "), parts[name] or ("train" if listed else ""), group]
    return Table(path, "", ["id", "text", "split", "group"], rows, 0)


def _listed_parts(files: Sequence[Path], options: LabelOptions) -> dict[str, str]:
    """The parts that lists of ids give, such as `trainset.txt` with lines or `test.uttlist` with forms."""
    first_list: dict[str, Path] = {}
    part_of = {path: options.part_names.by_word(path.stem) for path in files}
    for path in filter(part_of.get, with_suffix(files, {".txt", ".lst", ".list", ".uttlist"})):
        for name in filter(unit_of, read_encoded(path, options.encoding).split()):
            if part_of[other := first_list.setdefault(name, path)] != part_of[path]:
                raise UserError(f"{other} and {path} both list {name}. Keep one set of lists, and move the other.")
    return {name: part_of[path] for name, path in first_list.items()}


def _rows(path: Path, text: str) -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in filled_lines(path, text) if line.strip()[:1] not in "#")


def _parse(row: str) -> re.Match[str] | None:
    return WORD.fullmatch(row) if unit_of(row.split()[0]) == "words" else LINE.fullmatch(row) or WORD.fullmatch(row)

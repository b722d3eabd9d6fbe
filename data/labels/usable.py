"""Decides which of the listed examples can be used, and says why the others cannot."""

import collections
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import UserError, listing
from ...core.log import log
from ..examples import Row
from .columns import SEVERAL
from .iam import unit_of
from .names import labels_in_names
from .options import NO_FLAGS, Kind, LabelOptions
from .parts import TO_PREDICT

BY_FOLDER = "a folder for each class"
FOR_PAGES = "Whole pages each need a text with their name, typed a line for a line, or PAGE or ALTO XML."


class NoLabels(UserError):
    """Nothing gives any of the files a label."""


def normalize_text(text: str) -> str:
    """To NFC and without outer spaces. Tabs and no-break spaces become spaces, as they look the same in an image."""
    return re.sub("[\t\u00a0\u202f]", " ", unicodedata.normalize("NFC", text)).strip()


def usable_rows(
    rows: Sequence[Row], kind: Kind, options: LabelOptions, root: Path, origin: str, problems: list[str]
) -> list[Row]:
    """The rows that have one label, if they need one. Those that should and do not are added to `problems`."""
    rows = _without_those_to_predict(rows, kind, origin == BY_FOLDER)
    _check_groups(rows)
    if kind.label is None:
        return list(rows)
    has_labels = any(row.label for row in rows)
    if kind.default_label and not origin.startswith("labels"):
        rows = [row._replace(label=row.label or kind.default_label(row.file, has_labels)) for row in rows]
    elif not has_labels and not problems:
        ways_out = ways_to_label([row.file for row in rows], kind, options)
        raise NoLabels(f"{root} has {kind.noun}s but no {_plural(kind)} for them. {ways_out}")
    usable = []
    for row in _without_other_pieces(rows) if kind.label == "text" else rows:
        if SEVERAL in row.label:
            problems.append(
                f"{row.place}: the {kind.noun} has several {_plural(kind)} "
                f"({listing(map(repr, row.label.split(SEVERAL)), 5)}), and this task gives each one. Keep one."
            )
        elif label := normalize_text(row.label):
            usable.append(row._replace(label=label))
        elif row.place:
            problems.append(f'{row.place}: the {kind.label} of "{row.item or row.file.name}" is empty.')
        elif options.name_pattern is not None:
            problems.append(f"{row.file}: it has no {kind.label}, as its name does not fit --name_pattern.")
        else:
            advice = " Say where it stands in the name with --name_pattern." if "file names" in origin else ""
            problems.append(f"{row.file}: it has no {kind.label}.{advice}")
    return _in_one_spelling(usable) if kind.label == "class" else usable


def ways_to_label(files: Sequence[Path], kind: Kind, options: LabelOptions) -> str:
    """The way out for files that have no labels, or all the same."""
    if options.reads_names:
        way_out = "Change the pattern" if options.name_pattern else "Say where they stand with --name_pattern"
        return f"They were looked for in names such as {listing(path.name for path in files[:3])}. {way_out}."
    if kind.label == "text":
        return (
            f"Names such as {listing(path.name for path in files[:3])} look like numbering. If each image shows one "
            "line, add a table or a .gt.txt for each, or pass --labels=filenames if the names are the texts. "
            + FOR_PAGES
        )
    names = sorted(set(labels_in_names(files, kind, NO_FLAGS)) - {""})
    found = f" ({listing(names, 5)})" if 1 < len(names) <= len(files) / 2 else ""
    return (
        f"Put each class in a folder, add a CSV file with each {kind.noun}'s name and class, or pass "
        f"--labels=filenames if the names hold the classes{found}. --name_pattern says where they stand."
    )


def _plural(kind: Kind) -> str:
    return "classes" if kind.label == "class" else "texts"


def _without_those_to_predict(rows: Sequence[Row], kind: Kind, by_folder: bool) -> Sequence[Row]:
    """Leaves out folders such as `seg_pred`, and test folders with no labels or only a stand-in such as `unknown`."""
    known = {row.label.casefold() for row in rows if row.split not in ("test", TO_PREDICT)} - {""}
    test_labels = {row.label.casefold() for row in rows if row.split == "test"}
    is_stand_in = by_folder and len(test_labels) == 1 and not test_labels & known
    labelled = {above for row in rows if row.split == "test" and row.label for above in row.file.parents}

    def is_left(row: Row) -> bool:
        lacks_label = bool(kind.label and known) and (is_stand_in or row.file.parent not in labelled)
        return row.split == TO_PREDICT or (row.split == "test" and lacks_label)

    if left := [row.file.parent for row in rows if is_left(row)]:
        log.info(f"Left for --mode=predict, and not used here: {len(left):,} in {os.path.commonpath(left)}")
    return [row for row in rows if not is_left(row)]


def _without_other_pieces(rows: Sequence[Row]) -> Sequence[Row]:
    """Some images need no text: the figures beside Parquet files, and IAM's forms and words beside its lines."""
    labelled = [row for row in rows if row.label]
    if labelled and all(row.item for row in labelled):
        return [row for row in rows if row.item or row.place]
    units = {unit_of(row.file.stem) for row in labelled}
    needed = [row for row in rows if row.place or None in units or unit_of(row.file.stem) in (None, *units)]
    if len(needed) < len(rows):
        log.info(
            f"Not read, as they show the same forms in other pieces: {len(rows) - len(needed):,} images. To read "
            "IAM's words or sentences, name their list with --labels."
        )
    return needed


def _check_groups(rows: Sequence[Row]) -> None:
    first: dict[str, Row] = {}
    for row in rows:
        if row.group and row.split and (other := first.setdefault(row.group, row)).split != row.split:
            raise UserError(
                f'{row.place}: the group "{row.group[:80]}" is in {row.split} here, and in {other.split} at '
                f"{other.place}. To keep the splits as they are, pass --group_column=none. If they are from a column, "
                "--split_column=none cuts new ones that keep each group together."
            )


def _in_one_spelling(rows: Sequence[Row]) -> list[Row]:
    """`cat` and `Cat` are one class, under the commoner spelling. Single letters are not: `a` and `A` look unlike."""
    counts = collections.Counter(row.label for row in rows)
    usual: dict[str, str] = {}
    spelled = {name: usual.setdefault(name.casefold() if name[1:] else name, name) for name, _ in counts.most_common()}
    if merged := [f"{name} as {spelling}" for name, spelling in spelled.items() if name != spelling]:
        log.info(f"Classes that differ only in case are one: {listing(merged, 5)}")
    if 2 * len(usual) > len(rows) > 4:
        log.warning(
            f"{len(rows):,} examples have {len(usual):,} classes, such as {listing(counts, 3)}. If those are no "
            "classes, choose others with --class_column or --name_pattern."
        )
    return [row._replace(label=spelled[row.label]) for row in rows]

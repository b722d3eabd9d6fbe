"""Lists a user's examples: which files there are, and each one's label, split and group.

A table comes first, then a text file beside an image, then the folders, then the files' names. What could be read in
two ways is refused, with the flag that settles it.
"""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UserError, listing
from ...core.log import log
from ...core.text import printable
from ..examples import SPLITS, Row
from ..files import note_unused, read_encoded, walk, with_suffix
from .columns import SEVERAL
from .finder import FileFinder
from .names import labels_in_names
from .notations import plain_texts
from .options import Kind, LabelOptions
from .parts import (
    TO_PREDICT,
    Folders,
    PartNames,
    class_folders,
    files_beside_parts,
    folder_parts,
    folders_of,
    unknown_parts,
)
from .table_rows import TABLE_SUFFIXES, TableReader, labels_flag
from .tables import Table
from .text_files import find_text_files, is_ground_truth, superseded_texts
from .usable import BY_FOLDER, normalize_text, usable_rows

SPLIT_ORDER = ("", *SPLITS, TO_PREDICT).index  # a file that is listed in two parts counts in the later one
MIN_AGREEMENT = 0.8  # of a table's rows with their folders, from which the others are mistakes
Places = dict[Path, tuple[str, str]]  # each file's part and class, by its folders
NOWHERE = ("", "")


@dataclass(frozen=True)
class DataFolder:
    """What `--data_dir` and `--labels` name.

    Attributes:
        files: All that `root` holds, or the one file that was named.
        table: The one table to take labels from.
        only_listed: The table is the data, so what it does not list is not missed.
    """

    root: Path
    files: list[Path]
    options: LabelOptions
    table: Path | None = None
    only_listed: bool = False

    @classmethod
    def open(cls, path: Path, kind: Kind, options: LabelOptions) -> "DataFolder":
        root = path.parent if path.is_file() else path
        if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES - kind.suffixes:
            if options.reads_names:
                raise UserError(f"The labels cannot come both from the files' names and from {path}. Name its folder.")
            if options.labels is None:
                return cls(root, walk(root), dataclasses.replace(options, labels=path.name), path, only_listed=True)
            path = root
        if options.labels in (None, "filenames", "folders"):
            return cls(root, walk(path), options)
        name = str(options.labels)
        table = next(filter(Path.is_file, (root / name, Path(name).expanduser().absolute())), None)
        if table is None:
            raise UserError(f"--labels={name} is no file. Give a table, `filenames` or `folders`.")
        return cls(
            root, [file for file in walk(path) if file.name != table.name or not file.samefile(table)], options, table
        )


@dataclass
class Listing:
    """A row with no `item` stands for all of its file's. `origin` says in words where the labels are from."""

    root: Path
    rows: list[Row] = field(default_factory=list)
    origin: str = ""
    problems: list[str] = field(default_factory=list)
    label_files: list[Path] = field(default_factory=list)

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(row.file for row in self.rows))


@dataclass(frozen=True)
class _ByFolders:
    """What the files' folders say.

    Attributes:
        classes: Empty unless there are two or more.
        error: Why they give no classes. A table may make that irrelevant.
    """

    folders: dict[Path, Folders]
    parts: dict[Path, str]
    places: Places
    classes: set[str]
    error: UserError | None


@dataclass(frozen=True)
class _ByLabelFiles:
    """What the tables and the images' text files say. `to_predict` are the files that a table of predictions names."""

    rows: list[Row]
    tables: list[Table]
    to_predict: set[Path]
    origin: str


def list_examples(folder: DataFolder, files: Sequence[Path], kind: Kind) -> Listing:
    """`files` are those of the folder that may be examples."""
    found = Listing(folder.root)
    by_folders = _read_folders(folder, files, kind)
    listed = _read_label_files(folder, files, kind, by_folders, found)
    label_files = set(found.label_files)
    files = [path for path in files if path not in label_files]  # motion's clips may be CSV files too
    if any(table.is_example_list for table in listed.tables):
        rows, found.origin = _from_example_list(listed, files, by_folders, folder.root)
    else:
        rows = _merge_rows(listed.rows, [] if folder.only_listed else files, folder.root)
        if any(row.label for row in rows) and (
            folder.table or not _tables_match_folders(rows, by_folders, folder.root)
        ):
            rows, found.origin = _from_label_files(rows, by_folders, folder), listed.origin
        elif kind.label == "class" and not folder.options.reads_names:
            rows, found.origin = _from_folders(rows, by_folders), BY_FOLDER if by_folders.classes else ""
        else:
            if kind.label and files and not found.problems:
                rows, found.origin = _from_names(rows, files, kind, folder.options), "labels in the file names"
            rows = _with_parts(rows, by_folders.parts, by_folders.folders, folder)

    rows = [row._replace(split=TO_PREDICT) if row.file in listed.to_predict and not row.label else row for row in rows]
    found.rows = usable_rows(rows, kind, folder.options, folder.root, found.origin, found.problems)
    if not folder.only_listed:
        note_unused(folder.files, {*files, *label_files}, f"{kind.noun}s or labels in use")
    return found


def _read_folders(folder: DataFolder, files: Sequence[Path], kind: Kind) -> _ByFolders:
    root, options = folder.root, folder.options
    folders = dict(zip(files, folders_of(root, files), strict=True))
    places: Places = {}
    error = None
    if kind.label == "class" and not options.reads_names:
        try:
            found = class_folders(root, list(folders.values()), options.part_names, options.labels == "folders")
            places = dict(zip(files, found, strict=True))
        except UserError as refusal:
            error = refusal
    classes = {name for part, name in places.values() if name and part != TO_PREDICT}
    classes = classes if len(classes) > 1 else set()
    parts = _parts_by_name(folders, options, may_be_classes=bool(classes) or options.reads_names)
    return _ByFolders(folders, parts, places, classes, error)


def _read_label_files(
    folder: DataFolder, files: Sequence[Path], kind: Kind, by_folders: _ByFolders, found: Listing
) -> _ByLabelFiles:
    """Adds to the `label_files` and the `problems` of `found`."""
    finder = FileFinder(folder.root, by_folders.parts, kind)
    reader = TableReader(folder.files, finder, folder.options, by_folders.classes, found.problems, folder.table)
    rows = _text_files(folder, files, reader, found) if kind.label == "text" else []
    sources = ["a file for each image"] if found.label_files else []
    tables = _tables(folder, reader, set(found.label_files))
    found.label_files += dict.fromkeys(table.path for table in tables)
    to_predict = {row.file for row in reader.rows([*filter(reader.holds_predictions, tables)], ())}
    tables = [table for table in tables if not reader.holds_predictions(table)]
    rows += reader.rows(tables, {table.path for table in tables if folder.table in (None, table.path)})
    sources += dict.fromkeys(printable(table.path.name) for table in tables)
    return _ByLabelFiles(rows, tables, to_predict, f"labels in {listing(sources, 5)}")


def _from_example_list(
    listed: _ByLabelFiles, files: Sequence[Path], by_folders: _ByFolders, root: Path
) -> tuple[list[Row], str]:
    name = listed.tables[0].path.name
    rows = _merge_rows(listed.rows, [], root)
    if rest := len(set(files) - {row.file for row in rows}):
        log.info(f"{rest:,} files are not in {name}, and are left out.")
    rows = [row._replace(split=row.split or by_folders.parts.get(row.file, "")) for row in rows]
    return rows, f"the examples in {name}"


def _from_label_files(rows: Sequence[Row], by_folders: _ByFolders, folder: DataFolder) -> list[Row]:
    are_classes = not by_folders.classes.isdisjoint(row.label for row in rows)
    parts = _parts_by_name(by_folders.folders, folder.options, are_classes)
    return _with_parts(rows, parts, by_folders.folders, folder)


def _from_names(rows: Sequence[Row], files: Sequence[Path], kind: Kind, options: LabelOptions) -> list[Row]:
    labels = dict(zip(files, labels_in_names(files, kind, options), strict=True))
    return [row._replace(label=labels.get(row.file, "")) for row in rows]


def _parts_by_name(folders: dict[Path, Folders], options: LabelOptions, may_be_classes: bool) -> dict[Path, str]:
    """From the files' folders, or else from names such as `train.npy` and `test.npy`."""
    parts = folder_parts(list(folders.values()), options.part_names, may_be_classes)
    by_stem = {} if any(parts) or options.reads_names else options.part_names.among(path.stem for path in folders)
    return {path: by_stem.get(path.stem, part) for path, part in zip(folders, parts, strict=True)}


def _text_files(folder: DataFolder, images: Sequence[Path], reader: TableReader, found: Listing) -> list[Row]:
    """A row for each image that has a text file of its own."""
    options = folder.options
    if options.labels not in (None, "folders") or options.reads_names or options.label_column or options.image_column:
        return []
    texts = with_suffix(folder.files, {".txt"})
    pairs = find_text_files(images, texts)
    paired = {*pairs.values(), *superseded_texts(texts)}
    lone = [path for path in texts if is_ground_truth(path) and path not in paired]
    found.label_files += [*paired, *lone]
    found.problems += [f"{path}: it has no image." for path in lone]
    rows = []
    for image, path in pairs.items():
        try:
            rows.append(Row(image, read_encoded(path, options.encoding), place=str(path), label_file=str(path)))
        except UserError as error:
            found.problems.append(str(error))
    labels = [row.label for row in rows]
    names = [row.file.name for row in rows]
    source = f"The text files in {folder.root}"
    labels = plain_texts(labels, names, source, options.label_format, reader.expected_notation(labels))
    return [row._replace(label=label) for row, label in zip(rows, labels, strict=True)]


def _tables(folder: DataFolder, reader: TableReader, taken: set[Path]) -> list[Table]:
    """The table that is named, with any lists of parts beside it; or else all that list examples."""
    options = folder.options
    noun = reader.finder.kind.noun
    tables = []
    if folder.table is not None:
        tables = reader.tables_in(folder.table)
        if not tables:
            raise UserError(f"{folder.table} names no {noun} of {folder.root}. Give it a row for each, with its name.")
        if not folder.only_listed and not tables[0].is_example_list and not reader.gives_parts(tables[0]):
            for path in reader.candidates(taken):
                if options.part_names.by_word(path.stem) in SPLITS:
                    with contextlib.suppress(UserError):  # it may be why another table was named
                        tables += reader.tables_in(path)
    elif options.labels is None and not options.reads_names:
        for path in reader.candidates(taken):
            try:
                tables += reader.tables_in(path)
            except UserError as error:
                way_out = "If it holds no labels, name the right table with --labels, or pass --labels=folders."
                raise UserError(f"{error} {way_out}") from None
    if options.chooses_columns and not tables:
        raise UserError(f"{folder.root} has no table to choose a column from. Leave out the flags that end in _column.")
    return tables


def _merge_rows(listed: Sequence[Row], others: Sequence[Path], root: Path) -> list[Row]:
    """One row for each example, in the order of `others`, with an empty one for those of them that are not listed."""
    merged: dict[Path, dict[tuple[str, str], Row]] = {path: {} for path in others}
    in_two_parts = set()
    for row in listed:
        examples = merged.setdefault(row.file, {})
        first = examples.setdefault((row.item, row.frames), row)
        if first is row:
            continue
        label = first.label or row.label
        if row.label and normalize_text(row.label) != normalize_text(label):
            if row.label_file != first.label_file:
                raise UserError(
                    f"The labels of {row.file.name} disagree: {label.strip()[:200]!r} in {first.place}, and "
                    f"{row.label.strip()[:200]!r} in {row.place}. Mend one, or choose a table, as in "
                    f"{labels_flag(Path(row.label_file), root)}"
                )
            label += SEVERAL + row.label
        if first.split and row.split and first.split != row.split:
            in_two_parts.add(row.file)
        split = max(first.split, row.split, key=SPLIT_ORDER)
        labelled = first if first.label else row
        examples[row.item, row.frames] = labelled._replace(label=label, split=split, group=first.group or row.group)
    if in_two_parts:
        log.warning(f"{len(in_two_parts):,} files are listed in two parts. Each is used in the held-out one alone.")
    return [row for path, examples in merged.items() for row in examples.values() or [Row(path)]]


def _folder_of_labels(rows: Sequence[Row], by_folder: Places) -> dict[str, str]:
    """For each of a table's labels, the class folder that holds most of its files."""
    pairs = collections.Counter((row.label, by_folder.get(row.file, NOWHERE)[1]) for row in rows)
    return {label: name for (label, name), _ in reversed(pairs.most_common()) if label and name}


def _tables_match_folders(rows: Sequence[Row], by_folders: _ByFolders, root: Path) -> bool:
    """Whether the tables name or number the folders' classes. If they do so with exceptions, that is refused."""
    by_folder, classes = by_folders.places, by_folders.classes
    by_name = {name.casefold(): name for name in classes if not name.isdecimal()}
    labelled = [row for row in rows if row.label and by_folder.get(row.file, NOWHERE)[1] in classes]
    if not labelled:
        return bool(classes)
    if any(row.label.casefold() in by_name for row in labelled):
        meant = {row.label: by_name.get(row.label.casefold(), "") for row in labelled}
    else:
        meant = _folder_of_labels(labelled, by_folder)
        fitting = sum(meant[row.label] == by_folder[row.file][1] for row in labelled)
        is_one_to_one = len(set(meant.values())) == len(meant) and fitting >= MIN_AGREEMENT * len(labelled)
        if not (is_one_to_one and all(map(str.isdecimal, meant))):
            return False
    for row in labelled:
        if meant[row.label].casefold() != by_folder[row.file][1].casefold():
            raise UserError(
                f"{row.place}: the table and the folders disagree on the classes, as with {row.label[:100]!r} for "
                f"{row.file}. Choose with --labels=folders or {labels_flag(Path(row.label_file), root)}"
            )
    return True


def _from_folders(rows: Sequence[Row], by_folders: _ByFolders) -> list[Row]:
    """A table that agrees with the folders may add parts, and classes for the files outside them."""
    if by_folders.error:
        raise by_folders.error
    folder_of = _folder_of_labels(rows, by_folders.places)
    subfolders = collections.defaultdict(set)
    placed = []
    for row in rows:
        part, name = by_folders.places.get(row.file, NOWHERE)
        subfolders[name].add(row.file.parent.name)
        is_stand_in = row.label and folder_of.get(row.label) != name
        label = folder_of.get(row.label, row.label) if is_stand_in else name
        placed.append(row._replace(label=label, split=row.split or part))
    shared = set.intersection(*subfolders.values()) if len(subfolders) > 1 else set()
    if len(shared := {name for name in shared if not PartNames().exact(name)}) > 1:
        log.warning(
            f"The classes are taken to be {listing(subfolders, 5)}, and each has the folders "
            f"{listing(sorted(shared), 5)}. If those are the classes, give the outer folders' parts with --split_names."
        )
    return placed


def _with_parts(
    rows: Sequence[Row], parts: dict[Path, str], folders: dict[Path, Folders], folder: DataFolder
) -> list[Row]:
    """Rows that no table places get their folder's part. A folder beside `train` must be a part too."""
    names = folder.options.part_names
    unplaced = {row.file for row in rows if not row.split}
    files = list(folders)
    stray = {
        files[index]: name
        for index, name in files_beside_parts(list(folders.values()), list(parts.values()), names).items()
    }
    in_use = {row.file for row in rows if row.label} or unplaced
    if (unknown := [name for path, name in stray.items() if path in unplaced and path in in_use]) and not names.others:
        raise unknown_parts(folder.root, unknown, names)
    parts = parts | dict.fromkeys(stray, names.others)
    return [row if row.split else row._replace(split=parts.get(row.file, "")) for row in rows]

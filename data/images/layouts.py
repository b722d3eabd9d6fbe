"""Recognises how a folder gives its images their classes: by folders, in tables or in the files' names."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...core.errors import UserError, listing
from ...core.log import log
from ...core.text import printable
from ..files import parts_and_classes, with_suffix
from ..image_finder import ImageFinder
from ..splits import SPLITS
from ..tables import NEVER_LABELS, TABLE_SUFFIXES, Table
from .class_folders import TO_PREDICT, Assignment, assign_by_folder, loose_part, parts_by_folder, shared_subfolders
from .class_names import classes_in_names
from .class_tables import (
    ClassRow,
    ask_for_column,
    lists_classes,
    other_columns,
    read_class_rows,
    read_image_table,
    rows_of_column,
)

BY_FOLDER = "a folder for each class"
# Tables whose classes are made up or guessed: Kaggle's example of an answer, or a model's output.
GUESSES = re.compile("submission|predict", re.IGNORECASE)
PARTS = (*SPLITS, TO_PREDICT)
MAY_LACK_CLASSES = ("test", TO_PREDICT)


@dataclass(frozen=True)
class ClassOptions:
    """The flags of the same names."""

    labels: str | None = None
    image_column: str | None = None
    text_column: str | None = None
    name_pattern: str | None = None
    old_reader: bool = False


@dataclass
class Labelling:
    """The images that are meant for training and evaluation. One without a class is a problem, for the cause `lack`."""

    layout: str
    images: dict[Path, Assignment]
    lack: str
    problems: list[str] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)

    @property
    def class_names(self) -> set[str]:
        """Without those that only the test part has, unless there is no other part."""
        named = [one for one in self.images.values() if one.class_name is not None]
        learnt = [one for one in named if one.part not in MAY_LACK_CLASSES] or named
        return {str(one.class_name) for one in learnt}


def label_images(root: Path, files: Sequence[Path], paths: Sequence[Path], options: ClassOptions) -> Labelling:
    """Gives the images at `paths` their classes. `files` are all the files under `root`."""
    if options == ClassOptions(old_reader=True):  # the first release knew only folders, and parts by exact names
        places = [Assignment(*place) for place in parts_and_classes(root, paths)]
        return _folder_labelling(paths, places)
    if options.labels == "filenames" or options.name_pattern is not None:
        labelling = _by_names(root, paths, options.name_pattern)
    elif options.labels == "folders":
        labelling = _folder_labelling(paths, assign_by_folder(root, paths, has_classes=True))
    elif options.labels is not None:
        labelling = _by_named_table(root, paths, options)
    else:
        labelling = _by_any_means(root, files, paths, options)
    _leave_for_prediction(labelling)
    _check_classes(root, labelling)
    return labelling


def _folder_labelling(paths: Sequence[Path], assignments: Sequence[Assignment]) -> Labelling:
    return Labelling(BY_FOLDER, dict(zip(paths, assignments, strict=True)), "it is in no class's folder.")


def _by_names(root: Path, paths: Sequence[Path], name_pattern: str | None) -> Labelling:
    assignments = map(Assignment, parts_by_folder(root, paths), classes_in_names(paths, name_pattern))
    lack = r"its name shows no class. Say where that stands, as in --name_pattern='(\d+)_\d+'."
    labelling = Labelling("classes in the file names", dict(zip(paths, assignments, strict=True)), lack)
    numbered = sorted(name for name in labelling.class_names if re.search(r"[ ._-]\d+$", name))
    if numbered and name_pattern is None:
        log.warning(
            f"Only the last number is taken off each name, which leaves classes such as {listing(numbered, 3)}. If "
            r"that is not meant, say where the class stands, as in --name_pattern='(\D+)_.*'."
        )
    return labelling


def _by_named_table(root: Path, paths: Sequence[Path], options: ClassOptions) -> Labelling:
    name = str(options.labels)
    path = next((path for path in (root / name, Path(name).expanduser().absolute()) if path.is_file()), None)
    if path is None:
        raise UserError(f"--labels={name} is no file. Give a table, `filenames` or `folders`.")
    finder = ImageFinder(root, paths)
    table = read_image_table(path, finder.is_image_name, options.image_column)
    if table is None:
        raise UserError(f"{path} lists no images of {root}. Give a CSV file with each image's name and class.")
    return _by_tables(root, paths, [table], finder, options)


def _by_any_means(root: Path, files: Sequence[Path], paths: Sequence[Path], options: ClassOptions) -> Labelling:
    """Folders come first where they give classes, and tables must then agree with them."""
    stems = {path.stem for path in paths}  # a text file that is called after an image has its boxes or its caption
    candidates = [
        path
        for path in with_suffix(files, TABLE_SUFFIXES)
        if path.stem not in stems and not NEVER_LABELS.match(path.name)
    ]
    finder = ImageFinder(root, paths if candidates else [])
    tables, unreadable = _read_tables(candidates, finder, options)
    guesses = [table for table in tables if GUESSES.search(table.path.name)]
    tables = [table for table in tables if not GUESSES.search(table.path.name) and not lists_classes(table, len(paths))]
    has_columns = options.image_column is not None or options.text_column is not None
    try:
        labelling = _folder_labelling(paths, assign_by_folder(root, paths, has_classes=False))
    except UserError:
        if not tables:
            raise
    else:
        if len(labelling.class_names) > 1 and not has_columns:
            for problem in unreadable:
                log.warning(f"{problem} The classes are taken from the folders.")
            _compare_with_tables(root, labelling, tables, finder)
            return labelling
        if not tables and not unreadable and not has_columns:
            return labelling
    if unreadable:
        raise UserError(f"{unreadable[0]} If it holds no classes, move it away or name the right file with --labels.")
    if not tables:
        raise UserError(f"{root} has no table for --image_column or --text_column to choose from. Leave them out.")
    labelling = _by_tables(root, paths, tables, finder, options)
    for table in guesses:
        for image, _ in _with_images(table, _rows_without_classes(table), "test", finder, []):
            if image in labelling.images and labelling.images[image].class_name is None:
                labelling.images[image] = Assignment(TO_PREDICT, None)
    return labelling


def _read_tables(paths: Sequence[Path], finder: ImageFinder, options: ClassOptions) -> tuple[list[Table], list[str]]:
    """The files that list images, and what is wrong with those that cannot be read."""
    tables = []
    problems = []
    for path in paths:
        try:
            tables.append(read_image_table(path, finder.is_image_name, options.image_column))
        except UserError as error:
            problems.append(str(error))
    return list(filter(None, tables)), problems


def _by_tables(
    root: Path, paths: Sequence[Path], tables: Sequence[Table], finder: ImageFinder, options: ClassOptions
) -> Labelling:
    folder_parts = dict(zip(paths, parts_by_folder(root, paths), strict=True))
    problems: list[str] = []
    rows_of_image: dict[Path, list[ClassRow]] = {path: [] for path in paths}
    for table, rows in zip(tables, _rows_of_tables(root, tables, options), strict=True):
        for image, row in _with_images(table, rows, _part_of_table(root, table), finder, problems):
            is_namesake = folder_parts.get(image) in MAY_LACK_CLASSES and image.parent.name not in row.image
            if image not in folder_parts:
                problems.append(f'{row.place}: "{row.image[:200]}" is no image in {root}. Widen --data_dir.')
            elif row.part == "train" and is_namesake:
                problems.append(f'{row.place}: "{row.image[:200]}" is only among the test images.')
            else:
                rows_of_image[image].append(row)
    images = {}
    for image, rows in rows_of_image.items():
        places = {name: row.place for row in rows for name in row.classes}
        if len(places) > 1:
            problems.append(
                f"{list(places.values())[-1]}: the image has several classes ({listing(map(repr, places), 5)}), and "
                "this task gives each image one. Keep one, or make the combination one word."
            )
        else:
            part = max((row.part for row in rows if row.part), key=PARTS.index, default=folder_parts[image])
            images[image] = Assignment(part, next(iter(places), None))
    if repeated := sum(len({row.part for row in rows} - {None}) > 1 for rows in rows_of_image.values()):
        log.warning(f"{repeated:,} images are listed in two parts. Each is used in the held-out one alone.")
    names = listing(dict.fromkeys(printable(table.path.name) for table in tables), 5)
    used = [table.path for table in tables]
    return Labelling(f"classes in {names}", images, "no table gives its class.", problems, used)


def _rows_of_tables(root: Path, tables: Sequence[Table], options: ClassOptions) -> list[list[ClassRow]]:
    """A test part's table may lack the classes' column, or fill it with made-up values."""
    required = [table for table in tables if _part_of_table(root, table) != "test"] or tables
    rows = {table.path: _required_rows(table, options) for table in required}
    known = {row.classes for its_rows in rows.values() for row in its_rows}
    for table in tables:
        if table.path not in rows:
            try:
                found = read_class_rows(table, options.text_column) or []
            except UserError:
                if options.text_column is None:
                    raise
                found = []
            values = {row.classes for row in found}
            rows[table.path] = found if len(values) > 1 and values & known else _rows_without_classes(table)
    return [rows[table.path] for table in tables]


def _required_rows(table: Table, options: ClassOptions) -> list[ClassRow]:
    rows = read_class_rows(table, options.text_column)
    if rows is None:
        count = "several columns" if other_columns(table) else "no column"
        raise UserError(f"{table.path} has {count} that could be the class. {ask_for_column(table)}")
    return rows


def _rows_without_classes(table: Table) -> list[ClassRow]:
    return [ClassRow(row.place, row.image, (), row.part) for row in table.rows(table.image_column)]


def _part_of_table(root: Path, table: Table) -> str | None:
    folder_part = parts_by_folder(root, [table.path])[0] if table.path.is_relative_to(root) else None
    return next((part for part in (loose_part(table.path.stem), folder_part) if part in SPLITS), None)


def _with_images(
    table: Table, rows: Sequence[ClassRow], part: str | None, finder: ImageFinder, problems: list[str]
) -> Iterator[tuple[Path, ClassRow]]:
    """Rows that name no part get `part`. With none at all, `1.jpg` is `train/1.jpg` rather than `test/1.jpg`."""
    for row in rows:
        try:
            image = finder.find(row.image, row.place, table.path.parent, row.part or part or "train")
        except UserError as error:
            if row.classes:
                problems.append(str(error))
        else:
            yield image, replace(row, part=row.part or part)


def _compare_with_tables(root: Path, labelling: Labelling, tables: Sequence[Table], finder: ImageFinder) -> None:
    """A table may call the folders' classes by other names. It may add parts, and classes for images outside them."""
    folder_of: dict[str, str] = {}  # for each of the tables' classes
    class_names = labelling.class_names
    outside = []
    unused = []
    for table in tables:
        column = next((one for one in other_columns(table) if class_names.issuperset(table.sample(one))), None)
        rows = read_class_rows(table, None) if column is None else rows_of_column(table, column)
        if rows is None or 2 * len({row.classes for row in rows}) > max(len(rows), 2 * len(class_names)):
            unused.append(table)
            continue
        value_of: dict[str, str] = {}  # for each folder
        for image, row in _with_images(table, rows, _part_of_table(root, table), finder, []):
            if image not in labelling.images or not row.classes:
                continue
            if labelling.images[image].part is None:
                labelling.images[image] = replace(labelling.images[image], part=row.part)
            value = ", ".join(row.classes)
            folder = labelling.images[image].class_name
            if folder not in class_names:
                outside.append((image, value))
                continue
            assert folder is not None
            meant = value if value in class_names and not value.isdecimal() else folder_of.setdefault(value, folder)
            if meant != folder or value_of.setdefault(folder, value) != value:
                raise UserError(
                    f"{row.place}: the table and the folders disagree on the classes, as with {value[:100]!r} for "
                    f"{image}. Choose with --labels=folders or --labels={os.path.relpath(table.path, root)}."
                )
        labelling.tables.append(table.path)
    if len({value for _, value in outside}) > 1:  # one value for all is made up
        for image, value in outside:
            if name := folder_of.get(value, value if value in class_names else None):
                labelling.images[image] = replace(labelling.images[image], class_name=name)
    if unused:
        names = [os.path.relpath(table.path, root) for table in unused]
        log.warning(
            f"The classes are taken from the folders, and not from {listing(names, 3)}. To confirm that, pass "
            f"--labels=folders. For the table, pass --labels={names[0]}. {ask_for_column(unused[0])}"
        )


def _leave_for_prediction(labelling: Labelling) -> None:
    """Takes out test folders that have no classes, or only a stand-in such as `unknown`."""
    known = labelling.class_names
    groups = collections.defaultdict(list)
    for path, assignment in labelling.images.items():
        if assignment.part in MAY_LACK_CLASSES:
            groups[assignment.part].append(path)
    for part, paths in groups.items():
        if len(paths) == len(labelling.images) and part != TO_PREDICT:
            continue
        names = {labelling.images[path].class_name for path in paths}
        if part != TO_PREDICT and (len(names) > 1 or names <= known):
            labelled = {folder for path in paths if labelling.images[path].class_name for folder in path.parents}
            paths = [path for path in paths if path.parent not in labelled]
        if paths:
            folder = os.path.commonpath([path.parent for path in paths])
            log.info(f"Images that are left for --mode=predict, and not used here: {len(paths):,} in {folder}")
        for path in paths:
            del labelling.images[path]


def _check_classes(root: Path, labelling: Labelling) -> None:
    names = labelling.class_names
    paths = list(labelling.images)
    assignments = list(labelling.images.values())
    if labelling.layout == BY_FOLDER:
        if not names:
            raise UserError(f"{root} has images, but no classes for them. {ways_to_label(paths)}")
        if shared := shared_subfolders(paths, assignments):
            log.warning(
                f"The classes are taken to be {listing(sorted(names), 5)}, and each has the folders "
                f"{listing(shared, 5)}. If those are the classes, call the outer folders train, val and test."
            )
    elif 2 * len(names) > sum(one.class_name is not None for one in assignments) > 4:
        log.warning(
            f"{len(paths):,} images have {len(names):,} classes, such as {listing(sorted(names), 3)}. If those are "
            "no classes, choose others with --text_column or --name_pattern."
        )
    spellings = collections.defaultdict(list)
    for name in sorted(names):
        spellings[name.casefold()].append(name)
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1 and len(group[0]) > 1]:
        log.warning(f"These differ only in case, and count as separate classes: {listing(alike, 5)}.")


def ways_to_label(paths: Sequence[Path]) -> str:
    """The way out for images that have no classes, or only one."""
    names = sorted(set(filter(None, classes_in_names(paths))))
    found = f" ({listing(names, 5)})" if 1 < len(names) <= len(paths) / 2 else ", as in cat.12.jpg"
    return (
        "Point --data_dir at a folder that holds a folder for each class, add a CSV file with each image's name and "
        f"class, or pass --labels=filenames if the names hold the classes{found}."
    )

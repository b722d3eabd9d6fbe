"""Tells each clip's class and part: from its folder, from its name, or from a table."""

import collections
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UserError, listing
from ...core.log import log
from ..files import class_named, part_named, part_of, parts_and_classes, read_text, with_suffix
from ..tables import PART_FIELDS, Table, column_called, describe_columns, find_column, read_table
from .motion_clip import ClipOptions
from .number_tables import TABLE_SUFFIXES

MOTION_SUFFIXES = TABLE_SUFFIXES | {".bvh"}
DEFAULT_CLASS = "motion"  # of BVH files that nothing gives a class
CLASS_FIELDS = ("class", "classname", "label", "action", "motion", "activity", "category", "style", "gait")
SEPARATORS = " _-.,()[]"
COUNTER = re.compile(r"(?:(?<![^\W_])(?i:take|trial|clip|subject|subj|actor|performer|s|v)[ _-]?)?\d+")
MAX_UNNAMED_TABLES = 5  # how many files beside the clips are tried as their table


@dataclass(frozen=True)
class Labelling:
    """
    Attributes:
        classes: By clip. One that is missing has an entry in `problems`.
        source: Where the classes came from, in words. Empty for the folders.
    """

    classes: dict[Path, str]
    parts: dict[Path, str | None]
    problems: list[str] = field(default_factory=list)
    source: str = ""
    table: Path | None = None


def named_table(root: Path, labels: str | None) -> Path | None:
    """The file that `--labels` names, from the working folder or from the data's."""
    if labels is None or labels == "filenames":
        return None
    for path in (Path(labels).expanduser(), root / labels):
        if os.path.isfile(path):
            return path
    raise UserError(f"--labels={labels} is no file. Name a table of file and class, or pass --labels=filenames.")


def label_clips(root: Path, clips: Sequence[Path], files: Sequence[Path], options: ClipOptions) -> Labelling:
    if options.labels == "filenames" or options.name_pattern is not None:
        return _by_names(root, clips, options.name_pattern)
    if path := named_table(root, options.labels):
        table = _read_labels(path, clips)
        if table is None:
            raise UserError(f"{path} names none of the clips in {root}. It needs rows such as {clips[0].name},walk.")
        return _by_table(root, clips, table, options.class_column)
    places = parts_and_classes(root, clips) if root.is_dir() else [(None, None)]
    if clips[0].suffix.lower() == ".bvh" and len(clips) > 1 and len({folder for _, folder in places}) == 1:
        # One folder may be a class's, or only where the clips are kept.
        if not options.plain and (table := _table_among(files, clips)):
            return _by_table(root, clips, table, options.class_column)
        counts = collections.Counter(classes_in_names(clips))
        if places[0][1] is None or (len(counts) > 1 and min(counts.values()) > 1):
            _warn_of_one_class(clips, places[0][1] or DEFAULT_CLASS)
    return _by_folders(clips, places)


def classes_in_names(clips: Sequence[Path]) -> list[str]:
    """The first stretch between a name's numbers in which the names differ: `walk` in `walk2_s1` and in `day1_walk`."""
    stretches = [[text.strip(SEPARATORS) for text in COUNTER.split(class_named(path.stem))] for path in clips]
    stretches = [list(filter(None, texts)) for texts in stretches]
    named = list(filter(None, stretches))
    columns = zip(*named, strict=False)
    place = next((place for place, texts in enumerate(columns) if len(set(map(str.casefold, texts))) > 1), 0)
    spellings: dict[str, str] = {}  # `Walk` and `walk` are one class
    return [spellings.setdefault(texts[place].casefold(), texts[place]) if texts else "" for texts in stretches]


def _by_folders(clips: Sequence[Path], places: Sequence[tuple[str | None, str | None]]) -> Labelling:
    labelling = Labelling({}, {path: part for path, (part, _) in zip(clips, places, strict=True)})
    has_class_folders = any(folder for _, folder in places)
    for path, (_, folder) in zip(clips, places, strict=True):
        if path.suffix.lower() != ".bvh":
            labelling.classes[path] = folder or class_named(path.stem)
        elif folder or not has_class_folders:
            labelling.classes[path] = folder or DEFAULT_CLASS
        else:
            labelling.problems.append(f"{path}: it is in no class's folder.")
    return labelling


def _warn_of_one_class(clips: Sequence[Path], name: str) -> None:
    found = list(filter(None, dict.fromkeys(classes_in_names(clips))))
    outcome = f" (which gives {listing(found, 6)})" if len(found) > 1 else ""
    log.warning(
        f"All {len(clips):,} clips count as one class, {name!r}. To tell them apart, put each class in a folder, "
        f"or pass --labels=filenames{outcome} or --labels=<a table of file and class>."
    )


def _by_pattern(path: Path, pattern: str) -> str:
    match = re.fullmatch(pattern, class_named(path.stem)) or re.fullmatch(pattern, class_named(path.name))
    return (match and match["text" if "text" in match.re.groupindex else 1]) or ""


def _by_names(root: Path, clips: Sequence[Path], pattern: str | None) -> Labelling:
    names = classes_in_names(clips) if pattern is None else [_by_pattern(path, pattern) for path in clips]
    classes = {path: name for path, name in zip(clips, names, strict=True) if name}
    cause = "has no word. Say where its class is with" if pattern is None else "must match all of"
    problems = [f"{path}: its name {cause} --name_pattern." for path in clips if path not in classes]
    examples = {name: path.name for path, name in classes.items()}
    if examples:
        log.info(f"Classes from the names: {listing((f'{name} in {file}' for name, file in examples.items()), 5)}")
    if len(examples) == len(classes) > 2:
        log.warning("Each clip's name gives a class of its own. To group them, use --name_pattern or a table.")
    return Labelling(classes, {path: part_of(path, root) for path in clips}, problems, "the files' names")


def _endings(path: str) -> tuple[str, ...]:
    """A path's folders and name, as any system may spell them, without the suffix of a clip."""
    path = class_named(path).casefold()
    stem, suffix = os.path.splitext(path)
    return tuple(name for name in re.split(r"[\\/]", stem if suffix in MOTION_SUFFIXES else path) if name.strip("."))


def _read_labels(path: Path, clips: Sequence[Path]) -> Table | None:
    names = {_endings(clip.name) for clip in clips}
    text = read_text(path)
    # By the suffix first, since a class, or a row's number, may be a clip's name too.
    by_suffix = read_table(path, text, lambda cell: cell.lower().endswith(tuple(MOTION_SUFFIXES)), CLASS_FIELDS)
    return by_suffix or read_table(path, text, lambda cell: _endings(cell)[-1:] in names, CLASS_FIELDS)


def _table_among(files: Sequence[Path], clips: Sequence[Path]) -> Table | None:
    """The one file beside the clips that plainly holds their classes."""
    found = []
    for path in with_suffix(files, {".csv", ".tsv"})[:MAX_UNNAMED_TABLES]:
        try:
            table = _read_labels(path, clips)
        except UserError:  # nobody has said that it is a table of classes
            continue
        if table and column_called(CLASS_FIELDS, table.header) not in (None, table.image_column):
            found.append(table)
    return found[0] if len(found) == 1 else None


def _class_column(table: Table, choice: str | None) -> int:
    if choice is not None:
        column = find_column(table.path, "class_column", choice, table.column_names)
        if column == table.image_column:
            raise UserError(f"{table.path}: --class_column chooses its clips' names. Columns count from 1.")
        return column
    part_column = column_called(PART_FIELDS, table.header, leftmost=True)
    columns = [column for column in table.filled_columns if column != part_column]
    named = column_called(CLASS_FIELDS, [table.column_names[column] for column in columns])
    if named is None and len(columns) != 1:
        raise UserError(
            f"{table.path}: it is unclear which column has the classes: {describe_columns(table.column_names)}. "
            "Choose one with --class_column."
        )
    return columns[named or 0]


def _warn_of_unknown_parts(table: Table) -> None:
    column = column_called(PART_FIELDS, table.header, leftmost=True)
    values = {row[column].strip() for row in table.cells.values() if column is not None and len(row) > column}
    if unknown := sorted(repr(value[:40]) for value in values if value and not part_named(value)):
        log.warning(f"{table.path}: {listing(unknown, 4)} is none of train, validation and test, so it sets no part.")


def _by_table(root: Path, clips: Sequence[Path], table: Table, class_column: str | None) -> Labelling:
    _warn_of_unknown_parts(table)
    by_ending = collections.defaultdict(list)
    for path in clips:
        names = _endings(os.path.abspath(path))
        for start in range(len(names)):
            by_ending[names[start:]].append(path)
    labelling = Labelling({}, {path: part_of(path, root) for path in clips}, [], table.path.name, table.path)
    classes = collections.defaultdict(set)
    for row in table.rows(_class_column(table, class_column)):
        names = _endings(row.image)[-100:]  # a path may be from another machine, so its longest known ending counts
        found = next((by_ending[names[start:]] for start in range(len(names)) if names[start:] in by_ending), [])
        if len(found) != 1:
            cause = f"could be several clips ({listing(found, 3)}). Give its folder" if found else f"is not in {root}"
            labelling.problems.append(f'{row.place}: "{row.image[:200]}" {cause}.')
        elif name := class_named(row.value.strip()):
            classes[found[0]].add(name)
            labelling.parts[found[0]] = row.part or labelling.parts[found[0]]
    for path in clips:
        if len(classes[path]) == 1:
            (labelling.classes[path],) = classes[path]
        else:
            cause = f"several classes ({listing(sorted(classes[path]), 4)})" if classes[path] else "no class"
            labelling.problems.append(f"{path}: {table.path.name} gives it {cause}.")
    return labelling

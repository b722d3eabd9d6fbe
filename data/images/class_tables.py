"""Reads classes from a table: a column of them, or a column of 0 and 1 for each."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.errors import UserError
from ..files import class_named, read_text
from ..tables import (
    IMAGE_FIELD,
    PART_FIELDS,
    NameTest,
    Table,
    column_called,
    describe_columns,
    field_name,
    find_column,
    has_image_suffix,
    read_table,
    sample_lines,
)
from .class_folders import loose_part

# In order of preference: a table may have both a class's name and its number.
CLASS_FIELDS = (  # noqa: SIM905
    "classname labelname categoryname label labels class classes category species breed diagnosis dx target tags "
    "classid labelid categoryid"
).split()
HEADER_FIELDS = (*CLASS_FIELDS, "filename", "file", "image", "id")
NO_CLASS = ("", "nan", "NaN", "NA", "N/A", "#N/A", "NULL")
ROBOFLOW_NO_CLASS = "unlabeled"
FLAG = re.compile(r"(?P<yes>1|true)(\.0*)?(e\+?0+)?|(0|false)(\.0*)?(e\+?0+)?|", re.IGNORECASE)
NAME_THEN_SPACE = re.compile(r"^(.+?\.[a-zA-Z]\w{1,3}) +(?=\S)", re.MULTILINE)
WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")  # as pandas writes a column of numbers that has a gap


@dataclass(frozen=True, slots=True)
class ClassRow:
    """`image` is as the table spells it."""

    place: str
    image: str
    classes: tuple[str, ...]
    part: str | None


def read_image_table(path: Path, is_image_name: NameTest, image_column: str | None) -> Table | None:
    """The table in a file, if it lists images. `is_image_name` knows them without their suffix too."""
    text = read_text(path)
    sample = sample_lines(text)
    min_rows = max(len(sample) // 3, 1)  # a heading may take many lines of a short file
    for names_image in (has_image_suffix, is_image_name):
        if table := read_table(path, text, names_image, HEADER_FIELDS, image_column, min_rows):
            is_certain = names_image is has_image_suffix or image_column is not None
            return table if is_certain else _with_likeliest_ids(table, is_image_name)
    if image_column is not None and read_image_table(path, is_image_name, None):
        raise UserError(f"{path} names no images in --image_column={image_column}. Give a column's name or number.")
    if any(map(NAME_THEN_SPACE.match, sample)):  # Caffe's lists: `cat/1.jpg 0`
        return read_table(path, NAME_THEN_SPACE.sub("\\1\t", text), has_image_suffix, HEADER_FIELDS, None, min_rows)
    return None


def other_columns(table: Table) -> list[int]:
    """Those that could hold the classes."""
    part_column = column_called(PART_FIELDS, table.header, leftmost=True)
    unnamed_index = 0 if table.header and not table.header[0].strip() else None  # as pandas writes it
    return [column for column in table.filled_columns if column not in (part_column, unnamed_index)]


def lists_classes(table: Table, images: int) -> bool:
    """Whether it names numbered classes, as in `0,cat`, and only seems to list images because there is a 0.jpg."""
    if loose_part(table.path.stem) or 2 * len(table.cells) > images:
        return False
    if not all(map(str.isdecimal, table.sample(table.image_column))):
        return False
    return all(len(set(values)) == len(values) for values in map(table.sample, table.filled_columns))


def read_class_rows(table: Table, text_column: str | None) -> list[ClassRow] | None:
    """The rows, or None if nothing tells which column has the classes."""
    columns = other_columns(table)
    if text_column is not None:
        column = find_column(table.path, "text_column", text_column, table.column_names)
        if column == table.image_column:
            raise UserError(f"{table.path}: --text_column chooses its images' names. Columns count from 1.")
        return rows_of_column(table, column)
    named = column_called(CLASS_FIELDS, table.header)
    flags = [column for column in columns if table.header and _holds_flags(table, column)]
    if len(flags) > 1 and named in (None, *flags) and (_is_one_hot(table, flags) or (flags, named) == (columns, None)):
        return _one_hot_rows(table, flags)
    if named is not None:
        return rows_of_column(table, named)
    return rows_of_column(table, columns[0]) if len(columns) == 1 else None


def rows_of_column(table: Table, column: int) -> list[ClassRow]:
    rows = list(table.rows(column))
    values = {value: _class_in(value) for value in {row.value for row in rows}}
    classes = _split_lists(set(values.values()))
    return [ClassRow(row.place, row.image, classes[values[row.value]], row.part) for row in rows]


def ask_for_column(table: Table) -> str:
    return f"Choose the classes' column with --text_column from: {describe_columns(table.column_names)}."


def _with_likeliest_ids(table: Table, is_image_name: NameTest) -> Table:
    """Where images are called 7.png, row numbers and numbered classes name images too."""

    def likelihood(column: int) -> tuple[bool, bool, bool, int]:
        name = field_name(table.column_names[column])
        is_named = bool(name and IMAGE_FIELD.fullmatch(name))
        values = table.sample(column)
        return 2 * sum(map(is_image_name, values)) > len(values), is_named and name != "id", is_named, len(set(values))

    columns = [table.image_column, *table.filled_columns]
    column = max(columns, key=likelihood)
    return replace(table, image_column=column, filled_columns=sorted(set(columns) - {column}))


def _class_in(cell: str) -> str:
    name = class_named(" ".join(cell.split()))
    number = WHOLE_NUMBER.fullmatch(name)
    return number[1] if number else "" if name in NO_CLASS else name


def _split_lists(values: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Each value's classes. A comma or a space may be part of one name, so there it takes evidence from the others."""
    words = {value: frozenset(re.findall(r"[^\s,]+", value)) for value in values}
    sets = set(words.values()) - {frozenset()}
    extended = sum(any(one - {word} in sets for word in one) for one in sets)
    are_tags = len(sets) > len(frozenset().union(*sets)) and 3 * extended >= len(sets)

    def split(value: str) -> list[str]:
        if re.fullmatch(r"\[.*\]", value):
            return [piece.strip(" '\"") for piece in value[1:-1].split(",")]
        pieces = [piece.strip() for piece in re.split("[;|,]", value)]
        if re.search("[;|]", value) or any(piece in values for piece in pieces if piece not in ("", value)):
            return pieces
        return sorted(words[value]) if are_tags or all(word in values for word in words[value]) else [value]

    return {value: tuple(dict.fromkeys(filter(None, split(value)))) for value in values}


def _flag(cell: str) -> bool | None:
    match = FLAG.fullmatch(cell.strip())
    return None if match is None else bool(match["yes"])


def _holds_flags(table: Table, column: int) -> bool:
    """A few other values are mistakes, which are reported with their rows."""
    values = table.sample(column)
    return 4 * sum(_flag(value) is None for value in values) <= len(values)


def _is_one_hot(table: Table, columns: Sequence[int]) -> bool:
    rows = zip(*map(table.sample, columns), strict=False)
    return all(sum(bool(_flag(value)) for value in row) == 1 for row in rows)


def _one_hot_rows(table: Table, columns: Sequence[int]) -> list[ClassRow]:
    names = {column: class_named(table.column_names[column].strip()) for column in columns}
    if not all(names.values()):
        raise UserError(f"{table.path} has a column of 0 and 1 with no name. Give its class in the header.")
    rows = []
    for row, cells in zip(table.rows(table.image_column), table.cells.values(), strict=True):
        flags = {column: _flag(cells[column]) for column in columns if column < len(cells)}
        if odd := [cells[column] for column, flag in flags.items() if flag is None]:
            raise UserError(f"{row.place}: it has {odd[0][:40]!r} where other rows have 0 or 1. Mend it.")
        classes = [names[column] for column, flag in flags.items() if flag]
        classes = [name for name in classes if name.lower() != ROBOFLOW_NO_CLASS]
        rows.append(ClassRow(row.place, row.image, tuple(classes), row.part))
    return rows

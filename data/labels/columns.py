"""Tells what a table's columns mean, and gives each row's label, split and group."""

import re
from collections.abc import Collection, Sequence

from ...core.errors import UserError
from ..files import normalize_name
from .notations import nearly_all
from .options import Kind, LabelOptions
from .parts import PartNames
from .tables import (
    FILE_FIELD,
    LABEL_FIELDS,
    SPLIT_FIELDS,
    Table,
    chosen_column,
    column_named,
    describe_columns,
    field_name,
)

NO_CLASS = ("nan", "NaN", "NA", "N/A", "#N/A", "NULL")
FLAG = re.compile(r"(?P<yes>1|true|yes)(\.0*)?(e\+?0+)?|(0|false|no)(\.0*)?(e\+?0+)?|", re.IGNORECASE)
WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")  # as pandas writes a column of numbers that has a gap
SCRIPTS = {"Arabic", "Bangla", "Chinese", "Hindi", "Japanese", "Korean", "Latin", "Mixed", "None", "Symbols"}
SEVERAL = "\0"  # stands between the classes of a row that has more than one


class Columns:
    """Each of `label`, `split` and `group` is a column's index, or None."""

    def __init__(self, table: Table, kind: Kind, options: LabelOptions) -> None:
        self.table = table
        self.kind = kind
        self.options = options
        self.free = [index for index in range(len(table.header)) if index != table.file_column]
        label_fields = ["label"] if table.is_example_list else LABEL_FIELDS[kind.label]
        self.label = self._claim_column(
            kind.label_flag, None if table.is_example_list else options.label_column, label_fields
        )
        self.group = self._claim_column("--group_column", options.group_column, ["group"])
        self.split = self._claim_column("--split_column", options.split_column, [])
        likely_splits = [index for index in self.free if self._looks_like_split(index)]
        if options.split_column is None and likely_splits:
            if len(likely_splits) > 1:
                raise UserError(
                    f"{table.path} has several columns that could be the split. Choose one, as in "
                    f"--split_column={likely_splits[0] + 1}, from: {describe_columns(table.header)}."
                )
            (self.split,) = likely_splits
        self.free = [index for index in self.free if index not in likely_splits]

    def values(self, index: int | None) -> list[str]:
        return [""] * len(self.table.rows) if index is None else self.table.column(index)

    def splits(self) -> list[str]:
        names = self.options.part_names
        values = self.values(self.split)
        meanings = {value: names.exact(value) if value else "" for value in dict.fromkeys(values)}
        if self.split is not None and (part := self._part_of_flags(self.split)):  # fastai's is_valid, and the like
            other = "test" if part == "train" else "train"
            meanings = {
                value: value and (known or (part if _flag(value) else other)) for value, known in meanings.items()
            }
        unknown = [value for value, part in meanings.items() if value and not part]
        if unknown and not names.others:
            place = self.table.place(list(self.table.rows)[values.index(unknown[0])])
            raise UserError(
                f'{place}: the split "{unknown[0][:80]}" is none of train, validation or test. Rename it in the table, '
                f"or say which it is, as in {names.advice(unknown)} . If it is no split, pass --split_column=none."
            )
        return [meanings[value] or (value and names.others) for value in values]

    def labels(self, folder_classes: Collection[str]) -> list[str]:
        """Empty ones, if the table only lists files."""
        table = self.table
        if table.is_example_list or self.kind.label is None:
            return self.values(self.label)
        filled = [index for index in self.free if table.sample(index) and not self._is_id(index)]
        if self.kind.label == "class" and self.options.label_column is None:
            flags = [
                index
                for index in range(len(table.header))
                if index in (*filled, self.label) and self._holds_flags(index)
            ]
            if len(flags) > 1 and self.label in (None, *flags) and self._is_one_hot(flags, filled):
                return self._one_hot_classes(flags)
        if self.label is None and self.free:
            self.label = self._only_column(filled, folder_classes)
        if self.label is not None and not table.sample(self.label):
            raise UserError(f"{table.path}: its column {self.label + 1} is empty, or holds no text. {self._advice()}")
        if table.long_rows and self.label != len(table.header) - 1:
            raise UserError(f"{table.place(table.long_rows[0])}: it has too many cells. Put quotes around the label.")
        values = self.values(self.label)
        if self.kind.label == "text":
            return values
        names = {value: _class_in(value) for value in set(values)}
        classes = _split_lists(set(names.values()))
        return [SEVERAL.join(classes[names[value]]) for value in values]

    def _claim_column(self, flag: str, choice: str | None, fields: Sequence[str]) -> int | None:
        table = self.table
        if choice == "none" and flag != self.kind.label_flag:
            self.free = [index for index in self.free if field_name(table.header[index]) not in fields]
            return None
        if choice is None:
            index = column_named(fields, [name if at in self.free else "" for at, name in enumerate(table.header)])
        elif (index := chosen_column(table.path, flag, choice, table.header)) == table.file_column:
            raise UserError(f"{table.path}: {flag} chooses the files' names. Columns count from 1.")
        self.free = [other for other in self.free if other != index]
        return index

    def _looks_like_split(self, index: int) -> bool:
        values = self.table.sample(index)
        has_parts = bool(values) and 2 * sum(map(bool, map(self.options.part_names.exact, values))) >= len(values)
        return has_parts or field_name(self.table.header[index]) in SPLIT_FIELDS or bool(self._part_of_flags(index))

    def _part_of_flags(self, index: int) -> str:
        """The part that a column of true and false stands for. One that is called just `train` may be a class."""
        name = self.table.header[index]
        is_class = PartNames().exact(name) and self.label is None and self.kind.label == "class"
        part = PartNames().by_word(name)
        return part if part in ("train", "validation", "test") and not is_class and self._holds_flags(index) else ""

    def _is_id(self, index: int) -> bool:
        """pandas writes the rows' numbers first, under no name."""
        name = field_name(self.table.header[index])
        return bool(FILE_FIELD.fullmatch(name)) and name != "name" if name else index == 0 and any(self.table.header)

    def _only_column(self, filled: list[int], folder_classes: Collection[str]) -> int | None:
        """The labels' column, where neither a flag nor the header names it."""
        table = self.table
        if self.kind.label == "text":
            is_number = re.compile(r"-?[\d.]+").fullmatch
            if len(filled) >= 4 and all(nearly_all(is_number, table.sample(index)) for index in filled):
                return None  # boxes
            if len(filled) == 2 and SCRIPTS.issuperset(table.sample(filled[0])):  # ICDAR's MLT: name, script, text
                return filled[1]
        if not filled:
            empty = [index for index in self.free if not table.sample(index)]
            return empty[0] if empty and not folder_classes else None
        values = table.column(filled[0])
        repeats = 2 * len(set(values)) <= max(len(values), 8)
        is_unnamed = not any(table.header)
        names_classes = (repeats and is_unnamed) if folder_classes else (repeats or is_unnamed)
        if len(filled) == 1 and (self.kind.label == "text" or names_classes or set(values) <= set(folder_classes)):
            return filled[0]
        pass_over = " To take the classes from the folders, pass --labels=folders." * bool(folder_classes)
        raise UserError(
            f"{table.path}: it is unclear which column has the {self.kind.label}. {self._advice()}{pass_over}"
        )

    def _advice(self) -> str:
        choices = describe_columns(self.table.header)
        return f"Choose the column with {self.kind.label_flag} from: {choices}."

    def _holds_flags(self, index: int) -> bool:
        """A few other values are mistakes, which are reported with their rows."""
        values = self.table.sample(index)
        is_named = bool(self.table.header[index])
        return is_named and bool(values) and 4 * sum(_flag(value) is None for value in values) <= len(values)

    def _is_one_hot(self, flags: Sequence[int], filled: Sequence[int]) -> bool:
        if self.label is None and flags == filled:
            return True
        rows = zip(*map(self.table.column, flags), strict=True)
        return all(sum(bool(_flag(value)) for value in row) == 1 for row in rows)

    def _one_hot_classes(self, flags: Sequence[int]) -> list[str]:
        names = [normalize_name(self.table.header[index]) for index in flags]
        classes = []
        for number, row in zip(self.table.rows, zip(*map(self.table.column, flags), strict=True), strict=True):
            if odd := [value for value in row if _flag(value) is None]:
                raise UserError(
                    f"{self.table.place(number)}: it has {odd[0][:40]!r} where others have 0 or 1. Mend it."
                )
            marked = (name for name, value in zip(names, row, strict=True) if _flag(value))
            classes.append(SEVERAL.join(name for name in marked if name.lower() != "unlabeled"))  # Roboflow's no class
        return classes


def _flag(cell: str) -> bool | None:
    match = FLAG.fullmatch(cell)
    return None if match is None else bool(match["yes"])


def _class_in(cell: str) -> str:
    name = normalize_name(" ".join(cell.split())).rstrip(",; ")
    name = name[1:-1].strip() if re.fullmatch(r'"[^"]*"|\'[^\']*\'', name) else name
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

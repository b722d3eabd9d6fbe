"""Finds the tables among the data, and turns their rows into examples."""

import functools
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import UserError
from ...core.log import log
from ...core.text import unescape_formula
from ..examples import SPLITS, Row
from ..files import check_decoded, decode_text, with_suffix
from .columns import Columns
from .delimited import read_delimited
from .finder import FileFinder
from .iam import is_iam_list, read_iam_list
from .json_tables import read_json
from .notations import SPACE_TOKEN, plain_texts
from .options import LabelOptions
from .parquet import read_parquet, warn_of_missing_shards
from .parts import folder_parts, folders_of, unknown_parts
from .tables import Table, column_named, is_called_labels, read_workbook

JSON_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson"})
PARQUET_SUFFIXES = frozenset({".parquet", ".parq"})
WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm"})
OTHER_WORKBOOKS = frozenset({".xls", ".xlsb", ".ods", ".numbers"})
TEXT_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".txt", ".lst", ".list"})
TABLE_SUFFIXES = TEXT_SUFFIXES | JSON_SUFFIXES | PARQUET_SUFFIXES | WORKBOOK_SUFFIXES | OTHER_WORKBOOKS

# Prose, one line's text, and ICDAR's list of boxes.
NO_TABLE = re.compile(r"((readme|licen[cs]e|copying|notes?\b|requirements|citation).*|.+\.gt|coords)\.txt", re.I)
SYMBOLS = re.compile(r"(.*[\W_])?sym(bol)?s([\W_].*)?\.txt", re.IGNORECASE)  # PyLaia's syms.txt
PREDICTIONS = re.compile("submission|predict", re.IGNORECASE)  # Kaggle's example of an answer, or a model's output
LABEL_TABLE = re.compile("label|class|meta|index|annot|split|examples", re.I)  # where CSV files are the clips too
SHORT_PART_NAMES = {"tr": "train", "va": "validation", "te": "test"}  # PyLaia's; in a CSV file `tr` may be Turkish


@dataclass
class TableReader:
    """`files` are all that the data's folder holds. `problems` grows with each row that names no file."""

    files: Sequence[Path]
    finder: FileFinder
    options: LabelOptions
    folder_classes: Collection[str]
    problems: list[str]
    named_table: Path | None = None  # by the user

    def candidates(self, taken: Collection[Path]) -> list[Path]:
        """The files that may be tables. One that is called after an image has its boxes or its caption."""
        suffixes = self.finder.kind.suffixes
        may_be_data = {path for path in with_suffix(self.files, suffixes) if not LABEL_TABLE.search(path.stem)}
        stems = {name for path in with_suffix(self.files, suffixes - TABLE_SUFFIXES) for name in (path.stem, path.name)}
        return [
            path
            for path in with_suffix(self.files, TABLE_SUFFIXES)
            if path not in taken
            and path not in may_be_data
            and not (NO_TABLE.match(path.name) or SYMBOLS.match(path.name))
            if path.stem not in stems or path.suffix.lower() not in (".txt", ".json")
        ]

    def tables_in(self, path: Path) -> list[Table]:
        """None if the file lists no examples, and several for a workbook with several sheets."""
        suffix = path.suffix.lower()
        choice = self.options.image_column
        if suffix in OTHER_WORKBOOKS:
            raise UserError(f"{path}: a workbook of this kind cannot be read. Save it as .xlsx or CSV.")
        if suffix in WORKBOOK_SUFFIXES:
            return read_workbook(path, self.finder, choice)
        if suffix in PARQUET_SUFFIXES:
            return list(filter(None, [read_parquet(path, self.finder, choice)]))
        text = decode_text(path, self.options.encoding)
        if suffix in JSON_SUFFIXES or re.match(r'\s*\{\s*"', text):
            table = read_json(path, text, self.finder, choice)
        elif self.finder.kind.label == "text" and is_iam_list(path, text):
            table = read_iam_list(path, text, self.files, self.finder, self.options)
        else:
            table = read_delimited(path, text, self.finder, self.options)
        if table is None or self._lists_classes(table):
            return []
        check_decoded(path, text, self.options.encoding)  # only now, as a stray file's encoding is of no concern
        return [table]

    def rows(self, tables: Sequence[Table], label_tables: Collection[Path]) -> list[Row]:
        """Every table gives splits and groups, and those in `label_tables` labels too."""
        warn_of_missing_shards(table.path for table in tables)
        by_table = [self._rows_of(table, table.path in label_tables) for table in tables]
        known = {row.label for rows in by_table for row in rows if row.split != "test"}
        for table, rows in zip(tables, by_table, strict=True):
            labels = {row.label for row in rows}
            is_made_up = self.finder.kind.label == "class" and any(known) and (len(labels) < 2 or not labels & known)
            if is_made_up and any(labels) and len(rows) > 1 and self.part_of(table) == "test":
                log.info(f"The classes in {table.path} are taken to be made up.")
                rows[:] = [row._replace(label="") for row in rows]
        self._place_unnamed(tables, by_table)
        return [row for rows in by_table for row in rows]

    def holds_predictions(self, table: Table) -> bool:
        """Such a table names the files to predict, and its labels are not the data's."""
        return table.path != self.named_table and bool(PREDICTIONS.search(table.name))

    def part_of(self, table: Table) -> str:
        """The part that a table's name or folder gives its rows."""
        names = self.options.part_names
        if self.holds_predictions(table):
            return "test"
        by_name = [names.by_word(table.name), names.by_word(table.path.stem)]
        if table.separator == " ":
            by_name.append(SHORT_PART_NAMES.get(re.split(r"[\W_]", table.name.lower())[0], ""))
        by_folder = folder_parts(folders_of(self.finder.root, [table.path]), names)
        return next((part for part in (*by_name, *by_folder) if part in SPLITS and not table.is_example_list), "")

    @functools.cached_property
    def _has_symbols(self) -> bool:
        return any(SYMBOLS.match(path.name) for path in self.files)

    def gives_parts(self, table: Table) -> bool:
        return Columns(table, self.finder.kind, self.options).split is not None

    def _lists_classes(self, table: Table) -> bool:
        """Whether it names numbered classes, as in `0,cat`, and only seems to list images because there is a 0.jpg."""
        if self.finder.kind.label != "class" or self.part_of(table) or 2 * len(table.rows) > self.finder.count:
            return False
        columns = [table.sample(index) for index in range(len(table.header))]
        is_numbered = all(map(str.isdecimal, columns[table.file_column]))
        return self.options.labels is None and is_numbered and all(len(set(one)) == len(one) for one in columns)

    def _rows_of(self, table: Table, gives_labels: bool) -> list[Row]:
        part = self.part_of(table)
        columns = Columns(table, self.finder.kind, self.options)
        names = table.column(table.file_column)
        labels = self._labels(columns, part) if gives_labels else [""] * len(names)
        items, frames = (
            columns.values(column_named([name], table.header) if table.is_example_list else None)
            for name in ("item", "frames")
        )
        rows = []
        values = zip(names, labels, columns.splits(), columns.values(columns.group), items, frames, strict=True)
        for (number, cells), row in zip(table.rows.items(), values, strict=True):
            name, label, split, group, item, span = map(unescape_formula, row) if table.is_example_list else row
            place = table.place(number)
            split = split or part
            others = [
                cells[index].strip() for index in (*columns.free, columns.group) if index is not None and cells[index:]
            ]
            try:
                path = table.path if number in table.items else self.finder.find(name, table.path, split, others, label)
            except UserError as error:
                if gives_labels and (label or ((split or group) and part != "test")):
                    self.problems.append(f"{place}: {error}")
            else:
                item = table.items.get(number, item)
                rows.append(Row(path, label, split, group, item, span if split else "", "", place, str(table.path)))
        return rows

    def _labels(self, columns: Columns, part: str) -> list[str]:
        table = columns.table
        try:
            labels = columns.labels(self.folder_classes)
        except UserError:
            if part == "test" and (columns.label is None or not table.sample(columns.label)):
                return columns.values(None)  # a competition keeps them to itself
            raise
        is_expected = self.finder.kind.label and is_called_labels(table.name) and self.options.labels is None
        if is_expected and not any(labels) and part != "test":
            way_out = labels_flag(table.path, self.finder.root)
            raise UserError(
                f"{table.path} has no column of labels. Add one, or confirm that it has none with {way_out}"
            )
        if self.finder.kind.label != "text" or table.is_example_list:
            return labels
        expected = self.expected_notation(labels, table.separator)
        return plain_texts(
            labels, table.column(table.file_column), str(table.path), self.options.label_format, expected
        )

    def expected_notation(self, texts: Sequence[str], separator: str = "") -> str:
        if self._has_symbols or any(map(SPACE_TOKEN.search, texts)):
            return "tokens"
        return "quoted" if separator in (" ", "\t") else ""

    def _place_unnamed(self, tables: Sequence[Table], by_table: list[list[Row]]) -> None:
        """Beside `train.csv`, a table of other files is a part too, whatever it is called."""
        names = self.options.part_names
        has_training = any(names.by_word(table.name) == "train" for table in tables)
        placed = {(row.file, row.item) for rows in by_table for row in rows if row.split}
        for table, rows in zip(tables, by_table, strict=True):
            if has_training and rows and placed.isdisjoint((row.file, row.item) for row in rows):
                if not names.others:
                    raise unknown_parts(self.finder.root, [table.name], names)
                rows[:] = [row._replace(split=names.others) for row in rows]


def labels_flag(path: Path, root: Path) -> str:
    return f"--labels={shlex.quote(str(path.relative_to(root) if path.is_relative_to(root) else path))}"

"""Reads a table that has a row for each file, however it was saved, as a header and rows of text."""

import functools
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UserError, listing
from ..files import MAX_TEXT_BYTES
from .finder import FileFinder

MAX_ROWS = 10_000_000
MAX_ROW_LENGTH = 1_000_000  # characters; cutting a row into cells takes some twenty times its size
MAX_COLUMNS = 20_000
TITLE_ROWS = 2  # so that a short table under a long title is still one, and prose that names a file is none
SAMPLE_ROWS = 200  # a table's layout is told from its first rows

# The usual names of columns, without case or punctuation, in order of preference.
FILE_FIELD = re.compile(r"(img|image|file|clip|video)?(s|name|path|file|filename|id)?")
LABEL_FIELDS = {
    "text": "text transcription transcript groundtruth gt words word label labels caption".split(),  # noqa: SIM905
    "class": (  # noqa: SIM905
        "classname labelname categoryname label labels class classes category species breed diagnosis dx target tags "
        "action motion activity style gait classid labelid categoryid"
    ).split(),
    None: [],
}
SPLIT_FIELDS = ["split", "partition", "subset", "set", "fold", "kfold", "usage"]

Grid = dict[int, list[str]]  # each row's cells, by its number in the file


@dataclass(frozen=True, eq=False)
class Table:
    """Columns count from 0 here, and from 1 in flags and messages.

    Attributes:
        name: The file's name without its suffix, or a sheet's. It may name a part.
        header: A name for each column, which is empty where the table gives none.
        unit: What messages call a row.
        separator: Between the cells, in a text file.
        long_rows: Those with too many cells. Their last cell holds the rest of the line.
    """

    path: Path
    name: str
    header: list[str]
    rows: Grid
    file_column: int
    unit: str = "line"
    separator: str = ""
    long_rows: Sequence[int] = ()
    items: Mapping[int, str] = field(default_factory=dict)  # for the rows that hold their image themselves

    def place(self, number: int) -> str:
        return f"{self.path}, {self.unit} {number}"

    def column(self, index: int) -> list[str]:
        return [row[index].strip() if index < len(row) else "" for row in self.rows.values()]

    def sample(self, index: int) -> list[str]:
        """A column's first values, without the empty ones."""
        cells = (row[index].strip() for row in self.rows.values() if index < len(row))
        return list(itertools.islice(filter(None, cells), SAMPLE_ROWS))

    @property
    def is_example_list(self) -> bool:
        """Whether it is an `examples.csv` that Reprise wrote."""
        return {"file", "label", "digest"} <= set(self.header)


@functools.lru_cache(maxsize=256)
def field_name(name: str) -> str:
    """A column's name without case or punctuation: `Ground_Truth` is `groundtruth`."""
    return re.sub(r"[\W_]", "", name).lower()


def column_named(fields: Iterable[str], header: Sequence[str]) -> int | None:
    """The column that has the earliest of these names."""
    names = list(map(field_name, header))
    return next((names.index(name) for name in fields if name in names), None)


def chosen_column(path: Path, flag: str, choice: str, header: Sequence[str]) -> int:
    """The column that a flag chooses, by its name or by its number."""
    if re.fullmatch("[0-9]{1,6}", choice) and 0 < int(choice) <= len(header):
        return int(choice) - 1
    column = header.index(choice) if choice in header else column_named(filter(None, [field_name(choice)]), header)
    if column is None:
        raise UserError(f"{path} has no column for {flag}={choice}. Choose from: {describe_columns(header)}.")
    return column


def describe_columns(header: Sequence[str]) -> str:
    return listing((f"{number} ({name[:40]!r})" if name else number for number, name in enumerate(header, 1)), 20)


def votes_for_files(rows: Sequence[Sequence[str]], finder: FileFinder) -> dict[int, tuple[bool, int]]:
    """For each column that names files: whether it does so with their suffixes, and in how many of the rows."""
    votes = {}
    for index, cells in enumerate(itertools.islice(itertools.zip_longest(*rows, fillvalue=""), MAX_COLUMNS)):
        names = [cell.strip() for cell in cells]
        with_suffix = sum(map(finder.kind.has_suffix, names))
        known = sum(map(finder.knows, names)) if 3 * with_suffix < len(rows) else with_suffix
        if known and 3 * (known + TITLE_ROWS * bool(with_suffix)) >= len(rows):
            votes[index] = (known == with_suffix, known)
    return votes


def table_in(path: Path, name: str, grid: Grid, finder: FileFinder, choice: str | None, unit: str) -> Table | None:
    """The table in a grid that may have titles above it, if it lists files. `choice` is `--image_column`."""
    sample = dict(itertools.islice(grid.items(), SAMPLE_ROWS))
    votes = votes_for_files(list(sample.values()), finder)
    labels = LABEL_FIELDS[finder.kind.label]
    if not votes:
        _refuse_unmatched(path, name, grid, finder)
        return None

    def first_row(column: int) -> int:
        names_file = finder.kind.has_suffix if votes[column][0] else finder.knows
        return next(number for number, row in sample.items() if row[column:] and names_file(row[column].strip()))

    first = first_row(max(votes, key=votes.__getitem__))
    above = {number: row for number, row in sample.items() if number < first and len(row) > 1}
    known = [number for number, row in above.items() if any(_is_known_field(cell, labels) for cell in row)]
    start = max(known or above, default=0)
    header = [cell.strip() for cell in above.get(start, [])]
    rows = {
        number: row
        for number, row in grid.items()
        if (number >= first or (known and number > start and "".join(row[min(votes) :][:1]).strip()))
        and row != above.get(start)
    }
    header += [""] * (max(map(len, itertools.islice(rows.values(), SAMPLE_ROWS))) - len(header))
    return Table(path, name, header, rows, file_column(path, header, rows, finder, choice) or 0, unit)


def file_column(path: Path, header: list[str], rows: Grid, finder: FileFinder, choice: str | None) -> int | None:
    """Where files are called 7.png, row numbers and numbered classes name them too. The header knows better."""
    sample = list(itertools.islice(rows.values(), SAMPLE_ROWS))
    votes = votes_for_files(sample, finder)
    if votes and choice is not None:
        return chosen_column(path, "--image_column", choice, header)

    def likelihood(column: int) -> tuple[bool, bool, bool, bool, int]:
        name = field_name(header[column])
        is_named = bool(name and FILE_FIELD.fullmatch(name))
        has_suffix, count = votes[column]
        distinct = len({row[column] for row in sample if row[column:]})
        return 2 * count > len(sample), has_suffix, is_named and name != "id", is_named, distinct

    return max(votes, key=likelihood, default=None)


def is_called_labels(name: str) -> bool:
    return name.lower() in ("label", "labels")


def _is_known_field(name: str, labels: Sequence[str]) -> bool:
    name = field_name(name)
    return bool(name) and (name in labels or name in SPLIT_FIELDS or bool(FILE_FIELD.fullmatch(name)))


def _refuse_unmatched(path: Path, name: str, grid: Grid, finder: FileFinder) -> None:
    """A table that has about a row for each file and says that it holds labels is never passed over."""
    if is_called_labels(name) and len(grid) < 2 and len(next(iter(grid.values()), "")) != 1:
        raise UserError(f"{path} has no rows. Save it again.")
    sample = [row for row in itertools.islice(grid.values(), SAMPLE_ROWS) if len(row) > 1]
    fields = [*LABEL_FIELDS[finder.kind.label], *SPLIT_FIELDS]
    says_so = re.search("label|split", path.stem, re.I) or any(column_named(fields, row) for row in sample[:10])
    if says_so and 2 * len(sample) > min(len(grid), SAMPLE_ROWS) and 2 * len(grid) > max(finder.count, 4):
        raise UserError(
            f"{path} looks like a table of labels, but names no {finder.kind.noun} of {finder.root}: one row is "
            f"{listing((repr(cell[:40]) for cell in sample[-1]), 4)}. Give it a column of the files' names."
        )


def read_workbook(path: Path, finder: FileFinder, choice: str | None) -> list[Table]:
    """Each sheet that lists files, with the values that its formulas last had."""
    import openpyxl  # here, since few sets need it

    grids: dict[str, Grid] = {}
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
                raise UserError(f"{path}: it unpacks to over the limit of {MAX_TEXT_BYTES >> 20:,} MiB. Split it.")
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs state a wrong size
                rows = enumerate(itertools.islice(sheet.iter_rows(values_only=True), MAX_ROWS), 1)
                cells = ((number, ["" if cell is None else str(cell) for cell in row]) for number, row in rows)
                grids[sheet.title] = {number: row for number, row in cells if "".join(row).strip()}
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise UserError(f"{path}: it cannot be read as a workbook ({str(error)[:200]}). Save it again.") from None
    tables = (
        table_in(path, title if len(grids) > 1 else path.stem, grid, finder, choice, f"sheet {title!r}, row")
        for title, grid in grids.items()
    )
    return list(filter(None, tables))

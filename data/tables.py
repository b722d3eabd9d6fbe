"""Reads tables that have a row for each image: CSV, TSV and the like, with or without a header."""

import collections
import csv
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import UserError, listing
from ..core.log import log
from .files import numbered_lines, part_named
from .images.decoding import IMAGE_SUFFIXES

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".txt", ".lst", ".list"})
NEVER_LABELS = re.compile(r"readme|licen[cs]e|copying|notes?\b|requirements|citation", re.IGNORECASE)
MAX_LINES = 10_000_000
MAX_ROW_LENGTH = 1_000_000  # characters; cutting a row into cells takes some twenty times its size
SEPARATORS = "\t,;|"
# The layout is told from the first lines, and from the first characters and cells of each.
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 100_000
SAMPLE_CELLS = 1000
IMAGE_FIELD = re.compile(r"(img|image|file)?(s|name|path|file|filename|id)?", re.IGNORECASE)
PART_FIELDS = ("split", "part", "subset", "set")

Lines = dict[int, str]  # by line number
NameTest = Callable[[str], bool]  # whether a cell names an image


@dataclass(frozen=True, slots=True)
class Row:
    """`image` is as the file spells it. It and `value` are empty where the row lacks them."""

    place: str
    image: str
    value: str
    part: str | None


@dataclass(frozen=True)
class Table:
    """A table cut into cells. Columns count from 0 here, and from 1 in flags and messages.

    Attributes:
        header: The columns' names, or none.
        cells: Of each row below the header, by line number.
        width: The number of columns. A row has more cells where a value holds the separator.
        filled_columns: Those beside the images' that hold anything.
    """

    path: Path
    separator: str
    header: list[str]
    cells: dict[int, list[str]]
    width: int
    image_column: int
    filled_columns: list[int]

    @property
    def column_names(self) -> list[str]:
        return [*self.header, *[""] * (self.width - len(self.header))]

    def sample(self, column: int) -> list[str]:
        """A column's first values."""
        return [row[column].strip() for row in itertools.islice(self.cells.values(), SAMPLE_LINES) if len(row) > column]

    def rows(self, column: int) -> Iterator[Row]:
        """Each row's image, with its value in `column`."""
        part_column = column_called(PART_FIELDS, self.header, leftmost=True)
        for number, row in self.cells.items():
            place = f"{self.path}, line {number}"
            if len(row) > self.width and column == self.width - 1:
                row = [*row[:column], self.separator.join(row[column:])]
            elif "".join(row[self.width :]).strip():
                raise UserError(f"{place}: it has {len(row)} cells, not {self.width}. Put quotes around the text.")
            cells = collections.defaultdict(str, enumerate(row))  # a short row's last cells are empty
            part = None if part_column is None else part_named(cells[part_column].strip())
            yield Row(place, cells[self.image_column].strip(), cells[column], part)


def read_table(
    path: Path,
    text: str,
    names_image: NameTest,
    known_fields: Sequence[str],
    image_column: str | None = None,
    min_rows: int = 1,
) -> Table | None:
    """The table in `text`, if it has one. The separator is the one that sets most image names apart.

    Args:
        known_fields: Usual names of the labels' column. They tell the header from a title above it.
        image_column: The value of `--image_column`.
        min_rows: How many of the first lines must name an image in one column.
    """
    sample = sample_lines(text)
    votes = _vote_on_image_column(sample, names_image)
    if image_column is not None:
        chosen = {separator: _chosen_column(sample, separator, image_column) for separator in SEPARATORS}
        votes = collections.Counter({key: count for key, count in votes.items() if chosen[key[0]] == key[1]})
    if not votes or max(votes.values()) < min_rows:
        return None
    (separator, column), _ = votes.most_common(1)[0]
    return _cut(path, checked_lines(path, text), separator, column, names_image, known_fields)


def find_column(path: Path, flag: str, choice: str, names: Sequence[str]) -> int:
    """The column that a flag chooses, by its name or by its number."""
    column = _column_index(choice, names)
    if column is None or column >= len(names):
        raise UserError(f"{path} has no column for --{flag}={choice}. Choose from: {describe_columns(names)}.")
    return column


def describe_columns(names: Sequence[str]) -> str:
    return listing((f"{number} ({name[:40]!r})" if name else number for number, name in enumerate(names, 1)), 20)


def column_called(fields: Sequence[str], names: Sequence[str], leftmost: bool = False) -> int | None:
    """The column that has the earliest of these names, or the leftmost column that has any."""
    plain_names = [field_name(name) for name in names]
    found = [plain_names.index(field) for field in fields if field in plain_names]
    return min(found, default=None) if leftmost else next(iter(found), None)


@functools.lru_cache(maxsize=256)  # each entry of a JSON file repeats its keys
def field_name(name: str) -> str:
    """A column's or key's name without case or punctuation: `Ground_Truth` is `groundtruth`."""
    return re.sub(r"[\W_]", "", name).lower()


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def sample_lines(text: str) -> list[str]:
    return [line[:SAMPLE_CHARACTERS] for _, line in itertools.islice(_filled_lines(text), SAMPLE_LINES)]


def checked_lines(path: Path, text: str) -> Lines:
    """The lines that hold anything, within the limits."""
    if text.count("\n") > MAX_LINES:
        raise UserError(f"{path}: it is over the limit of {MAX_LINES:,} lines. Split it.")
    lines = dict(_filled_lines(text))
    for number, line in lines.items():
        check_row_length(path, number, line)
    return lines


def check_row_length(path: Path, number: int, row: str) -> None:
    if len(row) > MAX_ROW_LENGTH:
        raise UserError(
            f"{path}, line {number}: it is over the limit of {MAX_ROW_LENGTH:,} characters. List one image a line."
        )


def note_heading(path: Path, lines: Lines, first_row: int) -> None:
    if heading := [repr(line[:200]) for number, line in lines.items() if number < first_row]:
        log.info(f"Read as the heading of {path.name}: {listing(heading, 3)}")


def _filled_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in numbered_lines(text) if line.strip(f" {SEPARATORS}"))


def _column_index(choice: str, names: Sequence[str]) -> int | None:
    if re.fullmatch(r"[0-9]{1,6}", choice):
        return int(choice) - 1 if int(choice) else None
    if choice in names:
        return names.index(choice)
    return column_called([field_name(choice)], names) if field_name(choice) else None


def _chosen_column(sample: Sequence[str], separator: str, choice: str) -> int | None:
    """Where `choice` points before the header is known: to its number, or to the first cell of that name."""
    rows = (_cells(line, separator, quoted=True)[:SAMPLE_CELLS] for line in sample)
    return next((column for row in rows if (column := _column_index(choice, row)) is not None), None)


def _vote_on_image_column(lines: Sequence[str], names_image: NameTest) -> collections.Counter[tuple[str, int]]:
    """For each separator and column, the number of lines that name an image there."""
    votes: collections.Counter[tuple[str, int]] = collections.Counter()
    for separator in SEPARATORS:
        for line in lines:
            cells = _cells(line, separator, quoted=True)[:SAMPLE_CELLS]
            if len(cells) > 1:
                votes.update((separator, column) for column, cell in enumerate(cells) if names_image(cell.strip()))
    return votes


def _cells(line: str, separator: str, quoted: bool) -> list[str]:
    """A row whose quotes are not CSV's, as in `a.png,"No," he said`, keeps them."""
    try:
        return next(csv.reader([line], delimiter=separator, strict=True)) if quoted else line.split(separator)
    except csv.Error:
        return line.split(separator)


def _is_quoted(lines: Collection[str], separator: str) -> bool:
    """Whether quotes are CSV's. OCR tools write tabs with no quoting, so there it takes evidence of a CSV writer."""
    if separator in ",;":
        return True

    def cells() -> Iterator[str]:
        return (cell.strip() for line in lines for cell in line.split(separator))

    with_quotes = [cell for cell in cells() if '"' in cell]
    has_quoted_name = any(has_image_suffix(cell.strip('"')) for cell in with_quotes)
    has_quoted_tab = any(re.search(r'\t"[^"\t]*\t[^"]*"$', line) for line in lines)
    if has_quoted_name or has_quoted_tab:
        return True
    # A writer quotes a whole cell, and only for a reason: a quote in it, or a comma if it quotes every comma.
    has_bare_comma = any("," in cell and '"' not in cell for cell in cells())
    return all(
        re.fullmatch(r'"(?:[^"]|"")*+"', cell) and ('""' in cell or ("," in cell and not has_bare_comma))
        for cell in with_quotes
    )


def _join_broken_cells(lines: Lines, separator: str, names_image: NameTest) -> Lines:
    """A quoted cell may hold line breaks. A line that names an image is a new row, even after an unclosed quote."""
    rows: dict[int, list[str]] = {}
    row: list[str] = []
    in_quotes = False
    for number, line in lines.items():
        has_image = any(names_image(cell.strip(' "')) for cell in line.split(separator))
        if has_image or not in_quotes:
            row = rows[number] = []
            in_quotes = False
        row.append(line)
        if line.count('"') % 2 and (has_image or in_quotes):
            in_quotes = not in_quotes
    return {number: "\n".join(row) for number, row in rows.items()}


def _cut(
    path: Path, lines: Lines, separator: str, image_column: int, names_image: NameTest, known_fields: Sequence[str]
) -> Table:
    lines = _join_broken_cells(lines, separator, names_image)
    quoted = _is_quoted(lines.values(), separator)
    rows = {number: _cells(line, separator, quoted) for number, line in lines.items()}
    image_rows = {
        number: row
        for number, row in rows.items()
        if len(row) > image_column and names_image(row[image_column].strip())
    }
    if not image_rows:
        raise UserError(f"{path}: its quotes hide the images' names. Close each quote in the row that opens it.")
    first = min(image_rows)
    note_heading(path, lines, first)
    header = _find_header([row for number, row in rows.items() if number < first], known_fields)
    # The shortest row has one cell for each column. Any more in other rows come from separators within a text.
    width = max(min((len(row) for row in image_rows.values() if len(row) > 1), default=2), len(header))
    filled = {column for row in image_rows.values() for column, cell in enumerate(row[:width]) if cell.strip()}
    body = {number: row for number, row in rows.items() if number >= first and row != header and "".join(row).strip()}
    return Table(path, separator, header, body, width, image_column, sorted(filled - {image_column}))


def _find_header(rows_above: Sequence[list[str]], known_fields: Sequence[str]) -> list[str]:
    """The last row above the images that has a known name in it, or else simply the last."""
    with_known_name = [row for row in rows_above if column_called(known_fields, row) is not None]
    return (with_known_name or rows_above or [[]])[-1]

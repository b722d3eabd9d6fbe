"""Reads a table of numbers, one frame a row, as spreadsheets and NumPy save it."""

import array
import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import UserError, listing
from ..array_files import read_arrays
from ..files import read_encoded
from .text_lines import MAX_VALUE, Line, numbered_lines

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".npy"})
MAX_COLUMNS = 5000
MAX_HEADING_LINES = 1000
CHUNK_VALUES = 2**20
NUMBER = re.compile(r"[-+−]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
NUMBERS = re.compile(rf"{NUMBER.pattern}(?:\n{NUMBER.pattern})*")  # a row's cells, joined by line breaks
THOUSANDS = re.compile(r"[-+−]?[1-9][0-9]{0,2},[0-9]{3}")
INDEX_COLUMN = re.compile(r"|unnamed: 0|index|frames?|t|time ?(stamp|\(.*\)|\[.*\])?|seconds", re.IGNORECASE)
UNIT = r"\(.*\)|\[.*\]|(in[ _])?([mnuµ]?s|m?secs?|(milli|micro|nano)?seconds)"
TIME_COLUMN = re.compile(
    rf"(t|(elapsed|frame|date)?[ _]?time([ _]?(stamp|code))?|elapsed)([ _./]*({UNIT}))?|(milli)?seconds"
    r"|frames?([ _]?(#|no\.?|num|number|id|idx|index))?|index",
    re.IGNORECASE,
)
WORD = re.compile(r"(?!nan$|inf(inity)?$|n/?a$|null$)[^\W\d]", re.IGNORECASE)
CLOCK = re.compile(r"[0-9]:[0-9]{2}")


@dataclass(frozen=True)
class Table:
    rows: np.ndarray
    header: list[str] | None
    note: str | None = None  # what was left out

    def chunks(self) -> Iterator[np.ndarray]:
        """The rows as floats, some at a time: those of a .npy file are mapped, and may be of a smaller type."""
        count = CHUNK_VALUES // self.rows.shape[1]
        return (self.rows[start : start + count].astype(float) for start in range(0, len(self.rows), count))


@dataclass(frozen=True, slots=True)
class _Row:
    line: int
    cells: list[str]


def read_table(path: Path, columns: Sequence[str] = (), encoding: str | None = None) -> Table:
    """The named `columns`, or else all but those that count time or frames, or that hold one name throughout."""
    table = _read_array(path) if path.suffix.lower() == ".npy" else _read_delimited(path, columns, encoding)
    usable = np.concatenate([(np.abs(chunk) < MAX_VALUE).all(axis=1) for chunk in table.chunks()])
    if not usable.all():
        raise UserError(f"{path}, frame {usable.argmin() + 1}: it holds NaN, or a number over 1e30.")
    return table


def _check_width(path: Path, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise UserError(f"{path}: it is over the limit of {MAX_COLUMNS:,} columns. Each row must be one frame.")


def _read_array(path: Path) -> Table:
    rows = next(iter(read_arrays(path).values()))
    if rows.ndim not in (1, 2) or not rows.size:
        raise UserError(f"{path}: its shape is {rows.shape}. Save it with frames as rows, and channels as columns.")
    _check_width(path, rows[0].size)
    return Table(rows.reshape(len(rows), -1), None)


def _read_delimited(path: Path, columns: Sequence[str], encoding: str | None) -> Table:
    text = read_encoded(path, encoding)
    last_lines = collections.deque(_filled_lines(path, text), maxlen=20)
    if not last_lines:
        raise UserError(f"{path}: it has no row of numbers.")
    separator = _find_separator([line for _, line in last_lines])
    rows = (_split_line(path, line, separator) for line in _filled_lines(path, text))
    heading, first_frame = _read_heading(path, rows, len(_split_line(path, last_lines[-1], separator).cells))
    width = len(first_frame.cells)
    header = next((row.cells for row in heading if len(row.cells) == width), None)
    if header is None and heading:
        width = max(width, len(heading[-1].cells))  # the first frame is then reported as too short
    frames: Iterator[_Row] = itertools.chain([first_frame], rows)
    unused = [repr(separator.join(row.cells)[:60]) for row in heading if row.cells is not header]
    if header is None and columns:
        raise UserError(f"{path}: it has no header for --columns to choose from.")
    if header is not None:
        kept = _chosen_columns(path, header, columns) if columns else _number_columns(header, first_frame)
        unused += [] if columns else [f"the column {name!r}" for at, name in enumerate(header) if at not in kept]
        frames = _with_columns(path, _without_clock_times(frames, header, first_frame), kept, width, bool(columns))
        header, width = [header[column] for column in kept], len(kept)
    values = _read_numbers(path, next(frames), frames, width, separator)
    notes = []
    if header is not None and not columns:
        header = header[width - values.shape[1] :]
        if (counters := _counter_columns(header, values)) and len(counters) < len(header):
            unused += [f"the column {header[column]!r}" for column in counters]
            header = [name for column, name in enumerate(header) if column not in counters]
            values = np.delete(values, counters, axis=1)
        if times := [name for name in header if "time" in name.lower() and TIME_COLUMN.fullmatch(name)]:
            notes.append(f"In {path}, the column {times[0]!r} is learnt as motion. If it is the time, it must rise.")
    if unused:
        notes.append(f"Not read as frames in {path}: {listing(unused, 4)}")
    return Table(values, header, " ".join(notes) or None)


def _chosen_columns(path: Path, header: list[str], columns: Sequence[str]) -> list[int]:
    names = [name.casefold() for name in header]
    if missing := [name for name in columns if name.casefold() not in names]:
        raise UserError(f"{path}: it lacks {missing[0]!r} of --columns. It has {listing(map(repr, header))}.")
    return [names.index(name.casefold()) for name in columns]


def _number_columns(header: list[str], first: _Row) -> list[int]:
    """All but those that start with a word, as a recording's name does."""
    words = {column for column, cell in enumerate(first.cells) if WORD.match(cell)}
    return [column for column in range(len(header)) if column not in words]


def _with_columns(path: Path, rows: Iterator[_Row], kept: list[int], width: int, are_chosen: bool) -> Iterator[_Row]:
    """Unless the user has chosen, a column that is left out must say the same in every row: else it may be a label."""
    others = [] if are_chosen else sorted(set(range(width)) - set(kept))
    first = None
    for row in rows:
        _check_cells(path, row, width)
        first = first or row
        for column in others:
            if row.cells[column] != first.cells[column]:
                raise UserError(f"{_no_number(path, first, column)} Name the columns to learn with --columns.")
        yield _Row(row.line, [row.cells[column] for column in kept]) if others or are_chosen else row


def _check_cells(path: Path, row: _Row, width: int) -> None:
    if len(row.cells) != width:
        raise UserError(f"{path}, line {row.line}: it has {len(row.cells)} cells, where the table has {width}.")


def _counter_columns(header: list[str], values: np.ndarray) -> list[int]:
    """Those that are named as counters, and rise."""
    counters = [0] if INDEX_COLUMN.fullmatch(header[0]) and (np.diff(values[:, 0]) > 0).all() else []
    named = [column for column, name in enumerate(header) if TIME_COLUMN.fullmatch(name) and column not in counters]
    return counters + [column for column in named if _is_increasing(values[:, column])]


def _is_increasing(values: np.ndarray) -> bool:
    """A coarse clock may give two frames the same time."""
    return bool((np.diff(values) >= 0).all() and values[-1] > values[0])


def _without_clock_times(rows: Iterator[_Row], header: list[str], first: _Row) -> Iterator[_Row]:
    """Replaces times such as 00:01:02.5 with the line's number, which makes their column a counter."""
    cells = enumerate(zip(header, first.cells, strict=False))
    clocks = [column for column, (name, cell) in cells if TIME_COLUMN.fullmatch(name) and CLOCK.search(cell)]
    for row in rows:
        for column in clocks:
            row.cells[column : column + 1] = [str(row.line)]
        yield row


def _filled_lines(path: Path, text: str) -> Iterator[Line]:
    """Spreadsheets save an empty row as a line of separators."""
    return ((number, line) for number, line in numbered_lines(path, text) if line.strip(' \t,;|"'))


def _find_separator(lines: list[str]) -> str:
    """A comma may be a decimal one, so any other separator that most lines have comes first."""
    for separator in "\t;|,":
        if 2 * sum(separator in line.strip() for line in lines) > len(lines):
            return separator
    return " "


def _split_line(path: Path, line: Line, separator: str) -> _Row:
    number, text = line
    try:
        cells = next(csv.reader([text.strip(" ")], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise UserError(f"{path}, line {number}: {error}.") from None
    while cells and not cells[-1].strip():
        cells.pop()
    _check_width(path, len(cells))
    return _Row(number, [cell.strip() for cell in cells])


def _read_heading(path: Path, rows: Iterator[_Row], width: int) -> tuple[list[_Row], _Row]:
    """Takes the titles and headers from `rows`, and the first frame. `width` is that of the last row."""
    heading: list[_Row] = []
    for row in rows:
        # pandas numbers the columns that have no names.
        numbers_columns = not heading and len(row.cells) > 2 and row.cells == [str(n) for n in range(len(row.cells))]
        if _is_frame(row.cells, width) and not numbers_columns:
            return heading, row
        if len(heading) == MAX_HEADING_LINES:
            raise UserError(f"{path}: it has no row of numbers in its first {MAX_HEADING_LINES:,} lines.")
        heading.append(row)
    raise UserError(f"{path}: it has no row of numbers.")


def _is_frame(cells: list[str], width: int) -> bool:
    """Lenient, because a first frame with a typing error in it must not pass for a header."""
    numbers = sum(bool(NUMBER.fullmatch(cell)) or cell.lower() == "nan" for cell in cells)
    return numbers > 0 and (len(cells) == width or 2 * numbers > sum(map(bool, cells)))


def _read_numbers(path: Path, first: _Row, others: Iterable[_Row], width: int, separator: str) -> np.ndarray:
    """The frames, without any empty columns to the left of the table."""
    margin = next(column for column, cell in enumerate(first.cells) if cell)
    values = array.array("d")
    first_comma = None  # where it is, for the message
    has_points = False
    commas_are_decimal = separator == ";"
    for row in itertools.chain([first], others):
        _check_cells(path, row, width)
        if any(row.cells[:margin]):  # so that column is no margin, and the first frame has a gap in it
            raise _no_number(path, first, next(column for column, cell in enumerate(row.cells) if cell))
        cells = row.cells[margin:]
        joined = "\n".join(cells)
        if not NUMBERS.fullmatch(joined):
            raise _no_number(path, row, margin + [bool(NUMBER.fullmatch(cell)) for cell in cells].index(False))
        has_points = has_points or "." in joined
        if "," in joined and not (first_comma and commas_are_decimal):
            with_commas = [cell for cell in cells if "," in cell]
            first_comma = first_comma or f"line {row.line}: {with_commas[0]!r}"
            commas_are_decimal = commas_are_decimal or not all(map(THOUSANDS.fullmatch, with_commas))
        values.extend(map(float, joined.replace(",", ".").replace("−", "-").split("\n")))
    if first_comma and (has_points or not commas_are_decimal):
        raise UserError(f"{path}, {first_comma} could have a decimal comma or a thousands comma. Save it with neither.")
    return np.frombuffer(values).reshape(-1, width - margin)


def _no_number(path: Path, row: _Row, column: int) -> UserError:
    return UserError(f"{path}, line {row.line}, column {column + 1}: {row.cells[column][:40]!r} is no number.")

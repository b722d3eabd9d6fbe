"""Reads a table of numbers, one frame a row, as spreadsheets and NumPy save it."""

import csv
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import UserError, listing
from ..array_files import read_arrays
from ..files import read_text

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".npy"})
MAX_COLUMNS = 5000
NUMBER = re.compile(r"[-+−]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2},[0-9]{3}")
COUNTER = re.compile(r"|unnamed: 0|index|frames?|t|time ?(stamp|\(.*\)|\[.*\])?|seconds", re.IGNORECASE)
Row = tuple[int, list[str]]  # a line's number and its cells


@dataclass(frozen=True)
class Table:
    rows: np.ndarray
    header: list[str] | None
    note: str | None = None  # what was left out


def read_table(path: Path) -> Table:
    table = _read_array(path) if path.suffix.lower() == ".npy" else _read_text(path)
    if not (usable := (np.abs(table.rows) < 1e30).all(axis=1)).all():
        raise UserError(f"{path}, frame {usable.argmin() + 1}: it holds NaN, or a number over 1e30.")
    return table


def _check_width(path: Path, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise UserError(f"{path}: it is over the limit of {MAX_COLUMNS:,} columns. Each row must be one frame.")


def _read_array(path: Path) -> Table:
    array = next(iter(read_arrays(path).values()))
    if array.ndim not in (1, 2) or not array.size:
        raise UserError(f"{path}: its shape is {array.shape}. Expected (frames, columns).")
    _check_width(path, array[0].size)
    return Table(array.reshape(len(array), -1).astype(float), None)


def _read_text(path: Path) -> Table:
    lines = [(number, line) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip(' \t,;|"')]
    # A comma may be a decimal one, so any other separator in the last rows wins.
    last = [line.strip() for _, line in lines[-20:]]
    separator = next((mark for mark in "\t;|," if 2 * sum(mark in line for line in last) > len(last)), " ")
    rows = [(number, _cells(path, number, line, separator)) for number, line in lines]
    heading = list(itertools.takewhile(lambda row: not _holds_data(row[1], len(rows[-1][1])), rows))
    body = rows[len(heading) :]
    if body and not heading and len(body[0][1]) > 2 and body[0][1] == [str(n) for n in range(len(body[0][1]))]:
        heading, body = body[:1], body[1:]  # pandas numbers the columns that have no names
    if not body:
        raise UserError(f"{path}: it has no row of numbers.")
    width = len(body[0][1])
    header = next((cells for _, cells in heading if len(cells) == width), None)
    if header is None and heading and len(heading[-1][1]) > width:
        width = len(heading[-1][1])
    # Empty columns before the table, and a first column that only counts the frames, are no channels.
    start = next(
        column for column in itertools.count() if any("".join(cells[column : column + 1]) for _, cells in body)
    )
    counter = bool(header and width - start > 1 and COUNTER.fullmatch(header[start]))
    values = _numbers(path, body, start, width, separator)
    counter = counter and bool((np.diff(values[:, 0]) > 0).all())
    unused = [repr(separator.join(cells)[:60]) for _, cells in heading if cells is not header]
    unused += [f"the column {header[start]!r}"] if header and counter else []
    note = f"Not read as frames in {path}: {listing(unused, 4)}" if unused else None
    return Table(values[:, int(counter) :], header and header[start + counter :], note)


def _cells(path: Path, number: int, line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise UserError(f"{path}, line {number}: {error}.") from None
    while cells and not cells[-1].strip():
        cells.pop()
    _check_width(path, len(cells))
    return [cell.strip() for cell in cells]


def _holds_data(cells: list[str], width: int) -> bool:
    """A first frame with a typing error in it must not pass for a header."""
    numbers = sum(bool(NUMBER.fullmatch(cell)) or cell.lower() == "nan" for cell in cells)
    return numbers > 0 and (len(cells) == width or 2 * numbers > sum(map(bool, cells)))


def _numbers(path: Path, body: list[Row], start: int, width: int, separator: str) -> np.ndarray:
    marked: dict[str, str] = {}  # where each decimal mark first shows
    plainly_decimal = separator == ";"
    values = np.empty((len(body), width - start))
    for row, (number, cells) in zip(values, body, strict=True):
        if len(cells) != width:
            raise UserError(f"{path}, line {number}: it has {len(cells)} cells, where the table has {width}.")
        for column, cell in enumerate(cells[start:]):
            if not NUMBER.fullmatch(cell):
                raise UserError(f"{path}, line {number}, column {start + column + 1}: {cell[:40]!r} is no number.")
            for mark in ",.":
                if mark in cell and mark not in marked:
                    marked[mark] = f"line {number}: {cell!r}"
            plainly_decimal = plainly_decimal or ("," in cell and not GROUPED.fullmatch(cell))
            row[column] = float(cell.replace(",", ".").replace("−", "-"))
    if "," in marked and ("." in marked or not plainly_decimal):
        raise UserError(f"{path}, {marked[',']} could have a decimal comma or a thousands comma. Save it with neither.")
    return values

"""Cuts a text file into a table: CSV, TSV, or lists with spaces, as spreadsheets and OCR tools write them."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from ...core.errors import UserError
from ..files import numbered_lines
from .finder import FileFinder
from .options import LabelOptions
from .tables import LABEL_FIELDS, MAX_ROW_LENGTH, MAX_ROWS, SAMPLE_ROWS, Table, column_named, table_in, votes_for_files

SEPARATORS = "\t,;| "  # in order of preference
QUOTED = re.compile(r'".*"|\'.*\'', re.DOTALL)
ICDAR_ROW = re.compile(r'([^",;\t]+)[,;](\s*)("(?:[^"]|"(?!\s?[,;\t]\s?"[^"])|(?<=\\)")*")\s*')
Lines = dict[int, str]  # by their numbers


def filled_lines(path: Path, text: str) -> Iterator[tuple[int, str]]:
    """The lines that hold more than separators, within the limits."""
    if text.count("\n") > MAX_ROWS:
        raise UserError(f"{path}: it is over the limit of {MAX_ROWS:,} lines. Split it.")
    for number, line in numbered_lines(text):
        if len(line) > MAX_ROW_LENGTH:
            raise UserError(
                f"{path}, line {number}: it is over the limit of {MAX_ROW_LENGTH:,} characters. List one file a line."
            )
        if line.strip(f'{SEPARATORS}"'):
            yield number, line


def read_delimited(path: Path, text: str, finder: FileFinder, options: LabelOptions) -> Table | None:
    """The separator is the one that sets most names of files apart."""
    sample = [line for _, line in itertools.islice(filled_lines(path, text), SAMPLE_ROWS)]
    name_first = re.compile(rf'\s*"?(.+?(?:{"|".join(map(re.escape, finder.kind.suffixes))}))"?(?:\s+(.*))?', re.I)

    def cells(line: str, separator: str, quoted: bool = True, most: int = 0) -> list[str]:
        """A row whose quotes are not CSV's, as in `a.png,"No," he said`, keeps them."""
        if separator == " ":  # a name that has its suffix may hold spaces
            named = name_first.fullmatch(line)
            return [named[1], *(named[2] or "").split(None, most - 2)] if named else line.split(None, most - 1)
        if quoted and '"' in line:
            try:
                return next(csv.reader([line.rstrip(" ")], delimiter=separator, strict=True, skipinitialspace=True))
            except csv.Error:
                pass
        return line.split(separator, most - 1)

    def separator_score(separator: str) -> tuple[bool, int, int]:
        rows = [cells(line, separator) for line in sample]
        has_suffix, count = max(votes_for_files(rows, finder).values(), default=(False, 0))
        return has_suffix, count, sum(len(row) > 1 for row in rows) if not count or separator != " " else 0

    separator = max(SEPARATORS, key=separator_score)
    if not separator_score(separator)[2] and any(len(cells(line, " ")) > 1 for line in sample):
        separator = " "
    lines = _join_broken_cells(dict(filled_lines(path, text)), separator, finder)
    if icdar := _icdar_rows(lines.values()):
        grid = {number: icdar.get(line) or cells(line, separator) for number, line in lines.items()}
    else:
        quoted = separator in ",;" or _has_csv_quotes(lines.values(), separator)
        grid = {number: cells(line, separator, quoted) for number, line in lines.items()}
    table = table_in(path, path.stem, grid, finder, options.image_column, "line")
    if table is None:
        return None

    # A row with more cells than the table has columns holds a text with the separator in it, and no quotes around that.
    margin = min(map(_trailing_blanks, table.rows.values()))
    width = max(
        min((len(row) - margin for row in table.rows.values() if len(row) - margin > 1), default=2 if margin else 1),
        len(table.header) - _trailing_blanks(table.header),
    )
    if separator == " " and finder.kind.label == "text" and column_named(LABEL_FIELDS["text"], table.header) is None:
        width = max(int(choice), 2) if re.fullmatch("[0-9]{1,3}", choice := options.label_column or "") else 2
    elif separator == " " and any(table.header):
        width = len(table.header) - _trailing_blanks(table.header)
    long_rows = [number for number, row in table.rows.items() if "".join(row[width:]).strip()]
    ragged = [
        number for number, row in table.rows.items() if len(row) - margin > width and not row[-1 - margin].strip()
    ]
    if ragged and finder.kind.label == "text" and _ends_texts(table, ragged, long_rows, separator, options):
        long_rows = sorted({*long_rows, *ragged})
    rows = {number: row[:width] for number, row in table.rows.items()}
    for number in long_rows:
        line = lines[number].removesuffix(separator * margin)
        rows[number][-1] = cells(line, separator, quoted=False, most=width)[-1]
    header = (table.header + [""] * width)[:width]
    return dataclasses.replace(table, header=header, rows=rows, separator=separator, long_rows=long_rows)


def unquote(text: str) -> str:
    r"""Within the quotes, a quote may be written `\"`, as ICDAR does, or doubled, as CSV does."""
    if not QUOTED.fullmatch(text.strip()):
        return text
    quote = text.strip()[0]
    inner = text.strip()[1:-1]
    if f"\\{quote}" not in inner and quote not in inner.replace(2 * quote, ""):
        inner = inner.replace(2 * quote, quote)
    return re.sub(rf"\\([\\{quote}])", r"\1", inner)


def _trailing_blanks(cells: list[str]) -> int:
    return next((count for count, cell in enumerate(reversed(cells)) if cell.strip()), len(cells))


def _ends_texts(table: Table, ragged: list[int], long_rows: list[int], separator: str, options: LabelOptions) -> bool:
    """Whether the separators that end some rows belong to their texts. EasyOCR's lists never quote a text."""
    if separator == "\t" or options.label_format == "quoted" or 2 * len(ragged) > len(table.rows):
        return False
    if long_rows or options.label_format == "plain" or table.header[:2] == ["filename", "words"]:
        return True
    raise UserError(
        f"{table.place(ragged[0])}: it ends in {separator!r}, as {len(ragged):,} of the {len(table.rows):,} rows do. "
        "Pass --label_format=quoted if that is no part of the text, or --label_format=plain if it is."
    )


def _icdar_rows(lines: Collection[str]) -> dict[str, list[str]]:
    r"""The cells of lines such as `word_1.png, "say \"when\""`, if the file is of that kind."""
    matches = list(filter(None, map(ICDAR_ROW.fullmatch, lines)))
    is_no_csv = any(match[2] or re.search(r'\\"[^",;]|\\""$', match[3]) for match in matches)
    if is_no_csv and 2 * len(matches) > len(lines):
        return {match[0]: [match[1], unquote(match[3])] for match in matches}
    return {}


def _has_csv_quotes(lines: Collection[str], separator: str) -> bool:
    """OCR tools write tabs with no quoting. A CSV writer quotes whole cells, and only for a reason or all of them."""
    if any(line.startswith('"') or re.search(r'\t"[^"\t]*\t[^"]*"$', line) for line in lines):
        return True
    cells = [cell.strip() for line in lines if '"' in line or "," in line for cell in line.split(separator)]
    quotes_commas = not any("," in cell and '"' not in cell for cell in cells)
    return all(
        re.fullmatch(r'"(?:[^"]|"")*+"', cell) and ('""' in cell or "\n" in cell or ("," in cell and quotes_commas))
        for cell in cells
        if '"' in cell
    )


def _join_broken_cells(lines: Lines, separator: str, finder: FileFinder) -> Lines:
    """A quoted cell may hold line breaks. A line that names a file is a new row, even after an unclosed quote."""

    def names_file(line: str) -> bool:
        names = (cell.strip(' "') for cell in line.split(separator))
        return any(finder.kind.has_suffix(name) or finder.knows(name) for name in names)

    rows: dict[int, list[str]] = {}
    row: list[str] = []
    in_quotes = False
    for number, line in lines.items():
        if not in_quotes or names_file(line):
            row = rows[number] = []
            in_quotes = False
        row.append(line)
        if line.count('"') % 2 and (in_quotes or names_file(line)):
            in_quotes = not in_quotes
    return {number: "\n".join(row) for number, row in rows.items()}

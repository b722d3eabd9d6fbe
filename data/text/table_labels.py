"""Parses label files that have a row for each image: CSV, TSV, or a name and a text with a space between them."""

import collections
import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from ...core.errors import UserError, listing
from ...core.log import log
from ..files import numbered_lines, part_named
from ..images.decoding import IMAGE_SUFFIXES
from .labels import PART_FIELDS, TEXT_FIELDS, Label, check_row_length, field_name, has_image_suffix

MAX_LINES = 10_000_000
SEPARATORS = "\t,;|"
# The layout is told from the first lines, and from the first characters and cells of each.
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 100_000
SAMPLE_CELLS = 1000
ANY_IMAGE_SUFFIX = "|".join(re.escape(suffix) for suffix in IMAGE_SUFFIXES)
NAME_THEN_TEXT = re.compile(rf'"?(.+?(?:{ANY_IMAGE_SUFFIX}))"?(?:\s+(.*))?', re.IGNORECASE)

Lines = dict[int, str]  # by line number
NameTest = Callable[[str], bool]  # whether a cell names an image


def read_table_labels(path: Path, text: str, is_image_name: NameTest) -> list[Label]:
    """The file's rows, or none if it lists no images. The separator is the one that sets most image names apart."""
    sample = [line[:SAMPLE_CHARACTERS] for _, line in itertools.islice(_filled_lines(text), SAMPLE_LINES)]
    space_separated = sum(bool(match and match[2]) for match in map(NAME_THEN_TEXT.fullmatch, sample))
    for names_image in (has_image_suffix, is_image_name):
        votes = _vote_on_image_column(sample, names_image)
        if votes and 2 * max(votes.values()) > space_separated:
            (separator, column), _ = votes.most_common(1)[0]
            return list(_separated_labels(path, _checked_lines(path, text), separator, column, names_image))
        if space_separated:
            return list(_space_separated_labels(path, _checked_lines(path, text)))
    return []


def _filled_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in numbered_lines(text) if line.strip(f" {SEPARATORS}"))


def _checked_lines(path: Path, text: str) -> Lines:
    if text.count("\n") > MAX_LINES:
        raise UserError(f"{path}: it is over the limit of {MAX_LINES:,} lines. Split it.")
    lines = dict(_filled_lines(text))
    for number, line in lines.items():
        check_row_length(path, number, line)
    return lines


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


def _separated_labels(
    path: Path, lines: Lines, separator: str, image_column: int, names_image: NameTest
) -> Iterator[Label]:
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
    _note_heading(path, lines, first)
    header = _find_header([row for number, row in rows.items() if number < first])
    # The shortest row has one cell for each column. Any more in other rows come from separators within a text.
    width = max(min((len(row) for row in image_rows.values() if len(row) > 1), default=2), len(header))
    filled = {column for row in image_rows.values() for column, cell in enumerate(row[:width]) if cell.strip()}
    text_column = _find_text_column(path, header, image_column, sorted(filled - {image_column}))
    part_column = next((column for column, name in enumerate(header) if field_name(name) in PART_FIELDS), None)
    for number, row in rows.items():
        if number < first or row == header or not "".join(row).strip():
            continue
        if len(row) > width and text_column == width - 1:
            row = [*row[:text_column], separator.join(row[text_column:])]
        elif "".join(row[width:]).strip():
            raise UserError(f"{path}, line {number}: it has {len(row)} cells, not {width}. Put quotes around the text.")
        cells = collections.defaultdict(str, enumerate(row))  # a short row's last cells are empty
        part = None if part_column is None else part_named(cells[part_column].strip())
        yield Label(f"{path}, line {number}", cells[image_column].strip(), cells[text_column], part)


def _find_header(rows_above: Sequence[list[str]]) -> list[str]:
    """The last row above the images that names a text column, or else simply the last."""
    with_text = [row for row in rows_above if _text_field(row) is not None]
    return (with_text or rows_above or [[]])[-1]


def _find_text_column(path: Path, header: Sequence[str], image_column: int, filled_columns: Sequence[int]) -> int:
    if not filled_columns:
        return 1 if image_column == 0 else 0
    column = filled_columns[0] if len(filled_columns) == 1 else _text_field(header)
    if column is None:
        raise UserError(
            f"{path} has several columns that could be the text. Give it a header that calls one `text`, or put "
            "quotes around texts that hold the separator."
        )
    return column


def _text_field(header: Sequence[str]) -> int | None:
    names = [field_name(name) for name in header]
    return next((names.index(name) for name in TEXT_FIELDS if name in names), None)


def _space_separated_labels(path: Path, lines: Lines) -> Iterator[Label]:
    matches = {number: NAME_THEN_TEXT.fullmatch(line.strip()) for number, line in lines.items()}
    first = next(number for number, match in matches.items() if match)
    _note_heading(path, lines, first)
    for number, match in matches.items():
        if number >= first:
            image, text = match.groups("") if match else (lines[number], "")
            yield Label(f"{path}, line {number}", image, text)


def _note_heading(path: Path, lines: Lines, first_row: int) -> None:
    if heading := [repr(line[:200]) for number, line in lines.items() if number < first_row]:
        log.info(f"Read as the heading of {path.name}: {listing(heading, 3)}")

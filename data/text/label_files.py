"""Parses a file that lists images with their texts: CSV, TSV, space-separated, JSON or JSON Lines."""

import collections
import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import UserError, listing
from ...core.log import log
from ..files import part_named, read_text
from ..images.decoding import IMAGE_SUFFIXES

LABEL_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".txt", ".lst", ".list", ".json", ".jsonl", ".ndjson"})
IMAGE_FIELD = re.compile(r"(img|image|file)?(s|name|path|file|filename|id)?", re.IGNORECASE)
# In order of preference, as a table may have both a `text` and some other `label`.
TEXT_FIELDS = "text transcription transcript groundtruth gt words word label labels caption".split()  # noqa: SIM905
PART_FIELDS = ("split", "part", "subset", "set")
SUFFIX = "|".join(re.escape(suffix) for suffix in IMAGE_SUFFIXES)
NAME_THEN_TEXT = re.compile(rf'"?(.+?(?:{SUFFIX}))"?(?:\s+(.*))?', re.IGNORECASE)


@dataclass(frozen=True)
class Label:
    """`image` is as the file spells it. It and `text` are empty where the row lacks them."""

    place: str
    image: str
    text: str
    part: str | None = None


def read_label_file(path: Path, is_image_name: Callable[[str], bool]) -> list[Label]:
    """The file's rows, or none if it lists no images. `is_image_name` knows the images' names without a suffix."""
    text = read_text(path)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'\s*\{\s*"', text):
        labels = list(_json_labels(path, text))
        return labels if any(_has_suffix(label.image) or is_image_name(label.image) for label in labels) else []
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;|")}
    sample = list(lines.values())[:200]
    for names_image in (_has_suffix, is_image_name):
        votes = {
            (separator, column): count
            for separator in "\t,;|"
            for column, count in _image_columns(sample, separator, names_image).items()
        }
        spaced = sum(bool(match and match[2]) for match in map(NAME_THEN_TEXT.fullmatch, sample))
        if votes and 2 * max(votes.values()) > spaced:
            separator, column = max(votes, key=votes.__getitem__)
            return list(_table_labels(path, lines, separator, column, names_image))
        if spaced:
            return list(_spaced_labels(path, lines))
    return []


def _has_suffix(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in IMAGE_SUFFIXES


def _image_columns(lines: Sequence[str], separator: str, names_image: Callable[[str], bool]) -> dict[int, int]:
    rows = (cells for line in lines if len(cells := _cells(line, separator, quoted=True)) > 1)
    return collections.Counter(
        column for cells in rows for column, cell in enumerate(cells) if names_image(cell.strip())
    )


def _cells(line: str, separator: str, quoted: bool) -> list[str]:
    """A row whose quotes are not CSV's, as in `a.png,"No," he said`, keeps them."""
    try:
        return next(csv.reader([line], delimiter=separator, strict=True)) if quoted else line.split(separator)
    except csv.Error:
        return line.split(separator)


def _is_quoted(lines: Sequence[str], separator: str) -> bool:
    """OCR tools write tabs with no quoting, so there quotes are text unless they are as only a CSV writer puts them."""
    cells = [cell.strip() for line in lines for cell in line.split(separator)]
    with_quotes = [cell for cell in cells if '"' in cell]
    if separator in ",;" or any(_has_suffix(cell.strip('"')) for cell in with_quotes):
        return True
    if any(re.search(r'\t"[^"]*\t[^"]*"$', line) for line in lines):
        return True
    bare_comma = any("," in cell and '"' not in cell for cell in cells)
    return all(
        re.fullmatch(r'"([^"]|"")*"', cell) and ('""' in cell or ("," in cell and not bare_comma))
        for cell in with_quotes
    )


def _join_broken_cells(lines: dict[int, str], separator: str, names_image: Callable[[str], bool]) -> dict[int, str]:
    """A quoted cell may hold line breaks. A line that names an image is a new row, even after an unclosed quote."""
    rows: dict[int, list[str]] = {}
    in_quotes, row = False, list[str]()
    for number, line in lines.items():
        named = any(names_image(cell.strip(' "')) for cell in line.split(separator))
        if named or not in_quotes:
            row = rows[number] = []
            in_quotes = False
        row.append(line)
        in_quotes ^= line.count('"') % 2 == 1 and (named or in_quotes)
    return {number: "\n".join(row) for number, row in rows.items()}


def _table_labels(
    path: Path, lines: dict[int, str], separator: str, image_column: int, names_image: Callable[[str], bool]
) -> Iterator[Label]:
    lines = _join_broken_cells(lines, separator, names_image)
    quoted = _is_quoted(list(lines.values()), separator)
    rows = {number: _cells(line, separator, quoted) for number, line in lines.items()}
    listed = [
        number for number, row in rows.items() if len(row) > image_column and names_image(row[image_column].strip())
    ]
    above = [row for number, row in rows.items() if number < listed[0]]
    header = next((row for row in reversed(above) if _text_field(row) is not None), above[-1] if above else [])
    _note_heading(path, [lines[number] for number in lines if number < listed[0]])
    # The fewest cells that a row has are the columns. More than that are separators within a text.
    width = max(min((len(rows[number]) for number in listed if len(rows[number]) > 1), default=2), len(header))
    filled = {column for number in listed for column, cell in enumerate(rows[number][:width]) if cell.strip()}
    others = sorted(filled - {image_column})
    text_column = _text_field(header) if len(others) > 1 else (others or [1 - min(image_column, 1)])[0]
    if text_column is None:
        raise UserError(
            f"{path} has several columns that could be the text. Give it a header that calls one `text`, or put "
            "quotes around texts that hold the separator."
        )
    part_column = next((column for column, name in enumerate(header) if _plain(name) in PART_FIELDS), None)
    for number, row in rows.items():
        if number < listed[0] or row == header or not "".join(row).strip():
            continue
        if len(row) > width and text_column == width - 1:
            row = [*row[:text_column], separator.join(row[text_column:])]
        elif "".join(row[width:]).strip():
            raise UserError(f"{path}, line {number}: it has {len(row)} cells, not {width}. Put quotes around the text.")
        row += [""] * width
        part = None if part_column is None else part_named(row[part_column].strip())
        yield Label(f"{path}, line {number}", row[image_column].strip(), row[text_column], part)


def _spaced_labels(path: Path, lines: dict[int, str]) -> Iterator[Label]:
    matches = {number: NAME_THEN_TEXT.fullmatch(line.strip()) for number, line in lines.items()}
    first = next(number for number, match in matches.items() if match)
    _note_heading(path, [lines[number] for number in lines if number < first])
    for number, match in matches.items():
        if number >= first:
            yield Label(f"{path}, line {number}", *((match[1], match[2] or "") if match else (lines[number], "")))


def _note_heading(path: Path, lines: Sequence[str]) -> None:
    if lines:
        log.info(f"Read as the heading of {path.name}: {listing(map(repr, lines), 3)}")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _text_field(names: Sequence[str]) -> int | None:
    plain = [_plain(name) for name in names]
    return next((plain.index(name) for name in TEXT_FIELDS if name in plain), None)


class _Object(list):
    """A JSON object as its pairs, as a dict would drop a repeated name."""


def _json_labels(path: Path, text: str) -> Iterator[Label]:
    decoder = json.JSONDecoder(object_pairs_hook=_Object, parse_int=str, parse_float=str)  # 1.50 stays as typed
    space, line, position = re.compile(r"\s*"), 1, 0
    while (start := space.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: it is not JSON ({error.msg}). Mend it.") from None
        except RecursionError:
            raise UserError(f"{path}, line {line}: its JSON is nested too deeply. List one image an entry.") from None
        if (entries := _entries(value)) is None:
            yield _json_label(f"{path}, line {line}", value)
        else:
            yield from (_json_label(f"{path}, entry {number}", entry) for number, entry in enumerate(entries, 1))
        line += text.count("\n", start, position)


def _entries(value: Any) -> list[Any] | None:
    """What a JSON value lists, or None where it is itself one entry."""
    if not isinstance(value, _Object):
        return value if isinstance(value, list) and not any(isinstance(item, str) for item in value) else None
    if any(_has_suffix(name) for name, _ in value):
        return [
            _Object([("image", name), *(item if isinstance(item, _Object) else [("text", item)])])
            for name, item in value
        ]
    if any(isinstance(item, str) and IMAGE_FIELD.fullmatch(_plain(name)) and _has_suffix(item) for name, item in value):
        return None
    lists = [(name, item) for name, item in value if type(item) is list]  # MMOCR's "data_list", or "train" and "test"
    entries = [(name, entry) for name, item in lists for entry in item if isinstance(entry, _Object)]
    return [_Object([("split", name), *entry]) for name, entry in entries] or None


def _json_label(place: str, entry: Any) -> Label:
    if type(entry) is list and len(entry) == 2:
        entry = _Object(zip(("image", "text"), entry, strict=True))
    fields = {_plain(name): item for name, item in entry} if isinstance(entry, _Object) else {}
    instances = fields.get("instances")
    if type(instances) is list and len(instances) == 1 and isinstance(instances[0], _Object):
        fields |= {_plain(name): item for name, item in instances[0]}
    texts = {name: item for name, item in fields.items() if isinstance(item, str)}
    images = [item for name, item in texts.items() if IMAGE_FIELD.fullmatch(name)]
    return Label(
        place,
        max(images, key=_has_suffix, default="").strip(),
        next((texts[name] for name in TEXT_FIELDS if name in texts), ""),
        next((part_named(texts[name]) for name in PART_FIELDS if name in texts), None),
    )

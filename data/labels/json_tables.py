"""Reads JSON and JSON Lines as a table, with a column for each key."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from .delimited import filled_lines
from .finder import FileFinder
from .tables import MAX_COLUMNS, Table, field_name, file_column

MAX_VALUES = 10_000_000  # in a JSON document, which is parsed whole; JSON Lines are parsed one by one
NOT_SPACE = re.compile(r"\S")


class _Object(tuple):
    """A JSON object as its (name, value) pairs, because a dict would drop a repeated name."""

    __slots__ = ()


def read_json(path: Path, text: str, finder: FileFinder, choice: str | None) -> Table | None:
    if sum(map(text.count, ",[{")) > MAX_VALUES and not _is_json_lines(path, text):
        raise UserError(f"{path}: its JSON is over the limit of {MAX_VALUES:,} values. Save it as JSON Lines.")
    entries: dict[int, dict[str, str]] = {}
    unit = "line"
    for line, value in _values(path, text):
        listed = _listed(value, finder)
        unit = unit if listed is None else "entry"
        for entry in [value] if listed is None else listed:
            entries[line if unit == "line" else len(entries) + 1] = _fields(entry)
    header = list(itertools.islice(dict.fromkeys(key for fields in entries.values() for key in fields), MAX_COLUMNS))
    rows = {number: [fields.get(key, "") for key in header] for number, fields in entries.items()}
    column = file_column(path, header, rows, finder, choice)
    return None if column is None else Table(path, path.stem, header, rows, column, unit)


def _is_json_lines(path: Path, text: str) -> bool:
    try:
        return all(line.rstrip().endswith(("}", "]")) for _, line in filled_lines(path, text))
    except UserError:
        return False


def _values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each top value, with the line that it starts in."""
    decoder = json.JSONDecoder(object_pairs_hook=_Object, parse_int=str, parse_float=str)  # 1.50 stays as typed
    line = 1
    start = end = 0
    while next_value := NOT_SPACE.search(text, end):
        line += text.count("\n", start, next_value.start())
        start = next_value.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: it is not JSON ({error.msg}). Mend it.") from None
        except RecursionError:
            raise UserError(f"{path}, line {line}: its JSON is nested too deeply. List one file an entry.") from None
        yield line, value


def _listed(value: Any, finder: FileFinder) -> list[Any] | None:
    """What a JSON value lists, or None if it is itself one entry."""
    if not isinstance(value, _Object):
        is_list_of_entries = isinstance(value, list) and not any(isinstance(item, str) for item in value)
        return value if is_list_of_entries else None
    if any(isinstance(item, str) and finder.kind.has_suffix(item) for _, item in value):
        return None
    keys = [name for name, _ in value]
    if any(map(finder.kind.has_suffix, keys)) or 2 * sum(map(finder.knows, keys)) > len(keys):  # {"1.png": "text"}
        return [
            _Object([("file", name), *(item if isinstance(item, _Object) else [("label", item)])])
            for name, item in value
        ]
    # Lists by name: MMOCR's one "data_list", or "train" and "test".
    lists = {name: item for name, item in value if isinstance(item, list) and item}
    entries = []
    for name, items in lists.items():
        for item in items:
            fields = item if isinstance(item, _Object) else _fields([item] if isinstance(item, str) else item).items()
            entries.append(_Object([*fields, *([("list", name)] if len(lists) > 1 else [])]))
    return entries or None


def _fields(entry: Any) -> dict[str, str]:
    """The keys of an object within the entry are spelled `outer.inner`. Those of a list are its places."""
    if isinstance(entry, list):
        entry = _Object((f"column {number}", item) for number, item in enumerate(entry, 1))
    fields = dict(entry) if isinstance(entry, _Object) else {}
    for key, item in list(fields.items()):
        if field_name(key) == "instances" and isinstance(item, list) and len(item) == 1:
            fields |= dict(item[0]) if isinstance(item[0], _Object) else {}  # MMOCR keeps the text one level down
        elif isinstance(item, _Object):
            fields |= {f"{key}.{inner}": value for inner, value in item}
    return {key: str(item) for key, item in fields.items() if isinstance(item, str | bool)}

"""Parses label files in JSON or JSON Lines."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from ..files import numbered_lines, part_named
from .labels import (
    IMAGE_FIELD,
    MAX_ROW_LENGTH,
    PART_FIELDS,
    TEXT_FIELDS,
    Label,
    check_row_length,
    field_name,
    has_image_suffix,
)

MAX_VALUES = 10_000_000  # in a JSON document, which is parsed whole; JSON Lines are parsed one by one
NOT_SPACE = re.compile(r"\S")


class _Object(tuple):
    """A JSON object as its (name, value) pairs, because a dict would drop a repeated name."""

    __slots__ = ()


def read_json_labels(path: Path, text: str, is_image_name: Callable[[str], bool]) -> list[Label]:
    """The file's entries, or none if no entry names an image."""
    _check_size(path, text)
    if any(has_image_suffix(label.image) or is_image_name(label.image) for label in _labels(path, text)):
        return list(_labels(path, text))
    return []


def _check_size(path: Path, text: str) -> None:
    if sum(map(text.count, ",[{")) <= MAX_VALUES:
        return
    _, first_line = next(line for line in numbered_lines(text) if line[1].strip())
    if len(first_line) > MAX_ROW_LENGTH or first_line.count("{") + first_line.count("[") != (
        first_line.count("}") + first_line.count("]")
    ):
        raise UserError(f"{path}: its JSON is over the limit of {MAX_VALUES:,} values. Save it as JSON Lines.")
    for number, line in numbered_lines(text):
        check_row_length(path, number, line)


def _labels(path: Path, text: str) -> Iterator[Label]:
    decoder = json.JSONDecoder(object_pairs_hook=_Object, parse_int=str, parse_float=str)  # 1.50 stays as typed
    line = 1
    end = 0
    while next_value := NOT_SPACE.search(text, end):
        start = next_value.start()
        line += text.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: it is not JSON ({error.msg}). Mend it.") from None
        except RecursionError:
            raise UserError(f"{path}, line {line}: its JSON is nested too deeply. List one image an entry.") from None
        entries = _entries(value)
        if entries is None:
            yield _label(f"{path}, line {line}", value)
        else:
            yield from (_label(f"{path}, entry {number}", entry) for number, entry in enumerate(entries, 1))
        line += text.count("\n", start, end)


def _entries(value: Any) -> list[Any] | None:
    """What a JSON value lists, or None if it is itself one entry."""
    if not isinstance(value, _Object):
        is_list_of_entries = isinstance(value, list) and not any(isinstance(item, str) for item in value)
        return value if is_list_of_entries else None
    if any(has_image_suffix(name) for name, _ in value):  # {"1.png": "text"} or {"1.png": {"text": ...}}
        return [
            _Object([("image", name), *(item if isinstance(item, _Object) else [("text", item)])])
            for name, item in value
        ]
    strings = [(name, item) for name, item in value if isinstance(item, str)]
    if any(IMAGE_FIELD.fullmatch(field_name(name)) and has_image_suffix(item) for name, item in strings):
        return None
    lists = [(name, item) for name, item in value if isinstance(item, list)]  # MMOCR's "data_list", or "train"
    entries = [_Object([("split", name), *one]) for name, items in lists for one in items if isinstance(one, _Object)]
    return entries or None


def _label(place: str, entry: Any) -> Label:
    if isinstance(entry, list) and len(entry) == 2:
        entry = _Object(zip(("image", "text"), entry, strict=True))
    fields = {field_name(name): item for name, item in entry} if isinstance(entry, _Object) else {}
    instances = fields.get("instances")  # MMOCR keeps the text one level down
    if isinstance(instances, list) and len(instances) == 1 and isinstance(instances[0], _Object):
        fields |= {field_name(name): item for name, item in instances[0]}
    strings = {name: item for name, item in fields.items() if isinstance(item, str)}
    images = [item for name, item in strings.items() if IMAGE_FIELD.fullmatch(name)]
    return Label(
        place,
        image=max(images, key=has_image_suffix, default="").strip(),
        text=next((strings[name] for name in TEXT_FIELDS if name in strings), ""),
        part=next((part_named(strings[name]) for name in PART_FIELDS if name in strings), None),
    )

"""Reads label files in JSON or JSON Lines."""

import collections
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from ..files import numbered_lines, part_named
from ..tables import (
    IMAGE_FIELD,
    MAX_ROW_LENGTH,
    PART_FIELDS,
    SAMPLE_CELLS,
    SAMPLE_LINES,
    NameTest,
    check_row_length,
    field_name,
    find_column,
    has_image_suffix,
)
from .labels import TEXT_FIELDS, Label, LabelFile, Reading, choose_text_column, reading_of

MAX_VALUES = 10_000_000  # in a JSON document, which is parsed whole; JSON Lines are parsed one by one
NOT_SPACE = re.compile(r"\S")

Fields = dict[str, str]  # an entry's strings and numbers, by their keys


class _Object(tuple):
    """A JSON object as its (name, value) pairs, because a dict would drop a repeated name."""

    __slots__ = ()


def read_json_labels(file: LabelFile) -> Reading | None:
    """Entries whose images stand under a usual key, or under that of `--image_column`."""
    _check_size(file.path, file.text)
    if file.options.image_column is not None:
        return read_json_with_any_keys(file)
    if not any(_names_image(file, _usual_image(fields)) for _, fields in _entries_of(file, any_keys=False)):
        return None
    entries = list(_entries_of(file, any_keys=False))
    sample = [fields for _, fields in entries[:SAMPLE_LINES]]
    return _reading(file, entries, None if file.options.plain else _better_image_key(file, sample))


def _better_image_key(file: LabelFile, sample: list[Fields]) -> str | None:
    """In `{"id": 1, "crop": "7.png"}`, the id is no image's name, even if there is a 1.png."""
    if any(has_image_suffix(_usual_image(fields)) for fields in sample):
        return None
    for key in _keys(sample):
        names = {fields.get(key, "") for fields in sample}
        if len(names) == len(sample) and all(has_image_suffix(name) and file.is_image_name(name) for name in names):
            return key
    return None


def read_json_with_any_keys(file: LabelFile) -> Reading | None:
    """Entries whose images stand under whichever key holds their names."""
    _check_size(file.path, file.text)
    sample = [fields for _, fields in itertools.islice(_entries_of(file, any_keys=True), SAMPLE_LINES)]
    votes = collections.Counter(
        key for fields in sample for key, value in fields.items() if has_image_suffix(value)
    ) or collections.Counter(key for fields in sample for key, value in fields.items() if file.is_image_name(value))
    if not votes or 2 * max(votes.values()) <= len(sample):
        return None
    keys = _keys(sample)
    if file.options.image_column is None:
        (image_key, _), *_ = votes.most_common(1)
    else:
        image_key = keys[find_column(file.path, "image_column", file.options.image_column, keys)]
    return _reading(file, list(_entries_of(file, any_keys=True)), image_key)


def _names_image(file: LabelFile, name: str) -> bool:
    return has_image_suffix(name) or file.is_image_name(name)


def _reading(file: LabelFile, entries: list[tuple[str, Fields]], image_key: str | None) -> Reading:
    text_key, doubt = _text_key(file, [fields for _, fields in entries], image_key)
    labels = []
    for place, fields in entries:
        image = _usual_image(fields) if image_key is None else fields.get(image_key, "").strip()
        text = _first_of(TEXT_FIELDS, fields) if text_key is None else fields.get(text_key)
        labels.append(Label(place, image, text or "", part_named(_first_of(PART_FIELDS, fields) or "")))
    return reading_of(labels, "", doubt)


def _text_key(file: LabelFile, entries: list[Fields], image_key: str | None) -> tuple[str | None, str]:
    """The key of the texts, or None where each entry has a usual one; and any doubt about it."""
    chosen = file.options.text_column is not None
    sample = entries[:SAMPLE_LINES]
    keys = _keys(sample)
    candidates = {
        column: [fields.get(key, "") for fields in sample]
        for column, key in enumerate(keys)
        if key != image_key and field_name(key) not in PART_FIELDS and not IMAGE_FIELD.fullmatch(field_name(key))
    }
    if not chosen and any(_first_of(TEXT_FIELDS, fields) is not None for fields in entries):
        has_usual_key = any(field_name(key) in TEXT_FIELDS for key in keys)
        return None, choose_text_column(file, keys, candidates)[1] if has_usual_key else ""
    if not chosen and not candidates:
        return None, ""  # each text is then reported as empty
    key = keys[choose_text_column(file, keys, candidates)[0]]
    return key, "" if chosen else f"its key {key!r} is taken for the text. Confirm that with --text_column."


def _keys(entries: list[Fields]) -> list[str]:
    return list(dict.fromkeys(key for fields in entries for key in fields))[:SAMPLE_CELLS]


def _first_of(names: Sequence[str], fields: Fields) -> str | None:
    plain = {field_name(key): value for key, value in fields.items()}
    return next((plain[name] for name in names if name in plain), None)


def _usual_image(fields: Fields) -> str:
    images = [value for key, value in fields.items() if IMAGE_FIELD.fullmatch(field_name(key))]
    return max(images, key=has_image_suffix, default="").strip()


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


def _entries_of(file: LabelFile, any_keys: bool) -> Iterator[tuple[str, Fields]]:
    """Each entry's place and fields."""
    decoder = json.JSONDecoder(object_pairs_hook=_Object, parse_int=str, parse_float=str)  # 1.50 stays as typed
    path = file.path
    text = file.text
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
        entries = _listed(value, file.is_image_name if any_keys else None)
        if entries is None:
            yield f"{path}, line {line}", _fields(value, any_keys)
        else:
            for number, entry in enumerate(entries, 1):
                yield f"{path}, entry {number}", _fields(entry, any_keys)
        line += text.count("\n", start, end)


def _listed(value: Any, is_image_name: NameTest | None) -> list[Any] | None:
    """What a JSON value lists, or None if it is itself one entry. With `is_image_name`, any key may be an image's."""
    if not isinstance(value, _Object):
        is_list_of_entries = isinstance(value, list) and not any(isinstance(item, str) for item in value)
        return value if is_list_of_entries else None
    keys_are_ids = is_image_name and 2 * sum(is_image_name(name) for name, _ in value) > len(value)
    if keys_are_ids or any(has_image_suffix(name) for name, _ in value):  # {"1.png": "text"} or {"1.png": {...}}
        return [
            _Object([("image", name), *(item if isinstance(item, _Object) else [("text", item)])])
            for name, item in value
        ]
    strings = [(name, item) for name, item in value if isinstance(item, str)]
    if any(
        (is_image_name or IMAGE_FIELD.fullmatch(field_name(name))) and has_image_suffix(item) for name, item in strings
    ):
        return None
    lists = [(name, item) for name, item in value if isinstance(item, list)]  # MMOCR's "data_list", or "train"
    entries = [_Object([("split", name), *one]) for name, items in lists for one in items if isinstance(one, _Object)]
    return entries or None


def _fields(entry: Any, any_keys: bool) -> Fields:
    """The keys of an object within the entry are spelled `outer.inner`."""
    if isinstance(entry, list) and len(entry) == 2:
        entry = _Object(zip(("image", "text"), entry, strict=True))
    elif isinstance(entry, list) and any_keys:
        entry = _Object((f"column {number}", item) for number, item in enumerate(entry, 1))
    fields = dict(entry) if isinstance(entry, _Object) else {}
    for key, item in list(fields.items()):
        if field_name(key) == "instances" and isinstance(item, list) and len(item) == 1:
            fields |= dict(item[0]) if isinstance(item[0], _Object) else {}  # MMOCR keeps the text one level down
        elif isinstance(item, _Object):
            fields |= {f"{key}.{inner}": value for inner, value in item}
    return {key: item for key, item in fields.items() if isinstance(item, str)}

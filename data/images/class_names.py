"""Reads classes from the images' names: `cat.12.jpg`, `great_pyrenees_7.jpg`, `cat (3).jpg`, `12_cat.jpg`."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import UserError
from ..files import class_named

SECOND_COPY = re.compile(r" ?\(\d+\)$")
NUMBER_LAST = re.compile(r"(?<!\d)\d+$")
NUMBER_FIRST = re.compile(r"^\d+")
SEPARATORS = " ._-"


def classes_in_names(paths: Sequence[Path], name_pattern: str | None = None) -> list[str | None]:
    """Each name without its serial number, or the pattern's group. None where that leaves no class."""
    if name_pattern is not None:
        return _by_pattern(paths, re.compile(name_pattern))
    stems = [SECOND_COPY.sub("", class_named(path.stem)) for path in paths]
    serial = max(NUMBER_LAST, NUMBER_FIRST, key=lambda form: sum(bool(form.search(stem)) for stem in stems))
    names = [serial.sub("", stem).strip(SEPARATORS) for stem in stems]
    return [name if any(map(str.isalpha, name)) else None for name in names]  # either number of `3_17` may be the class


def _by_pattern(paths: Sequence[Path], pattern: re.Pattern[str]) -> list[str | None]:
    group: str | int = "text" if "text" in pattern.groupindex else 1
    matches = [pattern.fullmatch(class_named(path.stem)) or pattern.fullmatch(class_named(path.name)) for path in paths]
    if not any(matches):
        raise UserError(
            f"--name_pattern={pattern.pattern} fits no image's name, such as {paths[0].name}. It must match all of it."
        )
    return [(match and match[group]) or None for match in matches]

"""Goes through the lines of a BVH file or a table, with no copy of its text in memory."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...core.errors import UserError

MAX_LINE_LENGTH = 1_000_000  # characters: far more than a frame of the widest table or skeleton takes
MAX_VALUE = 1e30  # leaves room for sums in float32
Line = tuple[int, str]  # its number, counted from 1, and its text


def numbered_lines(path: Path, text: str) -> Iterator[Line]:
    """The lines that are not blank."""
    number = 1
    previous_start = 0
    for match in re.finditer(r"[^\n]+", text):
        start, end = match.span()
        number += text.count("\n", previous_start, start)
        previous_start = start
        if end - start > MAX_LINE_LENGTH:
            raise UserError(
                f"{path}, line {number}: it is over the limit of {MAX_LINE_LENGTH:,} characters. "
                "Each frame must have a line of its own."
            )
        if not (line := match[0]).isspace():
            yield number, line

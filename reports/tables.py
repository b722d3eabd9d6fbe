"""Writes rows of results, in which users' text must stay text."""

import csv
import io
import json
import numbers
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..core.atomic import write_bytes
from ..core.errors import escape
from ..core.log import log

Row = Sequence[Any]


def write_predictions(header: Row, rows: Iterable[Row], output: str | None) -> None:
    """To standard output as tab-separated lines, or into a file in the form that its name asks for."""
    if output is None:
        for row in rows:
            print(_line(row), flush=True)
        return
    path = Path(output).expanduser()
    if path.suffix.lower() == ".csv":
        write_csv(path, [header, *rows])
    elif path.suffix.lower() in (".json", ".jsonl"):
        lines = [json.dumps(dict(zip(header, row, strict=True))) for row in rows]
        text = "[\n" + ",\n".join(lines) + "\n]" if path.suffix.lower() == ".json" else "\n".join(lines)
        write_bytes(path, f"{text}\n".encode())
    else:
        write_bytes(path, "".join(f"{_line(row)}\n" for row in rows).encode())
    log.info(f"Wrote {path}")


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    content = io.StringIO()
    csv.writer(content).writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell for cell in row]
        for row in rows
    )
    write_bytes(path, content.getvalue().encode(errors="backslashreplace"))


def aligned(rows: Sequence[Row]) -> list[str]:
    """The lines of a table for a terminal, with columns of numbers set right and all others left."""
    columns = []
    for cells in zip(*rows, strict=True):
        texts = [f"{cell:,}" if isinstance(cell, numbers.Integral) else escape(str(cell)) for cell in cells]
        width = max(map(_display_width, texts))
        is_numeric = isinstance(cells[-1], numbers.Number)
        gaps = [" " * (width - _display_width(text)) for text in texts]
        columns.append([gap + text if is_numeric else text + gap for text, gap in zip(texts, gaps, strict=True)])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _display_width(text: str) -> int:
    """A terminal gives East Asian characters two cells, and combining marks none."""
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


def _line(row: Row) -> str:
    return "\t".join(escape(str(cell)) for cell in row)

"""Writes rows of results, in which users' text must stay text."""

import csv
import io
import json
import numbers
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..core.atomic import check_outputs, write_text
from ..core.console import print_result
from ..core.errors import UserError
from ..core.log import log
from ..core.text import escape_formula, printable

Row = Sequence[Any]
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")


def write_predictions(header: Row, rows: Iterable[Row], output: str | None) -> None:
    """To standard output as tab-separated lines, or into a file in the format that its suffix asks for."""
    if output is None:
        for row in rows:
            print_result(_tab_separated(row))
        return
    path = Path(output).expanduser()
    check_outputs(path)  # before `rows` does the work
    suffix = path.suffix.lower()
    if suffix not in (*TABLE_SUFFIXES, ".txt", ""):
        raise UserError(f"--output={output} must end in {', '.join(TABLE_SUFFIXES)} or .txt.")
    if suffix == ".csv":
        write_csv(path, [header, *rows])
    elif suffix in (".json", ".jsonl"):
        objects = [json.dumps(dict(zip(header, row, strict=True))) for row in rows]
        text = "[\n" + ",\n".join(objects) + "\n]" if suffix == ".json" else "\n".join(objects)
        write_text(path, f"{text}\n")
    else:
        write_text(path, "".join(f"{_tab_separated(row)}\n" for row in rows))
    log.info(f"Wrote {path}")


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    write_text(path, csv_text(rows))


def csv_text(rows: Iterable[Row]) -> str:
    content = io.StringIO()
    csv.writer(content).writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return content.getvalue()


def aligned(rows: Sequence[Row]) -> list[str]:
    """The lines of a table for a terminal, with columns of numbers set right and all others left."""
    columns = []
    for cells in zip(*rows, strict=True):
        texts = [f"{cell:,}" if isinstance(cell, numbers.Integral) else printable(str(cell)) for cell in cells]
        width = max(map(_display_width, texts))
        is_numeric = isinstance(cells[-1], numbers.Number)
        gaps = [" " * (width - _display_width(text)) for text in texts]
        columns.append([gap + text if is_numeric else text + gap for text, gap in zip(texts, gaps, strict=True)])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _display_width(text: str) -> int:
    """A terminal gives East Asian characters two cells, and combining marks none."""
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


def _tab_separated(row: Row) -> str:
    return "\t".join(printable(str(cell)) for cell in row)

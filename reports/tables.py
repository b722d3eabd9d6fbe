"""Writes rows of results, in which users' text must stay text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..core.atomic import write_bytes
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


def _line(row: Row) -> str:
    """Tabs, line breaks and terminal codes in a cell are spelt out, as are a file name's bytes that are no text."""
    return "\t".join(
        re.sub("[\0-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], str(cell)) for cell in row
    )

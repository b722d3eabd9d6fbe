"""Errors by page, worst first: a page whose ground truth is wrong stands out."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein

from ..core.log import log
from ..data.pages.training_pages import PageLine
from .line_errors import Reading, shared_folder
from .tables import write_csv

WORST_PAGES = 5  # in the results; the file has all


def report_pages(readings: Sequence[Reading], stem: Path) -> dict[str, Any]:
    """Writes a row for each page, and returns the worst for the results. Lines that are not from pages give nothing."""
    pages = collections.defaultdict(list)
    for reading in readings:
        if isinstance(reading.line, PageLine):
            pages[str(reading.line.page.file)].append(reading)
    if not pages:
        return {}
    rows = sorted((_row(page, of_page) for page, of_page in pages.items()), key=lambda row: -row["cer"])
    path = Path(f"{stem}-pages.csv")
    folder = shared_folder(pages)
    cells = [list((row | {"page": row["page"].removeprefix(folder)}).values()) for row in rows]
    write_csv(path, [list(rows[0]), *cells])
    log.info(f"Wrote {path}")
    return {"worst_pages": [{"page": row["page"], "cer": row["cer"]} for row in rows[:WORST_PAGES]]}


def _row(page: str, readings: Sequence[Reading]) -> dict[str, Any]:
    errors = [Levenshtein.distance(reading.true, reading.read) for reading in readings]
    characters = sum(len(reading.true) for reading in readings)
    worst = readings[errors.index(max(errors))]
    return {
        "page": page,
        "cer": round(sum(errors) / max(characters, 1), 4),
        "errors": sum(errors),
        "characters": characters,
        "lines": len(readings),
        "worst_line": worst.line.name.removeprefix(f"{page}#"),
        "true": worst.true,
        "read": worst.read,
    }

"""A run's `examples.csv`: what it trains on and what it holds out, decided once and then kept."""

import csv
import itertools
from collections.abc import Sequence
from pathlib import Path

from ..core.atomic import write_text
from ..core.errors import UserError
from ..core.log import log
from ..core.text import unescape_formula
from ..data.corpus import Corpus
from ..data.examples import Row, rows_fingerprint
from ..data.splits import Assignment
from ..reports.tables import csv_text

COLUMNS = ("file", "label", "split", "group", "item", "frames", "digest")


def write_list(path: Path, corpus: Corpus, assignment: Assignment) -> None:
    """A list that says something else may hold someone's edits, so it is renamed and not replaced."""
    columns = [
        name for name in COLUMNS if name not in ("item", "frames") or any(getattr(row, name) for row, _ in assignment)
    ]
    rows = ([corpus.file_of(row), *(getattr(row, name) for name in columns[1:])] for row, _ in assignment)
    text = csv_text(itertools.chain([columns], rows))
    if path.is_file():
        if path.read_bytes() == text.encode():
            return
        names = (path.with_name(f"examples.{number}.csv") for number in itertools.count(1))
        log.info(f"The earlier {path.name} is now {path.rename(next(name for name in names if not name.exists()))}")
    write_text(path, text)


def read_list(path: Path, fingerprint: str) -> list[Row] | None:
    """The rows, if the file is there. Their files are as it spells them."""
    if not path.is_file():
        return None
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells = ([unescape_formula(row.get(name) or "") for name in COLUMNS] for row in csv.DictReader(file))
            rows = [Row(Path(name), *rest) for name, *rest in cells]
    except (UnicodeError, csv.Error):
        rows = []
    if rows_fingerprint(rows) != fingerprint:
        raise UserError(
            f"{path} has been changed since the run began, and a run keeps its examples. To train on the changed "
            f"list, give a new --run_dir and --labels={path} . To go on with this run, move the file away."
        )
    return rows


def find_stored(stored: Sequence[Row], corpus: Corpus) -> Assignment:
    """Those of the stored rows that the data has, in their order. Files are known by their content."""

    def marks(row: Row) -> list[object]:
        """Among copies of a file, the one with the same label and name comes first."""
        return [(row.content, row.label, row.file.name), (row.content, row.label), row.content]

    indexes = {mark: index for index, row in enumerate(corpus.rows) for mark in marks(row)}
    assignment = []
    for row in stored:
        if found := [indexes[mark] for mark in marks(row) if mark in indexes]:
            own = corpus.rows[found[0]]
            assignment.append((row._replace(file=own.file, label=own.label), corpus.items[found[0]]))
    return assignment


def describe_change(stored: Sequence[Row], corpus: Corpus) -> str:
    """How the data differs from what a run stored, in words."""
    before, now = ({row.content: row for row in rows} for rows in (stored, corpus.rows))
    changes = {
        "new": [corpus.name_of(row) for content, row in now.items() if content not in before],
        "missing or changed": [row.file.as_posix() for content, row in before.items() if content not in now],
        "with another label": [
            corpus.name_of(row) for content, row in now.items() if before.get(content, row).label != row.label
        ],
    }
    said = [f"{len(names):,} {what}, such as {names[0]}" for what, names in changes.items() if names]
    return "; ".join(said) or "its parts, groups or copies differ"

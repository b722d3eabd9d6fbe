"""Lays out what `--dry_run` says about the data."""

import collections
from collections.abc import Sequence

from ..data.corpus import Corpus
from ..data.examples import SPLITS, Row
from ..data.files import natural_key
from ..data.splits import from_each_class
from ..reports.tables import aligned
from ..tasks.task import DataSummary

MAX_CLASS_ROWS = 100


def format_summary(corpus: Corpus, rows: Sequence[Row], summary: DataSummary) -> str:
    """Up to three tables, with empty lines around them. Unless the task has chosen examples, they are of the rows."""
    shown = from_each_class(rows, lambda row: row.label if corpus.has_classes else "", 5)
    examples = summary.examples or [(corpus.name_of(row), row.label) for row in shown if row.label]
    tables = [
        _class_table(rows) if corpus.has_classes else [],
        aligned([[name, _range(*bounds)] for name, bounds in summary.ranges.items()]),
        aligned([("Input", "Read as"), *examples]) if examples else [],
    ]
    return "".join("\n" + "\n".join(lines) + "\n" for lines in tables if lines)


def _class_table(examples: Sequence[Row]) -> list[str]:
    counts = collections.Counter((row.label, row.split) for row in examples)
    names = sorted({name for name, _ in counts}, key=lambda name: (natural_key(name), name))
    rows = [[name, *(counts[name, split] for split in SPLITS)] for name in names[:MAX_CLASS_ROWS]]
    if rest := names[MAX_CLASS_ROWS:]:
        rows.append([f"({len(rest):,} more)", *(sum(counts[name, split] for name in rest) for split in SPLITS)])
    return aligned([["Class", *SPLITS], *rows])


def _range(minimum: float, maximum: float) -> str:
    return _number(minimum) if minimum == maximum else f"{_number(minimum)} to {_number(maximum)}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

"""Lays out what `--dry_run` says about the data."""

import collections
from collections.abc import Sequence

from ..data.examples import SPLITS, Row
from ..data.files import natural_key
from ..reports.tables import aligned
from ..tasks.task import DataSummary

MAX_CLASS_ROWS = 100


def format_summary(with_classes: Sequence[Row], summary: DataSummary) -> str:
    """Up to three tables, with empty lines around them. `with_classes` is empty where the labels are no classes."""
    ranges = [[name, _range(*bounds)] for name, bounds in summary.ranges.items()]
    tables = [
        _class_table(with_classes),
        aligned(ranges),
        aligned([("Input", "Read as"), *summary.examples]) if summary.examples else [],
    ]
    return "".join("\n" + "\n".join(lines) + "\n" for lines in tables if lines)


def _class_table(examples: Sequence[Row]) -> list[str]:
    counts = collections.Counter((row.label, row.split) for row in examples)
    names = sorted({name for name, _ in counts}, key=lambda name: (natural_key(name), name))
    rows = [[name, *(counts[name, split] for split in SPLITS)] for name in names[:MAX_CLASS_ROWS]]
    if rest := names[MAX_CLASS_ROWS:]:
        rows.append([f"({len(rest):,} more)", *(sum(counts[name, split] for name in rest) for split in SPLITS)])
    return aligned([["Class", *SPLITS], *rows]) if rows else []


def _range(minimum: float, maximum: float) -> str:
    return _number(minimum) if minimum == maximum else f"{_number(minimum)} to {_number(maximum)}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

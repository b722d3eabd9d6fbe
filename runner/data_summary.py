"""Lays out what `--dry_run` says about the data."""

import itertools
from collections.abc import Mapping

from ..data.files import natural_key
from ..reports.tables import Row, aligned
from ..tasks.task import DataSummary

MAX_CLASS_ROWS = 100


def format_summary(summary: DataSummary) -> str:
    """Up to three tables, with empty lines around them."""
    ranges = [[name, _range(*bounds)] for name, bounds in summary.ranges.items()]
    tables = [
        _class_table(summary.class_counts),
        aligned(ranges),
        aligned([("Input", "Read as"), *summary.examples]) if summary.examples else [],
    ]
    return "".join("\n" + "\n".join(lines) + "\n" for lines in tables if lines)


def _class_table(counts: Mapping[str, Mapping[str, int]]) -> list[str]:
    names = sorted(set(itertools.chain(*counts.values())), key=lambda name: (natural_key(name), name))
    if not names:
        return []
    rows: list[Row] = [[name, *(split.get(name, 0) for split in counts.values())] for name in names[:MAX_CLASS_ROWS]]
    if rest := names[MAX_CLASS_ROWS:]:
        totals = [sum(split.get(name, 0) for name in rest) for split in counts.values()]
        rows.append([f"({len(rest):,} more)", *totals])
    return aligned([["Class", *counts], *rows])


def _range(minimum: float, maximum: float) -> str:
    return _number(minimum) if minimum == maximum else f"{_number(minimum)} to {_number(maximum)}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

"""Precision and recall for each class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .tables import aligned

MAX_LOGGED_CLASSES = 40


@dataclass(frozen=True)
class ClassScore:
    precision: float | None  # None if the class was never predicted
    recall: float | None  # None if it has no images
    count: int


def class_scores(labels: np.ndarray, predictions: np.ndarray, names: Sequence[str]) -> dict[str, ClassScore]:
    """For each class that occurs or is predicted."""
    counts, predicted, hits = (
        np.bincount(indexes, minlength=len(names)).tolist()
        for indexes in (labels, predictions, labels[labels == predictions])
    )
    return {
        name: ClassScore(right / guesses if guesses else None, right / count if count else None, count)
        for name, count, guesses, right in zip(names, counts, predicted, hits, strict=True)
        if count or guesses
    }


def balanced_accuracy(scores: dict[str, ClassScore]) -> float:
    """The mean recall of the classes that have images."""
    return float(np.mean([score.recall for score in scores.values() if score.recall is not None]))


def format_scores(scores: dict[str, ClassScore]) -> list[str]:
    """A table for the log. Of many classes, it shows those with the lowest recall."""
    names = list(scores)
    heading = "Class"
    if len(names) > MAX_LOGGED_CLASSES:
        names = sorted(names, key=lambda name: (scores[name].recall is None, scores[name].recall))[:MAX_LOGGED_CLASSES]
        heading = f"The worst {len(names)} classes"
    shown = {name: scores[name] for name in names}
    rows = [[name, _percent(one.precision), _percent(one.recall), one.count] for name, one in shown.items()]
    return aligned([[heading, "precision", "recall", "count"], *rows])


def _percent(fraction: float | None) -> str:
    return f"{'-':>6}" if fraction is None else f"{fraction:6.1%}"

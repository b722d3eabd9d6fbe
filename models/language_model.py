"""A character n-gram model with interpolated Kneser-Ney smoothing (Chen and Goodman, 1998), for beam search.

Its symbols are a line reader's classes. The blank's number stands for the edge of a line, and the next number for any
character outside the alphabet. An n-gram is one integer, with its symbols as digits.
"""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_ORDER = 6
MAX_NGRAMS = 2_000_000  # 24 MB in a file; a text with more gets a lower order
DISCOUNT = 0.8
CACHED_PROBABILITIES = 4_000_000


class NGrams:
    """How likely each symbol is after a context.

    Args:
        ngrams: The distinct n-grams of the highest order, sorted. The lower orders follow from them.
    """

    def __init__(self, alphabet_size: int, order: int, ngrams: np.ndarray, counts: np.ndarray) -> None:
        self.edge = alphabet_size
        self.base = alphabet_size + 2
        if not 1 <= order <= _highest_order(self.base) or ngrams.ndim != 1 or ngrams.shape != counts.shape:
            raise ValueError(f"The language model is damaged: it has order {order}, and shape {ngrams.shape}.")
        self.order = order
        self.tables = {order: (ngrams, counts)}
        for length in range(order - 1, 0, -1):  # a shorter n-gram counts once for each symbol that was seen before it
            self.tables[length] = np.unique(self.tables[length + 1][0] % self.base**length, return_counts=True)
        self._after = functools.lru_cache(CACHED_PROBABILITIES // max(self.base, 100))(self._interpolate)

    @classmethod
    def count(cls, lines: Iterable[str], alphabet: str) -> Self:
        edge = len(alphabet)
        base = edge + 2
        order = _highest_order(base)
        margin = "\n" * order
        code_points = np.frombuffer((margin + margin.join(lines) + "\n").encode("utf-32-le"), np.uint32)
        symbol_of = np.full(0x110000, edge + 1, np.int32)
        symbol_of[[*map(ord, alphabet + "\n")]] = range(edge + 1)
        windows = np.lib.stride_tricks.sliding_window_view(symbol_of[code_points], order)
        keys = np.zeros(len(windows), np.int64)
        for column in windows.T:
            keys *= base
            keys += column
        keys = keys[(windows[:, -2:] != edge).any(axis=1)]  # a line ends once, however wide the margin
        ngrams, counts = np.unique(keys, return_counts=True)
        while len(ngrams) > MAX_NGRAMS:
            order -= 1
            keys %= base**order
            ngrams, counts = np.unique(keys, return_counts=True)
        return cls(edge, order, ngrams, counts.astype(np.int32))

    def after(self, prefix: str) -> np.ndarray:
        """Each symbol's probability after the start of a line, whose classes are given as `chr(class)`."""
        length = self.order - 1
        return self._after(prefix[max(len(prefix) - length, 0) :].rjust(length, chr(self.edge)))

    def _interpolate(self, context: str) -> np.ndarray:
        shorter = self._after(context[1:]) if context else np.full(self.base, 1 / self.base)
        ngrams, counts = self.tables[len(context) + 1]
        first = functools.reduce(lambda key, symbol: (key + ord(symbol)) * self.base, context, 0)
        start, end = ngrams.searchsorted([first, first + self.base])
        if start == end:
            return shorter
        probabilities = shorter * (DISCOUNT * (end - start))
        probabilities[ngrams[start:end] - first] += counts[start:end] - DISCOUNT
        return probabilities / counts[start:end].sum()


@dataclass(frozen=True)
class LanguageModel:
    """Adds `weight * log probability + bonus` to a text's score for each of its characters."""

    ngrams: NGrams
    weight: float
    bonus: float

    def to_arrays(self) -> dict[str, np.ndarray]:
        ngrams, counts = self.ngrams.tables[self.ngrams.order]
        numbers = {"order": self.ngrams.order, "weight": self.weight, "bonus": self.bonus}
        return {"ngrams": ngrams, "counts": counts} | {name: np.array(number) for name, number in numbers.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], alphabet_size: int) -> Self:
        ngrams = NGrams(alphabet_size, int(arrays["order"]), arrays["ngrams"], arrays["counts"])
        return cls(ngrams, float(arrays["weight"]), float(arrays["bonus"]))


def _highest_order(base: int) -> int:
    """With thousands of characters, fewer digits fit in an int64."""
    return min(MAX_ORDER, int(62 / math.log2(base)))

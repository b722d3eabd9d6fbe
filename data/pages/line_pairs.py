"""Pairs the lines that were typed for a page with those that were found on it, in the order of both.

A typed line may be several found ones of one row, as in a table. A pair is the list of those, and is empty for a typed
line that has none.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from ..text.direction import prevailing_direction
from .baselines import Baseline, usual_size
from .reading_order import gaps_in_rows, joined, reading_order

Pair = list[int]
Costs = Callable[[list[Pair]], np.ndarray]  # (pairs, typed lines), from 0 for a perfect fit to 1 for none
# Whether a typist went down the columns or along the rows is tried out, by joining gaps of up to so many sizes.
WIDEST_GAPS = (0, 2, 5, 12, 1000)
MAX_PIECES = 6
SLACK = 12  # characters are added to both lengths, since those of short lines say little
UNPAIRED_COST = 0.45  # of a typed line, or of a found one of the usual length
OUT_OF_ORDER_COST = 0.3  # a line that fits as well as this may have been typed anywhere, as notes in the margin are


def pair_by_length(lines: Sequence[Baseline], texts: Sequence[str]) -> list[Pair]:
    """Before anything can be read, a long text goes with a long line."""
    usual = usual_size(lines)
    characters = np.array([len(text) + SLACK for text in texts])

    def costs(pairs: list[Pair]) -> np.ndarray:
        wholes = [joined([lines[index] for index in pair]) for pair in pairs]
        lengths = np.array([max(line.length, 1) / max(line.size / 1.3, usual) for line in wholes]) + 0.4 * SLACK
        ratios = np.divide.outer(lengths / _typical(lengths), characters / _typical(characters))
        return np.minimum(0.9 * np.abs(np.log(ratios)), 1)

    return _best_alignment(lines, texts, costs)


def pair_by_text(
    lines: Sequence[Baseline], texts: Sequence[str], readings: Sequence[str]
) -> tuple[list[Pair], list[float]]:
    """Takes what a model reads in each line. Also gives the share of each typed line that differs from its pair."""

    def costs(pairs: list[Pair]) -> np.ndarray:
        read = [" ".join(readings[index] for index in pair) for pair in pairs]
        return cdist(read, texts, scorer=Levenshtein.normalized_distance)

    pairs = _best_alignment(lines, texts, costs)
    misfits = costs(pairs).diagonal().copy()
    singles = costs([[index] for index in range(len(lines))])
    for index, typed in sorted(np.argwhere(singles <= OUT_OF_ORDER_COST).tolist(), key=lambda at: singles[*at]):
        holders = [other for other, pair in enumerate(pairs) if index in pair]
        if min(misfits[[typed, *holders]]) > 2 * OUT_OF_ORDER_COST:
            for other in holders:
                pairs[other], misfits[other] = [], 1
            pairs[typed], misfits[typed] = [index], singles[index, typed]
    return pairs, misfits.tolist()


def _typical(lengths: np.ndarray) -> float:
    """The mean by the amount of writing. It is much the same for a part of a page, and with or without scraps."""
    return float(np.average(lengths, weights=lengths))


def _best_alignment(lines: Sequence[Baseline], texts: Sequence[str], costs: Costs) -> list[Pair]:
    if not lines or not texts:
        return [[] for _ in texts]
    right_to_left = prevailing_direction(texts) == "rtl"
    gaps = gaps_in_rows(lines).T if right_to_left else gaps_in_rows(lines)
    lengths = np.array([max(line.length, 1) for line in lines])
    unpaired = UNPAIRED_COST * np.minimum(lengths / _typical(lengths) + 0.1, 1)
    alignments = (_align(order, gaps, unpaired, costs) for order in _orders(lines, gaps, right_to_left))
    return min(alignments, key=lambda alignment: round(alignment[0], 6))[1]


def _orders(lines: Sequence[Baseline], gaps: np.ndarray, right_to_left: bool) -> Iterator[list[Pair]]:
    """The ways in which the page may have been gone through, beginning with the order that its lines are given in."""
    seen = [[[index] for index in range(len(lines))]]
    yield seen[0]
    nearest = gaps.argmin(axis=1)
    for widest in WIDEST_GAPS:
        following = {
            index: other
            for index, other in enumerate(nearest.tolist())
            if gaps[index, other] < widest and gaps[:, other].argmin() == index
        }
        rows = [[index] for index in sorted(set(range(len(lines))) - set(following.values()))]
        for row in rows:
            while row[-1] in following:
                row.append(following[row[-1]])
        wholes = [joined([lines[index] for index in row]) for row in rows]
        if (order := [rows[index] for index in reading_order(wholes, right_to_left)]) not in seen:
            seen.append(order)
            yield order


def _align(order: list[Pair], gaps: np.ndarray, unpaired: np.ndarray, costs: Costs) -> tuple[float, list[Pair]]:
    """The cheapest way to pair both in their order, as an edit distance finds it. Neighbours in a row may be joined."""
    spans = []
    for end in range(1, len(order) + 1):
        for start in range(end - 1, max(end - MAX_PIECES, 0) - 1, -1):
            spans.append((start, end))
            if np.isinf(gaps[order[start - 1][-1], order[start][0]]):
                break
    pairs = [[index for row in order[start:end] for index in row] for start, end in spans]
    prices = costs(pairs)
    skipped = UNPAIRED_COST * np.arange(prices.shape[1] + 1)
    totals = np.full((len(order) + 1, len(skipped)), np.inf)  # by how many of each have been used
    totals[0] = skipped
    for (start, end), price in zip(spans, prices, strict=True):
        best = np.minimum(totals[end], totals[end - 1] + unpaired[order[end - 1]].sum())
        best[1:] = np.minimum(best[1:], totals[start, :-1] + price)
        totals[end] = np.minimum.accumulate(best - skipped) + skipped

    chosen: list[Pair] = [[] for _ in skipped[1:]]
    ends = np.array([end for _, end in spans])
    used, typed = len(order), len(chosen)
    while used and typed:
        ways: list[tuple[float, int, int, Pair]] = [(totals[used, typed - 1] + UNPAIRED_COST, used, typed - 1, [])]
        ways += [(totals[used - 1, typed] + unpaired[order[used - 1]].sum(), used - 1, typed, [])]
        for at in np.flatnonzero(ends == used):
            ways += [(totals[spans[at][0], typed - 1] + prices[at, typed - 1], spans[at][0], typed - 1, pairs[at])]
        _, used, typed, pair = min(ways)
        if pair:
            chosen[typed] = pair
    return float(totals[-1, -1]), chosen

"""The order in which a page's lines are read, and which of them stand in one row or block."""

from collections.abc import Sequence

import numpy as np

from .baselines import Baseline

# In units of the writing's size.
OVERLAP = 0.7  # by how much a line may reach into the next column
SAME_ROW = 0.6
MAX_BLOCK_PITCH = 3.5


def reading_order(lines: Sequence[Baseline], right_to_left: bool = False) -> list[int]:
    """The lines' indexes, by the two rules of Breuel (2003), which need no columns to be found.

    A line comes before those below it. It also comes before those further along, in another column or on the facing
    page, unless a line at a height between the two spans them both, as a heading over two columns does.
    """
    if not lines:
        return []
    starts, ends, heights = _upright(lines, right_to_left)
    downwards = np.argsort(heights, kind="stable")
    starts, ends = starts[downwards], ends[downwards]
    precedes = np.zeros((len(lines), len(lines)), bool)
    for line in range(len(lines)):
        reach = np.where(starts < ends[line], ends, -np.inf)
        spanned = np.concatenate([np.maximum.accumulate(reach[line::-1])[:0:-1], np.maximum.accumulate(reach[line:])])
        is_below = (np.arange(len(lines)) > line) & (starts < ends[line]) & (ends > starts[line])
        precedes[line] = is_below | (starts >= spanned)
    waiting = precedes.sum(axis=0, dtype=float)
    order = []
    for _ in lines:
        line = int(waiting.argmin())  # the topmost that waits for none, or in a circle for the fewest
        waiting -= precedes[line]
        waiting[line] = np.inf
        order.append(int(downwards[line]))
    return order


def _upright(lines: Sequence[Baseline], right_to_left: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where the lines start and end in the direction of reading, and how far down they are, without the page's skew."""
    tips = np.array([line.points[[0, -1]] for line in lines]) @ [1, 1j]
    along = np.sum(tips[:, 1] - tips[:, 0])
    tips = tips * np.exp(-1j * np.angle(along))
    starts, ends = np.sort(-tips.real if right_to_left else tips.real, axis=1).T
    inset = np.minimum([OVERLAP * line.size for line in lines], (ends - starts) / 3)
    return starts + inset, ends - inset + 1e-6, tips.imag.mean(axis=1)


def blocks_of(lines: Sequence[Baseline]) -> list[range]:
    """Divides lines in reading order where one does not stand close below the last."""

    def follows(above: Baseline, line: Baseline) -> bool:
        drop = line.points[:, 1].mean() - above.points[:, 1].mean()
        return line.left < above.right and above.left < line.right and 0 < drop < MAX_BLOCK_PITCH * line.size

    starts = [index for index, line in enumerate(lines) if not index or not follows(lines[index - 1], line)]
    return [range(start, end) for start, end in zip(starts, [*starts[1:], len(lines)], strict=False)]


def gaps_in_rows(lines: Sequence[Baseline]) -> np.ndarray:
    """[i, j] is how many sizes to the right of line i line j starts, or infinite if they are not in one row."""
    tips = np.array([line.points[[0, -1]] for line in lines]).reshape(-1, 2, 2) @ [1, 1j]
    tips = tips * np.exp(-1j * np.angle(np.sum(tips[:, 1] - tips[:, 0])))
    sizes = np.array([line.size for line in lines])
    steps = (tips[None, :, 0] - tips[:, None, 1]) / np.maximum.outer(sizes, sizes)
    is_further = np.less.outer(tips[:, 0].real, tips[:, 0].real) & (steps.real > -OVERLAP)
    return np.where(is_further & (np.abs(steps.imag) < SAME_ROW), steps.real.clip(0), np.inf)


def joined(pieces: Sequence[Baseline]) -> Baseline:
    """The pieces of one row as a line."""
    points = np.vstack([piece.points for piece in pieces])
    lengths = [piece.length for piece in pieces]
    size, by_hand = np.average([(piece.size, piece.by_hand) for piece in pieces], axis=0, weights=lengths)
    return Baseline(points[np.argsort(points[:, 0], kind="stable")], float(size), float(by_hand))

"""Finds near-copies: the same picture saved again or scaled, a stack's slices, and clips that share frames.

Each picture or frame becomes a short vector of unit length. Two are near if their distance is tiny, or if it is small
beside the distance to their other neighbours. That tells a stack's slices from handwritten digits, which are all alike.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

# Vectors are whole numbers of this length, so that their products are exact and every machine finds the same copies.
UNIT = 2048
SAME = 0.04  # the distance within which two are near whatever their neighbours
NEIGHBOURS = 24
# The same, as a share of the distance to that many neighbours. It is larger for three or more pictures in a row.
RATIO = 0.28
RATIO_IN_SEQUENCE = 0.7
NEAREST = 3  # links that a vector may have in a block
BLOCK = 1024  # vectors that are all compared with each other
TREES = 4  # ways of dividing more than that into blocks

Views = tuple[np.ndarray, np.ndarray]  # some pictures' or frames' values, as (count, width), and their mirror images'


@dataclass(frozen=True)
class Signatures:
    """
    Attributes:
        vectors: (count, 2, width): the part that a mirror image shares, and the part that it has negated.
        owners: The example that each vector is of. A clip has one for each frame, and a blank picture none.
        limit: The greatest distance at which two may be near.
    """

    vectors: np.ndarray
    owners: np.ndarray
    limit: float

    @classmethod
    def of_clips(cls, clips: Iterable[Views], limit: float) -> "Signatures":
        vectors = list(map(_unit_vectors, clips))
        owners = np.repeat(np.arange(len(vectors)), list(map(len, vectors)))
        return cls(np.concatenate(vectors), owners, limit)._without_blanks()

    @classmethod
    def of_pictures(cls, batches: Iterable[Views], limit: float) -> "Signatures":
        vectors = np.concatenate(list(map(_unit_vectors, batches)))
        return cls(vectors, np.arange(len(vectors)), limit)._without_blanks()

    def _without_blanks(self) -> "Signatures":
        kept = self.vectors.any(axis=(1, 2))
        return Signatures(self.vectors[kept], self.owners[kept], self.limit)


def _unit_vectors(views: Views) -> np.ndarray:
    own, mirrored = views
    parts = np.stack([own + mirrored, own - mirrored], axis=1)
    lengths = np.sqrt(np.square(parts).sum(axis=(1, 2), keepdims=True))
    return np.rint(parts * (UNIT / np.where(lengths > 0, lengths, 1))).astype(np.int16)


def thumbnails(pictures: np.ndarray, height: int, width: int) -> np.ndarray:
    """Pictures of one size as (count, height, width) of grey values, less their mean. A blank one is all zeros."""
    grey = np.nan_to_num(pictures.sum(axis=3, dtype=np.float32) if pictures.ndim == 4 else pictures.astype(np.float32))
    small = grey
    for side in (width, height):  # a row at a time, so that no picture runs into the next
        rows = Image.fromarray(small.reshape(-1, small.shape[2]))
        narrow = np.asarray(rows.resize((side, rows.height), Image.Resampling.BILINEAR))
        small = narrow.reshape(len(grey), -1, side).transpose(0, 2, 1)
    return (small - small.mean(axis=(1, 2), keepdims=True)) * (np.ptp(grey, axis=(1, 2), keepdims=True) > 0)


def halves(pictures: np.ndarray) -> Views:
    """The left half of each picture, and that of its mirror image, as (count, width)."""
    middle = pictures.shape[2] // 2
    size = pictures.shape[1] * middle
    return pictures[:, :, :middle].reshape(-1, size), pictures[:, :, ::-1][:, :, :middle].reshape(-1, size)


def with_frame_differences(frames: np.ndarray, mirrored: np.ndarray, lag: int) -> Views:
    """Each frame beside its change over `lag` frames, at equal weight. Clips of one scene share only the first."""
    both = np.stack([frames, mirrored])
    parts = np.stack([both[:, :-lag], both[:, lag:] - both[:, :-lag]], axis=2)  # (2, time, 2, width)
    lengths = np.sqrt(np.square(parts).sum(axis=(0, 3), keepdims=True))
    scaled = parts / np.where(lengths > 0, lengths, 1) * (lengths[:, :, 1:] > 0)
    own, other = scaled.reshape(2, -1, 2 * frames.shape[1])
    return own, other


def near_copies(signatures: Signatures) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of examples, as (count, 2), and their distances.

    Two clips are near if they have the very same frame, or if half the frames of one are near frames of the other.
    """
    owners = signatures.owners
    found = [_near_pairs(signatures, block) for block in _candidate_blocks(signatures.vectors[:, 0]) if len(block) > 1]
    if not found:
        return np.zeros((0, 2), int), np.zeros(0)
    starts, ends, distances = map(np.concatenate, zip(*found, strict=True))
    # Each vector has one vote for each other example: its least distance.
    order = np.argsort(distances, kind="stable")
    votes, first = np.unique(np.column_stack([starts, owners[ends]])[order], axis=0, return_index=True)
    pairs, pair_of = np.unique(np.column_stack([owners[votes[:, 0]], votes[:, 1]]), axis=0, return_inverse=True)
    pair_of, distances = pair_of.ravel(), distances[order][first]
    counts = np.bincount(pair_of, minlength=len(pairs))
    is_exact = np.bincount(pair_of, distances == 0, len(pairs)) > 0
    is_near = is_exact | (2 * counts >= np.bincount(owners)[pairs[:, 0]])
    means = np.bincount(pair_of, distances, len(pairs)) / np.maximum(counts, 1)
    return pairs[is_near], np.where(is_exact, 0, means)[is_near]


def _candidate_blocks(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """The vectors in their order, and then halved again and again along random directions. Near ones seldom part."""
    rng = np.random.RandomState(0)  # NumPy never changes this generator's numbers
    indexes = np.arange(len(vectors))
    yield from (indexes[start : start + BLOCK] for start in range(0, len(vectors), BLOCK - 1))
    pending = [indexes] * TREES if len(vectors) > BLOCK else []
    while pending:
        block = pending.pop()
        if len(block) <= BLOCK:
            yield block
        else:
            heights = vectors[block].astype(np.float32) @ rng.choice(np.array([-1, 1], np.float32), vectors.shape[1])
            pending += np.array_split(block[np.argsort(heights, kind="stable")], 2)


def _near_pairs(signatures: Signatures, block: np.ndarray) -> Sequence[np.ndarray]:
    """The vectors at the start and the end of each link within a block, and its length."""
    shared, negated = signatures.vectors[block].astype(np.float32).transpose(1, 0, 2)
    products = shared @ shared.T + np.abs(negated @ negated.T)
    norms = products.diagonal().copy()
    distances = np.sqrt(norms[:, None] + norms - 2 * products) / UNIT
    rank = min(NEIGHBOURS, len(block) // 2)
    reach = np.partition(distances, rank, axis=1)[:, rank]
    owners = signatures.owners[block]
    distances[owners[:, None] == owners] = np.inf

    def are_near(starts: np.ndarray, ends: np.ndarray, ratio: float) -> np.ndarray:
        greatest = (ratio * np.minimum(reach[starts], reach[ends])).clip(min(SAME, signatures.limit), signatures.limit)
        return distances[starts, ends] <= greatest

    starts = np.arange(len(block))
    follows = are_near(starts[:-1], starts[1:], RATIO_IN_SEQUENCE) & (np.diff(block) == 1)
    in_sequence = np.flatnonzero(follows & (np.convolve(follows, [1, 1, 1])[1:-1] > 1))  # two alone may be chance
    links = [(block[in_sequence], block[in_sequence + 1], distances[in_sequence, in_sequence + 1])]
    for _ in range(NEAREST):
        ends = distances.argmin(axis=1)
        near = are_near(starts, ends, RATIO)
        links.append((block[near], block[ends[near]], distances[starts, ends][near]))
        distances[starts, ends] = np.inf
    return [np.concatenate(column) for column in zip(*links, strict=True)]

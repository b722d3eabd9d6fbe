"""The first draws of many of NumPy's generators at once. Making each one would take longer than loading a small image.

The constants and steps are those of `np.random.SeedSequence` and `np.random.PCG64`, which NumPy keeps fixed.
"""

import itertools
from collections.abc import Callable

import numpy as np

PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


def first_draws(seeds: np.ndarray, count: int) -> np.ndarray:
    """(generators, count) numbers from 0 to 1: the first 32-bit words of `default_rng(row)` for each row of four."""
    hash_word = _hasher(0x43B0D7E5, 0x931E8875)
    pool = [hash_word(column) for column in seeds.astype(np.uint32).T]
    for source, target in itertools.permutations(range(4), 2):
        mixed = np.uint32(0xCA01F9DD) * pool[target] - np.uint32(0x4973F715) * hash_word(pool[source])
        pool[target] = mixed ^ (mixed >> 16)
    words = np.stack(list(map(_hasher(0x8B51F9DD, 0x58F38DED), pool + pool)), axis=1)
    high, low, stream_high, stream_low = words.view(np.uint64).astype(object).T  # Python's integers hold 128 bits
    increment = (stream_high << 64 | stream_low) << 1 | 1
    state = (increment + (high << 64 | low)) * PCG_MULTIPLIER + increment
    outputs = []
    for _ in range(0, count, 2):
        state = (state * PCG_MULTIPLIER + increment) % 2**128
        folded = (state >> 64 ^ state) % 2**64
        outputs.append((folded << 64 | folded) >> (state >> 122) & 2**64 - 1)  # rotated by the state's top bits
    return np.stack(outputs, axis=1).astype(np.uint64).view(np.uint32)[:, :count] / 2**32


def _hasher(constant: int, multiplier: int) -> Callable[[np.ndarray], np.ndarray]:
    """Its constant moves on with each call."""

    def hash_word(words: np.ndarray) -> np.ndarray:
        nonlocal constant
        before, constant = constant, constant * multiplier % 2**32
        hashed = (words ^ np.uint32(before)) * np.uint32(constant)
        return hashed ^ (hashed >> 16)

    return hash_word

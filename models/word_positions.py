"""Where the words of a line stand, by the frames at which CTC gives their characters."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein


class Word(NamedTuple):
    """`start` and `end` are fractions of the line's width, from the left."""

    text: str
    visual: str  # its characters as they stand from left to right
    start: float
    end: float
    confidence: float  # of its most doubtful character


class Transcription(NamedTuple):
    text: str
    confidence: float
    words: Sequence[Word] = ()  # in the order of the text


def place_words(probabilities: np.ndarray, label: Sequence[int], alphabet: str, text: str) -> list[Word]:
    """Takes a line's (frames, classes) probabilities, the classes that were read from left to right, and their text."""
    if not text.strip():
        return []
    visual = "".join(alphabet[index] for index in label)
    frames = _frames_of(probabilities, label)
    certainty = probabilities[frames.round().astype(int), label]
    # A character shows in one frame, somewhere within its width.
    reach = float(np.median(np.diff(frames))) if len(frames) > 1 else len(probabilities)
    around = np.concatenate([[-0.5], frames, [len(probabilities) - 0.5]])
    placed = []
    for match in re.finditer(r"\S+", visual):
        first, after = match.span()
        start = max(frames[first] - 0.8 * reach, around[first]) + 0.5
        end = min(frames[after - 1] + reach, around[after + 1]) + 0.5
        sureness = float(certainty[first:after].min())
        placed.append(Word("", match[0], start / len(probabilities), end / len(probabilities), sureness))
    return _in_text_order(placed, text.split())


def _frames_of(probabilities: np.ndarray, label: Sequence[int]) -> np.ndarray:
    """A beam search may read other characters than the likeliest path. Those lie between their neighbours."""
    best = probabilities.argmax(axis=1)
    onsets = np.flatnonzero((best != probabilities.shape[1] - 1) & (np.diff(best, prepend=-1) != 0))
    known = {-1: 0, len(label): len(best) - 1}
    for edit in Levenshtein.opcodes(list(label), best[onsets].tolist()):
        known |= zip(range(edit.src_start, edit.src_end), onsets[edit.dest_start : edit.dest_end], strict=False)
    return np.interp(range(len(label)), *np.array(sorted(known.items())).T)


def _in_text_order(placed: list[Word], texts: Sequence[str]) -> list[Word]:
    """In right-to-left text, each word takes the place that has its characters, and of several the next one along."""
    if [word.visual for word in placed] == list(texts):
        return [word._replace(text=word.visual) for word in placed]
    left = dict(enumerate(placed))
    words = []
    last = len(placed) if Levenshtein.distance(placed[-1].visual[::-1], texts[0]) < len(texts[0]) / 2 else -1
    for text in texts[: len(placed)]:
        fits = {
            at: (Levenshtein.distance(sorted(one.visual), sorted(text)), abs(at - last)) for at, one in left.items()
        }
        last = min(fits, key=fits.__getitem__)
        words.append(left.pop(last)._replace(text=text))
    return words

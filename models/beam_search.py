"""Prefix beam search for CTC (Hannun et al., 2014), with or without a language model.

TensorFlow's decoder takes no language model, and keeps a node for every class after every prefix, which takes gigabytes
for thousands of classes. Here a prefix is a string of `chr(class)`, which is quick to extend and to look up.
"""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from .language_model import LanguageModel

DEFAULT_BEAM_WIDTH = 16  # with a language model
# A class, or a prefix, is dropped if it is this much less likely than the best one.
MIN_CLASS_RATIO = 1e-4
MIN_PREFIX_RATIO = 1e-5
# For each prefix, the scores of its paths that end in a blank and in its last class, relative to the best prefix.
Beam = dict[str, tuple[float, float]]


@dataclass(frozen=True, slots=True)
class Frame:
    """The probabilities of one frame that are worth trying."""

    blank: float
    classes: dict[str, float]  # the likeliest first


def prune(probabilities: np.ndarray, beam_width: int) -> list[Frame]:
    """One line's (frames, classes) probabilities, of which the last is the blank's, as `beam_search` takes them."""
    frames: list[Frame] = []
    for row, floor in zip(probabilities, probabilities.max(axis=1) * MIN_CLASS_RATIO, strict=True):
        likely = np.flatnonzero(row[:-1] >= floor)
        if len(likely) or not frames or frames[-1].classes:  # a second frame of nothing but the blank changes no rank
            likely = likely[np.argsort(-row[likely], kind="stable")[: 2 * beam_width]]
            frames.append(Frame(row.item(-1), {chr(index): row.item(index) for index in likely.tolist()}))
    return frames


def beam_search(frames: list[Frame], beam_width: int, language_model: LanguageModel | None = None) -> list[int]:
    """The label with the best score that the search finds."""
    scorer = _Scorer(language_model)
    beam: Beam = {"": (1.0, 0.0)}
    for frame in frames:
        beam = _advance(beam, frame, beam_width, scorer) or beam  # no prefix survives a frame of NaN
    best = max(beam, key=lambda prefix: sum(beam[prefix]) * scorer.of_end(prefix))
    return [ord(character) for character in best]


class _Scorer:
    """The factors by which a language model changes a prefix's score."""

    def __init__(self, language_model: LanguageModel | None) -> None:
        self.model = language_model
        self.maximum = 1.0 if language_model is None else math.exp(language_model.bonus)

    def of_next(self, prefix: str, character: str) -> float:
        if self.model is None:
            return 1.0
        return self.model.ngrams.after(prefix).item(ord(character)) ** self.model.weight * self.maximum

    def of_end(self, prefix: str) -> float:
        return 1.0 if self.model is None else self.of_next(prefix, chr(self.model.ngrams.edge))


def _advance(beam: Beam, frame: Frame, beam_width: int, scorer: _Scorer) -> Beam:
    def before(prefix: str, character: str) -> float:
        """The same class again makes a longer prefix only after a blank."""
        in_blank, in_class = beam[prefix]
        return in_blank if prefix.endswith(character) else in_blank + in_class

    # The prefixes in the beam stay, and each gains the paths that come to it from its parent.
    kept = []  # a heap of (score, prefix, in_blank, in_class)
    for prefix, (in_blank, in_class) in beam.items():
        in_blank = (in_blank + in_class) * frame.blank
        last = prefix[-1:]
        probability = frame.classes.get(last, 0.0)
        if probability and (parent := prefix[:-1]) in beam:
            in_class += before(parent, last) * scorer.of_next(parent, last)
        in_class *= probability
        kept.append((in_blank + in_class, prefix, in_blank, in_class))
    best = max(kept)[0]
    heapq.heapify(kept)

    for prefix, scores in beam.items():
        ceiling = sum(scores) * scorer.maximum
        for character, probability in frame.classes.items():
            floor = max(best * MIN_PREFIX_RATIO, kept[0][0] if len(kept) == beam_width else 0.0)
            if ceiling * probability <= floor:
                break
            if (longer := prefix + character) not in beam:
                score = before(prefix, character) * probability * scorer.of_next(prefix, character)
                best = max(best, score)
                add = heapq.heappushpop if len(kept) == beam_width else heapq.heappush
                add(kept, (score, longer, 0.0, score))
    return {
        prefix: (in_blank / best, in_class / best)
        for score, prefix, in_blank, in_class in sorted(kept, reverse=True)
        if score > best * MIN_PREFIX_RATIO
    }

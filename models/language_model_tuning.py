"""Chooses a language model's weight and bonus on validation lines, and judges whether it helps there."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein

from .beam_search import DEFAULT_BEAM_WIDTH, beam_search, prune
from .language_model import LanguageModel, NGrams

WEIGHTS = (0.15, 0.3, 0.45, 0.6, 0.8)
# Each character costs the weight times a few nats, which the bonus makes up for. So it is tried in units of the weight.
RELATIVE_BONUSES = (0.0, 1.5, 3.0)
MIN_Z_SCORE = 1.0  # a validation part has few errors, and a model kept by chance does little harm
MAX_GREEDY_CER = 0.5  # a model that cannot read yet is unsure of every frame, which makes the search slow


@dataclass(frozen=True)
class Trial:
    """How the validation lines were read greedily, and with the best language model. Errors are counted by line."""

    language_model: LanguageModel | None  # None if none was worth trying
    greedy_errors: np.ndarray
    errors: np.ndarray
    characters: int

    @property
    def clearly_helps(self) -> bool:
        """Whether the gain is more than chance would give, if each line were as likely to lose what it gained."""
        gains = self.greedy_errors - self.errors
        return bool(gains.sum() > MIN_Z_SCORE * math.sqrt(np.square(gains).sum()))

    def __str__(self) -> str:
        before = f"cer is {self.greedy_errors.sum() / self.characters:.4f} with greedy decoding"
        if self.language_model is None:
            return f"on {len(self.errors):,} validation lines {before}"
        return (
            f"on {len(self.errors):,} validation lines {before}, and {self.errors.sum() / self.characters:.4f} with "
            f"weight {self.language_model.weight:g} and bonus {self.language_model.bonus:g}"
        )


def tune(ngrams: NGrams, probabilities: Iterable[np.ndarray], labels: Sequence[Sequence[int]]) -> Trial:
    """Takes each line's (frames, classes) probabilities, and its true classes."""
    greedy = []
    lines = []
    for line in probabilities:
        greedy.append([index for index, _ in itertools.groupby(line.argmax(axis=1).tolist()) if index != ngrams.edge])
        lines.append(prune(line, DEFAULT_BEAM_WIDTH))
    greedy_errors = _errors(greedy, labels)
    characters = sum(map(len, labels))
    if not 0 < greedy_errors.sum() <= MAX_GREEDY_CER * characters:
        return Trial(None, greedy_errors, greedy_errors, characters)

    trials = []
    for weight, relative_bonus in itertools.product(WEIGHTS, RELATIVE_BONUSES):
        model = LanguageModel(ngrams, weight, round(weight * relative_bonus, 3))
        errors = _errors([beam_search(frames, DEFAULT_BEAM_WIDTH, model) for frames in lines], labels)
        trials.append(Trial(model, greedy_errors, errors, characters))
    return min(trials, key=lambda trial: trial.errors.sum())  # of equals, the one that changes least


def _errors(read: Sequence[Sequence[int]], labels: Sequence[Sequence[int]]) -> np.ndarray:
    return np.array([Levenshtein.distance(one, label) for one, label in zip(read, labels, strict=True)])

import collections
import math

import numpy as np
import pytest

from reprise.models import language_model
from reprise.models.beam_search import beam_search, prune
from reprise.models.language_model import DISCOUNT, LanguageModel, NGrams
from reprise.models.language_model_tuning import tune

LINES = ["abca", "abab", "c", "ab?ab", "cabcabcab"]


def as_prefix(classes):
    return "".join(map(chr, classes))


def kneser_ney(lines, order, context, symbol):
    """From the definition, over the symbols "abc", "$" for the edge and "?"."""
    padded = ["$" * (order - 1) + line + "$" for line in lines]
    grams = [line[start : start + order] for line in padded for start in range(len(line) - order + 1)]
    length = len(context) + 1
    if length < order:
        grams = [gram[1:] for gram in {gram[-length - 1 :] for gram in grams}]
    counts = collections.Counter(gram[-1] for gram in grams if gram[:-1] == context)
    shorter = kneser_ney(lines, order, context[1:], symbol) if context else 1 / 5
    if not counts:
        return shorter
    return (max(counts[symbol] - DISCOUNT, 0) + DISCOUNT * len(counts) * shorter) / counts.total()


@pytest.mark.parametrize(("limit", "order"), [(1000, 6), (12, 2)])
@pytest.mark.parametrize("prefix", ["", "a", "ab", "cc", "bcabcab"])
def test_probabilities_are_those_of_the_definition(prefix, limit, order, monkeypatch):
    monkeypatch.setattr(language_model, "MAX_NGRAMS", limit)
    ngrams = NGrams.count(LINES, "abc")
    assert ngrams.order == order
    context = ("$" * order + prefix)[1 - order :]
    probabilities = ngrams.after(as_prefix(map("abc".index, prefix)))
    np.testing.assert_allclose(probabilities, [kneser_ney(LINES, order, context, symbol) for symbol in "abc$?"])
    assert probabilities.sum() == pytest.approx(1)


def test_thousands_of_characters_do_not_overflow():
    alphabet = "".join(map(chr, range(0x4E00, 0x4E00 + 20_000)))
    ngrams = NGrams.count([alphabet[-9:]], alphabet)
    assert ngrams.after(as_prefix(range(19_991, 19_999))).argmax() == 19_999


def plain_beam_search(probabilities, beam_width, model):
    """Prefix beam search as in the textbook, trying every class after every prefix."""

    def factor(prefix, index):
        return model.ngrams.after(as_prefix(prefix))[index] ** model.weight * math.exp(model.bonus) if model else 1

    beam = {(): (1.0, 0.0)}
    for *frame, blank in probabilities:
        grown = collections.defaultdict(lambda: np.zeros(2))
        for prefix, (in_blank, in_class) in beam.items():
            grown[prefix][0] += (in_blank + in_class) * blank
            for index, probability in enumerate(frame):
                repeats = prefix[-1:] == (index,)
                grown[prefix][1] += in_class * probability * repeats
                before = in_blank + in_class * (not repeats)
                grown[(*prefix, index)][1] += before * probability * factor(prefix, index)
        beam = dict(sorted(grown.items(), key=lambda item: -item[1].sum())[:beam_width])
    return list(max(beam, key=lambda prefix: beam[prefix].sum() * factor(prefix, len(frame))))


@pytest.mark.parametrize(
    ("classes", "beam_width", "weight"), [(2, 3, 0), (3, 50, 0), (5, 3, 0), (20, 8, 0), (4, 2, 0.5), (4, 20, 1)]
)
def test_beam_search_finds_what_the_textbooks_does(classes, beam_width, weight):
    model = LanguageModel(NGrams.count(LINES, "abc"), weight, 1.0) if weight else None
    for line in np.random.RandomState(0).dirichlet([0.5] * classes, (20, 12)):
        line[4:7] = np.eye(classes)[-1]
        assert beam_search(prune(line, beam_width), beam_width, model) == plain_beam_search(line, beam_width, model)


def test_a_long_line_does_not_underflow():
    line = np.tile([[0.6, 0.4, 0], [0, 0, 1]], (2000, 1))
    assert beam_search(prune(line, 2), 2) == [0] * 2000


def trial(wrong_lines, counted="ab"):
    """Of 20 lines that say "ab", some are narrowly read as "ac"."""
    right = np.array([[1, 0, 0, 0], [0, 0.9, 0.1, 0]])
    wrong = np.array([[1, 0, 0, 0], [0, 0.4, 0.6, 0]])
    return tune(NGrams.count([counted], "abc"), [wrong] * wrong_lines + [right] * (20 - wrong_lines), [[0, 1]] * 20)


def test_only_a_clear_gain_counts_as_help():
    assert trial(8).clearly_helps
    assert "cer is 0.2000 with greedy decoding, and 0.0000 with weight 0.15" in str(trial(8))
    assert not trial(1).clearly_helps
    assert not trial(0).clearly_helps
    assert not trial(8, counted="ac").clearly_helps

from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import split

from reprise.data.corpus import Corpus
from reprise.data.examples import Row


@dataclass
class Recording:
    frames: range


def corpus_of(items, classes):
    rows = [Row(Path(str(number)), name, digest=str(number)) for number, name in enumerate(classes)]
    return Corpus("", rows, list(items), has_classes=True)


@given(st.lists(st.tuples(st.integers(0, 25), st.sampled_from([None, None, "test"])), min_size=1), st.integers(0, 9))
def test_no_key_is_in_two_splits_or_in_none(rows, seed):
    keys = [key for key, _ in rows]
    corpus = Corpus("", [Row(Path(), "", part or "", digest=str(key)) for key, part in rows], keys)
    splits = [set(items) for items in split(corpus, 0.2, 0.2, seed).values()]
    assert sum(map(len, splits)) == len(set().union(*splits)) == len(set(keys))
    assert {key for key, part in rows if part == "test"} <= splits[2]


def test_a_split_that_lacks_a_class_is_named(capsys):
    classes = ["common"] * 10 + ["pair"] * 2 + ["single"]
    split(corpus_of(classes, classes), 0.1, 0.1, 0)
    validation, test = capsys.readouterr().err.splitlines()
    assert "validation part lacks 1 of the 3 classes" in validation
    assert "test part lacks 2 of the 3 classes" in test
    assert ": pair, single." in test


def test_complete_splits_give_no_warning(capsys):
    split(corpus_of(range(6), list("aaabbb")), 0.1, 0.1, 0)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(("classes", "fraction", "cause"), [("ab", 0.1, "too little"), ("aaa", 0, "--val_fraction")])
def test_an_empty_validation_part_is_said(classes, fraction, cause, capsys):
    assert not split(corpus_of(classes, list(classes)), fraction, 0.1, 0)["validation"]
    warning = capsys.readouterr().err
    assert cause in warning
    assert "validation part is empty" in warning


def test_a_lone_recording_is_cut_by_time_unless_it_is_too_short(capsys):
    corpus = corpus_of([Recording(range(100)), Recording(range(15))], ["long", "short"])
    splits = split(corpus, 0.2, 0.05, 0, lambda recording, class_size: 10)
    frames = {name: [piece.frames for piece in pieces] for name, pieces in splits.items()}
    assert frames == {"train": [range(70), range(15)], "validation": [range(70, 90)], "test": [range(90, 100)]}
    assert capsys.readouterr().err.count(": short.") == 2

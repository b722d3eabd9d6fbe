"""Texts are spelt as in Unicode's own examples: capitals stand for right-to-left letters, and # for an Arabic digit."""

import functools

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from reprise.data.text.direction import to_visual
from reprise.models.backends.tf_lines import reorder
from reprise.models.logical_order import LogicalOrder

SCRIPTS = {"hebrew": "אבגדַ", "arabic": "ابجدَ"}
OTHERS = "abcd0123 .,:-%$()[]«»<>\u0331"


def spell(text, script):
    """A ^ is a vowel mark, and a | is a zero-width non-joiner."""
    return text.translate(str.maketrans("ABCD^|#@", f"{SCRIPTS[script]}\u200c٤٥"))


@functools.cache
def reordering(script, direction):
    order = LogicalOrder(spell("ABCD^|#@", script) + OTHERS, direction)
    graph = tf.function(
        lambda text: reorder(order, text), input_signature=[tf.TensorSpec([], tf.string)], autograph=False
    )

    def both_ways(text):
        assert graph(text).numpy().decode() == order(text)  # as a SavedModel does it
        return order(text)

    return both_ways


@pytest.mark.parametrize(
    ("script", "direction", "logical", "visual"),
    [
        ("hebrew", "rtl", "", ""),
        ("hebrew", "rtl", "AB CD.", ".DC BA"),
        ("hebrew", "rtl", "ab cd.", "ab cd."),
        ("hebrew", "rtl", "AB ab cd, CD", "DC ,ab cd BA"),
        ("hebrew", "rtl", "ab CD", "DC ab"),
        ("hebrew", "rtl", "AB (CD) «A» <B>", "<B> «A» (DC) BA"),
        ("hebrew", "rtl", "AB a(b(c)) (d) C", "C a(b(c)) (d) BA"),
        ("hebrew", "rtl", "AB (a) (b) C", "C (b) (a) BA"),
        ("hebrew", "rtl", "AB 10-12, 3% $1.20", "$1.20 3% ,10-12 BA"),
        ("arabic", "rtl", "AB 10-12, 3% $1.20", "1.20$ %3 ,12-10 BA"),
        ("arabic", "rtl", "3% AB", "BA 3%"),
        ("arabic", "rtl", "AB abc 10-12 C", "C abc 10-12 BA"),
        ("arabic", "rtl", "AB #@:@# #", "# #@:@# BA"),
        ("arabic", "rtl", "A^B|C^ c\u0331 D", "D c\u0331 ^C|B^A"),
        ("hebrew", "ltr", "AB CD.", ".DC BA"),
        ("hebrew", "ltr", "ab CD", "ab DC"),
        ("hebrew", "ltr", "ab (AB^ 12 CD), cd", "ab (DC 12 ^BA), cd"),
        ("hebrew", "ltr", "ab AB (CD) cd", "ab (DC) BA cd"),
    ],
)
def test_a_text_goes_to_visual_order_and_back(script, direction, logical, visual):
    assert to_visual(spell(logical, script), direction) == spell(visual, script)
    assert reordering(script, direction)(spell(visual, script)) == spell(logical, script)


INSERTS = ["ab", "ab cd", "a(b)", "a1", "12", "1.2", "1,000", "10-12", "3%", "$2", "#@", "C^D", "C|D", "-"]


@pytest.mark.parametrize("script", SCRIPTS)
@given(st.lists(st.tuples(st.sampled_from(["{}", "({})", "[{}],", "«{}»", "{}:"]), st.sampled_from(INSERTS))))
def test_what_stands_between_right_to_left_words_comes_back(script, inserts):
    text = spell("AB" + "".join(f" {frame.format(insert)} CD" for frame, insert in inserts), script)
    assert reordering(script, "rtl")(to_visual(text, "rtl")) == text


@pytest.mark.parametrize("direction", ["ltr", "rtl"])
@given(st.text("ABCD^|#@" + OTHERS, max_size=30))
def test_a_saved_model_reorders_any_text_as_prediction_does(direction, text):
    assert len(reordering("arabic", direction)(spell(text, "arabic"))) == len(text)

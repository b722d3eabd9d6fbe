import matplotlib
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from reprise.data.text.direction import detect_order, prevailing_direction, to_visual
from reprise.data.text.lines import TextLine

FONT = f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf"


def drawn(visual):
    font = ImageFont.truetype(FONT, 22, layout_engine=ImageFont.Layout.BASIC)
    image = Image.new("L", (int(font.getlength(visual)) + 16, 32), 255)
    ImageDraw.Draw(image).text((8, 2), visual, 0, font)
    return np.asarray(image)


@pytest.mark.parametrize("order", ["logical", "visual"])
def test_the_images_show_the_order_where_spelling_does_not(order):
    rng = np.random.RandomState(0)
    texts = ["".join(rng.choice(list("אבגדהלמש"), 6)) for _ in range(40)]
    lines = [TextLine((drawn(text[::-1]),), text if order == "logical" else text[::-1], "") for text in texts]
    assert detect_order(lines, "rtl").name == order
    assert detect_order(lines[:3], "rtl") is None


@pytest.mark.parametrize("text", ["שָׁלוֹם עולם", "مدينة كبيرة"])
def test_final_letters_show_the_order_where_the_images_do_not(text):
    blank = (np.full((32, 90), 255, np.uint8),)
    assert detect_order([TextLine(blank, text, "")] * 12, "rtl").name == "logical"
    assert detect_order([TextLine(blank, text[::-1], "")] * 12, "rtl").name == "visual"


def test_the_prevailing_direction_is_that_of_most_letters():
    assert prevailing_direction(["abc", "12 \u200f"]) is None
    assert prevailing_direction(["abc", "אב"]) == "ltr"
    assert prevailing_direction(["a 12345", "אב"]) == "rtl"


def test_direction_marks_steer_the_order_and_are_left_out():
    assert to_visual("א C++ ב", "rtl") == "ב ++C א"
    assert to_visual("א C++\u200e ב", "rtl") == "ב C++ א"
    assert to_visual("א \u2066C++\u2069 ב", "rtl") == "ב C++ א"

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprise.data.pages.courses import find_courses
from reprise.data.pages.cutting import LineCutter
from reprise.data.pages.layout import Line

SIZE = 400
XS = np.arange(40, 360, 10)


def line(baseline=(), outline=(), angle=0.0):
    return Line(None, "", "", np.reshape(baseline, (-1, 2)) * 1.0, np.reshape(outline, (-1, 2)) * 1.0, angle)


def box(top, bottom, left=35, right=360):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def page(*feet, height=14):
    """Rows of strokes that stand at these heights. A row's first has an ascender, and its last a descender."""
    pixels = np.full((SIZE, SIZE), 230, np.uint8)
    for row in feet:
        for x, foot in zip(XS, np.broadcast_to(row, XS.shape).round().astype(int), strict=True):
            pixels[foot - height - 8 * (x == XS[0]) : foot + 6 * (x == XS[-1]), x : x + 3] = 20
    return pixels


def cut(pixels, lines, height=32):
    courses = list(filter(None, find_courses(lines, np.ones(2), (SIZE, SIZE))))
    cutter = LineCutter(pixels, courses)
    return [cutter.cut(index, height) for index in range(len(courses))]


def strokes(picture):
    """The top and bottom of each, as parts of the picture's height."""
    dark = picture < 128
    edges = np.flatnonzero(np.diff(dark.any(axis=0), prepend=False, append=False)).reshape(-1, 2)
    return np.array([np.flatnonzero(dark[:, start:end].any(axis=1))[[0, -1]] for start, end in edges]) / len(picture)


def assert_upright_and_level(picture):
    tops, bottoms = strokes(picture).T
    assert len(tops) == len(XS)
    assert np.ptp(bottoms[:-1]) < 0.2
    assert tops[0] < tops[1] - 0.1 and bottoms[-1] > bottoms[-2] + 0.1
    assert (bottoms - tops).min() > 0.35


@pytest.mark.parametrize("height", [32, 48, 64])
def test_a_curved_line_comes_out_straight(height):
    feet = 200 + 25 * np.sin(XS / 90)
    baseline = np.column_stack([XS, feet])
    outline = np.vstack([baseline - [0, 24], baseline[::-1] - [0, -8]])
    [picture] = cut(page(feet), [line(baseline, outline)], height)
    assert len(picture) % height == 0
    assert_upright_and_level(picture)


@pytest.mark.parametrize(
    "shapes",
    [
        {"baseline": [(35, 200), (360, 200)], "outline": box(168, 216)},
        {"baseline": [(360, 200), (35, 200)], "outline": box(168, 216)},
        {"baseline": [(35, 200)], "outline": box(168, 216)},
        {"outline": box(168, 216)},
    ],
    ids=["loose baseline", "drawn from the right", "one point", "box"],
)
def test_the_cut_follows_writing_that_drifts(shapes):
    assert_upright_and_level(*cut(page(np.linspace(191, 209, len(XS))), [line(**shapes)]))


def test_baselines_alone_will_do():
    for picture in cut(page(100, 140, 180), [line([(35, y), (360, y)]) for y in (100, 140, 180)]):
        assert_upright_and_level(picture)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_turned_writing_comes_out_upright(turns):
    def turned(points):
        for _ in range(turns):
            points = [(y, SIZE - x) for x, y in points]
        return points

    pixels = np.rot90(page(200), turns).copy()
    outline = turned(box(176, 208))
    assert_upright_and_level(*cut(pixels, [line(turned([(35, 200), (360, 200)]), outline)]))
    assert_upright_and_level(*cut(pixels, [line(outline=outline, angle=90 * turns)]))
    if turns == 3:  # a tall box is read downwards
        assert_upright_and_level(*cut(pixels, [line(outline=outline)]))


def test_the_scale_is_steady_however_loose_the_boxes_and_a_heading_still_fits():
    pixels = np.minimum(page(150, 220, 300), page(80, height=45))
    lines = [line(outline=box(*edges)) for edges in [(20, 92), (126, 158), (190, 236), (272, 310)]]
    heading, *body = cut(pixels, lines)
    assert np.ptp([picture.shape[1] / len(picture) for picture in body]) < 0.4  # of 16
    assert strokes(heading)[1:-1].min() > 0.03 and strokes(heading)[1:-1].max() < 0.94


def test_a_neighbours_ink_is_painted_out():
    pixels = page(200)
    pixels[150:188, 195:198] = 20  # a descender from above
    notched = [(35, 176), (190, 176), (190, 192), (202, 192), (202, 176), (360, 176), (360, 208), (35, 208)]
    lines = [line(outline=notched), line(outline=box(148, 190, 192, 200))]
    [unaware] = cut(pixels, lines[:1])
    aware, _ = cut(pixels, lines)
    assert len(strokes(unaware)) == len(XS) + 1
    assert len(strokes(aware)) == len(XS)


POINTS = st.lists(st.tuples(*[st.sampled_from([-500, 0, 1, 3, 50, 51, 200, 399, 400, 10**6])] * 2), max_size=6)


@given(st.lists(st.builds(line, POINTS, POINTS, st.sampled_from([0, 30, 90, 180])), max_size=3))
def test_any_shapes_give_pictures_of_a_bounded_size(lines):
    with np.errstate(all="raise", under="ignore"):
        for picture in cut(page(50, 200), lines):
            assert picture.dtype == np.uint8 and 0 < picture.shape[1] <= 500 * len(picture) <= 500 * 128

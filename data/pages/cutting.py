"""Cuts a page's lines out straight, each centred on its ink, at one scale for all writing of one size.

A line's course is only a guide. The ink in a strip around it says where the writing runs and how tall it is, so
baselines, polygons and boxes give much the same picture. The text plays no part, so prediction cuts as training does.
"""

import enum
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which loads each of its slow parts only on first use
from PIL import Image, ImageDraw

from .baselines import Baseline
from .courses import END_MARGIN, KNOT_SPACING, MAX_ASPECT_RATIO, Course

# The strip in which ink is looked for is twice as high as the line is thick.
STRIP_ROWS = 64
ROWS_PER_THICKNESS = STRIP_ROWS // 2
COLUMNS_PER_KNOT = round(KNOT_SPACING * ROWS_PER_THICKNESS)
MASK_THICKNESS = 24  # outlines are drawn at a scale that makes a usual line this many pixels thick
STRAY_INK_WEIGHT = 0.3  # of ink that is in no line's outline
BEND_COST = 0.05  # for moving one row from a knot to the next, where a knot full of ink earns 1
TRACK_SMOOTHING = 3.0  # knots
INK_LEFT_OUT = 0.02  # above and below, when a line's height is measured
MARGIN = 0.18  # of that height, above and below: room for the tips of ascenders and descenders
# Writing gets a scale of its own if it is this much larger or smaller than most on its page.
LARGER = 1.3
SMALLER = 0.7
TRACK_TO_BASELINE = 0.7  # of the height of the short letters


class Framing(enum.Enum):
    """How much of the page a line's picture shows: the room added above and below, as a part of its height.

    Training uses `BY_INK`. The others are for models that learnt from lines which another tool had cut.
    """

    BY_INK = 0.0
    TIGHTLY = -0.06
    LOOSELY = 0.1
    VERY_LOOSELY = 0.22
    WITH_WIDE_MARGINS = 0.38
    BY_OUTLINE = None


@dataclass(frozen=True)
class _Window:
    course: Course
    top: np.ndarray  # for each knot, in pixels below it
    height: float
    baseline: np.ndarray  # likewise

    def at(self, fractions: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """The points at these fractions of its length, at a depth below each knot."""
        curve = self.course.knots + depth[:, None] * self.course.normals
        return np.column_stack([np.interp(fractions, np.linspace(0, 1, len(curve)), values) for values in curve.T])


@dataclass(frozen=True)
class _Writing:
    """Where a line's ink is, in pixels.

    Attributes:
        track: For each knot, how far below it the ink is densest.
        ascent: How far the ink reaches above the track.
        descent: How far it reaches below.
        body: The height of its short letters, which a flourish or one large word hardly changes.
    """

    course: Course
    track: np.ndarray
    ascent: float
    descent: float
    body: float

    @property
    def height(self) -> float:
        return self.ascent + self.descent


class _Page:
    """Gives straightened strips of the image, and of the lines' outlines."""

    def __init__(self, pixels: np.ndarray, courses: Sequence[Course]) -> None:
        self.image = Image.fromarray(pixels)
        self.paper = int(np.median(pixels[::8, ::8]))
        self.zoom = min(MASK_THICKNESS / statistics.median(course.thickness for course in courses), 1) if courses else 0
        size = (int(self.image.width * self.zoom) + 1, int(self.image.height * self.zoom) + 1)
        self.one_outline = Image.new("L", size)
        self.all_outlines = Image.new("L", size)
        for course in courses:
            self._draw(self.all_outlines, course, 255)

    def strip(self, course: Course, top: np.ndarray, height: float, size: tuple[int, int]) -> list[np.ndarray]:
        """The pixels from `top` below each knot downwards, and from 0 to 1 which are this line's and which others'."""
        upper = course.knots + top[:, None] * course.normals
        lower = upper + height * course.normals
        pixels = _straighten(self.image, upper, lower, size, Image.Resampling.BICUBIC, self.paper)
        self._draw(self.one_outline, course, 255)
        own, anyones = (
            _straighten(mask, upper * self.zoom, lower * self.zoom, size, Image.Resampling.BILINEAR, 0) / 255
            for mask in (self.one_outline, self.all_outlines)
        )
        self._draw(self.one_outline, course, 0)
        return [pixels, own, anyones - own]

    def _draw(self, mask: Image.Image, course: Course, value: int) -> None:
        corners = (np.vstack([course.outline, course.outline[0]]) * self.zoom).ravel().tolist()
        draw = ImageDraw.Draw(mask)
        draw.polygon(corners, value)
        draw.line(corners, value, width=3)  # outlines graze the ink


class LineCutter:
    """Measures a page's writing once, and then cuts any of its lines."""

    def __init__(self, pixels: np.ndarray, courses: Sequence[Course]) -> None:
        self._page = _Page(pixels, courses)
        self._windows = list(_windows(self._page, courses)) if courses else []

    def cut(self, index: int, height: int, framing: Framing = Framing.BY_INK) -> np.ndarray:
        """A grey picture, from one to four times `height` high, to be scaled down to that."""
        window = self._windows[index]
        course = window.course
        if framing.value is None:
            return _cut(self._page, course, np.full(len(course.knots), -course.thickness / 2), course.thickness, height)
        room = framing.value * window.height
        return _cut(self._page, course, window.top - room, window.height + 2 * room, height)

    def corners(self, index: int, start: float, end: float) -> np.ndarray:
        """Of the writing between two fractions of a line's picture, clockwise from its top left."""
        window = self._windows[index]
        inset = window.height * MARGIN / (1 + 2 * MARGIN) / 2
        upper, lower = window.top + inset, window.top + window.height - inset
        return np.vstack([window.at(np.array([start, end]), upper), window.at(np.array([end, start]), lower)])

    def baseline(self, index: int) -> Baseline:
        """As the ink shows it, and so alike for a box, a top line and a loosely drawn baseline."""
        window = self._windows[index]
        margin = END_MARGIN * window.course.thickness / window.course.length
        fractions = np.linspace(margin, 1 - margin, len(window.top) // 4 + 2)
        return Baseline(window.at(fractions, window.baseline), window.height / (1 + 2 * MARGIN))


def _windows(page: _Page, courses: Sequence[Course]) -> Iterator[_Window]:
    writings = [_find_writing(page, course) for course in courses]
    lengths = [course.length for course in courses]
    usual_height = _weighted_median([writing.height for writing in writings], lengths)
    usual_thickness = _weighted_median([course.thickness for course in courses], lengths)
    usual_body = _weighted_median([writing.body for writing in writings], lengths)
    usual_ascent = _weighted_median([writing.ascent / writing.height for writing in writings], lengths)
    for writing in writings:
        # Any one of these can mislead, as in a line without tall letters, so they must agree or leave no doubt.
        sizes = (writing.height / usual_height, writing.body / usual_body, writing.course.thickness / usual_thickness)
        size = 1.0
        if min(sizes) > LARGER or min(sizes[:2]) > 2:
            size = min(sizes[:2]) / (1 + MARGIN)  # it uses up some margin, to stay nearer the scale of the page
        elif max(sizes) < SMALLER:
            size = max(sizes)
        height_of_ink = max(size * usual_height, writing.course.length / MAX_ASPECT_RATIO)
        window = (1 + 2 * MARGIN) * height_of_ink
        ascent = (usual_ascent + MARGIN) * height_of_ink
        # The window moves only as far as it must to hold this line's ink.
        spare = min(max(window - writing.height, 0) / 2, MARGIN / 2 * window)
        if writing.height < window:
            ascent = min(max(ascent, writing.ascent + spare), window - writing.descent - spare)
        baseline = writing.track + TRACK_TO_BASELINE * size * usual_body
        yield _Window(writing.course, writing.track - ascent, window, baseline)


def _cut(page: _Page, course: Course, top: np.ndarray, window: float, height: int) -> np.ndarray:
    rows = int(np.clip(window // height, 1, 4)) * height
    columns = max(round(course.length * rows / window), 1)
    pixels, _, others = page.strip(course, top, window, (columns, rows))
    # Other lines' ink is painted over with the paper nearby.
    blocks = np.array_split(pixels, max(columns // (2 * rows), 1), axis=1)
    middles = (np.arange(len(blocks)) + 0.5) * columns / len(blocks)
    paper = np.interp(np.arange(columns), middles, [np.median(block) for block in blocks])
    return (pixels + others * (paper - pixels)).round().astype(np.uint8)


def _find_writing(page: _Page, course: Course) -> _Writing:
    knots = len(course.knots)
    size = ((knots - 1) * COLUMNS_PER_KNOT, STRIP_ROWS)
    pixels, own, others = page.strip(course, np.full(knots, -course.thickness), 2 * course.thickness, size)
    # Upright edges mark writing, dark or light, and pass over ruled lines and shadows.
    edges = np.abs(scipy.ndimage.gaussian_filter(pixels, 0.7, order=(0, 1)))
    edges = _without_rules(edges)
    strong = np.quantile(edges * own, 0.99) + 1e-3
    ink = edges.clip(strong / 4, strong / 2) - strong / 4  # grain counts for nothing, and hairlines as much as stems
    rows = _follow(_by_knot(ink * (own + STRAY_INK_WEIGHT * (1 - own - others))))

    offsets = np.arange(-STRIP_ROWS, STRIP_ROWS + 1)
    around_track = [rows + offsets[:, None], np.broadcast_to(np.arange(knots), (len(offsets), knots))]
    profiles = scipy.ndimage.map_coordinates(_by_knot(ink * own), around_track, order=1)  # (offsets, knots)
    profiles *= _is_one_line(profiles.sum(axis=1))[:, None]
    if not profiles.any():
        profiles += np.abs(offsets[:, None]) < ROWS_PER_THICKNESS / 2
    top, bottom = _quantiles(profiles.sum(axis=1), INK_LEFT_OUT) - STRIP_ROWS
    amounts = profiles.sum(axis=0)
    words = profiles.T[amounts >= np.quantile(amounts[amounts > 0], 0.75) / 4]
    body = float(np.quantile([np.ptp(_quantiles(profile, 0.2)) for profile in words], 0.3))
    step = course.thickness / ROWS_PER_THICKNESS
    track = (rows + 0.5 - STRIP_ROWS / 2) * step
    return _Writing(course, track, max(-top, 4) * step, max(bottom, 4) * step, body * step)


def _quantiles(profile: np.ndarray, share: float) -> np.ndarray:
    """The rows that have this share of the ink above, and below."""
    return np.interp([share, 1 - share], profile.cumsum() / profile.sum(), np.arange(len(profile)) + 0.5)


def _without_rules(edges: np.ndarray) -> np.ndarray:
    """Takes away the upright edges that come from far above or below: a table's rules, and the page's own edge."""
    widened = scipy.ndimage.maximum_filter1d(edges, 5, axis=1)  # they may lean
    reach = round(0.8 * ROWS_PER_THICKNESS)
    rules = np.maximum(widened[:reach].min(axis=0), widened[-reach:].min(axis=0))
    return (edges - 1.5 * rules).clip(0)


def _is_one_line(profile: np.ndarray) -> np.ndarray:
    """True for the rows from the middle to a valley with another line beyond it, as boxes often overlap."""
    smooth = scipy.ndimage.gaussian_filter1d(profile, 1)
    middle = len(profile) // 2
    kept = np.ones(len(profile), bool)
    for side in (slice(middle, None), slice(middle, None, -1)):
        lowest = np.minimum.accumulate(smooth[side])
        rises = smooth[side] > 1.5 * lowest + 0.1 * smooth[middle]
        if rises.any():
            kept[side][lowest[: rises.argmax() + 1].argmin() :] = False
    return kept


def _by_knot(ink: np.ndarray) -> np.ndarray:
    """Sums each row around each knot: (rows, columns) -> (rows, knots)."""
    padded = np.pad(ink, [(0, 0), (COLUMNS_PER_KNOT // 2, COLUMNS_PER_KNOT // 2)])
    return padded.reshape(len(ink), -1, COLUMNS_PER_KNOT).sum(axis=2)


def _follow(ink: np.ndarray) -> np.ndarray:
    """For each knot, the row of a smooth path through as much ink as it can reach (Viterbi)."""
    rows = np.arange(STRIP_ROWS)
    density = scipy.ndimage.gaussian_filter(ink, (0.15 * ROWS_PER_THICKNESS, 1.5), mode="constant")
    density /= np.quantile(density.max(axis=0), 0.75) + 1e-6
    gains = density - 0.3 * ((rows[:, None] + 0.5) / ROWS_PER_THICKNESS - 1) ** 2  # without ink it keeps to the middle
    costs = BEND_COST * (rows[:, None] - rows) ** 2
    totals = [gains[:, 0]]
    for gain in gains.T[1:]:
        totals.append(gain + (totals[-1] - costs).max(axis=1))
    path = [totals[-1].argmax()]
    for total in totals[-2::-1]:
        path.append((total - costs[path[-1]]).argmax())
    # The slope is kept out of the smoothing, which would flatten it at the ends.
    knots = np.arange(len(path))
    trend = np.polyval(np.polyfit(knots, path[::-1], int(len(path) > 3 * TRACK_SMOOTHING)), knots)
    return trend + scipy.ndimage.gaussian_filter1d(path[::-1] - trend, TRACK_SMOOTHING, mode="nearest")


def _straighten(
    image: Image.Image,
    upper: np.ndarray,
    lower: np.ndarray,
    size: tuple[int, int],
    resampling: Image.Resampling,
    beyond_edge: int,
) -> np.ndarray:
    """The band between two curves as a rectangle of floats."""
    width, height = size
    at_knots = np.linspace(0, width, len(upper))
    edges = np.unique(at_knots.round().astype(int))
    corners = np.column_stack([np.interp(edges, at_knots, values) for values in np.hstack([upper, lower]).T]).tolist()
    mesh = [
        ((int(edges[i]), 0, int(edges[i + 1]), height), (*corners[i], *corners[i + 1][2:], *corners[i + 1][:2]))
        for i in range(len(edges) - 1)
    ]
    return np.asarray(image.transform(size, Image.Transform.MESH, mesh, resampling, fillcolor=beyond_edge), np.float32)


def _weighted_median(values: Sequence[float], weights: Sequence[float]) -> float:
    order = np.argsort(values)
    totals = np.cumsum(np.array(weights)[order])
    return values[order[np.searchsorted(totals, totals[-1] / 2)]]

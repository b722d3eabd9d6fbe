"""Where a line runs on its page, as far as its baseline and its outline tell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which loads each of its slow parts only on first use

from ..splits import evenly_spaced
from .baselines import Baseline
from .layout import NO_POINTS, Line

KNOT_SPACING = 0.5  # all lengths here are in units of the line's thickness
END_MARGIN = 0.15
SMOOTHING = 1.0  # baselines are drawn by hand or traced pixel by pixel, and their kinks would bend the letters
ABOVE_BASELINE = 0.7  # the part of a line that usually lies above it
MAX_ASPECT_RATIO = 400
LINES_ON_A_PAGE = 20  # what is assumed where nothing tells how thick a line is


@dataclass(frozen=True)
class Course:
    """A smooth curve through the middle of a line, from its left end to its right as a reader holds it.

    Attributes:
        knots: (count, 2) evenly spaced points.
        thickness: The outline's mean height, in pixels.
    """

    knots: np.ndarray
    thickness: float
    outline: np.ndarray

    @property
    def length(self) -> float:
        return _length(self.knots)

    @property
    def normals(self) -> np.ndarray:
        return _normals(self.knots)


def find_courses(lines: Sequence[Line], scale: np.ndarray, page_size: tuple[int, int]) -> list[Course | None]:
    """The course of each line in pixels, or None for one that has no place on the page.

    Args:
        scale: The pixels in one unit of x and of y.
    """
    size = np.array(page_size)
    baselines = [_on_page(line.baseline * scale, size) for line in lines]
    baselines = [baseline if _chord(baseline) >= 2 else NO_POINTS for baseline in baselines]
    outlines = [_on_page(line.outline * scale, size) for line in lines]
    outlines = [outline if _has_breadth(outline) else NO_POINTS for outline in outlines]
    breadths = [_area(outline) / np.ptp(outline, axis=0).max() for outline in outlines if len(outline)]
    usual = float(np.median(breadths)) if breadths else _line_spacing(baselines, size[1] / LINES_ON_A_PAGE)
    courses: list[Course | None] = []
    for line, baseline, outline in zip(lines, baselines, outlines, strict=True):
        if len(baseline):
            courses.append(_along_baseline(baseline, outline, usual))
        elif len(outline):
            courses.append(_through_outline(outline, line.angle, usual))
        else:
            courses.append(None)
    return courses


def course_of(line: Baseline) -> Course:
    """Of a line that the finder found."""
    return _along_baseline(line.points, line.outline, line.size)


def _on_page(points: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Shapes often overhang the edge a little. One that lies mostly beyond it belongs to another image."""
    if not len(points):
        return points
    middle = (points.min(axis=0) + points.max(axis=0)) / 2
    return points.clip(0, size) if ((middle >= 0) & (middle <= size)).all() else NO_POINTS


def _along_baseline(baseline: np.ndarray, outline: np.ndarray, usual_thickness: float) -> Course:
    if _is_backwards(baseline, outline):
        baseline = baseline[::-1]
    if len(outline):
        direction = (baseline[-1] - baseline[0]) / _chord(baseline)
        along = outline @ direction
        before = max(baseline[0] @ direction - along.min(), 0)
        after = max(along.max() - baseline[-1] @ direction, 0)
        baseline = np.vstack([baseline[0] - before * direction, baseline, baseline[-1] + after * direction])
    thickness = _area(outline) / _length(baseline) if len(outline) else usual_thickness
    thickness = max(thickness, _length(baseline) / MAX_ASPECT_RATIO, 2)
    knots = _smooth_knots(baseline, thickness)
    down = _normals(knots) * thickness
    if not len(outline):
        outline = np.vstack([knots - ABOVE_BASELINE * down, (knots + (1 - ABOVE_BASELINE) * down)[::-1]])
    # The line drawn may be a top line or a centre line, as for Hebrew or Chinese, so the outline says where to look.
    return Course(knots + down * np.clip(_depth(knots, outline) / thickness, -0.5, 0.5), thickness, outline)


def _is_backwards(baseline: np.ndarray, outline: np.ndarray) -> bool:
    """A baseline that runs leftwards was drawn as Arabic is read, unless its writing hangs from it, upside down."""
    dx, dy = baseline[-1] - baseline[0]
    if dx > -abs(dy):
        return False
    return not len(outline) or _depth(baseline, outline) > -0.1 * _area(outline) / _length(baseline)


def _depth(curve: np.ndarray, outline: np.ndarray) -> float:
    """How far the outline's middle lies below the curve, for one who reads along the curve."""
    direction = (curve[-1] - curve[0]) / max(_chord(curve), 1e-6)
    down = np.array([-direction[1], direction[0]])
    return float(
        (_resample(np.vstack([outline, outline[0]]), 200) @ down).mean() - (_resample(curve, 50) @ down).mean()
    )


def _through_outline(outline: np.ndarray, angle: float, usual_thickness: float) -> Course:
    width, height = np.ptp(outline, axis=0)
    if abs(angle) < 45 and height > 3 * max(width, usual_thickness):
        angle = -90  # a column of characters
    direction = np.array([np.cos(np.radians(angle)), -np.sin(np.radians(angle))])
    axes = np.array([direction, [-direction[1], direction[0]]])
    turned = outline @ axes.T
    start = turned[:, 0].min()
    length = np.ptp(turned[:, 0])
    thickness = max(_area(outline) / length, length / MAX_ASPECT_RATIO)
    # The middle between the upper and the lower edge, in slices about as wide as they are high.
    slices = max(round(length / thickness), 1)
    edge = _resample(np.vstack([turned, turned[0]]), 50 * slices)
    slice_of = ((edge[:, 0] - start) / length * slices).astype(int).clip(0, slices - 1)
    used = np.unique(slice_of)
    middles = (
        scipy.ndimage.minimum(edge[:, 1], slice_of, used) + scipy.ndimage.maximum(edge[:, 1], slice_of, used)
    ) / 2
    along = np.linspace(0, slices, 2 * slices + 1)
    middle = np.column_stack([start + along * length / slices, np.interp(along, used + 0.5, middles)])
    return Course(_smooth_knots(middle @ axes, thickness), thickness, outline)


def _smooth_knots(curve: np.ndarray, thickness: float) -> np.ndarray:
    margin = END_MARGIN * thickness * (curve[-1] - curve[0]) / _chord(curve)
    curve = np.vstack([curve[0] - margin, curve, curve[-1] + margin])
    knots = _resample(curve, round(_length(curve) / (KNOT_SPACING * thickness)) + 2)
    sigma = SMOOTHING / KNOT_SPACING
    reach = round(4 * sigma)
    continued = np.pad(knots, [(reach, reach), (0, 0)], "reflect", reflect_type="odd")  # so that the ends stay put
    return _resample(scipy.ndimage.gaussian_filter1d(continued, sigma, axis=0)[reach:-reach], len(knots))


def _line_spacing(baselines: Sequence[np.ndarray], default: float) -> float:
    """The usual distance from a baseline to the nearest other one."""
    curves = np.array([_resample(baseline, 51) for baseline in baselines if len(baseline)])
    if len(curves) < 2:
        return default
    distances = [
        np.linalg.norm(curves - curves[i, 25], axis=2).min(axis=1) for i in evenly_spaced(range(len(curves)), 30)
    ]
    return min(float(np.median(np.sort(distances, axis=1)[:, 1])), 4 * default) or default


def _resample(curve: np.ndarray, count: int) -> np.ndarray:
    distances = np.concatenate([[0], np.linalg.norm(np.diff(curve, axis=0), axis=1).cumsum()])
    wanted = np.linspace(0, distances[-1], count)
    return np.column_stack([np.interp(wanted, distances, values) for values in curve.T])


def _normals(curve: np.ndarray) -> np.ndarray:
    """Unit vectors that point from the letters' heads to their feet."""
    dx, dy = np.gradient(curve, axis=0).T
    return np.column_stack([-dy, dx]) / np.maximum(np.hypot(dx, dy), 1e-9)[:, None]


def _length(curve: np.ndarray) -> float:
    return float(np.linalg.norm(np.diff(curve, axis=0), axis=1).sum())


def _chord(curve: np.ndarray) -> float:
    return float(np.linalg.norm(curve[-1] - curve[0])) if len(curve) else 0.0


def _area(polygon: np.ndarray) -> float:
    x, y = polygon.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


def _has_breadth(polygon: np.ndarray) -> bool:
    return len(polygon) > 2 and _area(polygon) >= 2 * max(np.ptp(polygon, axis=0).max(), 2)

"""Baselines, and the maps in which the line finder marks them: drawn for it to learn from, and traced from its answer.

A map has a pixel for two of the page's, and these channels: how sure it is that a baseline runs there, that one has
just ended, that the writing is by hand, and the writing's size, as log2 of its ratio to `WORKING_SIZE`.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # which loads each of its slow parts only on first use
from PIL import Image, ImageDraw, ImageFilter

from ..stream import Example, Examples, SampleContext

BASELINE, END, HAND, SIZE = range(4)
WORKING_SIZE = 12  # pages are scaled until most of their writing is this many pixels high
CROP = (192, 320)  # what training sees of a page at a time
FIRST_SIDE = 1400  # a page's longer side at the first look, which tells how large its writing is
MAX_WORKING_PIXELS = 8_000_000
MAX_ZOOM = 3.0
SPARSE = 0.05  # of a page that is covered by writing
MIN_PAGE_HEIGHT, MIN_BLANK_PAGE_HEIGHT, MAX_PAGE_ASPECT_RATIO = 100, 600, 8
# A baseline is a stretch that is at least faint all along, and sure for a quarter of its length.
FAINT, SURE = 0.2, 0.8
EDGE_ROWS, EDGE_WEIGHT = 100, 6  # over how many of a map's rows the ends of lines add up to an edge, and how it counts
MIN_LENGTH = 0.6  # in sizes, as are the next
POINT_SPACING = 3.0
ECHO_ABOVE, ECHO_BELOW = 0.8, 0.5

Mark = Callable[[np.ndarray], np.ndarray]  # from a page's `contrast` to its map


@dataclass(frozen=True, eq=False)
class Baseline:
    """A line of writing.

    Attributes:
        points: (count, 2) of x and y, from left to right.
        size: The height of its ink, without the tips of tall letters.
        by_hand: From 0 for print to 1 for handwriting.
    """

    points: np.ndarray
    size: float
    by_hand: float = 0.5

    @property
    def left(self) -> float:
        return float(self.points[0, 0])

    @property
    def right(self) -> float:
        return float(self.points[-1, 0])

    @property
    def length(self) -> float:
        return self.right - self.left

    @property
    def outline(self) -> np.ndarray:
        down = np.array([0, self.size])
        return np.vstack([self.points - down, self.points[::-1] + 0.4 * down])

    def scaled(self, zoom: float) -> "Baseline":
        return replace(self, points=self.points * zoom, size=self.size * zoom)


@dataclass(frozen=True)
class MarkedPage:
    pixels: np.ndarray
    lines: Sequence[Baseline]
    doubtful: Sequence[Baseline] = ()  # nothing is learnt from where these are


def usual_size(lines: Sequence[Baseline]) -> float:
    """The median by the amount of writing, so that headings and page numbers hardly count."""
    sizes = np.repeat([line.size for line in lines], [math.ceil(abs(line.length) / line.size) + 1 for line in lines])
    return float(np.median(sizes)) if lines else WORKING_SIZE


def contrast(image: Image.Image) -> np.ndarray:
    """Each pixel against the paper around it. Faint ink is amplified more than dark, but stays the fainter."""
    paper = np.asarray(image.filter(ImageFilter.BoxBlur(WORKING_SIZE)), np.float32)
    return np.arcsinh(12 * (paper - np.asarray(image)) / (paper + 24))


def zoomed(pixels: np.ndarray, zoom: float) -> Image.Image:
    height, width = pixels.shape
    size = (max(round(width * zoom), 1), max(round(height * zoom), 1))
    return Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR, reducing_gap=2)


def find_baselines(pixels: np.ndarray, mark: Mark) -> list[Baseline]:
    """Looks at the page again, until its writing has the size that the finder knows best."""

    def look(zoom: float) -> tuple[float, list[Baseline]]:
        return zoom, [line.scaled(1 / zoom) for line in trace(mark(contrast(zoomed(pixels, zoom))))]

    def area(lines: Sequence[Baseline]) -> float:
        return sum(line.length * line.size for line in lines)

    zoom, lines = look(min(FIRST_SIDE / max(pixels.shape), 1))
    if area(lines) < SPARSE * pixels.size:  # the writing may be too large to be seen
        zoom, lines = max((zoom, lines), look(zoom / 5), key=lambda seen: area(seen[1]))
    for _ in range(2):
        better = min(WORKING_SIZE / usual_size(lines), math.sqrt(MAX_WORKING_PIXELS / pixels.size), MAX_ZOOM)
        if not lines or abs(math.log(better / zoom)) < 0.15:
            break
        zoom, lines = look(better)
    return lines


def may_be_page(width: int, height: int) -> bool:
    """Whether an image is worth the finder's time."""
    return height >= MIN_PAGE_HEIGHT and width <= MAX_PAGE_ASPECT_RATIO * height


def is_page(lines: Sequence[Baseline], height: int) -> bool:
    """Whether an image with these lines is more than a picture of one line or word, which its writing would fill."""
    if not lines:
        return height >= MIN_BLANK_PAGE_HEIGHT
    rows = [line.points[:, 1].mean() for line in lines if line.length > 6 * line.size]
    return height > 6 * usual_size(lines) or (len(rows) > 1 and np.ptp(rows) > usual_size(lines))


def trace(marks: np.ndarray) -> list[Baseline]:
    # Where the lines above and below end, as at a column's edge or a fold, only a sure baseline goes on.
    edges = scipy.ndimage.uniform_filter1d(marks[..., END], EDGE_ROWS, axis=0)
    is_marked = (marks[..., BASELINE] > np.minimum(FAINT + EDGE_WEIGHT * edges, SURE)) & (marks[..., END] < 0.5)
    labels, _ = scipy.ndimage.label(is_marked, np.ones((3, 3)))
    lines = []
    for number, (rows, columns) in enumerate(scipy.ndimage.find_objects(labels), 1):
        own = marks[rows, columns]
        weights = own[..., BASELINE] * (labels[rows, columns] == number)
        clear = np.flatnonzero(weights.max(axis=0) > 0.5)
        if not len(clear):
            continue
        own, weights = (values[:, clear[0] : clear[-1] + 1] for values in (own, weights))  # without faint ends
        size = WORKING_SIZE * 2 ** float(np.average(own[..., SIZE], weights=weights))
        length = 2 * weights.shape[1]
        if length < MIN_LENGTH * size or np.quantile(weights.max(axis=0), 0.75) < SURE:
            continue
        ys = np.arange(rows.start + 0.5, rows.stop) @ weights / weights.sum(axis=0)
        ys = scipy.ndimage.gaussian_filter1d(ys, size / 3, mode="nearest")
        at = np.linspace(0, len(ys), round(length / (POINT_SPACING * size)) + 2)
        points = 2 * np.column_stack([columns.start + clear[0] + at, np.interp(at, np.arange(len(ys)) + 0.5, ys)])
        lines.append(Baseline(points, size, float(np.average(own[..., HAND], weights=weights))))
    return _without_echoes(lines)


def _without_echoes(lines: list[Baseline]) -> list[Baseline]:
    """Leaves out what was marked within a longer line's writing: a flourish, or a stroke of a large letter."""
    middles = np.array([line.points.mean(axis=0) for line in lines]).reshape(-1, 2)
    lengths = np.array([line.length for line in lines])
    is_echo = np.zeros(len(lines), bool)
    for line in lines:
        xs, ys = line.points.T
        depths = (middles[:, 1] - np.interp(middles[:, 0], xs, ys, left=np.inf, right=np.inf)) / line.size
        is_echo |= (lengths < line.length / 2) & (depths > -ECHO_ABOVE) & (depths < ECHO_BELOW)
    return list(itertools.compress(lines, ~is_echo))


def training_crops(pages: Sequence[MarkedPage]) -> Examples:
    """An example is a piece of a page, anywhere on it, as "page". "marks" is its map, and "known" where that counts."""
    sizes = [usual_size(page.lines) for page in pages]

    def load(index: int, context: SampleContext | None) -> Example:
        assert context is not None
        return _crop(pages[index], sizes[index], context.rng)

    return Examples(len(pages), load)


def _crop(page: MarkedPage, size: float, rng: np.random.Generator) -> Example:
    height, width = CROP
    # Some crops are far from the working size, as the first look at a page is.
    zoom = WORKING_SIZE / size * 2 ** (rng.uniform(-1.3, 1.5) if rng.random() < 0.2 else rng.normal(0, 0.2))
    angle = rng.normal(0, 0.1 if rng.random() < 0.15 else 0.015)
    cos, sin = math.cos(angle), math.sin(angle)
    to_crop = zoom * np.array([[cos, -sin], [sin, cos]]) * [[2 ** rng.normal(0, 0.12)], [1]]
    extent = np.array(page.pixels.shape[::-1])
    inset = np.minimum(np.array([width, height]) / zoom / 3, extent / 2)
    shift = np.array([width, height]) / 2 - to_crop @ rng.uniform(inset, extent - inset)
    to_page = np.linalg.inv(to_crop)
    fine = 2 if zoom < 0.8 else 1  # sampled finer and then averaged, or thin strokes would break up
    matrix = np.column_stack([to_page / fine, -to_page @ shift]).ravel().tolist()
    paper = int(np.median(page.pixels[::32, ::32]))
    image = Image.fromarray(page.pixels).transform(
        (fine * width, fine * height), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=paper
    )
    pixels = np.asarray(image.reduce(fine), np.float32)
    pixels = paper + (pixels - paper) * min(2 ** rng.normal(-0.15, 0.45), 1.4)
    pixels += rng.standard_normal(CROP, np.float32) * rng.exponential(1.2)
    lines, doubtful = (
        [replace(line, points=line.points @ to_crop.T + shift, size=line.size * zoom) for line in own]
        for own in (page.lines, page.doubtful)
    )
    known = Image.new("F", (width // 2, height // 2), 1)
    for line in doubtful:
        ImageDraw.Draw(known).line((line.points / 2).ravel().tolist(), 0, round(line.size / 2))
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    return {"page": contrast(image), "marks": _draw(lines), "known": np.asarray(known)}


def _draw(lines: Sequence[Baseline]) -> np.ndarray:
    """The map of a crop. `HAND` and `SIZE` are multiplied by `BASELINE`, as they count only there."""
    height, width = CROP
    channels = [Image.new("F", (width, height)) for _ in range(4)]
    pens = [ImageDraw.Draw(channel) for channel in channels]
    for line in lines:
        if line.points[:, 1].max() < 0 or line.points[:, 1].min() > height:
            continue
        thickness = max(round(1.15 * math.sqrt(line.size)), 2)
        path = (line.points - 0.5).ravel().tolist()
        for channel, value in ((BASELINE, 1.0), (HAND, line.by_hand), (SIZE, math.log2(line.size / WORKING_SIZE))):
            pens[channel].line(path, value, thickness)
        for (x, y), outwards in ((line.points[0], -1), (line.points[-1], 1)):
            x += outwards * (thickness / 2 + 1)
            pens[END].line([x, y - 0.6 * line.size, x, y + 0.3 * line.size], 1.0, thickness)
    return np.stack([np.asarray(channel.reduce(2)) for channel in channels], axis=-1)

"""Draws a skeleton in motion."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..kinematics.locomotion import on_ground
from ..kinematics.paths import evenly_spaced, path_length
from ..kinematics.skeleton import Skeleton

SIDE = 192  # pixels
TAKE_SIDE = 480
MAP_SIDE = 120
MAP_MARGIN = 8
SUPERSAMPLING = 2  # for smooth lines
BACKGROUND_SHADE = 255
GROUND_SHADE = 238
PATH_SHADE = 212
GRID_SHADE = 205
SHADOW_SHADE = 165
TRAIL_SHADE = 110
BONE_SHADE = 30
MAX_PATH_POINTS = 4000
PROJECTION = np.array([[0.87, 0.5, 0], [0.15, -0.26, -0.95]])  # to right and down, from a little above and aside


def draw_take(
    skeleton: Skeleton, poses: np.ndarray, up: int, ground: float, captions: Sequence[str], path: np.ndarray | None
) -> np.ndarray:
    """As `draw_motion` but larger, with each frame's caption, and a map of the path and the trail from above."""
    frames = draw_motion(skeleton, poses, up, ground, TAKE_SIDE, path)
    trail = on_ground(poses, up)
    # On the map as in the view, the first axis of the ground goes to the right. A picture's rows count downwards.
    extent = np.append(trail, [] if path is None else path)
    low, high = complex(extent.real.min(), extent.imag.min()), complex(extent.real.max(), extent.imag.max())
    scale = (MAP_SIDE - 2 * MAP_MARGIN) / max((high - low).real, (high - low).imag, 2 * skeleton.size)

    def on_map(places: np.ndarray) -> list[tuple[float, float]]:
        pixels = np.conj(places - (low + high) / 2) * scale + MAP_SIDE * (0.5 + 0.5j)
        return list(zip(pixels.real, pixels.imag, strict=True))

    chart = Image.new("L", (MAP_SIDE, MAP_SIDE), BACKGROUND_SHADE)
    pen = ImageDraw.Draw(chart)
    pen.rectangle([0, 0, MAP_SIDE - 1, MAP_SIDE - 1], outline=GRID_SHADE)
    if path is not None:
        pen.line(on_map(path), PATH_SHADE, 5)
    places = on_map(trail)
    for time, (frame, caption) in enumerate(zip(frames, captions, strict=True)):
        pen.line([places[max(time - 1, 0)], places[time]], TRAIL_SHADE)
        marked = chart.copy()
        ImageDraw.Draw(marked).circle(places[time], 3, BONE_SHADE)
        image = Image.fromarray(frame)
        ImageDraw.Draw(image).text((10, 8), caption.encode(errors="replace").decode(), BONE_SHADE, _font())
        image.paste(marked, (TAKE_SIDE - MAP_SIDE, 0))
        frame[:] = np.asarray(image)
    return frames


def draw_motion(
    skeleton: Skeleton,
    poses: np.ndarray,
    up: int,
    ground: float | None = None,
    side: int = SIDE,
    path: np.ndarray | None = None,
) -> np.ndarray:
    """(time, side, side) grey frames, from a camera that follows the root over a ruled ground, where it leaves a trail.

    The shadow falls straight down, so a planted foot touches its shadow, and one that has sunk is below it.

    Args:
        ground: Its height; by default that of the figure's lowest point.
        path: Points as `on_ground` gives them, which are drawn as a band.
    """
    up_last = [(up + 1) % 3, (up + 2) % 3, up]
    points = skeleton.positions(poses, with_ends=True)[..., up_last] / skeleton.size
    bones = np.array(list(enumerate(skeleton.point_parents))[1:], int).reshape(-1, 2)
    floor = points[..., 2].min() if ground is None else ground / skeleton.size
    height = np.median(np.ptp(points[..., 2], axis=1))
    radius = 1.35 * max(np.quantile(np.abs(points - points[:, :1]).max(axis=(1, 2)), 0.95), 1e-6)  # of the view
    grid = radius * _floor_grid()
    trail = _ground_segments(on_ground(poses, up) / skeleton.size, floor)
    band = trail[:0]
    if path is not None:
        spacing = max(radius / 10, path_length(path) / skeleton.size / MAX_PATH_POINTS)
        band = _ground_segments(evenly_spaced(path / skeleton.size, spacing), floor)
    half_side = side * SUPERSAMPLING / 2
    pens = [(PATH_SHADE, 9), (GRID_SHADE, 2), (TRAIL_SHADE, 1.5), (SHADOW_SHADE, 5), (BONE_SHADE, 5)]
    frames = np.empty((len(points), side, side), np.uint8)
    for time, (frame, joints) in enumerate(zip(frames, points, strict=True)):
        root = joints[0]
        view_centre = np.array([*root[:2], np.clip(floor + height / 2, root[2] - height / 4, root[2] + radius / 2)])
        # The grid jumps by whole squares, so that it seems to stand still.
        grid_centre = np.array([*np.round(root[:2] / radius * 2) * radius / 2, floor])
        shadow = joints * [1, 1, 0] + [0, 0, floor]
        near_band, near_trail = (
            lines[np.abs(lines[:, 0] - grid_centre).max(axis=1) < 2 * radius] for lines in (band, trail[:time])
        )
        parts = (near_band, grid_centre + grid, near_trail, shadow[bones], joints[bones])
        on_screen = [(lines - view_centre) @ PROJECTION.T * (half_side / radius) + half_side for lines in parts]
        image = Image.new("L", (side * SUPERSAMPLING, side * SUPERSAMPLING), BACKGROUND_SHADE)
        draw = ImageDraw.Draw(image)
        first_line, last_line = on_screen[1][[0, len(grid) // 2 - 1]]
        draw.polygon(np.vstack([first_line, last_line[::-1]]).ravel().tolist(), GROUND_SHADE)
        for lines, (shade, width) in zip(on_screen, pens, strict=True):
            for line in lines.reshape(-1, 4).tolist():
                draw.line(line, shade, round(width * side / SIDE))
        frame[:] = np.asarray(image.reduce(SUPERSAMPLING))
    return frames


def ground_height(skeleton: Skeleton, excerpts: np.ndarray, up: int) -> float:
    """From (excerpts, time, pose) real motion: the lower median of their lowest points, as some may be up a ladder."""
    lowest = skeleton.positions(excerpts, with_ends=True)[..., up].min(axis=(1, 2))
    return float(np.quantile(lowest, 0.5, method="lower"))


def _floor_grid() -> np.ndarray:
    """(lines, 2 ends, 3): squares of side 0.5, from -2 to 2."""
    along_x = np.array([[[-2, y, 0], [2, y, 0]] for y in np.arange(-2, 2.1, 0.5)])
    return np.concatenate([along_x, along_x[..., [1, 0, 2]]])


def _ground_segments(places: np.ndarray, floor: float) -> np.ndarray:
    """(lines, 2 ends, 3): from each place on the ground to the next."""
    points = np.column_stack([places.real, places.imag, np.full(len(places), floor)])
    return np.stack([points[:-1], points[1:]], axis=1)


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's own, which has far more letters than Pillow's."""
    import matplotlib

    return ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", 22)

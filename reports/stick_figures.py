"""Draws a skeleton in motion."""

import numpy as np
from PIL import Image, ImageDraw

from ..kinematics.skeleton import Skeleton

SIDE = 192  # pixels
SUPERSAMPLING = 2  # for smooth lines
BACKGROUND_SHADE = 255
GROUND_SHADE = 238
GRID_SHADE = 205
SHADOW_SHADE = 165
BONE_SHADE = 30
PROJECTION = np.array([[0.87, 0.5, 0], [-0.15, 0.26, -0.95]])  # to right and down, from a little above and aside


def draw_motion(skeleton: Skeleton, poses: np.ndarray, up: int, ground: float | None = None) -> np.ndarray:
    """(time, SIDE, SIDE) grey frames, from a camera that follows the root over a ruled ground.

    The shadow falls straight down, so a planted foot touches its shadow, and one that has sunk is below it.

    Args:
        ground: Its height; by default that of the figure's lowest point.
    """
    up_last = [(up + 1) % 3, (up + 2) % 3, up]
    points = skeleton.positions(poses, with_ends=True)[..., up_last] / skeleton.size
    bones = np.array(list(enumerate(skeleton.point_parents))[1:], int).reshape(-1, 2)
    floor = points[..., 2].min() if ground is None else ground / skeleton.size
    height = np.median(np.ptp(points[..., 2], axis=1))
    radius = 1.35 * max(np.quantile(np.abs(points - points[:, :1]).max(axis=(1, 2)), 0.95), 1e-6)  # of the view
    grid = radius * _floor_grid()
    half_side = SIDE * SUPERSAMPLING / 2
    frames = np.empty((len(points), SIDE, SIDE), np.uint8)
    for frame, joints in zip(frames, points, strict=True):
        root = joints[0]
        view_centre = np.array([*root[:2], np.clip(floor + height / 2, root[2] - height / 4, root[2] + radius / 2)])
        # The grid jumps by whole squares, so that it seems to stand still.
        grid_centre = np.array([*np.round(root[:2] / radius * 2) * radius / 2, floor])
        shadow = joints * [1, 1, 0] + [0, 0, floor]
        parts = (grid_centre + grid, shadow[bones], joints[bones])
        on_screen = [(lines - view_centre) @ PROJECTION.T * (half_side / radius) + half_side for lines in parts]
        image = Image.new("L", (SIDE * SUPERSAMPLING, SIDE * SUPERSAMPLING), BACKGROUND_SHADE)
        draw = ImageDraw.Draw(image)
        first_line, last_line = on_screen[0][[0, len(grid) // 2 - 1]]
        draw.polygon(np.vstack([first_line, last_line[::-1]]).ravel().tolist(), GROUND_SHADE)
        for lines, shade, width in zip(on_screen, (GRID_SHADE, SHADOW_SHADE, BONE_SHADE), (2, 5, 5), strict=True):
            for line in lines.reshape(-1, 4).tolist():
                draw.line(line, shade, width)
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

"""Draws a skeleton in motion."""

import numpy as np
from PIL import Image, ImageDraw

from ..kinematics.skeleton import Skeleton

SIDE = 192  # pixels
SUPERSAMPLING = 2  # for smooth lines
BACKGROUND_SHADE = 255
FLOOR_SHADE = 200
BONE_SHADE = 30
PROJECTION = np.array([[0.87, 0.5, 0], [-0.15, 0.26, -0.95]])  # to right and down, from a little above and aside


def draw_motion(skeleton: Skeleton, poses: np.ndarray, up: int) -> np.ndarray:
    """(time, SIDE, SIDE) grey frames, from a camera that follows the root over a ruled floor."""
    up_last = [(up + 1) % 3, (up + 2) % 3, up]
    points = skeleton.positions(poses, with_ends=True)[..., up_last] / skeleton.size
    parents = [*skeleton.parents, *(joint for joint, end in enumerate(skeleton.ends) if end)]
    bones = np.array(list(enumerate(parents))[1:], int).reshape(-1, 2)
    floor = points[..., 2].min()
    height = np.median(np.ptp(points[..., 2], axis=1))
    radius = 1.35 * max(np.quantile(np.abs(points - points[:, :1]).max(axis=(1, 2)), 0.95), 1e-6)  # of the view
    grid = radius * _floor_grid()
    half_side = SIDE * SUPERSAMPLING / 2
    frames = np.empty((len(points), SIDE, SIDE), np.uint8)
    for frame, joints in zip(frames, points, strict=True):
        root = joints[0]
        view_centre = np.array([*root[:2], max(floor + height / 2, root[2] - height / 4)])
        # The grid jumps by whole squares, so that it seems to stand still.
        grid_centre = np.array([*np.round(root[:2] / radius * 2) * radius / 2, floor])
        image = Image.new("L", (SIDE * SUPERSAMPLING, SIDE * SUPERSAMPLING), BACKGROUND_SHADE)
        draw = ImageDraw.Draw(image)
        for lines, shade, width in ((grid_centre + grid, FLOOR_SHADE, 2), (joints[bones], BONE_SHADE, 5)):
            on_screen = (lines - view_centre) @ PROJECTION.T * (half_side / radius) + half_side
            for line in on_screen.reshape(-1, 4).tolist():
                draw.line(line, shade, width)
        frame[:] = np.asarray(image.reduce(SUPERSAMPLING))
    return frames


def _floor_grid() -> np.ndarray:
    """(lines, 2 ends, 3): squares of side 0.5, from -2 to 2."""
    along_x = np.array([[[-2, y, 0], [2, y, 0]] for y in np.arange(-2, 2.1, 0.5)])
    return np.concatenate([along_x, along_x[..., [1, 0, 2]]])

"""Draws a skeleton in motion."""

import numpy as np
from PIL import Image, ImageDraw

from ..kinematics.skeleton import Skeleton

SIDE, FINENESS = 192, 2  # pixels; it is drawn finer and scaled down, for smooth lines
PAPER, FLOOR, INK = 255, 200, 30


def draw_motion(skeleton: Skeleton, poses: np.ndarray, up: int) -> np.ndarray:
    """(time, SIDE, SIDE) grey frames, from a camera that follows the root over a ruled floor."""
    order = [(up + 1) % 3, (up + 2) % 3, up]
    points = skeleton.positions(poses, with_ends=True)[..., order] / skeleton.size
    parents = [*skeleton.parents, *(joint for joint, end in enumerate(skeleton.ends) if end)]
    floor, top = points[..., 2].min(), np.median(np.ptp(points[..., 2], axis=1))
    reach = max(np.quantile(np.abs(points - points[:, :1]).max(axis=(1, 2)), 0.95), 1e-6) * 1.35
    view = np.array([[0.87, 0.5, 0], [0.15, -0.26, 0.95]]) * [[1], [-1]] * (SIDE * FINENESS / 2 / reach)
    frames = []
    for joints in points:
        image = Image.new("L", (SIDE * FINENESS,) * 2, PAPER)
        eye = np.array([*joints[0, :2], max(floor + top / 2, joints[0, 2] - top / 4)])
        centre = np.array([*np.round(joints[0, :2] / reach * 2) * reach / 2, floor])
        rules = [
            centre + reach * np.array([[-2, at, 0], [2, at, 0]])[:, axes]
            for at in np.arange(-2, 2.1, 0.5)
            for axes in ([0, 1, 2], [1, 0, 2])
        ]
        bones = [joints[[joint, parent]] for joint, parent in enumerate(parents) if joint]
        for lines, shade, width in ((rules, FLOOR, 2), (bones, INK, 5)):
            for line in (np.reshape(lines, (-1, 2, 3)) - eye) @ view.T + SIDE * FINENESS / 2:
                ImageDraw.Draw(image).line(line.ravel().tolist(), shade, width)
        frames.append(np.asarray(image.reduce(FINENESS)))
    return np.stack(frames)

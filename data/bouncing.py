"""Clips of sprites that bounce around a frame: Moving MNIST, and the demo's shapes."""

import numpy as np


def bouncing_clip(sprites: np.ndarray, frames: int, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Moves two of the (count, height, width) sprites as Srivastava et al. move digits (arXiv 1502.04681).

    Each starts anywhere, goes any way at a tenth of its free range a frame, and is drawn at whole pixels.
    """
    clip = np.zeros((frames, *size), np.uint8)
    free_range = np.subtract(size, sprites.shape[1:])
    for sprite in sprites[rng.integers(len(sprites), size=2)]:
        position, angle = rng.random(2), rng.uniform(0, 2 * np.pi)
        velocity = 0.1 * np.array([np.sin(angle), np.cos(angle)])
        for frame in clip:
            position += velocity
            velocity[(position <= 0) | (position >= 1)] *= -1
            position = position.clip(0, 1)
            top, left = (position * free_range).astype(int)
            covered = frame[top : top + sprite.shape[0], left : left + sprite.shape[1]]
            np.maximum(covered, sprite, out=covered)
    return clip


def shapes(side: int) -> np.ndarray:
    """A disc, a square, a diamond, a ring, a cross and a triangle, each in three shades."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, side)] * 2, indexing="ij")
    radius = np.hypot(x, y)
    outlines = [
        radius <= 1.05,
        np.maximum(abs(x), abs(y)) <= 0.8,
        abs(x) + abs(y) <= 1.15,
        (radius <= 1.05) & (radius >= 0.5),
        np.minimum(abs(x), abs(y)) <= 0.3,
        2 * abs(x) <= y + 1.3,
    ]
    return np.array([outline * shade for outline in outlines for shade in (160, 208, 255)], np.uint8)

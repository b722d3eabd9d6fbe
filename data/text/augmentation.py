"""Distortions of a line of text, as other printers, pens and scanners would make them."""

from typing import Any

import numpy as np
from PIL import Image, ImageFilter


def distort_line(
    line: np.ndarray, rng: np.random.Generator, min_width: int = 1, warp: float = 1.0, erase: float = 0.0
) -> np.ndarray:
    """Changes a grey line's geometry, stroke weight, sharpness, contrast and noise. Its height stays.

    Args:
        warp: How far the geometry changes. 1 is as much as print varies.
        erase: About this share of the line is hidden, in patches smaller than a character or two.
    """
    paper = float(np.median(line[:, ::4]))  # most of a line is background
    image = _warp(Image.fromarray(line), rng, min_width, round(paper), warp)
    if rng.random() < 0.3:
        image = image.filter(ImageFilter.BoxBlur(rng.uniform(0.1, 0.6)))
    pixels = np.asarray(image, np.float32) / 255
    # Edges are grey, so bending the grey scale thickens or thins the strokes.
    gain = np.float32(np.exp(rng.normal(0, 0.6)))
    pixels = _bend(pixels, gain)
    # The model normalises a whole line's contrast, so it is varied along the line.
    knots = rng.uniform(0.65, 1, 4)
    contrast = np.interp(np.linspace(0, 3, pixels.shape[1]), range(4), knots).astype(np.float32)
    paper = 255 * _bend(paper / 255, gain)
    pixels = paper + (pixels * 255 - paper) * contrast
    if erase:
        _erase_patches(pixels, rng, erase, paper)
    if rng.random() < 0.3:
        pixels += rng.standard_normal(pixels.shape, np.float32) * (rng.uniform(0, 0.2) * pixels.std())
    return pixels.clip(0, 255).round().astype(np.uint8)


def _bend(greys: Any, gain: np.float32) -> Any:
    """Brightens or darkens the levels between 0 and 1."""
    return greys * gain / (1 + greys * (gain - 1))


def _erase_patches(pixels: np.ndarray, rng: np.random.Generator, share: float, paper: float) -> None:
    """What is left of a character, and its neighbours, must then do. That keeps a small set from being memorised."""
    height, width = pixels.shape
    patch_height = height // 2
    patch_width = max(height // 4, 1)
    count = rng.poisson(share * pixels.size / (patch_height * patch_width))
    for top, left in rng.integers(0, [height - patch_height + 1, width], (count, 2)):
        pixels[top : top + patch_height, left : left + patch_width] = paper


def _warp(image: Image.Image, rng: np.random.Generator, min_width: int, paper: int, strength: float) -> Image.Image:
    """Stretches, slants and zooms the line, and lets it waver, by moving the corners of strips."""
    width, height = image.size
    gentle = strength**0.5  # hands differ more in slant and in their letters' shapes than in size
    new_width = max(round(width * rng.uniform(1 - 0.15 * gentle, 1 + 0.1 * gentle)), min_width)
    strips = max(int(new_width * gentle) // height, 1)
    edges = np.linspace(0, new_width, strips + 1).round().astype(int)
    slant, zoom, rise = rng.normal(0, [0.04 * strength, 0.035 * gentle, 0.025 * gentle]) * height
    jitter = rng.normal(0, 0.015 * strength * height, (4, strips + 1))
    columns = edges * (width / new_width)
    top_x = columns + slant + jitter[0]
    bottom_x = columns - slant + jitter[1]
    for xs in (top_x, bottom_x):  # the ends may move outwards only, or a character would be cut
        xs[0] = min(xs[0], 0)
        xs[-1] = max(xs[-1], width)
    top = list(zip(top_x, rise - zoom + jitter[2], strict=True))
    bottom = list(zip(bottom_x, height + rise + zoom + jitter[3], strict=True))
    # Each strip's box in the new image, with the four corners in the old one that it is taken from.
    mesh = [
        ((int(edges[i]), 0, int(edges[i + 1]), height), (*top[i], *bottom[i], *bottom[i + 1], *top[i + 1]))
        for i in range(strips)
    ]
    return image.transform((new_width, height), Image.Transform.MESH, mesh, Image.Resampling.BILINEAR, fillcolor=paper)

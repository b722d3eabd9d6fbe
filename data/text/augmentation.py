"""Distortions of a line of text, as other printers, pens and scanners would make them."""

import numpy as np
from PIL import Image, ImageFilter


def distort_line(line: np.ndarray, rng: np.random.Generator, min_width: int = 1) -> np.ndarray:
    """Changes a grey line's geometry, stroke weight, sharpness, contrast and noise. Its height stays."""
    paper = float(np.median(line[:, ::4]))  # most of a line is background
    image = _warp(Image.fromarray(line), rng, min_width, round(paper))
    if rng.random() < 0.3:
        image = image.filter(ImageFilter.BoxBlur(rng.uniform(0.1, 0.6)))
    pixels = np.asarray(image, np.float32) / 255
    # Edges are grey, so bending the grey scale thickens or thins the strokes.
    gain = np.float32(np.exp(rng.normal(0, 0.6)))
    pixels = pixels * gain / (1 + pixels * (gain - 1))
    # The model normalises a whole line's contrast, so it is varied along the line.
    knots = rng.uniform(0.65, 1, 4)
    contrast = np.interp(np.linspace(0, 3, pixels.shape[1]), range(4), knots).astype(np.float32)
    pixels = paper + (pixels * 255 - paper) * contrast
    if rng.random() < 0.3:
        pixels += rng.standard_normal(pixels.shape, np.float32) * (rng.uniform(0, 0.2) * pixels.std())
    return pixels.clip(0, 255).round().astype(np.uint8)


def _warp(image: Image.Image, rng: np.random.Generator, min_width: int, paper: int) -> Image.Image:
    """Stretches, slants and zooms the line, and lets it waver, by moving the corners of square strips."""
    width, height = image.size
    new_width = max(round(width * rng.uniform(0.85, 1.1)), min_width)
    strips = max(new_width // height, 1)
    edges = np.linspace(0, new_width, strips + 1).round().astype(int)
    slant, zoom, rise = rng.normal(0, [0.04, 0.035, 0.025]) * height
    jitter = rng.normal(0, 0.015 * height, (4, strips + 1))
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

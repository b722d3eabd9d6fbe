"""The demo set of `cifar_crnn`: shapes of any colour, size, place and angle, on cluttered backgrounds."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ..cache import CacheKey, Decoding, cached_arrays
from ..corpus import Corpus, generated_rows
from .labelled import Images, LabelledImage

COUNTS = {"train": 4000, "validation": 500, "test": 1000}
CANVAS = 64  # shapes are drawn at this size, and then scaled


def _polygon(*radii: float, repeat: int) -> np.ndarray:
    """Corners at even angles, as complex numbers, which a multiplication turns and scales."""
    angles = np.linspace(0, 2 * np.pi, len(radii) * repeat, endpoint=False)
    return np.tile(radii, repeat) * np.exp(1j * angles)


_ARC = np.exp(1j * np.linspace(0.9, 2 * np.pi - 0.9, 20))
_ARM = np.array([0.28 - 0.28j, 1 - 0.28j, 1 + 0.28j])
OUTLINES = {
    "arrow": np.array([1, 0.1 + 0.8j, 0.1 + 0.28j, -1 + 0.28j, -1 - 0.28j, 0.1 - 0.28j, 0.1 - 0.8j]),
    "bar": np.array([1 + 0.3j, -1 + 0.3j, -1 - 0.3j, 1 - 0.3j]),
    "crescent": np.concatenate([_ARC, 0.25 + 0.6 * _ARC[::-1]]),
    "cross": np.concatenate([_ARM * 1j**turn for turn in range(4)]),
    "disc": _polygon(0.9, repeat=24),
    "square": _polygon(1.05, repeat=4),
    "star": _polygon(1.1, 0.45, repeat=5),
    "triangle": _polygon(1.1, repeat=3),
}


def demo_images(size: int, cache_dir: str | None) -> Images:
    parts = [part for part, count in COUNTS.items() for _ in range(count)]
    names = list(OUTLINES)
    rows = generated_rows("demo", parts, [names[index % len(names)] for index in range(len(parts))])
    rng = np.random.RandomState(0)  # NumPy never changes this generator's numbers

    def draw_all() -> Decoding:
        yield np.stack([_draw(OUTLINES[row.label], size, rng) for row in rows])
        return {}

    (drawn,) = cached_arrays(cache_dir, CacheKey("images", "demo", [Path(__file__)], size), 1, lambda: [draw_all()])
    items = [
        LabelledImage(image, row.label, f"demo image {row.item}") for image, row in zip(drawn.array, rows, strict=True)
    ]
    return Corpus(f"generated shapes, at {size}x{size}", rows, items, has_classes=True, facts={"class_names": names})


def _draw(outline: np.ndarray, size: int, rng: np.random.RandomState) -> np.ndarray:
    background = rng.randint(0, 256, 3)
    blotches = (background + rng.normal(0, 22, (4, 4, 3))).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(blotches).resize((CANVAS, CANVAS), Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)
    for _ in range(3):
        pen.line(rng.randint(0, CANVAS, 4).tolist(), tuple(rng.randint(0, 256, 3).tolist()), 1)
    radius = rng.uniform(15, 24)
    rotation = np.exp(1j * rng.uniform(0, 2 * np.pi))
    centre = complex(*rng.uniform(24, 40, 2))
    colour = (background + rng.randint(70, 186, 3)) % 256  # far from the background in every channel
    corners = outline * radius * rotation + centre
    pen.polygon([(corner.real, corner.imag) for corner in corners], tuple(colour.tolist()))
    pixels = np.asarray(image.resize((size, size), Image.Resampling.BOX)) + rng.normal(0, 6, (size, size, 3))
    return pixels.clip(0, 255).astype(np.uint8)

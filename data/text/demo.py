"""The demo set of `ocr_ctc`: random text in Pillow's built-in font, distorted."""

import functools
import string
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..cache import CacheKey, Decoding, cached_arrays
from ..corpus import Corpus, generated_rows
from .augmentation import distort_line
from .lines import LineFormat, TextLine

COUNTS = {"train": 800, "validation": 100, "test": 200}
CHARACTERS = list(string.ascii_lowercase + string.digits)
_font = functools.cache(ImageFont.load_default)


def demo_lines(line_format: LineFormat, cache_dir: str | None) -> Corpus[TextLine]:
    parts = [part for part, count in COUNTS.items() for _ in range(count)]
    rng = np.random.RandomState(0)  # NumPy never changes this generator's numbers

    def draw(number: int) -> Decoding:
        words = ["".join(rng.choice(CHARACTERS, rng.randint(2, 8))) for _ in range(rng.randint(1, 4))]
        text = " ".join(words)
        image = render(text, size=rng.randint(24, 31), ink=rng.randint(0, 90), paper=rng.randint(170, 256))
        image = distort_line(image, np.random.default_rng(number))
        yield line_format.resize(image, line_format.height)
        return {"text": text}

    key = CacheKey("lines", "demo", [Path(__file__)], line_format.height)
    entries = cached_arrays(cache_dir, key, len(parts), lambda: map(draw, range(len(parts))))
    items = [TextLine((one.array,), one.facts["text"], f"demo line {number}") for number, one in enumerate(entries)]
    rows = generated_rows("demo", parts, [line.text for line in items])
    return Corpus(f"generated text, at height {line_format.height}", rows, items)


def render(text: str, size: int = 28, ink: int = 0, paper: int = 255) -> np.ndarray:
    """A grey line that is 40 pixels high."""
    image = Image.new("L", (round(_font(size).getlength(text)) + 12, 40), paper)
    ImageDraw.Draw(image).text((6, 19), text, ink, _font(size), anchor="lm")
    return np.asarray(image)

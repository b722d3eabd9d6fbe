"""Shows which line of a page each typed line was paired with."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..core.log import log
from ..core.pictures import save_png
from ..data.pages.baselines import usual_size, zoomed
from ..data.pages.training_pages import TrainingPage
from .plots import can_draw
from .tables import write_csv

DRAWN_PAGES = 20
DRAWN_SIZE = 26  # of the writing, in pixels
MAX_DRAWN_SIDE = 4000
PAIRED, LEFT_OVER = (0, 90, 200), (220, 30, 30)


def report_pairs(pages: Sequence[TrainingPage], samples: Path, name_of: Callable[[str], str]) -> None:
    """Lists the typed lines that training leaves out, and draws the pages."""
    rows = [
        [name_of(str(page.file)), number, text]
        for page in pages
        for (number, text), pair in zip(page.typed, page.pairs, strict=True)
        if not pair
    ]
    table = samples / "unpaired.csv"
    write_csv(table, [["file", "line", "text"], *rows])
    draw_pairs([page for page in pages if [] in page.pairs], samples / "unpaired")
    typed = sum(len(page.typed) for page in pages)
    say = log.warning if len(rows) > typed / 10 else log.info
    say(f"{len(rows):,} of {typed:,} typed lines fit no line of their pages, and are left out: {table}")


def draw_pairs(pages: Sequence[TrainingPage], folder: Path) -> None:
    """A picture of each of the pages that have the most typed lines without a pair."""
    for number, page in enumerate(sorted(pages, key=lambda page: -page.pairs.count([]))[:DRAWN_PAGES], 1):
        save_png(folder / f"{number:02d}-{page.file.stem}.png", _draw(page))


def _draw(page: TrainingPage) -> np.ndarray:
    """Each typed line stands under its pair. Found lines without one are red, as are typed ones, below the page."""
    from matplotlib.font_manager import findfont

    pixels = page.pixels()
    zoom = min(DRAWN_SIZE / usual_size(page.lines), MAX_DRAWN_SIDE / max(pixels.shape))
    scan = zoomed(pixels, zoom).point(lambda grey: 90 + grey * 165 // 255)
    image = Image.new("RGB", (scan.width, scan.height + DRAWN_SIZE * page.pairs.count([])), "white")
    image.paste(scan)
    draw = ImageDraw.Draw(image)
    font = ImageFont.truetype(findfont("DejaVu Sans"), DRAWN_SIZE // 2)
    for other in page.other_lines:
        draw.line((other.points * zoom).ravel().tolist(), LEFT_OVER, 2)
    below = scan.height
    for (number, text), line in zip(page.typed, page.paired_lines, strict=True):
        caption = f"{number}: {text}" if can_draw(text) else str(number)
        if line is None:
            draw.text((DRAWN_SIZE, below), caption, LEFT_OVER, font)
            below += DRAWN_SIZE
        else:
            draw.line((line.points * zoom).ravel().tolist(), PAIRED, 2)
            draw.text((line.points[0] * zoom).tolist(), caption, PAIRED, font, stroke_width=2, stroke_fill="white")
    return np.asarray(image)

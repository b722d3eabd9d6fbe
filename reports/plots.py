"""Draws figures as arrays of pixels."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def _plain_text() -> Any:
    """Between two dollar signs, Matplotlib would read a user's class name or text as a formula."""
    return matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9})


def _pixels_of(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a box stands for a letter the font lacks
        canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def draw_curves(lines: Sequence[dict[str, Any]], title: str) -> np.ndarray:
    names = [name for name in lines[0] if name not in ("epoch", "step") and not name.startswith("val_")]
    with _plain_text():
        figure = Figure((4.5 * len(names), 3.4), layout="constrained")
        figure.suptitle(title)
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            for key, label in ((name, "training"), (f"val_{name}", "validation")):
                if key in lines[0]:
                    values = np.array([line.get(key) for line in lines], float)
                    axes.plot([line["epoch"] for line in lines], values, ".-", label=label)
            axes.set(xlabel="epoch", ylabel=name)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.grid(alpha=0.3)
            axes.legend()
        return _pixels_of(figure)


def draw_sheet(
    images: Sequence[np.ndarray], captions: Sequence[str], columns: int, cell: tuple[float, float]
) -> np.ndarray:
    """Images in a grid, each under its caption, in cells of (width, height) inches."""
    rows = max(math.ceil(len(images) / columns), 1)
    caption_share = 0.17 * max((caption.count("\n") + 1 for caption in captions), default=1) / cell[1]
    with _plain_text():
        figure = Figure((cell[0] * columns, cell[1] * rows))
        for place, (image, caption) in enumerate(zip(images, captions, strict=True)):
            row, column = divmod(place, columns)
            left, bottom = (column + 0.02) / columns, 1 - (row + 0.97) / rows
            axes = figure.add_axes((left, bottom, 0.96 / columns, (0.9 - caption_share) / rows), anchor="NW")
            axes.imshow(image, cmap="gray", vmin=0, vmax=255)
            axes.set_axis_off()
            axes.set_title(caption, loc="left", fontsize=9, pad=2)
        return _pixels_of(figure)


def draw_confusion(counts: np.ndarray, names: Sequence[str]) -> np.ndarray:
    with _plain_text():
        figure = Figure((7.5, 7), layout="constrained")
        axes = figure.subplots()
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(xlabel="predicted", ylabel="true")
        if len(names) <= 40:
            axes.set_xticks(range(len(names)), [name[:24] for name in names], rotation=60, ha="right")
            axes.set_yticks(range(len(names)), [name[:24] for name in names])
        for row, column in zip(*np.nonzero(counts if len(names) <= 20 else [[]]), strict=True):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
        return _pixels_of(figure)


def draw_channels(takes: Sequence[np.ndarray], titles: Sequence[str], columns: Sequence[str] | None) -> np.ndarray:
    """The first few columns of each (frames, columns) take, against time."""
    with _plain_text():
        figure = Figure((8, 1.8 * len(takes)), layout="constrained")
        for axes, take, title in zip(figure.subplots(len(takes), squeeze=False)[:, 0], takes, titles, strict=True):
            lines = axes.plot(take[:, :8])
            axes.set_title(title[:80], loc="left")
        if columns:
            figure.legend(lines, [name[:24] for name in columns[:8]], loc="outside right upper")
        return _pixels_of(figure)

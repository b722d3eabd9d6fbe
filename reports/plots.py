"""Draws figures as arrays of pixels. Matplotlib is slow to import, so it is loaded only for the first one."""

import functools
import math
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A confusion matrix shows counts, then only names, then only shades, and at last bins of neighbouring classes.
MAX_CLASSES_WITH_COUNTS = 20
MAX_CLASSES_WITH_NAMES = 40
MAX_CONFUSION_BINS = 200
PLOTTED_COLUMNS = 8
CAPTION_LINE_INCHES = 0.17
FIRST_MATPLOTLIB_WITH_SHAPING = (3, 11)  # before it, letters are set one by one from left to right


def _plain_text() -> Any:
    """Between two dollar signs, Matplotlib would read a user's class name or text as a formula."""
    import matplotlib

    return matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9})


def _figure(inches: tuple[float, float], **options: Any) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(inches, **options)


def _label(text: str, limit: int = 300) -> str:
    """A user's text, cut short. Matplotlib cannot draw the bytes of a file name that are not UTF-8."""
    return "\n".join(printable(line)[:limit] for line in text.split("\n"))


def can_draw(text: str) -> bool:
    """Whether the font has every character, and Matplotlib can lay them out."""
    import matplotlib

    is_right_to_left = any(unicodedata.bidirectional(character) in ("R", "AL") for character in text)
    if is_right_to_left and matplotlib.__version_info__ < FIRST_MATPLOTLIB_WITH_SHAPING:
        return False
    return _font_characters().issuperset(character for character in text if unicodedata.category(character) != "Cf")


@functools.cache
def _font_characters() -> frozenset[str]:
    from matplotlib import font_manager

    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return frozenset(map(chr, font.get_charmap()))


def _to_pixels(figure: "Figure") -> np.ndarray:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a box stands for a letter the font lacks
        canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def draw_curves(epochs: Sequence[dict[str, Any]], title: str) -> np.ndarray:
    """A plot of each metric in the epochs' logs, for training and validation."""
    names = [name for name in epochs[0] if name not in ("epoch", "step") and not name.startswith("val_")]
    with _plain_text():
        figure = _figure((4.5 * len(names), 3.4), layout="constrained")
        figure.suptitle(_label(title))
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            for key, label in ((name, "training"), (f"val_{name}", "validation")):
                if key in epochs[0]:
                    values = np.array([logs.get(key) for logs in epochs], float)
                    axes.plot([logs["epoch"] for logs in epochs], values, ".-", label=label)
            axes.set(xlabel="epoch", ylabel=name)
            axes.locator_params(axis="x", integer=True)
            axes.grid(alpha=0.3)
            axes.legend()
        return _to_pixels(figure)


def draw_curves_together(runs: Mapping[str, Sequence[dict[str, Any]]]) -> np.ndarray:
    """A plot of each metric against the `examples` in the epochs' logs, with a colour for each run."""
    from matplotlib import colormaps
    from matplotlib.lines import Line2D
    from matplotlib.ticker import EngFormatter

    keys = (key.removeprefix("val_") for epochs in runs.values() for key in epochs[0])
    names = [name for name in dict.fromkeys(keys) if name not in ("epoch", "step", "examples")]
    columns = min(max(len(names), 2), 3)
    rows = math.ceil(len(names) / columns)
    colours = colormaps["tab10" if len(runs) <= 10 else "turbo"].resampled(max(len(runs), 10))(range(len(runs)))
    with _plain_text():
        figure = _figure((4.5 * columns, 3.4 * rows + 0.1 * len(runs) + 0.3), layout="constrained")
        for number, name in enumerate(names, 1):
            axes = figure.add_subplot(rows, min(columns, len(names)), number, xlabel="examples seen", ylabel=name)
            for epochs, colour in zip(runs.values(), colours, strict=True):
                for key, style in ((f"val_{name}", ".-"), (name, ":")):
                    values = np.array([logs.get(key) for logs in epochs], float)
                    axes.plot([logs["examples"] for logs in epochs], values, style, color=colour)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.grid(alpha=0.3)
        figure.suptitle("Validation (solid) and training (dotted)")
        handles = [Line2D([], [], color=colour) for colour in colours]
        labels = [_label(name, 60) for name in runs]
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
        return _to_pixels(figure)


def draw_sheet(
    images: Sequence[np.ndarray], captions: Sequence[str], columns: int, cell: tuple[float, float]
) -> np.ndarray:
    """Images in a grid, each under its caption, in cells of (width, height) inches."""
    rows = max(math.ceil(len(images) / columns), 1)
    caption_lines = max((caption.count("\n") + 1 for caption in captions), default=1)
    caption_fraction = CAPTION_LINE_INCHES * caption_lines / cell[1]
    with _plain_text():
        figure = _figure((cell[0] * columns, cell[1] * rows))
        for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
            row, column = divmod(index, columns)
            left = (column + 0.02) / columns
            bottom = 1 - (row + 0.97) / rows
            axes = figure.add_axes((left, bottom, 0.96 / columns, (0.9 - caption_fraction) / rows), anchor="NW")
            axes.imshow(image, cmap="gray", vmin=0, vmax=255)
            axes.set_axis_off()
            axes.set_title(_label(caption), loc="left", fontsize=9, pad=2)
        return _to_pixels(figure)


def draw_confusion(labels: np.ndarray, predictions: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """The confusion matrix of true and predicted class indexes, shaded by each cell's fraction of its row."""
    bins = min(len(names), MAX_CONFUSION_BINS)
    counts = np.zeros((bins, bins), int)
    np.add.at(counts, (labels * bins // len(names), predictions * bins // len(names)), 1)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    with _plain_text():
        figure = _figure((7.5, 7), layout="constrained")
        axes = figure.subplots()
        end = len(names) - 0.5
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, extent=(-0.5, end, end, -0.5))
        axes.set(xlabel="predicted", ylabel="true")
        if len(names) <= MAX_CLASSES_WITH_NAMES:
            ticks = [_label(name, 24) for name in names]
            axes.set_xticks(range(len(names)), ticks, rotation=60, ha="right")
            axes.set_yticks(range(len(names)), ticks)
        if len(names) <= MAX_CLASSES_WITH_COUNTS:
            for row, column in np.argwhere(counts):
                colour = "white" if fractions[row, column] > 0.5 else "black"
                axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
        return _to_pixels(figure)


def draw_channels(sequences: Sequence[np.ndarray], titles: Sequence[str], columns: Sequence[str] | None) -> np.ndarray:
    """A plot for each (frames, columns) sequence, of its first few columns against time."""
    with _plain_text():
        figure = _figure((8, 1.8 * len(sequences)), layout="constrained")
        plots = figure.subplots(len(sequences), squeeze=False)[:, 0]
        for axes, sequence, title in zip(plots, sequences, titles, strict=True):
            lines = axes.plot(sequence[:, :PLOTTED_COLUMNS])
            axes.set_title(_label(title, 80), loc="left")
        if columns:
            figure.legend(lines, [_label(name, 24) for name in columns[:PLOTTED_COLUMNS]], loc="outside right upper")
        return _to_pixels(figure)

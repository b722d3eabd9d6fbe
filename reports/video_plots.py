"""Draws a video model's errors by lead time, and clips as strips of frames."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..core.atomic import atomic_write

BORDER_SHADE = 96
FORECASTS = {  # by the prefix of their scores: a label and a style
    "": ("likeliest pixels", "C0.-"),
    "ensemble_": ("mean of the samples", "C1.-"),
    "last_frame_": ("last frame", "k.--"),
    "mean_frame_": ("training set's mean frame", "C7.:"),
}


def save_lead_time_plot(path: Path, curves: Mapping[str, Sequence[float | None]]) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((9, 3.6), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2), ("mse", "ssim"), strict=True):
        for prefix, (label, style) in FORECASTS.items():
            if values := curves.get(prefix + metric):
                axes.plot(range(1, len(values) + 1), np.array(values, float), style, label=label)
        axes.set(xlabel="frames ahead", ylabel=metric)
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylim(bottom=0)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(FORECASTS))
    with atomic_write(path) as draft:
        figure.savefig(draft, format="png")


def with_border(clips: np.ndarray) -> np.ndarray:
    return np.pad(clips, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)][: clips.ndim], constant_values=BORDER_SHADE)


def filmstrip(clips: np.ndarray) -> np.ndarray:
    """A row for each clip, with time running to the right."""
    return np.concatenate([np.concatenate(clip, axis=1) for clip in with_border(clips)])

"""Scores a video model on clips: by its likelihood of the true pixels, and by the frames that it generates."""

import collections
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops

from ..models.backends import backend
from ..models.layers.pixel_outputs import Sigmoid
from ..models.video_pixel_network import VideoPixelNetwork

SSIM_WINDOW = 11
SSIM_SIGMA = 1.5
Pair = tuple[Any, Any]  # sums and how many values they are over, both (clips, lead times)


@dataclass(frozen=True)
class Ensemble:
    samples: int
    temperature: float
    seed: int


class Totals:
    """Each score's sums and counts by lead time. Overall, a clip counts alike whether it has few frames or many."""

    def __init__(self) -> None:
        self.rows: dict[str, list[Pair]] = collections.defaultdict(list)

    def add(self, name: str, sums: np.ndarray, counts: np.ndarray) -> None:
        self.rows[name] += zip(np.asarray(sums, float), np.asarray(counts, float), strict=True)

    def mean(self, name: str) -> float | None:
        rows = self.rows.get(name, [])
        return _divide(sum(sums.mean() for sums, _ in rows), sum(counts.mean() for _, counts in rows))

    def by_lead_time(self, name: str) -> list[float | None]:
        rows = self.rows[name]
        totals = np.zeros((2, max(len(sums) for sums, _ in rows)))
        for row in rows:
            totals[:, : len(row[0])] += row
        return [_divide(total, count) for total, count in totals.T]


class Scorer:
    """Errors are of 0 to 1 for pictures, and in the data's own units for a model with a value scale.

    Pixels with no data are left out. So are, from the errors of every forecast, those that the last frame of context
    lacks, as neither the model nor that baseline has a value for them.
    """

    def __init__(self, model: VideoPixelNetwork, mean_frame: np.ndarray | None, ensemble: Ensemble | None) -> None:
        self.model = model
        self.mean_frame = mean_frame
        self.ensemble = ensemble
        self.totals = Totals()
        self.unit = 1 if model.value_scale else 255

    def score(self, clips: Sequence[Any], context: int, predicted: int, batch_size: int) -> None:
        """Adds the `predicted` frames after each clip's first `context`."""
        for start in range(0, len(clips), batch_size):
            windows = [clip.window(context + predicted) for clip in clips[start : start + batch_size]]
            padded = np.stack(windows + windows[-1:] * (batch_size - len(windows)))  # a new size is compiled anew
            frames = padded.astype(np.float32) if self.model.value_scale else padded
            for name, (sums, counts) in self._score_batch(frames, context).items():
                self.totals.add(name, sums[: len(windows)], counts[: len(windows)])

    def report(self) -> dict[str, Any]:
        totals = self.totals
        names = ["loss", "nats_per_frame", "nats_floor", "mse", "ssim", "last_frame_mse", "last_frame_ssim"]
        report: dict[str, Any] = {name: totals.mean(name) for name in names}
        nats = totals.mean("nats_per_value") if self.model.pixel_output is not Sigmoid else None
        report["bits_per_pixel"] = None if nats is None else nats * self.model.colours / math.log(2)
        report["mean_frame"] = {name: totals.mean(f"mean_frame_{name}") for name in ("mse", "ssim")}
        if self.ensemble:
            report |= {f"ensemble_{name}": totals.mean(f"ensemble_{name}") for name in ("mse", "ssim", "variance")}
        if scale := self.model.value_scale:
            report |= {"value_range": [scale.low, scale.high], "no_data_share": totals.mean("no_data")}
        curves = [name for name in totals.rows if name.endswith(("mse", "ssim", "variance"))]
        return report | {"by_lead_time": {name: totals.by_lead_time(name) for name in curves}}

    def _score_batch(self, frames: np.ndarray, context: int) -> dict[str, Pair]:
        past, future = frames[:, :context], frames[:, context:]
        likelihoods = ops.convert_to_numpy(self.model.likelihoods(past, future))[..., None]
        names = ("loss", "nats_per_frame", "nats_floor")
        scores = {name: (sums, np.ones(sums.shape)) for name, sums in zip(names, likelihoods, strict=True)}
        generated = self.model.continue_clips(past, future.shape[1], None, backend.random_key(0))
        last_frame = frames[:, context - 1, None]
        scores["no_data"] = _sum_where(np.isnan(future), np.ones(future.shape, bool))
        scores["nats_per_value"] = scores["loss"][0], _frame_sums(~np.isnan(future)).mean(axis=1, keepdims=True)
        scored = ~np.isnan(future) & ~np.isnan(last_frame)
        forecasts = {"": ops.convert_to_numpy(generated), "last_frame_": last_frame}
        if self.mean_frame is not None:
            forecasts["mean_frame_"] = self.mean_frame
        if self.ensemble:
            forecasts["ensemble_"], spread = self.model.forecast(
                frames[:, :context], future.shape[1], **vars(self.ensemble)
            )
            scores["ensemble_variance"] = _sum_where(np.square(spread / self.unit), scored)
        for prefix, forecast in forecasts.items():
            forecast = np.broadcast_to(forecast, future.shape).astype(np.float32)
            scores[f"{prefix}mse"] = _sum_where(np.square((forecast - future.astype(float)) / self.unit), scored)
            scores[f"{prefix}ssim"] = self._ssim(forecast, future, scored)
        return scores

    def _ssim(self, forecast: np.ndarray, future: np.ndarray, scored: np.ndarray) -> Pair:
        """Of the levels, over the windows in which every pixel is scored."""
        scale = self.model.value_scale
        one, other = (
            ops.convert_to_numpy(scale.to_levels(values)) if scale else values for values in (forecast, future)
        )
        shape = (-1, *future.shape[2:4], self.model.colours)
        similarity, is_whole = _ssim_map(*(np.reshape(np.float32(values), shape) for values in (one, other, scored)))
        by_clip = (*future.shape[:2], -1)
        return _sum_where(similarity.reshape(by_clip), is_whole.reshape(by_clip))


def mean_frame(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Of blocks of frames. A pixel that never has data takes the mean of the others."""
    sums: Any = 0
    counts: Any = 0
    for block in blocks:
        sums = sums + np.nansum(block, axis=0, dtype=float)
        counts = counts + np.count_nonzero(~np.isnan(block), axis=0)
    return np.where(counts > 0, sums / np.maximum(counts, 1), sums.sum() / max(counts.sum(), 1))


def _ssim_map(one: np.ndarray, other: np.ndarray, scored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wang et al. (2004), for (frames, height, width, colours) levels. Also says which windows have no gap."""
    side = min(SSIM_WINDOW, *one.shape[1:3])
    bell = np.exp(-np.square((np.arange(side) - (side - 1) / 2) / SSIM_SIGMA) / 2)
    down, across = (
        sum(weight * np.eye(size - side + 1, size, offset) for offset, weight in enumerate(bell / bell.sum()))
        for size in one.shape[1:3]
    )

    def local_means(values: np.ndarray) -> np.ndarray:
        return down @ values.transpose(0, 3, 1, 2) @ np.transpose(across)

    one, other = one.astype(float) / 255, other.astype(float) / 255
    means = local_means(one), local_means(other)
    product, squares = 2 * means[0] * means[1], np.square(means[0]) + np.square(means[1])
    luminance = (product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * local_means(one * other) - product + 0.03**2) / (
        local_means(one**2 + other**2) - squares + 0.03**2
    )
    return np.mean(luminance * structure, axis=1), local_means(1 - scored[..., :1])[:, 0] == 0


def _sum_where(values: np.ndarray, counted: np.ndarray) -> Pair:
    return _frame_sums(np.where(counted, values, 0)), _frame_sums(counted)


def _frame_sums(values: np.ndarray) -> np.ndarray:
    return values.reshape(*values.shape[:2], -1).sum(axis=-1, dtype=float)


def _divide(total: float, count: float) -> float | None:
    return float(total / count) if count else None

"""The Video Pixel Network of `video_pixel` (Kalchbrenner et al., arXiv 1610.00527)."""

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ..core.pictures import read_path
from .backends import Tensor, backend
from .base import BaseModel, Batch, Scores, inference
from .layers.forecaster import forecast_errors
from .layers.pixel_decoder import Context, PixelDecoder
from .layers.pixel_outputs import PIXEL_OUTPUTS, cross_entropy_floor
from .layers.scaling import resize_frames, to_frame
from .layers.tensors import fold_time, sequence_mask, unfold_time
from .layers.value_scale import ValueScale, values_to_frame
from .layers.video_encoders import CoarseEncoder, FullSizeEncoder
from .layers.wavefront import sample_frame
from .stored_model import Weights, weights_of

Clips = np.ndarray | str | os.PathLike
FORECAST_WEIGHT = 1.0  # of a frame's squared errors, beside its nats; they train separate weights
MAX_CONTEXT = 10  # frames before a forecast, as in the paper, unless the model was trained on more
SEEDS_APART = 2**32  # between a forecast's samples, so that two seeds share none


class VideoPixelNetwork(BaseModel):
    """Predicts each pixel of a video from the earlier frames and the earlier pixels. `sample` continues a clip.

    Clips are (batch, time, height, width), and with `color` have an axis of red, green and blue last. The network
    itself works on 256 levels. With a `value_range`, batches and `sample` hold floats in the data's own units, with
    NaN for no data, and `value_scale` maps them to the levels. `fps` is the rate of the videos that it learnt from.

    It works at `frame_size`. Whole frames are scaled to that, and its forecasts back to their size. With `crop` it has
    learnt from the middle of frames only, and `sample` takes clips at their own size and length.

    An encoder sums up the earlier frames as a context: the paper's `FullSizeEncoder`, or with `coarse_path` the
    `CoarseEncoder`. The `PixelDecoder` predicts a frame from that.
    """

    stored_name = "VideoPixelNetwork"
    compiles_well_on = ("GPU",)

    def __init__(
        self,
        frame_size: Sequence[int],
        channels: int,
        dilations: Sequence[int],
        conv_lstm_filters: int,
        decoder_blocks: int,
        pixel_output: str,
        context_frames: int,
        motion_range: int,
        color: bool = False,
        value_range: Sequence[float] | None = None,
        log_scale: bool = False,
        fps: float | None = None,
        coarse_path: bool = False,
        free_steps: int = 0,
        crop: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(["nats_over_floor", "forecast_mse"] if coarse_path else ["nats_over_floor"], **kwargs)
        self.frame_size = tuple(frame_size)
        self.crop = crop
        self.context_frames = context_frames
        self.max_context = max(context_frames, MAX_CONTEXT)
        self.free_steps = free_steps
        self.color = color
        self.colours = 3 if color else 1
        self.value_scale = ValueScale(value_range[0], value_range[1], log_scale) if value_range else None
        self.fps = fps
        self.pixel_output = PIXEL_OUTPUTS[pixel_output]
        encoder_class = CoarseEncoder if coarse_path else FullSizeEncoder
        self.encoder: Any = encoder_class(self.colours, channels, dilations, conv_lstm_filters, motion_range)
        self.decoder = PixelDecoder(channels, decoder_blocks, self.colours, self.encoder.width, self.pixel_output)
        self.built = True

    def stored_weights(self) -> Weights:
        return super().stored_weights() | weights_of(self.encoder.named_layers() | self.decoder.named_layers())

    def outer_layers(self) -> list[keras.Layer]:
        return [*self.encoder.outer_layers(), self.decoder.stem, self.decoder.head, *self.decoder.colour_heads]

    def call(self, clips: Tensor) -> Tensor:
        """Clips of levels to the logits of every frame but the first, given all that precedes."""
        levels = clips if self.color else clips[..., None]
        contexts, _ = self.encoder.run(levels[:, :-1])
        logits = unfold_time(self.decoder.logits(contexts, fold_time(levels[:, 1:])), levels[:, 1:])
        return logits if self.color else logits[..., 0, :]

    def to_levels(self, clips: Tensor) -> tuple[Tensor, Tensor | None]:
        """The levels, with an axis of colours. For a model with a value scale, also 1 where there is data."""
        clips = clips if self.color else clips[..., None]
        if self.value_scale is None:
            return clips, None
        return self.value_scale.to_levels(clips), ops.cast(ops.isfinite(clips), "float32")

    def score(self, batch: Batch, training: bool) -> Scores:
        """A clip is context, frames for the decoder, and `free_steps` more."""
        clips, known = self.to_levels(batch["clip"])
        first, end = self.context_frames, clips.shape[1] - self.free_steps
        contexts, forecasts = self.encoder.run_for_training(clips, first, end, training)
        scored = None if known is None else known[:, first:end]
        losses, nats, floor = self.nats_per_frame(contexts, clips[:, first:end], scored, training)
        metrics = {"nats_over_floor": (nats - floor, batch["weight"])}
        if forecasts is not None:
            errors = forecast_errors(forecasts, ops.cast(clips[:, 1:], "float32") / 255)
            errors = ops.mean(errors if known is None else errors * known[:, 1:], (2, 3, 4))  # (batch, time)
            recorded = sequence_mask(batch["length"] - 1, errors.shape[1])
            mse = ops.sum(errors * recorded, axis=1) / ops.sum(recorded, axis=1)
            losses = losses + FORECAST_WEIGHT * math.prod(clips.shape[2:]) * mse
            metrics["forecast_mse"] = mse, batch["weight"]
        return Scores(losses, batch["weight"], metrics)

    def nats_per_frame(self, contexts: Context, frames: Tensor, known: Tensor | None, training: bool) -> list[Tensor]:
        """Each clip's loss, the paper's cross-entropy, and the least that this could be, over the `known` pixels."""
        levels = fold_time(frames)
        losses, nats = self.pixel_output.losses(self.decoder.logits(contexts, levels, training), levels)
        by_pixel = (unfold_time(values, frames) for values in (losses, nats, cross_entropy_floor(levels)))
        return [ops.mean(ops.sum(values if known is None else values * known, (2, 3, 4)), 1) for values in by_pixel]

    def train_step(self, *arguments: Any) -> Any:
        return backend.train_step(self, *arguments)

    @inference()
    def likelihoods(self, past: Tensor, future: Tensor) -> Tensor:
        """`nats_per_frame` of the future, as (3, batch). It goes frame by frame, as logits can be large."""
        levels, known = self.to_levels(future)

        def step(state: Any, time: Tensor) -> tuple[Any, Tensor]:
            frame = levels[:, time, None]
            nats = self.nats_per_frame(state.context, frame, None if known is None else known[:, time, None], False)
            return self.encoder.run(frame, state)[1], ops.stack(nats)

        return ops.mean(backend.scan(step, self.state_after(self.to_levels(past)[0]), levels.shape[1])[1], axis=0)

    def sample(self, clips: Clips, frames: int = 10, temperature: float = 0.0, seed: int = 0) -> np.ndarray:
        """Continues clips, one pixel after another, each frame fed back as the next input.

        Args:
            clips: Of any length and frame size: uint8, or for a model with a value scale, numbers in its units.
                The last `max_context` frames count. After `reprise.load`, it may be a path.
            frames: How many frames to add.
            temperature: 0 takes each pixel's likeliest value, and 1 draws from the model's distribution.
            seed: Picks the draw. A pixel's noise depends only on this, its clip's position, its frame and its place.

        Returns:
            The new frames, at the clips' size: uint8, or float32 in those units. What is NaN in a clip's last frame,
            at the model's size, stays NaN.
        """
        context, size = self._context(clips)
        return resize_clips(self._sample(context, frames, temperature, seed, shared_noise=False), size)

    def sample_each(self, clips: np.ndarray, frames: int, temperature: float, seed: int) -> np.ndarray:
        """As `sample` would on each clip alone, so that the result does not depend on how clips are batched."""
        context, size = self._context(clips)
        return resize_clips(self._sample(context, frames, temperature, seed, shared_noise=True), size)

    def forecast(
        self, clips: Clips, frames: int = 10, samples: int = 8, temperature: float = 1.0, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of several continuations of each clip, as float32 in the clips' units.

        The arguments are those of `sample`. A clip's draws do not depend on the other clips of the batch.
        """
        if samples < 2 or temperature <= 0:
            raise ValueError(f"Expected samples >= 2 and temperature > 0; received {samples} and {temperature}.")
        context, size = self._context(clips)
        mean = np.float64(0)
        squares = np.float64(0)
        for count in range(1, samples + 1):  # Welford's running sums, so memory does not grow with `samples`
            drawn = self._sample(context, frames, temperature, seed + (count - 1) * SEEDS_APART, shared_noise=True)
            change = drawn - mean
            mean = mean + change / count
            squares = squares + change * (drawn - mean)
        spread = np.sqrt(squares / (samples - 1))
        return resize_clips(np.asarray(mean, np.float32), size), resize_clips(spread.astype(np.float32), size)

    def _context(self, clips: Clips) -> tuple[np.ndarray, Sequence[int]]:
        """What the network sees of a caller's clips, and their own height and width."""
        if isinstance(clips, str | os.PathLike):
            return read_path(clips, self.read_file)
        clips = np.asarray(clips)
        has_right_type = clips.dtype.kind in "iuf" if self.value_scale else clips.dtype == np.uint8
        if not has_right_type or clips.ndim < 4 or clips.shape[4:] != ((3,) if self.color else ()) or not clips.size:
            raise ValueError(
                f"Expected {'numeric' if self.value_scale else 'uint8'} clips of (batch, time, height, width"
                f"{', 3' if self.color else ''}); received {clips.dtype} {clips.shape}."
            )
        if self.value_scale:
            clips = clips.astype(np.float32)
        context = clips if self.crop else resize_clips(clips[:, -self.max_context :], self.frame_size)
        return context, clips.shape[2:4]

    def _sample(self, clips: np.ndarray, frames: int, temperature: float, seed: int, shared_noise: bool) -> np.ndarray:
        if frames < 1 or temperature < 0:
            raise ValueError(f"Expected frames >= 1 and temperature >= 0; received {frames} and {temperature}.")
        scale = np.float32(temperature) if temperature else None
        return ops.convert_to_numpy(
            self.continue_clips(clips, int(frames), scale, backend.random_key(int(seed)), shared_noise)
        )

    def continue_clips(
        self, clips: Tensor, count: Tensor, temperature: Tensor | None, key: Tensor, shared_noise: bool = False
    ) -> Tensor:
        """`sample` on tensors. With a temperature of None, each pixel takes its likeliest value."""
        levels, known = self.to_levels(ops.convert_to_tensor(clips))
        known = None if known is None else known[:, -1]
        frames = self.sample_frames(self.state_after(levels), count, temperature, key, shared_noise, known)
        if self.value_scale and known is not None:
            frames = ops.where(known[:, None] > 0, self.value_scale.to_values(frames), math.nan)
        return frames if self.color else frames[..., 0]

    @inference()
    def state_after(self, levels: Tensor) -> Any:
        """The encoder's, after clips of any length."""
        _, first = self.encoder.run(levels[:, 0, None])

        def step(time: Tensor, state: Any) -> Any:
            return self.encoder.run(levels[:, time, None], state)[1]

        return ops.fori_loop(1, ops.shape(levels)[1], step, first)

    @inference()
    def sample_frames(
        self,
        state: Any,
        count: Tensor,
        temperature: Tensor | None,
        key: Tensor,
        shared_noise: bool,
        known: Tensor | None,
    ) -> Tensor:
        """The levels of the next `count` frames. `known` has one frame's shape."""

        def step(state: Any, time: Tensor) -> tuple[Any, Tensor]:
            noise = None if temperature is None else self.frame_noise(state.context, key, time, shared_noise)
            frame = sample_frame(self.decoder, state.context, temperature, noise, known)
            return self.encoder.run(frame[:, None], state)[1], ops.cast(frame, "float32")

        return ops.cast(ops.transpose(backend.scan(step, state, count)[1], [1, 0, 2, 3, 4]), "uint8")

    def frame_noise(self, context: Context, key: Tensor, time: Tensor, shared: bool = False) -> Tensor:
        """(batch, height, width, numbers), with each colour's numbers side by side."""
        batch, height, width, _ = ops.shape(context.features)
        noise = self.pixel_output.noise([1 if shared else batch, height, width, self.colours], key, time)
        noise = ops.reshape(noise, [-1, height, width, self.colours * noise.shape[-1]])
        return ops.repeat(noise, batch, axis=0) if shared else noise

    def serve(self, clips: Tensor, frames: Tensor, temperature: Tensor, seed: Tensor) -> dict[str, Tensor]:
        """For exports: `sample` as a graph, for clips of any size and length."""
        context = self._resize(clips[:, -self.max_context :], *self.frame_size)
        sample_at = functools.partial(self.continue_clips, context, frames, key=seed)
        generated = ops.cond(temperature > 0, lambda: sample_at(temperature), lambda: sample_at(None))
        return {"frames": generated if self.crop else self._resize(generated, *ops.shape(clips)[2:4])}

    def _resize(self, clips: Tensor, height: int, width: int) -> Tensor:
        batch, time, *size = ops.shape(clips)[:4]
        images = ops.reshape(clips, [-1, *size, self.colours])
        resized = (values_to_frame if self.value_scale else to_frame)(images, height, width, self.crop)
        return ops.reshape(resized, [batch, time, height, width, *clips.shape[4:]])


def resize_images(images: np.ndarray, height: int, width: int, crop: bool = False) -> np.ndarray:
    """Scales (count, height, width, channels) bytes, or floats with NaN for no data."""
    if images.dtype == np.uint8:
        return resize_frames(images, height, width, crop)
    return values_to_frame(images, height, width, crop)


def resize_clips(clips: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Scales (batch, time, height, width[, 3]) a frame at a time, so that it takes little more memory than they do."""
    if clips.shape[2:4] == tuple(size):
        return clips
    resized = np.empty((*clips.shape[:2], *size, *clips.shape[4:]), clips.dtype)
    for index in np.ndindex(clips.shape[:2]):
        resized[index] = resize_images(np.atleast_3d(clips[index])[None], size[0], size[1]).reshape(resized.shape[2:])
    return resized

"""The Video Pixel Network of `video_pixel` (Kalchbrenner et al., arXiv 1610.00527)."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from .base import BaseModel, Batch, Logs, Weighted
from .layers.convolution import Conv2D
from .layers.extrapolation import extrapolate
from .layers.forecaster import WARPS, Forecast, Forecaster, Memory, forecast_errors
from .layers.gates import conv_lstm_step
from .layers.multiplicative import CausalConv, MultiplicativeBlock
from .layers.pixel_outputs import PIXEL_OUTPUTS, cross_entropy_floor, scale_pixels
from .layers.scaling import resize_frames, to_frame
from .layers.value_scale import ValueScale, values_to_frame
from .layers.wavefront import sample_frame
from .stored_model import Weights, numbered, weights_of

FORECAST_WEIGHT = 1.0  # of a frame's squared errors, beside its nats; they train separate weights
FORECAST_SHARE = 0.5  # of a pixel at temperature 0
MAX_CONTEXT = 10  # frames before a forecast, as in the paper, unless the model was trained on more
SEEDS_APART = 2**32  # between a forecast's samples, so that two seeds share none


class State(NamedTuple):
    """What the encoder carries from one frame to the next."""

    output: tf.Tensor  # of the LSTM: (batch, height, width, filters)
    cell: tf.Tensor
    last_frame: tf.Tensor


class CoarseState(NamedTuple):
    """The same, for a model with a coarse path."""

    output: tf.Tensor  # the encoder's features, and after them the forecast's levels
    memory: Memory


class VideoPixelNetwork(BaseModel):
    """Predicts each pixel of a video from the earlier frames and the earlier pixels. `sample` continues a clip.

    Clips are (batch, time, height, width), and with `color` have an axis of red, green and blue last. The network
    itself works on 256 levels. With a `value_range`, batches and `sample` hold floats in the data's own units, with
    NaN for no data, and `value_scale` maps them to the levels. `fps` is the rate of the videos that it learnt from.

    It works at `frame_size`. Whole frames are scaled to that, and its forecasts back to their size. With `crop` it has
    learnt from the middle of frames only, and `sample` takes clips at their own size and length.

    In the paper, the LSTM runs on the encoder's features at the frame's full size. With `coarse_path` it runs in a
    `Forecaster`, at an eighth of that size. The encoder then sees its forecast, and the decoder predicts how far each
    pixel lies from it.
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
        self.motion_range = motion_range
        self.coarse_path = coarse_path
        self.free_steps = free_steps
        self.color = color
        self.colours = 3 if color else 1
        self.value_scale = ValueScale(value_range[0], value_range[1], log_scale) if value_range else None
        self.fps = fps
        self.pixel_output = PIXEL_OUTPUTS[pixel_output]
        self.encoder_stem = Conv2D(2 * channels, 7, padding="same")
        self.encoder = [MultiplicativeBlock(channels, dilation) for dilation in dilations]
        if coarse_path:
            self.forecaster = Forecaster(conv_lstm_filters, self.colours, motion_range)
        else:
            self.conv_lstm = Conv2D(4 * conv_lstm_filters, 3, padding="same")
        self.conditioning = Conv2D(2 * channels, 1)
        self.decoder_stem = CausalConv(2 * channels, include_centre=False)
        self.decoder = [MultiplicativeBlock(channels, causal=True) for _ in range(decoder_blocks)]
        self.head = Conv2D(self.pixel_output.units, 1, dtype="float32")

        # Building each layer from its shape is much quicker than calling the model once.
        frames_seen = 2 + WARPS if coarse_path else 2 + bool(motion_range)
        channels_into: dict[keras.Layer, int] = {
            self.encoder_stem: frames_seen * self.colours,
            **dict.fromkeys(self.encoder, 2 * channels),
            **({} if coarse_path else {self.conv_lstm: 2 * channels + conv_lstm_filters}),
            self.decoder_stem: self.colours,
            self.conditioning: 2 * channels if coarse_path else conv_lstm_filters,
            **dict.fromkeys([*self.decoder, self.head], 2 * channels),
        }
        if color:  # for green and for blue
            self.colour_mixers = [Conv2D(2 * channels, 1, dtype="float32") for _ in range(2)]
            self.colour_heads = [Conv2D(self.pixel_output.units, 1, dtype="float32") for _ in range(2)]
            channels_into |= {mixer: 2 * channels + earlier for earlier, mixer in enumerate(self.colour_mixers, 1)}
            channels_into |= dict.fromkeys(self.colour_heads, 2 * channels)
        for layer, count in channels_into.items():
            layer.build((1, *self.frame_size, count))
        self.built = True

    def stored_weights(self) -> Weights:
        named = {
            "encoder_stem": self.encoder_stem,
            **numbered("encoder", self.encoder),
            **({"forecaster": self.forecaster} if self.coarse_path else {"conv_lstm": self.conv_lstm}),
            "conditioning": self.conditioning,
            "decoder_stem": self.decoder_stem,
            **numbered("decoder", self.decoder),
            "head": self.head,
        }
        if self.color:
            named |= numbered("colour_mixer", self.colour_mixers) | numbered("colour_head", self.colour_heads)
        return super().stored_weights() | weights_of(named)

    def outer_layers(self) -> list[keras.Layer]:
        heads = [self.head, *(self.colour_heads if self.color else ())]
        return [self.encoder_stem, self.decoder_stem, *heads, *([self.forecaster.head] if self.coarse_path else ())]

    def call(self, clips: tf.Tensor) -> tf.Tensor:
        """Clips of levels to the logits of every frame but the first, given all that precedes."""
        contexts, _ = self.encode(clips[:, :-1])
        return self.decode(contexts, clips[:, 1:])

    def encode(self, frames: tf.Tensor, state: Any = None, training: bool = False) -> tuple[tf.Tensor, Any]:
        """Returns the decoder's context after each frame, (batch, time, height, width, channels), and the state."""
        if not self.coarse_path:
            return self.encode_at_full_size(frames, state, training)
        pixels = self.as_pixels(frames)
        forecasts, memory = self.forecaster.run(pixels, state and state.memory, training=training)
        contexts = self.encode_forecasts(pixels, forecasts, training)
        return contexts, CoarseState(contexts[:, -1], memory)

    def encode_forecasts(self, pixels: tf.Tensor, forecasts: Forecast, training: bool) -> tf.Tensor:
        """A forecast is blurred by what is uncertain. Sharp warps show the decoder the shapes to copy."""
        frames, forecast, shifts = (tf.stop_gradient(fold_time(values)) for values in (pixels, *forecasts))
        forecast = tf.clip_by_value(forecast, 0, 1)
        x = tf.concat([frames, forecast, self.forecaster.sharp_warps(frames, shifts)], axis=-1)
        x = self.encoder_stem(scale_pixels(255 * x))
        for block in self.encoder:
            x = block(x, training=training)
        return unfold_time(tf.concat([tf.cast(x, tf.float32), 255 * forecast], axis=-1), pixels)

    def encode_at_full_size(self, frames: tf.Tensor, state: State | None, training: bool) -> tuple[tf.Tensor, State]:
        """The paper's encoder, which here also sees the frame before, and a guess at the next from their motion."""
        last_frame = frames[:, 0] if state is None else state.last_frame
        previous = tf.concat([last_frame[:, None], frames[:, :-1]], axis=1)
        inputs = [fold_time(frames), fold_time(previous)]
        if self.motion_range:
            inputs.append(extrapolate(inputs[0], inputs[1], self.motion_range))
        join = tf.concat if self.color else tf.stack
        x = self.encoder_stem(join([scale_pixels(frame) for frame in inputs], axis=-1))
        for block in self.encoder:
            x = block(x, training=training)
        x = unfold_time(x, frames)
        zeros = tf.zeros_like(x[:, 0, ..., :1]) + tf.zeros(self.conv_lstm.filters // 4, x.dtype)
        output = zeros if state is None else state.output
        cell = zeros if state is None else state.cell
        outputs = []
        for features in tf.unstack(x, axis=1):
            gate_inputs = self.conv_lstm(tf.concat([features, output], axis=-1), training=training)
            output, cell = conv_lstm_step(gate_inputs, cell)
            outputs.append(output)
        return tf.stack(outputs, axis=1), State(output, cell, frames[:, -1])

    def decode(self, contexts: tf.Tensor, frames: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The logits of each value of `frames`, along a new last axis, from its frame's context and earlier values."""
        pixels = fold_time(frames) if self.color else fold_time(frames)[..., None]
        conditioning, forecast = self.condition(fold_time(contexts), training)
        inputs = self.decoder_inputs(pixels, forecast)
        x = self.decoder_stem(inputs) + conditioning
        for block in self.decoder:
            x = block(x, training=training)
        colours = tf.split(inputs, self.colours, axis=-1)
        logits = [self.colour_logits(x, colours[:count], forecast, _call_layer) for count in range(self.colours)]
        return unfold_time(tf.stack(logits, axis=-2) if self.color else logits[0], frames)

    def condition(self, context: tf.Tensor, training: bool = False) -> tuple[tf.Tensor, tf.Tensor | None]:
        """What a context adds to the decoder's first layer, and its forecast if it has one."""
        if not self.coarse_path:
            return self.conditioning(context, training=training), None
        features, forecast = tf.split(context, [-1, self.colours], axis=-1)
        return self.conditioning(features, training=training), tf.stop_gradient(forecast)

    def decoder_inputs(self, pixels: tf.Tensor, forecast: tf.Tensor | None) -> tf.Tensor:
        if forecast is None:
            return self.pixel_output.as_input(pixels)
        return 2 * scale_pixels(tf.cast(pixels, tf.float32) - forecast)

    def colour_logits(
        self, x: tf.Tensor, earlier: Sequence[tf.Tensor], forecast: tf.Tensor | None, convolve: Callable
    ) -> tf.Tensor:
        """The logits of a pixel's next colour, from the decoder's output and its inputs for the colours so far.

        The paper masks channels throughout the decoder, which then runs three times a pixel. Here only this does.
        """
        colour = len(earlier)
        if earlier:
            x = tf.cast(x, tf.float32)
            x += tf.tanh(convolve(self.colour_mixers[colour - 1], tf.concat([x, *earlier], axis=-1)))
        logits = convolve(self.colour_heads[colour - 1] if earlier else self.head, x)
        return logits if forecast is None else self.pixel_output.around(logits, forecast[..., colour, None])

    def choose(
        self, logits: tf.Tensor, forecast: tf.Tensor | None, temperature: tf.Tensor | None, noise: tf.Tensor | None
    ) -> tf.Tensor:
        """Levels from (pixels, units) logits. Below a temperature of 1 they are drawn towards the (pixels,) forecast.

        The decoder commits to one sharp future, and over ten frames its small errors grow into other shapes. The
        forecast is nearer to the truth, but blurs.
        """
        levels = self.pixel_output.choose(logits, temperature, noise)
        if forecast is None:
            return levels
        share = FORECAST_SHARE * (1 if temperature is None else tf.maximum(1 - temperature, 0))
        return tf.round(levels + share * (forecast - levels))

    def as_pixels(self, frames: tf.Tensor) -> tf.Tensor:
        """Levels as the forecaster takes them: from 0 to 1, with an axis of colours."""
        return tf.cast(frames if self.color else frames[..., None], tf.float32) / 255

    def to_levels(self, clips: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The levels, and for a model with a value scale 1 where there is data and 0 where there is none."""
        if self.value_scale is None:
            return clips, None
        return self.value_scale.to_levels(clips), tf.cast(tf.math.is_finite(clips), tf.float32)

    def train_step(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            losses, metrics = self.score(batch, tape)
        return self.apply_gradients(tape, losses, batch["weight"], **metrics)

    def test_step(self, batch: Batch) -> Logs:
        losses, metrics = self.score(batch)
        return self.report(losses, batch["weight"], **metrics)

    def score(self, batch: Batch, tape: tf.GradientTape | None = None) -> tuple[tf.Tensor, dict[str, Weighted]]:
        """Each clip's loss, and the metrics. A clip is context, frames for the decoder, and `free_steps` more."""
        clips, known = self.to_levels(batch["clip"])
        training = tape is not None
        first = self.context_frames
        end = clips.shape[1] - self.free_steps
        if self.coarse_path:
            pixels = self.as_pixels(clips)
            forecasts, _ = self.forecaster.run(pixels[:, :end], None, self.free_steps - 1, training)
            trained_on = Forecast(*(values[:, first - 1 : end - 1] for values in forecasts))
            contexts = self.encode_forecasts(pixels[:, first - 1 : end - 1], trained_on, training)
        else:
            with tape.stop_recording() if tape else contextlib.nullcontext():  # truncated backpropagation
                state = self.encode(clips[:, : first - 1])[1] if first > 1 else None
            contexts, _ = self.encode(clips[:, first - 1 : -1], state, training)
        frames = clips[:, first:end]
        losses, nats = self.pixel_output.losses(self.decode(contexts, frames, training), frames)
        scored = None if known is None else known[:, first:end]
        losses = sum_per_frame(losses, scored)
        metrics = {"nats_over_floor": (sum_per_frame(nats - cross_entropy_floor(frames), scored), batch["weight"])}
        if self.coarse_path:
            errors = forecast_errors(forecasts.frame[:, : clips.shape[1] - 1], pixels[:, 1:])
            errors = tf.reshape(errors, [-1, *clips[:, 1:].shape[1:]])
            errors = tf.reduce_mean(errors if known is None else errors * known[:, 1:], range(2, len(clips.shape)))
            recorded = tf.sequence_mask(batch["length"] - 1, errors.shape[1], tf.float32)
            mse = tf.reduce_sum(errors * recorded, axis=1) / tf.reduce_sum(recorded, axis=1)
            losses += FORECAST_WEIGHT * math.prod(clips.shape[2:]) * mse
            metrics["forecast_mse"] = mse, batch["weight"]
        return losses, metrics

    def sample(self, clips: np.ndarray, frames: int = 10, temperature: float = 0.0, seed: int = 0) -> np.ndarray:
        """Continues clips, one pixel after another, each frame fed back as the next input.

        Args:
            clips: Of any length and frame size: uint8, or for a model with a value scale, numbers in its units.
                The last `max_context` frames count.
            frames: How many frames to add.
            temperature: 0 takes each pixel's likeliest value, and 1 draws from the model's distribution.
            seed: Picks the draw. A pixel's noise depends only on this, its clip's position, its frame and its place.

        Returns:
            The new frames, at the clips' size: uint8, or float32 in those units. What is NaN in a clip's last frame,
            at the model's size, stays NaN.
        """
        return self._sized_like(
            clips, self._sample(self._context(clips), frames, temperature, seed, shared_noise=False)
        )

    def sample_each(self, clips: np.ndarray, frames: int, temperature: float, seed: int) -> np.ndarray:
        """As `sample` would on each clip alone, so that the result does not depend on how clips are batched."""
        return self._sized_like(clips, self._sample(self._context(clips), frames, temperature, seed, shared_noise=True))

    def forecast(
        self, clips: np.ndarray, frames: int = 10, samples: int = 8, temperature: float = 1.0, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of several continuations of each clip, as float32 in the clips' units.

        The arguments are those of `sample`. A clip's draws do not depend on the other clips of the batch.
        """
        if samples < 2 or temperature <= 0:
            raise ValueError(f"Expected samples >= 2 and temperature > 0; received {samples} and {temperature}.")
        context = self._context(clips)
        mean = np.float64(0)
        squares = np.float64(0)
        for count in range(1, samples + 1):  # Welford's running sums, so memory does not grow with `samples`
            drawn = self._sample(context, frames, temperature, seed + (count - 1) * SEEDS_APART, shared_noise=True)
            change = drawn - mean
            mean = mean + change / count
            squares = squares + change * (drawn - mean)
        spread = np.sqrt(squares / (samples - 1))
        return self._sized_like(clips, np.asarray(mean, np.float32)), self._sized_like(clips, spread.astype(np.float32))

    def _context(self, clips: np.ndarray) -> np.ndarray:
        """What the network sees of a caller's clips."""
        clips = np.asarray(clips)
        has_right_type = clips.dtype.kind in "iuf" if self.value_scale else clips.dtype == np.uint8
        if not has_right_type or clips.ndim < 4 or clips.shape[4:] != ((3,) if self.color else ()) or not clips.size:
            raise ValueError(
                f"Expected {'numeric' if self.value_scale else 'uint8'} clips of (batch, time, height, width"
                f"{', 3' if self.color else ''}); received {clips.dtype} {clips.shape}."
            )
        if self.value_scale:
            clips = clips.astype(np.float32)
        return clips if self.crop else resize_clips(clips[:, -self.max_context :], self.frame_size)

    def _sized_like(self, clips: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return resize_clips(frames, np.shape(clips)[2:4])

    def _sample(self, clips: np.ndarray, frames: int, temperature: float, seed: int, shared_noise: bool) -> np.ndarray:
        if frames < 1 or temperature < 0:
            raise ValueError(f"Expected frames >= 1 and temperature >= 0; received {frames} and {temperature}.")
        context = tf.constant(clips)
        scale = tf.constant(temperature, tf.float32) if temperature else None
        return self.continue_clips(
            context, tf.constant(frames), scale, tf.constant(seed, tf.int64), shared_noise
        ).numpy()

    def continue_clips(
        self,
        clips: tf.Tensor,
        count: tf.Tensor,
        temperature: tf.Tensor | None,
        seed: tf.Tensor,
        shared_noise: bool = False,
    ) -> tf.Tensor:
        """`sample` on tensors. With a temperature of None, each pixel takes its likeliest value."""
        levels, known = self.to_levels(clips)
        state = self.encode_context(levels)
        if self.value_scale is None or known is None:
            return self.sample_frames(state, count, temperature, seed, shared_noise)
        known = known[:, -1]
        generated = self.sample_frames(state, count, temperature, seed, shared_noise, known)
        return tf.where(known[:, None] > 0, self.value_scale.to_values(generated), np.nan)

    def serve(
        self, clips: tf.Tensor, frames: tf.Tensor, temperature: tf.Tensor, seed: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """For exports: `sample` as a graph, for clips of any size and length."""
        context = self._resize(clips[:, -self.max_context :], *self.frame_size)
        context = tf.ensure_shape(context, [None, None, *self.frame_size, *clips.shape[4:]])
        sample_at = functools.partial(self.continue_clips, context, frames, seed=seed)
        generated = tf.cond(temperature > 0, lambda: sample_at(temperature), lambda: sample_at(None))
        return {"frames": generated if self.crop else self._resize(generated, tf.shape(clips)[2], tf.shape(clips)[3])}

    def _resize(self, clips: tf.Tensor, height: int, width: int) -> tf.Tensor:
        shape = tf.shape(clips)
        images = tf.reshape(clips, [-1, shape[2], shape[3], self.colours])
        resized = (values_to_frame if self.value_scale else to_frame)(images, height, width, self.crop)
        return tf.reshape(resized, [shape[0], shape[1], height, width, *clips.shape[4:]])

    @tf.function
    def encode_context(self, clips: tf.Tensor) -> State | CoarseState:
        """The state after clips of any length, a frame at a time."""
        _, state = self.encode(clips[:, 0, None])
        for time in tf.range(1, tf.shape(clips)[1]):
            _, state = self.encode(clips[:, time, None], state)
        return state

    @tf.function
    def sample_frames(
        self,
        state: State | CoarseState,
        count: tf.Tensor,
        temperature: tf.Tensor | None,
        seed: tf.Tensor,
        shared_noise: bool = False,
        known: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """The levels of the next `count` frames. `known` has one frame's shape."""
        generated = tf.TensorArray(tf.uint8, count)
        for time in tf.range(count):
            key = tf.stack([seed, tf.cast(time, tf.int64)])
            frame = self.sample_next_frame(state.output, temperature, key, shared_noise, known)
            generated = generated.write(time, frame)
            _, state = self.encode(frame[:, None], state)
        return tf.transpose(generated.stack(), [1, 0, 2, 3, 4] if self.color else [1, 0, 2, 3])

    def sample_next_frame(
        self,
        context: tf.Tensor,
        temperature: tf.Tensor | None,
        key: tf.Tensor,
        shared_noise: bool = False,
        known: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """One frame's levels, from its context."""
        if temperature is None:
            noise = None
        elif shared_noise:
            noise = tf.repeat(self.frame_noise(context[:1], key), tf.shape(context)[0], axis=0)
        else:
            noise = self.frame_noise(context, key)
        if known is not None:
            known = known[..., :1] if self.color else known[..., None]
        conditioning, forecast = self.condition(context)
        frame = sample_frame(self, tf.cast(conditioning, tf.float32), forecast, temperature, noise, known)
        return frame if self.color else frame[..., 0]

    def frame_noise(self, context: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        """(batch, height, width, numbers), with each colour's numbers side by side."""
        shape = tf.shape(context)[:3]
        if not self.color:
            return self.pixel_output.noise(shape, key)
        noise = self.pixel_output.noise(tf.concat([shape, [3]], axis=0), key)
        return tf.concat(tf.unstack(noise, 3, axis=3), axis=-1)


def resize_images(images: np.ndarray, height: int, width: int, crop: bool = False) -> np.ndarray:
    """Scales (count, height, width, channels) bytes, or floats with NaN for no data."""
    if images.dtype == np.uint8:
        return resize_frames(images, height, width, crop)
    return values_to_frame(images, height, width, crop).numpy()


def resize_clips(clips: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Scales (batch, time, height, width[, 3]) a frame at a time, so that it takes little more memory than they do."""
    if clips.shape[2:4] == tuple(size):
        return clips
    resized = np.empty((*clips.shape[:2], *size, *clips.shape[4:]), clips.dtype)
    for index in np.ndindex(clips.shape[:2]):
        resized[index] = resize_images(np.atleast_3d(clips[index])[None], size[0], size[1]).reshape(resized.shape[2:])
    return resized


def _call_layer(layer: keras.Layer, x: tf.Tensor) -> tf.Tensor:
    return layer(x)


def fold_time(x: tf.Tensor) -> tf.Tensor:
    """(batch, time, ...) to (batch * time, ...)."""
    return tf.reshape(x, [-1, *x.shape[2:]])


def unfold_time(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, like.shape[1], *x.shape[1:]])


def sum_per_frame(pixels: tf.Tensor, known: tf.Tensor | None = None) -> tf.Tensor:
    """(batch, time, ...) to each clip's mean over time of a frame's sum, over the pixels that are `known`."""
    pixels = pixels if known is None else pixels * known
    return tf.reduce_mean(tf.reduce_sum(pixels, list(range(2, len(pixels.shape)))), 1)

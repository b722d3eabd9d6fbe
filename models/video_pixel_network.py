"""The Video Pixel Network of `video_pixel` (Kalchbrenner et al., arXiv 1610.00527)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from .base import BaseModel, Batch, Logs
from .layers.convolution import Conv2D, convolve
from .layers.extrapolation import extrapolate
from .layers.gates import conv_lstm_step, multiplicative_unit
from .layers.pixel_outputs import PIXEL_OUTPUTS, cross_entropy_floor, scale_pixels
from .layers.scaling import to_frame
from .layers.value_scale import ValueScale, values_to_frame
from .layers.wavefront import sample_frame
from .stored_model import Weights, numbered, weights_of

SEEDS_APART = 2**32  # between a forecast's samples, so that two seeds share none


class State(NamedTuple):
    """What the encoder carries from one frame to the next."""

    output: tf.Tensor  # of the LSTM: (batch, height, width, filters)
    cell: tf.Tensor
    last_frame: tf.Tensor


class CausalConv(keras.Layer):
    """A 3x3 convolution masked to read left, up-left, up and up-right, and with `include_centre` the pixel itself.

    That is PixelCNN's mask B, or else its mask A. Only the unmasked taps are weights: (taps, channels in,
    channels out), in reading order.
    """

    def __init__(self, filters: int, include_centre: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.taps = 5 if include_centre else 4

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(shape=(self.taps, shape[-1], self.filters), name="kernel")
        self.bias = self.add_weight(shape=(self.filters,), initializer="zeros", name="bias")

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        kernel = tf.pad(tf.cast(self.kernel, x.dtype), [[0, 6 - self.taps], [0, 0], [0, 0]])
        kernel = tf.reshape(kernel, [2, 3, -1, self.filters])  # the mask's last row is all zeros
        return convolve(x, kernel, tf.cast(self.bias, x.dtype), ((1, 0), (1, 1)), training)


class MultiplicativeBlock(keras.Layer):
    """The residual multiplicative block: halve the channels, two multiplicative units, double them, add."""

    def __init__(self, channels: int, dilation: int = 1, causal: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduce = Conv2D(channels, 1)
        self.expand = Conv2D(2 * channels, 1)
        self.units = [
            CausalConv(4 * channels) if causal else Conv2D(4 * channels, 3, padding="same", dilation_rate=dilation)
            for _ in range(2)
        ]

    def build(self, shape: tuple[int, ...]) -> None:
        self.reduce.build(shape)
        for layer in (*self.units, self.expand):
            layer.build((*shape[:-1], self.reduce.filters))

    def stored_weights(self) -> Weights:
        return weights_of({"reduce": self.reduce, "expand": self.expand} | numbered("unit", self.units))

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        h = self.reduce(x)
        for unit in self.units:
            h = multiplicative_unit(h, unit(h), training)
        return x + self.expand(h)


class VideoPixelNetwork(BaseModel):
    """Predicts each pixel of a video from the earlier frames and the earlier pixels. `sample` continues a clip.

    Clips are (batch, time, height, width), and with `color` have an axis of red, green and blue last. The network
    itself works on 256 levels. With a `value_range`, batches and `sample` hold floats in the data's own units, with
    NaN for no data, and `value_scale` maps them to the levels. `fps` is the rate of the videos that it learnt from.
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
        **kwargs: Any,
    ) -> None:
        super().__init__(["nats_over_floor"], **kwargs)
        self.frame_size = tuple(frame_size)
        self.context_frames = context_frames
        self.motion_range = motion_range
        self.color = color
        self.colours = 3 if color else 1
        self.value_scale = ValueScale(value_range[0], value_range[1], log_scale) if value_range else None
        self.fps = fps
        self.pixel_output = PIXEL_OUTPUTS[pixel_output]
        self.encoder_stem = Conv2D(2 * channels, 7, padding="same")
        self.encoder = [MultiplicativeBlock(channels, dilation) for dilation in dilations]
        self.conv_lstm = Conv2D(4 * conv_lstm_filters, 3, padding="same")
        self.conditioning = Conv2D(2 * channels, 1)
        self.decoder_stem = CausalConv(2 * channels, include_centre=False)
        self.decoder = [MultiplicativeBlock(channels, causal=True) for _ in range(decoder_blocks)]
        self.head = Conv2D(self.pixel_output.units, 1, dtype="float32")

        # Building each layer from its shape is much quicker than calling the model once.
        channels_into: dict[keras.Layer, int] = {
            self.encoder_stem: (3 if motion_range else 2) * self.colours,
            **dict.fromkeys(self.encoder, 2 * channels),
            self.conv_lstm: 2 * channels + conv_lstm_filters,
            self.decoder_stem: self.colours,
            self.conditioning: conv_lstm_filters,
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
            "conv_lstm": self.conv_lstm,
            "conditioning": self.conditioning,
            "decoder_stem": self.decoder_stem,
            **numbered("decoder", self.decoder),
            "head": self.head,
        }
        if self.color:
            named |= numbered("colour_mixer", self.colour_mixers) | numbered("colour_head", self.colour_heads)
        return super().stored_weights() | weights_of(named)

    def outer_layers(self) -> list[keras.Layer]:
        return [self.encoder_stem, self.decoder_stem, self.head, *(self.colour_heads if self.color else ())]

    def call(self, clips: tf.Tensor) -> tf.Tensor:
        """Clips of levels to the logits of every frame but the first, given all that precedes."""
        contexts, _ = self.encode(clips[:, :-1])
        return self.decode(contexts, clips[:, 1:])

    def encode(self, frames: tf.Tensor, state: State | None = None, training: bool = False) -> tuple[tf.Tensor, State]:
        """Returns the LSTM's output after each frame, (batch, time, height, width, filters), and its last state.

        Unlike the paper's, the encoder sees each frame with the one before, and with a guess at the next from their
        motion. A small network has no room to learn how to copy a shape by each of dozens of shifts.
        """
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
        x = self.decoder_stem(self.pixel_output.as_input(pixels))
        x += self.conditioning(fold_time(contexts), training=training)
        for block in self.decoder:
            x = block(x, training=training)
        if not self.color:
            return unfold_time(self.head(x), frames)
        colours = tf.split(pixels, 3, axis=-1)
        logits = [self.colour_logits(x, colours[:colour], lambda layer, h: layer(h)) for colour in range(3)]
        return unfold_time(tf.stack(logits, axis=-2), frames)

    def colour_logits(self, x: tf.Tensor, earlier: Sequence[tf.Tensor], convolve: Callable) -> tf.Tensor:
        """The logits of a pixel's next colour, from the decoder's output and the colours that the pixel has so far.

        The paper masks channels throughout the decoder, which then runs three times a pixel. Here only this does.
        """
        if not earlier:
            return convolve(self.head, x)
        x = tf.cast(x, tf.float32)
        index = len(earlier) - 1
        mixed = convolve(self.colour_mixers[index], tf.concat([x, *map(self.pixel_output.as_input, earlier)], axis=-1))
        return convolve(self.colour_heads[index], x + tf.tanh(mixed))

    def to_levels(self, clips: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The levels, and for a model with a value scale 1 where there is data and 0 where there is none."""
        if self.value_scale is None:
            return clips, None
        return self.value_scale.to_levels(clips), tf.cast(tf.math.is_finite(clips), tf.float32)

    def train_step(self, batch: Batch) -> Logs:
        clips, known = self.to_levels(batch["clip"])
        weights = batch["weight"]
        state = self.burn_in(clips)  # outside the tape: truncated backpropagation
        with tf.GradientTape() as tape:
            losses, nats_over_floor = self.score(clips, state, known, training=True)
        return self.apply_gradients(tape, losses, weights, nats_over_floor=(nats_over_floor, weights))

    def test_step(self, batch: Batch) -> Logs:
        clips, known = self.to_levels(batch["clip"])
        losses, nats_over_floor = self.score(clips, self.burn_in(clips), known)
        return self.report(losses, batch["weight"], nats_over_floor=(nats_over_floor, batch["weight"]))

    def burn_in(self, clips: tf.Tensor) -> State | None:
        """The state before the last context frame, whose encoding predicts the first frame that is trained on."""
        return self.encode(clips[:, : self.context_frames - 1])[1] if self.context_frames > 1 else None

    def score(
        self, clips: tf.Tensor, state: State | None, known: tf.Tensor | None = None, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each clip's loss, and its nats a frame over those of a perfect prediction."""
        contexts, _ = self.encode(clips[:, self.context_frames - 1 : -1], state, training)
        frames = clips[:, self.context_frames :]
        losses, nats = self.pixel_output.losses(self.decode(contexts, frames, training), frames)
        known = None if known is None else known[:, self.context_frames :]
        return sum_per_frame(losses, known), sum_per_frame(nats - cross_entropy_floor(frames), known)

    def sample(self, clips: np.ndarray, frames: int = 10, temperature: float = 0.0, seed: int = 0) -> np.ndarray:
        """Continues clips, one pixel after another, each frame fed back as the next input.

        Args:
            clips: Of any length and frame size: uint8, or for a model with a value scale, numbers in its units.
            frames: How many frames to add.
            temperature: 0 takes each pixel's likeliest value, and 1 draws from the model's distribution.
            seed: Picks the draw. A pixel's noise depends only on this, its clip's position, its frame and its place.

        Returns:
            The new frames: uint8, or float32 in those units. A pixel that is NaN in a clip's last frame stays NaN.
        """
        return self._sample(clips, frames, temperature, seed, shared_noise=False)

    def sample_each(self, clips: np.ndarray, frames: int, temperature: float, seed: int) -> np.ndarray:
        """As `sample` would on each clip alone, so that the result does not depend on how clips are batched."""
        return self._sample(clips, frames, temperature, seed, shared_noise=True)

    def forecast(
        self, clips: np.ndarray, frames: int = 10, samples: int = 8, temperature: float = 1.0, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of several continuations of each clip, as float32 in the clips' units.

        The arguments are those of `sample`. A clip's draws do not depend on the other clips of the batch.
        """
        if samples < 2 or temperature <= 0:
            raise ValueError(f"Expected samples >= 2 and temperature > 0; received {samples} and {temperature}.")
        mean = np.float64(0)
        squares = np.float64(0)
        for count in range(1, samples + 1):  # Welford's running sums, so memory does not grow with `samples`
            drawn = self.sample_each(clips, frames, temperature, seed + (count - 1) * SEEDS_APART)
            change = drawn - mean
            mean = mean + change / count
            squares = squares + change * (drawn - mean)
        return np.asarray(mean, np.float32), np.asarray(np.sqrt(squares / (samples - 1)), np.float32)

    def _sample(self, clips: np.ndarray, frames: int, temperature: float, seed: int, shared_noise: bool) -> np.ndarray:
        clips = np.asarray(clips)
        has_right_type = clips.dtype.kind in "iuf" if self.value_scale else clips.dtype == np.uint8
        if not has_right_type or clips.ndim < 4 or clips.shape[4:] != ((3,) if self.color else ()) or not clips.size:
            raise ValueError(
                f"Expected {'numeric' if self.value_scale else 'uint8'} clips of (batch, time, height, width"
                f"{', 3' if self.color else ''}); received {clips.dtype} {clips.shape}."
            )
        if frames < 1 or temperature < 0:
            raise ValueError(f"Expected frames >= 1 and temperature >= 0; received {frames} and {temperature}.")
        context = tf.constant(clips.astype(np.float32) if self.value_scale else clips)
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

    def resize_frames(self, clips: tf.Tensor) -> tf.Tensor:
        """Scales clips to the size that the model was trained on."""
        images = clips if self.color else clips[..., None]
        if self.value_scale is None:
            resized = to_frame(images, *self.frame_size)
        else:
            shape = tf.shape(images)
            folded = tf.reshape(images, [-1, shape[2], shape[3], self.colours])
            resized = tf.reshape(
                values_to_frame(folded, *self.frame_size), [shape[0], shape[1], *self.frame_size, self.colours]
            )
        resized = tf.ensure_shape(resized, [None, None, *self.frame_size, self.colours])
        return resized if self.color else resized[..., 0]

    @tf.function
    def encode_context(self, clips: tf.Tensor) -> State:
        """The state after clips of any length, a frame at a time."""
        _, state = self.encode(clips[:, 0, None])
        for time in tf.range(1, tf.shape(clips)[1]):
            _, state = self.encode(clips[:, time, None], state)
        return state

    @tf.function
    def sample_frames(
        self,
        state: State,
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
        """One frame's levels, from the LSTM's output."""
        if temperature is None:
            noise = None
        elif shared_noise:
            noise = tf.repeat(self.frame_noise(context[:1], key), tf.shape(context)[0], axis=0)
        else:
            noise = self.frame_noise(context, key)
        if known is not None:
            known = known[..., :1] if self.color else known[..., None]
        frame = sample_frame(self, tf.cast(self.conditioning(context), tf.float32), temperature, noise, known)
        return frame if self.color else frame[..., 0]

    def frame_noise(self, context: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        """(batch, height, width, numbers), with each colour's numbers side by side."""
        shape = tf.shape(context)[:3]
        if not self.color:
            return self.pixel_output.noise(shape, key)
        noise = self.pixel_output.noise(tf.concat([shape, [3]], axis=0), key)
        return tf.concat(tf.unstack(noise, 3, axis=3), axis=-1)


def fold_time(x: tf.Tensor) -> tf.Tensor:
    """(batch, time, ...) to (batch * time, ...)."""
    return tf.reshape(x, [-1, *x.shape[2:]])


def unfold_time(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, like.shape[1], *x.shape[1:]])


def sum_per_frame(pixels: tf.Tensor, known: tf.Tensor | None = None) -> tf.Tensor:
    """(batch, time, ...) to each clip's mean over time of a frame's sum, over the pixels that are `known`."""
    pixels = pixels if known is None else pixels * known
    return tf.reduce_mean(tf.reduce_sum(pixels, list(range(2, len(pixels.shape)))), 1)

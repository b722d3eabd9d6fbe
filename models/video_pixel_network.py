"""The Video Pixel Network of `video_pixel` (Kalchbrenner et al., arXiv 1610.00527)."""

from collections.abc import Sequence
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
from .layers.wavefront import sample_frame
from .stored_model import Weights, numbered, weights_of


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
    """Predicts each pixel of a grey video from the earlier frames and the earlier pixels. `sample` continues a clip."""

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
        **kwargs: Any,
    ) -> None:
        super().__init__(["nats_over_floor"], **kwargs)
        self.frame_size = tuple(frame_size)
        self.context_frames = context_frames
        self.motion_range = motion_range
        self.pixel_output = PIXEL_OUTPUTS[pixel_output]
        self.encoder_stem = Conv2D(2 * channels, 7, padding="same")
        self.encoder = [MultiplicativeBlock(channels, dilation) for dilation in dilations]
        self.conv_lstm = Conv2D(4 * conv_lstm_filters, 3, padding="same")
        self.conditioning = Conv2D(2 * channels, 1)
        self.decoder_stem = CausalConv(2 * channels, include_centre=False)
        self.decoder = [MultiplicativeBlock(channels, causal=True) for _ in range(decoder_blocks)]
        self.head = Conv2D(self.pixel_output.units, 1, dtype="float32")
        self(tf.zeros([1, 2, 1, 1], tf.uint8))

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
        return super().stored_weights() | weights_of(named)

    def outer_layers(self) -> list[keras.Layer]:
        return [self.encoder_stem, self.decoder_stem, self.head]

    def call(self, clips: tf.Tensor) -> tf.Tensor:
        """(batch, time, height, width) bytes to the logits of every frame but the first, given all that precedes."""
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
        x = self.encoder_stem(tf.stack([scale_pixels(frame) for frame in inputs], axis=-1))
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
        """Each pixel's logits, (batch, time, height, width, units), from its frame's context and earlier pixels."""
        x = self.decoder_stem(self.pixel_output.as_input(fold_time(frames))[..., None])
        x += self.conditioning(fold_time(contexts), training=training)
        for block in self.decoder:
            x = block(x, training=training)
        return unfold_time(self.head(x), frames)

    def train_step(self, batch: Batch) -> Logs:
        clips = batch["clip"]
        weights = batch["weight"]
        state = self.burn_in(clips)  # outside the tape: truncated backpropagation
        with tf.GradientTape() as tape:
            losses, nats_over_floor = self.score(clips, state, training=True)
        return self.apply_gradients(tape, losses, weights, nats_over_floor=(nats_over_floor, weights))

    def test_step(self, batch: Batch) -> Logs:
        losses, nats_over_floor = self.score(batch["clip"], self.burn_in(batch["clip"]))
        return self.report(losses, batch["weight"], nats_over_floor=(nats_over_floor, batch["weight"]))

    def burn_in(self, clips: tf.Tensor) -> State | None:
        """The state before the last context frame, whose encoding predicts the first frame that is trained on."""
        return self.encode(clips[:, : self.context_frames - 1])[1] if self.context_frames > 1 else None

    def score(self, clips: tf.Tensor, state: State | None, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """Each clip's loss, and its nats a frame over those of a perfect prediction."""
        contexts, _ = self.encode(clips[:, self.context_frames - 1 : -1], state, training)
        frames = clips[:, self.context_frames :]
        losses, nats = self.pixel_output.losses(self.decode(contexts, frames, training), frames)
        return sum_per_frame(losses), sum_per_frame(nats - cross_entropy_floor(frames))

    def sample(self, clips: np.ndarray, frames: int = 10, temperature: float = 0.0, seed: int = 0) -> np.ndarray:
        """Continues clips, one pixel after another, each frame fed back as the next input.

        Args:
            clips: uint8 of (batch, time, height, width), of any length and frame size.
            frames: How many frames to add.
            temperature: 0 takes each pixel's likeliest value, and 1 draws from the model's distribution.
            seed: Picks the draw. A pixel's noise depends only on this, its clip's position, its frame and its place.

        Returns:
            The new frames, uint8 of (batch, frames, height, width).
        """
        return self._sample(clips, frames, temperature, seed, shared_noise=False)

    def sample_each(self, clips: np.ndarray, frames: int, temperature: float, seed: int) -> np.ndarray:
        """As `sample` would on each clip alone, so that the result does not depend on how clips are batched."""
        return self._sample(clips, frames, temperature, seed, shared_noise=True)

    def _sample(self, clips: np.ndarray, frames: int, temperature: float, seed: int, shared_noise: bool) -> np.ndarray:
        clips = np.asarray(clips)
        if clips.dtype != np.uint8 or clips.ndim != 4 or not clips.size:
            raise ValueError(
                f"Expected uint8 clips of (batch, time, height, width); received {clips.dtype} {clips.shape}."
            )
        if frames < 1 or temperature < 0:
            raise ValueError(f"Expected frames >= 1 and temperature >= 0; received {frames} and {temperature}.")
        state = self.encode_context(tf.constant(clips))
        scale = tf.constant(temperature, tf.float32) if temperature else None
        return self.sample_frames(state, tf.constant(frames), scale, tf.constant(seed, tf.int64), shared_noise).numpy()

    def resize_frames(self, frames: tf.Tensor) -> tf.Tensor:
        """Scales (..., height, width) frames to the size that the model was trained on."""
        return to_frame(frames[..., None], *self.frame_size)[..., 0]

    @tf.function
    def encode_context(self, clips: tf.Tensor) -> State:
        """The state after clips of any length, a frame at a time."""
        _, state = self.encode(clips[:, 0, None])
        for time in tf.range(1, tf.shape(clips)[1]):
            _, state = self.encode(clips[:, time, None], state)
        return state

    @tf.function
    def sample_frames(
        self, state: State, count: tf.Tensor, temperature: tf.Tensor | None, seed: tf.Tensor, shared_noise: bool = False
    ) -> tf.Tensor:
        """The next `count` frames. With a temperature of None, each pixel takes its likeliest value."""
        generated = tf.TensorArray(tf.uint8, count)
        for time in tf.range(count):
            key = tf.stack([seed, tf.cast(time, tf.int64)])
            frame = self.sample_next_frame(state.output, temperature, key, shared_noise)
            generated = generated.write(time, frame)
            _, state = self.encode(frame[:, None], state)
        return tf.transpose(generated.stack(), [1, 0, 2, 3])

    def sample_next_frame(
        self, context: tf.Tensor, temperature: tf.Tensor | None, key: tf.Tensor, shared_noise: bool = False
    ) -> tf.Tensor:
        """One frame, (batch, height, width), from the LSTM's output."""
        if temperature is None:
            noise = None
        elif shared_noise:
            noise = tf.repeat(self.pixel_output.noise(tf.shape(context[:1])[:3], key), tf.shape(context)[0], axis=0)
        else:
            noise = self.pixel_output.noise(tf.shape(context)[:3], key)
        return sample_frame(self, tf.cast(self.conditioning(context), tf.float32), temperature, noise)


def fold_time(x: tf.Tensor) -> tf.Tensor:
    """(batch, time, ...) to (batch * time, ...)."""
    return tf.reshape(x, [-1, *x.shape[2:]])


def unfold_time(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, like.shape[1], *x.shape[1:]])


def sum_per_frame(pixels: tf.Tensor) -> tf.Tensor:
    """(batch, time, height, width) to each clip's mean over time of a frame's sum."""
    return tf.reduce_mean(tf.reduce_sum(pixels, [2, 3]), 1)

"""The Video Pixel Network of `video_pixel` (Kalchbrenner et al., arXiv 1610.00527)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .base import BaseModel, Batch, Logs
from .layers.convolution import Conv2D, never_alone
from .layers.extrapolation import extrapolate
from .layers.pixel_outputs import OUTPUTS, binary_cross_entropy, brightness
from .layers.scaling import to_frame
from .layers.wavefront import sample_frame
from .stored_model import Weights, numbered, weights_of

State = tuple[tf.Tensor, tf.Tensor, tf.Tensor]  # the LSTM's output and cell, and the last frame


class CausalConv(keras.Layer):
    """A 3x3 convolution masked to read left, up-left, up and up-right, and the pixel's own place unless `blind`.

    Only the taps that the mask leaves are weights: (taps, channels in, channels out), in reading order.
    """

    def __init__(self, filters: int, blind: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters, self.taps = filters, 4 if blind else 5

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(shape=(self.taps, shape[-1], self.filters), name="kernel")
        self.bias = self.add_weight(shape=(self.filters,), initializer="zeros", name="bias")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        kernel = tf.pad(tf.cast(self.kernel, x.dtype), [[0, 6 - self.taps], [0, 0], [0, 0]])
        kernel = tf.reshape(kernel, [2, 3, -1, self.filters])  # the mask's last row is all zeros
        padded = tf.pad(x, [[0, 0], [1, 0], [1, 1], [0, 0]])
        sums = never_alone(lambda maps: tf.nn.conv2d(maps, kernel, 1, "VALID"), padded)
        return tf.nn.bias_add(sums, tf.cast(self.bias, x.dtype))


class MultiplicativeBlock(keras.Layer):
    """The residual multiplicative block: halve the channels, two multiplicative units, double them, add."""

    def __init__(self, channels: int, dilation: int = 1, causal: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.narrow, self.widen = Conv2D(channels, 1), Conv2D(2 * channels, 1)
        self.units = [
            CausalConv(4 * channels) if causal else Conv2D(4 * channels, 3, padding="same", dilation_rate=dilation)
            for _ in range(2)
        ]

    def build(self, shape: tuple[int, ...]) -> None:
        self.narrow.build(shape)
        for layer in (*self.units, self.widen):
            layer.build((*shape[:-1], self.narrow.filters))

    def stored_weights(self) -> Weights:
        return weights_of({"reduce": self.narrow, "expand": self.widen} | numbered("unit", self.units))

    def call(self, x: tf.Tensor) -> tf.Tensor:
        h = self.narrow(x)
        for unit in self.units:
            h = self.multiply(h, unit(h))
        return x + self.widen(h)

    @staticmethod
    @tf.function(jit_compile=True)
    def multiply(h: tf.Tensor, sums: tf.Tensor) -> tf.Tensor:
        """The multiplicative unit's gates."""
        show, keep, write, news = tf.split(sums, 4, axis=-1)
        return tf.sigmoid(show) * tf.tanh(tf.sigmoid(keep) * h + tf.sigmoid(write) * tf.tanh(news))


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
        self.frame_size, self.context_frames, self.motion_range = tuple(frame_size), context_frames, motion_range
        self.pixel_output = OUTPUTS[pixel_output]
        self.encoder_stem = Conv2D(2 * channels, 7, padding="same")
        self.encoder = [MultiplicativeBlock(channels, dilation) for dilation in dilations]
        self.lstm_gates = Conv2D(4 * conv_lstm_filters, 3, padding="same")
        self.conditioning = Conv2D(2 * channels, 1)
        self.decoder_stem = CausalConv(2 * channels, blind=True)
        self.decoder = [MultiplicativeBlock(channels, causal=True) for _ in range(decoder_blocks)]
        self.head = Conv2D(self.pixel_output.units, 1, dtype="float32")
        self(tf.zeros([1, 2, 1, 1], tf.uint8))

    def stored_weights(self) -> Weights:
        named = {
            "encoder_stem": self.encoder_stem,
            **numbered("encoder", self.encoder),
            "conv_lstm": self.lstm_gates,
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

    def encode(self, frames: tf.Tensor, state: State | None = None) -> tuple[tf.Tensor, State]:
        """Returns the LSTM's output after each frame, (batch, time, height, width, filters), and its last state.

        Unlike the paper's, the encoder sees each frame with the one before, and with a guess at the next from their
        motion. A small network has no room to learn how to copy a shape by each of dozens of shifts.
        """
        before = tf.concat([(frames[:, 0] if state is None else state[2])[:, None], frames[:, :-1]], axis=1)
        views = [fold_time(frames), fold_time(before)]
        if self.motion_range:
            views.append(extrapolate(views[0], views[1], self.motion_range))
        x = self.encoder_stem(tf.stack([brightness(view) for view in views], axis=-1))
        for block in self.encoder:
            x = block(x)
        x = unfold_time(x, frames)
        blank = tf.zeros_like(x[:, 0, ..., :1]) + tf.zeros(self.lstm_gates.filters // 4, x.dtype)
        output, cell = (blank, blank) if state is None else state[:2]
        outputs = []
        for features in tf.unstack(x, axis=1):
            output, cell = remember(self.lstm_gates(tf.concat([features, output], axis=-1)), cell)
            outputs.append(output)
        return tf.stack(outputs, axis=1), (output, cell, frames[:, -1])

    def decode(self, contexts: tf.Tensor, frames: tf.Tensor) -> tf.Tensor:
        """Each pixel's logits, (batch, time, height, width, units), from its frame's context and earlier pixels."""
        x = self.decoder_stem(self.pixel_output.as_input(fold_time(frames))[..., None])
        x += self.conditioning(fold_time(contexts))
        for block in self.decoder:
            x = block(x)
        return unfold_time(self.head(x), frames)

    def train_step(self, batch: Batch) -> Logs:
        clips, weights = batch["clip"], batch["weight"]
        state = self.warm_up(clips)  # outside the tape: truncated backpropagation
        with tf.GradientTape() as tape:
            losses, excess = self.score(clips, state)
        return self.apply_gradients(tape, losses, weights, nats_over_floor=(excess, weights))

    def test_step(self, batch: Batch) -> Logs:
        losses, excess = self.score(batch["clip"], self.warm_up(batch["clip"]))
        return self.report(losses, batch["weight"], nats_over_floor=(excess, batch["weight"]))

    def warm_up(self, clips: tf.Tensor) -> State | None:
        """The state before the last context frame, whose encoding predicts the first frame that is trained on."""
        return self.encode(clips[:, : self.context_frames - 1])[1] if self.context_frames > 1 else None

    def score(self, clips: tf.Tensor, state: State | None) -> tuple[tf.Tensor, tf.Tensor]:
        """Each clip's loss, and its nats a frame over those of a perfect prediction."""
        contexts, _ = self.encode(clips[:, self.context_frames - 1 : -1], state)
        frames = clips[:, self.context_frames :]
        losses, nats = self.pixel_output.losses(self.decode(contexts, frames), frames)
        floor = binary_cross_entropy(frames, tf.cast(frames, tf.float32) / 255)
        return per_frame(losses), per_frame(nats - floor)

    def sample(self, clips: np.ndarray, frames: int = 10, temperature: float = 0.0, seed: int = 0) -> np.ndarray:
        """Continues clips, one pixel after another, each frame fed back as the next input.

        Args:
            clips: uint8 of (batch, time, height, width), of any length and frame size.
            frames: How many frames to add.
            temperature: 0 takes each pixel's likeliest value, and 1 draws from the model's distribution.
            seed: Picks the draw. A pixel's noise depends only on this, its clip, its frame and its place.

        Returns:
            The new frames, uint8 of (batch, frames, height, width).
        """
        clips = np.asarray(clips)
        if clips.dtype != np.uint8 or clips.ndim != 4 or not clips.size:
            raise ValueError(
                f"Expected uint8 clips of (batch, time, height, width); received {clips.dtype} {clips.shape}."
            )
        if frames < 1 or temperature < 0:
            raise ValueError(f"Expected frames >= 1 and temperature >= 0; received {frames} and {temperature}.")
        heat = tf.constant(temperature, tf.float32) if temperature else None
        return self.continuation(tf.constant(clips), tf.constant(frames), heat, tf.constant(seed, tf.int64)).numpy()

    def fit_frames(self, frames: tf.Tensor) -> tf.Tensor:
        """Scales (..., height, width) frames to the size that the model was trained on."""
        return to_frame(frames[..., None], *self.frame_size)[..., 0]

    @tf.function
    def continuation(self, clips: tf.Tensor, count: tf.Tensor, temperature: tf.Tensor | None, seed: tf.Tensor) -> Any:
        return self.frames_after(self.state_after(clips), count, temperature, seed)

    @tf.function
    def state_after(self, clips: tf.Tensor) -> State:
        _, state = self.encode(clips[:, 0, None])
        for time in tf.range(1, tf.shape(clips)[1]):
            _, state = self.encode(clips[:, time, None], state)
        return state

    @tf.function
    def frames_after(self, state: State, count: tf.Tensor, temperature: tf.Tensor | None, seed: tf.Tensor) -> Any:
        generated = tf.TensorArray(tf.uint8, count)
        for time in tf.range(count):
            frame = self.next_frame(state[0], temperature, tf.stack([seed, tf.cast(time, tf.int64)]))
            generated = generated.write(time, frame)
            _, state = self.encode(frame[:, None], state)
        return tf.transpose(generated.stack(), [1, 0, 2, 3])

    def next_frame(self, context: tf.Tensor, temperature: tf.Tensor | None, key: tf.Tensor) -> tf.Tensor:
        """One frame, (batch, height, width), from the LSTM's output."""
        noise = None if temperature is None else self.pixel_output.noise(tf.shape(context)[:3], key)
        return sample_frame(self, tf.cast(self.conditioning(context), tf.float32), temperature, noise)


@tf.function(jit_compile=True)
def remember(sums: tf.Tensor, cell: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The LSTM's gates."""
    write, keep, news, show = tf.split(sums, 4, axis=-1)
    cell = tf.sigmoid(keep + 1) * cell + tf.sigmoid(write) * tf.tanh(news)
    return tf.sigmoid(show) * tf.tanh(cell), cell


def fold_time(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, *x.shape[2:]])


def unfold_time(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, like.shape[1], *x.shape[1:]])


def per_frame(pixels: tf.Tensor) -> tf.Tensor:
    """(batch, time, height, width) to each clip's mean over time of a frame's sum."""
    return tf.reduce_mean(tf.reduce_sum(pixels, [2, 3]), 1)

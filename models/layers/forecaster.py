"""The coarse path of the Video Pixel Network: it sees whole objects, and forecasts a frame by moving the last one."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ..stored_model import Weights, weights_of
from .block_motion import cut_patches, from_grid, match_blocks, to_grid, warp
from .convolution import Conv2D
from .extrapolation import BLOCK
from .gates import conv_lstm_step

WARPS = 2  # of each block, as two things that move in different ways can meet in one
CELL = 2 * BLOCK  # the LSTM has one position for each square of this side
MIN_PRIOR = 0.02  # block matching rules out no shift, since things turn round


class Memory(NamedTuple):
    """What the forecaster carries from one frame to the next. Frames are (batch, height, width, colours), 0 to 1."""

    output: tf.Tensor  # of the LSTM
    cell: tf.Tensor
    frame: tf.Tensor
    forecast: tf.Tensor


class Forecast(NamedTuple):
    frame: tf.Tensor  # not yet clipped to the range of 0 to 1
    shifts: tf.Tensor  # (batch, rows, columns, 2 * WARPS * shifts): the weights of vertical and horizontal shifts


class Forecaster(keras.Layer):
    """A convolutional LSTM on a coarse grid. It says where each block of the next frame is to be copied from.

    Block matching between the last two frames gives it a first guess, and it knows where in the frame it is.
    """

    def __init__(self, filters: int, colours: int, max_shift: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.filters = filters
        self.max_shift = max_shift
        self.shifts = 2 * max_shift + 1
        fine = max(3 * filters // 4, 1)
        self.head_sizes = [2 * WARPS * self.shifts, 2 * WARPS, WARPS * BLOCK**2, BLOCK**2 * colours]
        self.stem = Conv2D(fine, 3, padding="same")
        self.down = Conv2D(filters, 1)
        self.conv_lstm = Conv2D(4 * filters, 3, padding="same")
        self.up = Conv2D(4 * fine, 3, padding="same")
        self.mix = Conv2D(fine, 3, padding="same")
        self.head = Conv2D(sum(self.head_sizes), 1, kernel_initializer="zeros", dtype="float32")
        channels_into = {
            self.stem: 3 * BLOCK**2 * colours + 2 * self.shifts + 2,
            self.down: 4 * fine,
            self.conv_lstm: 2 * filters,
            self.up: filters,
            self.mix: fine,
            self.head: fine,
        }
        for layer, count in channels_into.items():
            layer.build((None, None, None, count))
        self.built = True

    def stored_weights(self) -> Weights:
        return weights_of({name: getattr(self, name) for name in ("stem", "down", "conv_lstm", "up", "mix", "head")})

    def run(
        self, frames: tf.Tensor, memory: Memory | None, free_steps: int = 0, training: bool = False
    ) -> tuple[Forecast, Memory]:
        """The forecasts after each of (batch, time, height, width, colours) frames, and then after its own."""
        step = tf.function(self.__call__, autograph=False)  # traced once for all frames
        memory = memory or self.initial_memory(frames[:, 0])
        forecasts = []
        for frame in [*tf.unstack(frames, axis=1), *[None] * free_steps]:
            forecast, memory = step(memory.forecast if frame is None else frame, memory, training=training)
            forecasts.append(forecast)
        return Forecast(*(tf.stack(values, axis=1) for values in zip(*forecasts, strict=True))), memory

    def initial_memory(self, frame: tf.Tensor) -> Memory:
        """As if the first frame had been there before."""
        cells = tf.zeros_like(frame[:, ::CELL, ::CELL, :1], self.compute_dtype)
        zeros = cells + tf.zeros(self.filters, self.compute_dtype)
        return Memory(zeros, zeros, frame, frame)

    def call(self, frame: tf.Tensor, memory: Memory, training: bool = False) -> tuple[Forecast, Memory]:
        now, before, expected = (_pad_to_cells(pixels) for pixels in (frame, memory.frame, memory.forecast))
        matches = match_blocks(now, before, self.max_shift)
        changes = tf.nn.space_to_depth(2 * tf.concat([now, now - before, now - expected], axis=-1), BLOCK)
        inputs = tf.concat([changes, 3 * (matches - 1 / self.shifts), _places(matches)], axis=-1)

        fine = tf.nn.relu(self.stem(inputs, training=training))  # (batch, rows, columns, channels)
        coarse = tf.nn.relu(self.down(tf.nn.space_to_depth(fine, 2)))
        gate_inputs = self.conv_lstm(tf.concat([coarse, memory.output], axis=-1), training=training)
        output, cell = conv_lstm_step(gate_inputs, memory.cell)
        fine = tf.nn.relu(fine + tf.nn.depth_to_space(self.up(output, training=training), 2))
        fine += tf.nn.relu(self.mix(fine, training=training))
        logits, trust, gains, residual = tf.split(self.head(fine), self.head_sizes, axis=-1)

        shifts = self.weigh_shifts(logits, trust, matches)
        gains = tf.reshape(1 / WARPS + from_grid(gains) / 4, [WARPS, BLOCK, BLOCK, 1, -1])
        moved = tf.add_n(tf.unstack(gains * self.warps(now, shifts)))
        forecast = _crop(tf.nn.depth_to_space(to_grid(moved, *now.shape[1:3]) + residual / 8, BLOCK), frame)
        remembered = tf.stop_gradient(tf.clip_by_value(forecast, 0, 1))
        return Forecast(forecast, shifts), Memory(output, cell, frame, remembered)

    def weigh_shifts(self, logits: tf.Tensor, trust: tf.Tensor, matches: tf.Tensor) -> tf.Tensor:
        """A head of zeros follows block matching: one warp closely, and the other loosely."""
        trust = tf.reshape(trust, [-1, WARPS, 1]) + np.linspace(1.5, 0.5, WARPS, dtype=np.float32)[:, None]
        priors = trust * tf.reshape(tf.math.log(matches + MIN_PRIOR), [-1, 1, self.shifts])
        weights = tf.nn.softmax(2 * tf.reshape(logits, [-1, self.shifts]) + tf.reshape(priors, [-1, self.shifts]))
        return tf.reshape(weights, [-1, *logits.shape[1:]])

    def warps(self, frame: tf.Tensor, shifts: tf.Tensor) -> tf.Tensor:
        return warp(cut_patches(frame, self.max_shift), tf.reshape(from_grid(shifts), [2, WARPS, self.shifts, -1]))

    def sharp_warps(self, frame: tf.Tensor, shifts: tf.Tensor) -> tf.Tensor:
        """The frame under each block's likeliest shifts alone, as (batch, height, width, WARPS * colours)."""
        padded = _pad_to_cells(frame)
        likeliest = tf.one_hot(tf.argmax(tf.reshape(shifts, [-1, self.shifts]), axis=-1), self.shifts)
        warps = self.warps(padded, tf.reshape(likeliest, [-1, *shifts.shape[1:]]))
        grid = to_grid(tf.concat(tf.unstack(warps), axis=2), *padded.shape[1:3])
        return _crop(tf.nn.depth_to_space(grid, BLOCK), frame)


def forecast_errors(forecast: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
    """Squared errors. Darker than black is no error for a black pixel, as it is clipped; likewise for white."""
    is_clipped_to_truth = (forecast < 0) & (truth == 0) | (forecast > 1) & (truth == 1)
    return tf.square(forecast - truth) * tf.cast(~is_clipped_to_truth, tf.float32)


def _pad_to_cells(frames: tf.Tensor) -> tf.Tensor:
    _, height, width, _ = frames.shape
    return tf.stop_gradient(tf.pad(frames, [[0, 0], [0, -height % CELL], [0, -width % CELL], [0, 0]]))


def _crop(frames: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return frames if frames.shape[1:3] == like.shape[1:3] else frames[:, : like.shape[1], : like.shape[2]]


def _places(grid: tf.Tensor) -> tf.Tensor:
    """Each block's row and column, from -1 to 1."""
    axes = np.meshgrid(*(np.linspace(-1, 1, count, dtype=np.float32) for count in grid.shape[1:3]), indexing="ij")
    return tf.zeros_like(grid[..., :2]) + np.stack(axes, axis=-1)

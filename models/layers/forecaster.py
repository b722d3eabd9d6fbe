"""The coarse path of the Video Pixel Network: it sees whole objects, and forecasts a frame by moving the last one."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from ..backends import Tensor, backend
from ..stored_model import Weights, weights_of
from .block_motion import cut_patches, from_grid, match_blocks, to_grid, warp
from .convolution import Conv2D
from .extrapolation import BLOCK
from .gates import conv_lstm_step
from .tensors import depth_to_space, space_to_depth, sum_of

WARPS = 2  # of each block, as two things that move in different ways can meet in one
CELL = 2 * BLOCK  # the LSTM has one position for each square of this side
MIN_PRIOR = 0.02  # block matching rules out no shift, since things turn round


class Memory(NamedTuple):
    """What the forecaster carries from one frame to the next. Frames are (batch, height, width, colours), 0 to 1."""

    output: Tensor  # of the LSTM
    cell: Tensor
    frame: Tensor
    forecast: Tensor


class Forecast(NamedTuple):
    frame: Tensor  # not yet clipped to the range of 0 to 1
    shifts: Tensor  # (batch, rows, columns, 2 * WARPS * shifts): the weights of vertical and horizontal shifts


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
        self, frames: Tensor, memory: Memory | None, free_steps: int = 0, training: bool = False
    ) -> tuple[Forecast, Memory]:
        """The forecasts after each of (batch, time, height, width, colours) frames, and then after its own."""
        step = backend.trace_once(lambda frame, memory: self(frame, memory, training=training))
        memory = memory or self.initial_memory(frames[:, 0])
        forecasts = []
        for frame in [*ops.unstack(frames, axis=1), *[None] * free_steps]:
            forecast, memory = step(memory.forecast if frame is None else frame, memory)
            forecasts.append(forecast)
        return Forecast(*(ops.stack(list(values), axis=1) for values in zip(*forecasts, strict=True))), memory

    def initial_memory(self, frame: Tensor) -> Memory:
        """As if the first frame had been there before."""
        cells = ops.zeros_like(frame[:, ::CELL, ::CELL, :1], self.compute_dtype)
        zeros = cells + ops.zeros([self.filters], self.compute_dtype)
        return Memory(zeros, zeros, frame, frame)

    def call(self, frame: Tensor, memory: Memory, training: bool = False) -> tuple[Forecast, Memory]:
        now, before, expected = (_pad_to_cells(pixels) for pixels in (frame, memory.frame, memory.forecast))
        matches = ops.stop_gradient(match_blocks(now, before, self.max_shift))
        changes = space_to_depth(2 * ops.concatenate([now, now - before, now - expected], axis=-1), BLOCK)
        inputs = ops.stop_gradient(ops.concatenate([changes, 3 * (matches - 1 / self.shifts), _places(matches)], -1))

        fine = ops.relu(self.stem(inputs, training=training))  # (batch, rows, columns, channels)
        coarse = ops.relu(self.down(space_to_depth(fine, 2)))
        gate_inputs = self.conv_lstm(ops.concatenate([coarse, memory.output], axis=-1), training=training)
        output, cell = conv_lstm_step(gate_inputs, memory.cell)
        fine = ops.relu(fine + depth_to_space(self.up(output, training=training), 2))
        fine = fine + ops.relu(self.mix(fine, training=training))
        logits, trust, gains, residual = backend.split(self.head(fine), self.head_sizes)

        shifts = self.weigh_shifts(logits, trust, matches)
        gains = ops.reshape(1 / WARPS + from_grid(gains) / 4, [WARPS, BLOCK, BLOCK, 1, -1])
        moved = sum_of(ops.unstack(gains * self.warps(now, shifts)))
        forecast = _crop(depth_to_space(to_grid(moved, *now.shape[1:3]) + residual / 8, BLOCK), frame)
        remembered = ops.stop_gradient(ops.clip(forecast, 0, 1))
        return Forecast(forecast, shifts), Memory(output, cell, frame, remembered)

    def weigh_shifts(self, logits: Tensor, trust: Tensor, matches: Tensor) -> Tensor:
        """A head of zeros follows block matching: one warp closely, and the other loosely."""
        trust = ops.reshape(trust, [-1, WARPS, 1]) + ops.linspace(1.5, 0.5, WARPS)[:, None]
        priors = trust * ops.reshape(ops.log(matches + MIN_PRIOR), [-1, 1, self.shifts])
        weights = ops.softmax(2 * ops.reshape(logits, [-1, self.shifts]) + ops.reshape(priors, [-1, self.shifts]))
        return ops.reshape(weights, [-1, *logits.shape[1:]])

    def warps(self, frame: Tensor, shifts: Tensor) -> Tensor:
        return warp(cut_patches(frame, self.max_shift), ops.reshape(from_grid(shifts), [2, WARPS, self.shifts, -1]))

    def sharp_warps(self, frame: Tensor, shifts: Tensor) -> Tensor:
        """The frame under each block's likeliest shifts alone, as (batch, height, width, WARPS * colours)."""
        padded = _pad_to_cells(frame)
        likeliest = ops.one_hot(backend.argmax(ops.reshape(shifts, [-1, self.shifts])), self.shifts)
        warps = self.warps(padded, ops.reshape(likeliest, [-1, *shifts.shape[1:]]))
        grid = to_grid(ops.concatenate(list(ops.unstack(warps)), axis=2), *padded.shape[1:3])
        return _crop(depth_to_space(grid, BLOCK), frame)


def forecast_errors(forecast: Tensor, truth: Tensor) -> Tensor:
    """Squared errors. Darker than black is no error for a black pixel, as it is clipped; likewise for white."""
    is_clipped_to_truth = (forecast < 0) & (truth == 0) | (forecast > 1) & (truth == 1)
    return ops.square(forecast - truth) * ops.cast(~is_clipped_to_truth, "float32")


def _pad_to_cells(frames: Tensor) -> Tensor:
    _, height, width, _ = frames.shape
    return ops.stop_gradient(ops.pad(frames, [[0, 0], [0, -height % CELL], [0, -width % CELL], [0, 0]]))


def _crop(frames: Tensor, like: Tensor) -> Tensor:
    return frames if frames.shape[1:3] == like.shape[1:3] else frames[:, : like.shape[1], : like.shape[2]]


def _places(grid: Tensor) -> Tensor:
    """Each block's row and column, from -1 to 1."""
    axes = np.meshgrid(*(np.linspace(-1, 1, count, dtype=np.float32) for count in grid.shape[1:3]), indexing="ij")
    return ops.zeros_like(grid[..., :2]) + backend.constant(np.stack(axes, axis=-1))

"""The two encoders of the Video Pixel Network. Clips are (batch, time, height, width, colours) levels.

`run` gives the context of the frame after each, with time folded into the batch, and the state after the last.
`run_for_training` gives the contexts of the frames from `first` to `end`, and the forecasts of all but the first frame.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from ..backends import Tensor, backend
from ..stored_model import numbered
from .convolution import Conv2D
from .extrapolation import extrapolate
from .forecaster import WARPS, Forecast, Forecaster, Memory
from .gates import conv_lstm_step
from .multiplicative import MultiplicativeBlock
from .pixel_decoder import Context
from .pixel_outputs import scale_pixels
from .tensors import fold_time, unfold_time


class Encoder(keras.Layer):
    """Residual multiplicative blocks over some views of one frame."""

    def __init__(self, views: int, colours: int, channels: int, dilations: Sequence[int], **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.stem = Conv2D(2 * channels, 7, padding="same")
        self.stem.build((None, None, None, views * colours))
        self.blocks = [MultiplicativeBlock(channels, dilation) for dilation in dilations]
        for block in self.blocks:
            block.build((None, None, None, 2 * channels))

    def named_layers(self) -> dict[str, keras.Layer]:
        return {"encoder_stem": self.stem} | numbered("encoder", self.blocks)

    def outer_layers(self) -> list[keras.Layer]:
        return [self.stem]

    def features_of(self, views: Sequence[Tensor], training: bool) -> Tensor:
        x = self.stem(ops.concatenate([scale_pixels(view) for view in views], axis=-1))
        for block in self.blocks:
            x = block(x, training=training)
        return x


class FullSizeState(NamedTuple):
    output: Tensor  # of the LSTM: (batch, height, width, filters)
    cell: Tensor
    last_frame: Tensor

    @property
    def context(self) -> Context:
        return Context(self.output, None)


class FullSizeEncoder(Encoder):
    """The paper's: a convolutional LSTM on the blocks' features.

    Here the blocks also see the frame before, and with a `motion_range` a guess at the next from their motion.
    """

    def __init__(self, colours: int, channels: int, dilations: Sequence[int], filters: int, motion_range: int) -> None:
        super().__init__(2 + bool(motion_range), colours, channels, dilations)
        self.width = filters
        self.motion_range = motion_range
        self.conv_lstm = Conv2D(4 * filters, 3, padding="same")
        self.conv_lstm.build((None, None, None, 2 * channels + filters))
        self.built = True

    def named_layers(self) -> dict[str, keras.Layer]:
        return super().named_layers() | {"conv_lstm": self.conv_lstm}

    def run(
        self, clips: Tensor, state: FullSizeState | None = None, training: bool = False
    ) -> tuple[Context, FullSizeState]:
        last_frame = clips[:, 0] if state is None else state.last_frame
        views = [fold_time(clips), fold_time(ops.concatenate([last_frame[:, None], clips[:, :-1]], axis=1))]
        if self.motion_range:
            views.append(extrapolate(*views, self.motion_range))
        x = unfold_time(self.features_of(views, training), clips)
        zeros = ops.zeros_like(x[:, 0, ..., :1]) + ops.zeros([self.width], x.dtype)
        output, cell = (zeros, zeros) if state is None else (state.output, state.cell)
        outputs = []
        for features in ops.unstack(x, axis=1):
            gate_inputs = self.conv_lstm(ops.concatenate([features, output], axis=-1), training=training)
            output, cell = conv_lstm_step(gate_inputs, cell)
            outputs.append(output)
        return Context(fold_time(ops.stack(outputs, axis=1)), None), FullSizeState(output, cell, clips[:, -1])

    def run_for_training(self, clips: Tensor, first: int, end: int, training: bool) -> tuple[Context, None]:
        """Backpropagation is truncated at `first`."""
        state = backend.without_gradient(self.run, clips[:, : first - 1])[1] if first > 1 else None
        return self.run(clips[:, first - 1 : end - 1], state, training)[0], None


class CoarseState(NamedTuple):
    context: Context
    memory: Memory


class CoarseEncoder(Encoder):
    """The LSTM runs in a `Forecaster`, at an eighth of the frame's size, and the blocks see its forecast."""

    def __init__(self, colours: int, channels: int, dilations: Sequence[int], filters: int, motion_range: int) -> None:
        super().__init__(2 + WARPS, colours, channels, dilations)
        self.width = 2 * channels
        self.forecaster = Forecaster(filters, colours, motion_range)
        self.built = True

    def named_layers(self) -> dict[str, keras.Layer]:
        return super().named_layers() | {"forecaster": self.forecaster}

    def outer_layers(self) -> list[keras.Layer]:
        return [self.stem, self.forecaster.head]

    def run(self, clips: Tensor, state: CoarseState | None = None) -> tuple[Context, CoarseState]:
        pixels = ops.cast(clips, "float32") / 255
        forecasts, memory = self.forecaster.run(pixels, state and state.memory)
        contexts = self.contexts_of(pixels, forecasts, training=False)
        return contexts, CoarseState(Context(*(unfold_time(part, clips)[:, -1] for part in contexts)), memory)

    def run_for_training(self, clips: Tensor, first: int, end: int, training: bool) -> tuple[Context, Tensor]:
        """The frames from `end` on are forecast from the forecasts before them."""
        pixels = ops.cast(clips, "float32") / 255
        forecasts, _ = self.forecaster.run(pixels[:, :end], None, clips.shape[1] - end - 1, training)
        decoded = Forecast(*(part[:, first - 1 : end - 1] for part in forecasts))
        contexts = self.contexts_of(pixels[:, first - 1 : end - 1], decoded, training)
        return contexts, forecasts.frame[:, : clips.shape[1] - 1]

    def contexts_of(self, pixels: Tensor, forecasts: Forecast, training: bool) -> Context:
        """A forecast is blurred by what is uncertain. Sharp warps show the decoder the shapes to copy."""
        frames, forecast, shifts = (ops.stop_gradient(fold_time(part)) for part in (pixels, *forecasts))
        forecast = 255 * ops.clip(forecast, 0, 1)
        views = [255 * frames, forecast, 255 * self.forecaster.sharp_warps(frames, shifts)]
        return Context(self.features_of(views, training), forecast)

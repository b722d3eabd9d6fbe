"""The line finder of `ocr_ctc`: a small U-Net (Ronneberger et al., 2015) that marks a page's baselines."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from .backends import Tensor, backend
from .base import BaseModel, Batch, Scores, inference
from .layers.batch_norm import BatchNorm
from .layers.convolution import Conv2D
from .stored_model import Weights, numbered, weights_of

GENERAL_WEIGHTS = Path(__file__).with_name("line_finder.npz")  # made by tools/train_line_finder.py
STEM_WIDTH = 16
WIDTHS = (32, 48, 64, 96)  # at a quarter of the page's size, an eighth, and so on
STRIDE = 2 ** (len(WIDTHS) + 1)
CHANNELS = 4  # of a map; `data/pages/baselines.py` says what they are
PAGE_MULTIPLE = 128  # XLA compiles once for each shape, so pages are padded to few


@dataclass(frozen=True, eq=False)
class FinderWeights:
    """A finder as a line reader keeps it. In a class of their own, Keras does not take the arrays for the reader's."""

    arrays: Mapping[str, np.ndarray]


class LineFinder(BaseModel):
    """`mark` goes from a page to the map of its lines, at half its size."""

    stored_name = "LineFinder"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__([], **kwargs)
        self.convolutions: list[Conv2D] = []
        self.norms: list[BatchNorm] = []
        self._add(1, STEM_WIDTH, 4, strides=2)
        for narrow, wide in zip((STEM_WIDTH, *WIDTHS), WIDTHS, strict=False):
            self._add(narrow, wide, 4 if narrow == STEM_WIDTH else 2, strides=2)
            self._add(wide, wide, 3)
        self._add(WIDTHS[-1], WIDTHS[-1], 3)
        for wide, narrow in zip(WIDTHS[::-1], WIDTHS[-2::-1], strict=False):
            self._add(wide, narrow, 1)
            self._add(narrow, narrow, 3)
        self.head = keras.layers.Dense(4 * CHANNELS, dtype="float32")  # for 2x2 pixels of the map
        self.head.build((None, None, None, WIDTHS[0]))
        self.built = True

    def _add(self, channels: int, filters: int, size: int, strides: int = 1) -> None:
        self.convolutions.append(Conv2D(filters, size, strides=strides, padding="same", use_bias=False))
        self.convolutions[-1].build((None, None, None, channels))
        self.norms.append(BatchNorm())
        self.norms[-1].build((None, None, None, filters))

    @classmethod
    def with_weights(cls, weights: FinderWeights | None = None) -> Self:
        """Without `weights`, the general finder."""
        finder = cls()
        with np.load(GENERAL_WEIGHTS) as general:
            finder.load_own_variables(general if weights is None else weights.arrays)
        return finder

    def export_weights(self) -> FinderWeights:
        """Kernels keep 16 bits, which halves their size and moves no line."""
        store: dict[str, Any] = {}
        self.save_own_variables(store)
        arrays = {name: one if isinstance(one, np.ndarray) else np.asarray(one.numpy()) for name, one in store.items()}
        return FinderWeights({name: one.astype(np.float16) if one.ndim > 1 else one for name, one in arrays.items()})

    def stored_weights(self) -> Weights:
        named = {"head": self.head} | numbered("conv", self.convolutions) | numbered("norm", self.norms)
        return super().stored_weights() | weights_of(named)

    def outer_layers(self) -> list[keras.Layer]:
        return [self.convolutions[0], self.head]

    def call(self, pages: Tensor, training: bool = False) -> Tensor:
        """(batch, height, width) to (batch, height / 2, width / 2, CHANNELS). Sides are multiples of `STRIDE`."""
        layers = iter(zip(self.convolutions, self.norms, strict=True))

        def block(x: Tensor) -> Tensor:
            convolution, norm = next(layers)
            return ops.relu(norm(convolution(x, training=training), training=training))

        x = block(ops.expand_dims(pages, -1))
        skips = []
        for _ in WIDTHS:
            x = block(block(x))
            skips.append(x)
        x = skips.pop() + block(x)
        while skips:
            x = block(x)
            x = block(skips.pop() + _unfold(ops.concatenate([x] * 4, axis=-1)))
        return _unfold(self.head(x))

    def score(self, batch: Batch, training: bool) -> Scores:
        baseline, end, hand, size = ops.unstack(self(batch["page"], training=training), axis=-1)
        is_baseline, is_end, is_hand, true_size = ops.unstack(batch["marks"], axis=-1)

        def cross_entropy(logits: Tensor, share: Tensor, weight: Tensor | float = 1.0) -> Tensor:
            return weight * ops.softplus(logits) - share * logits

        # The gap between two columns is a few pixels, and decides on two whole lines, so it counts more.
        losses = (1 + 4 * is_end) * cross_entropy(baseline, is_baseline) + cross_entropy(end, is_end)
        losses += 0.1 * cross_entropy(hand, is_hand, is_baseline) + 0.5 * ops.abs(is_baseline * size - true_size)
        return Scores(ops.mean(losses * batch["known"], axis=(1, 2)), batch["weight"], {})

    def train_step(self, *arguments: Any) -> Any:
        return backend.train_step(self, *arguments)

    def mark(self, page: np.ndarray) -> np.ndarray:
        padded = np.pad(page, [(0, -side % PAGE_MULTIPLE) for side in page.shape])
        height, width = ((side + 1) // 2 for side in page.shape)
        return ops.convert_to_numpy(self._infer(padded[None]))[0, :height, :width]

    @inference(1, 2)
    def _infer(self, pages: Tensor) -> Tensor:
        outputs = self(pages)
        return ops.concatenate([ops.sigmoid(outputs[..., :-1]), outputs[..., -1:]], axis=-1)


def _unfold(x: Tensor) -> Tensor:
    """Spreads each pixel's channels over 2x2 pixels."""
    batch, height, width, channels = ops.shape(x)
    x = ops.transpose(ops.reshape(x, [batch, height, width, 2, channels // 2]), [0, 1, 3, 2, 4])
    return ops.reshape(x, [batch, 2 * height, 2 * width, channels // 4])

"""The line reader of `ocr_ctc`: convolutions, bidirectional LSTMs and CTC."""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..core.pictures import Picture, pixels_of
from .backends import Tensor, backend
from .base import BaseModel, Batch, Logs, Scores, Weighted, inference
from .beam_search import DEFAULT_BEAM_WIDTH, beam_search, prune
from .language_model import LanguageModel
from .layers.batch_norm import BatchNorm
from .layers.convolution import Conv2D
from .layers.ctc import ctc_loss, greedy_edits, greedy_label
from .layers.lstm import BidirectionalLSTM
from .layers.scaling import resize_line
from .layers.tensors import sequence_mask
from .line_finder import FinderWeights
from .logical_order import LogicalOrder
from .stored_model import Weights, numbered, weights_of
from .word_positions import Transcription, place_words

PIXELS_PER_FRAME = 4
# XLA compiles once for each shape, so batches are padded to few widths and few lengths of label.
WIDTH_MULTIPLE = 64
LABEL_MULTIPLE = 32
LANGUAGE_MODEL_PREFIX, FINDER_PREFIX = "language_model.", "line_finder."  # of their arrays' names in a file
POOL_SIZES = ((2, 2), (2, 1))  # after the first two convolutions; with the stem's stride they give PIXELS_PER_FRAME


def frames_in(widths: Any) -> Any:
    """How many CTC frames lines of these widths give."""
    return (widths + PIXELS_PER_FRAME - 1) // PIXELS_PER_FRAME


class LineReader(BaseModel):
    """Reads a line of text from its image. `read` goes from pixels to text.

    Class i is `alphabet[i]`, and the last class is CTC's blank.

    Args:
        widths: The channels of the stem, and of each convolution after it.
        direction: For texts in logical order with right-to-left letters, their prevailing direction: "ltr" or "rtl".
            With None, texts are returned as their characters stand from left to right.
    """

    stored_name = "LineReader"
    compilable = False  # TensorFlow's XLA has no kernel for the CTC loss

    def __init__(
        self,
        alphabet: str,
        line_height: int,
        widths: Sequence[int],
        rnn_size: int,
        num_layers: int,
        dropout: float,
        direction: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(["cer"], **kwargs)
        if direction not in (None, "ltr", "rtl"):
            raise ValueError(f'Expected a direction of "ltr", "rtl" or None; received {direction!r}.')
        self.alphabet = alphabet
        self.direction = direction
        self.logical_order = LogicalOrder(alphabet, direction) if direction else None
        self.language_model: LanguageModel | None = None  # chosen after training
        self.finder_weights: FinderWeights | None = None  # of the finder that was adapted to its training pages
        self.line_height = line_height
        self.stem = Conv2D(widths[0], 4, strides=2, padding="same", use_bias=False)
        self.convolutions = [Conv2D(width, 3, padding="same", use_bias=False) for width in widths[1:]]
        self.norms = [BatchNorm() for _ in widths]
        self.lstms = [BidirectionalLSTM(rnn_size) for _ in range(num_layers)]
        self.dropout = layers.Dropout(dropout)
        self.head = layers.Dense(len(alphabet) + 1, dtype="float32")
        self._build_layers(rnn_size)

    def _build_layers(self, rnn_size: int) -> None:
        """From their shapes, which is much quicker than calling the model once."""
        channels = 1
        for convolution, norm in zip([self.stem, *self.convolutions], self.norms, strict=True):
            convolution.build((None, None, None, channels))
            channels = convolution.filters
            norm.build((None, None, None, channels))
        pooled_rows = math.prod(height for height, _ in POOL_SIZES[: len(self.convolutions)])
        features = math.ceil(self.line_height / 2) // pooled_rows * channels
        for lstm in self.lstms:
            lstm.build((None, None, features))
            features = 2 * rnn_size
        self.head.build((None, None, features))
        self.built = True

    def stored_weights(self) -> Weights:
        named = {"stem": self.stem, "head": self.head}
        named |= numbered("conv", self.convolutions) | numbered("norm", self.norms) | numbered("lstm", self.lstms)
        return super().stored_weights() | weights_of(named)

    def save_own_variables(self, store: Any) -> None:
        """The language model and the line finder are stored beside the weights, as training does not change them."""
        super().save_own_variables(store)
        language = self.language_model.to_arrays() if self.language_model else {}
        finder = self.finder_weights.arrays if self.finder_weights else {}
        for prefix, arrays in ((LANGUAGE_MODEL_PREFIX, language), (FINDER_PREFIX, finder)):
            for name, array in arrays.items():
                store[prefix + name] = array

    def load_own_variables(self, store: Any) -> None:
        names = list(store.keys())
        language, finder = (
            {name.removeprefix(prefix): np.asarray(store[name]) for name in names if name.startswith(prefix)}
            for prefix in (LANGUAGE_MODEL_PREFIX, FINDER_PREFIX)
        )
        self.language_model = LanguageModel.from_arrays(language, len(self.alphabet)) if language else None
        self.finder_weights = FinderWeights(finder) if finder else None
        own = [name for name in names if not name.startswith((LANGUAGE_MODEL_PREFIX, FINDER_PREFIX))]
        super().load_own_variables({name: store[name] for name in own} if language or finder else store)

    def outer_layers(self) -> list[keras.Layer]:
        return [self.stem, self.head]

    def take_weights(self, other: BaseModel) -> None:
        """The output layer is matched by character, and characters that `other` lacks start afresh."""
        assert isinstance(other, LineReader)
        for layer, source in zip(self.layers, other.layers, strict=True):
            if layer is not self.head:
                layer.set_weights(source.get_weights())
        shared = sorted(set(self.alphabet) & set(other.alphabet))
        new_classes = [*map(self.alphabet.index, shared), -1]  # and the blank
        old_classes = [*map(other.alphabet.index, shared), -1]
        weights = self.head.get_weights()
        for new, old in zip(weights, other.head.get_weights(), strict=True):
            new[..., new_classes] = old[..., old_classes]
        self.head.set_weights(weights)

    def call(self, lines: Tensor, widths: Tensor, training: bool = False) -> Tensor:
        """(batch, line_height, width) bytes to (batch, frames, classes) logits.

        Whatever lies past a line's width is zeroed before each convolution, so it reads the same in any batch.
        """
        lines = ops.pad(ops.cast(lines, "float32"), [[0, 0], [0, 0], [0, -ops.shape(lines)[2] % PIXELS_PER_FRAME]])
        frames = frames_in(widths)

        def mask_padding(x: Tensor, columns_per_frame: int) -> Tensor:
            return x * sequence_mask(frames * columns_per_frame, ops.shape(x)[2], x.dtype)[:, None, :, None]

        x = self.stem(ops.expand_dims(standardise(lines, widths), -1))  # (batch, height / 2, 2 * frames, channels)
        x = mask_padding(ops.relu(self.norms[0](x, training=training)), 2)
        for depth, (convolution, norm) in enumerate(zip(self.convolutions, self.norms[1:], strict=True)):
            x = convolution(x)
            if depth < len(POOL_SIZES):
                x = ops.max_pool(x, POOL_SIZES[depth], POOL_SIZES[depth])
            x = mask_padding(ops.relu(norm(x, training=training)), 1)  # (batch, rows, frames, channels)
        x = ops.reshape(ops.transpose(x, [0, 2, 1, 3]), [ops.shape(x)[0], -1, x.shape[1] * x.shape[3]])
        for lstm in self.lstms:
            x = self.dropout(lstm(x, lengths=frames, training=training), training=training)
        return self.head(x)

    def score(self, batch: Batch, training: bool) -> Scores:
        """The error rates are weighted so that their mean is all edits over all characters."""
        logits = self(batch["line"], batch["width"], training=training)
        edits = greedy_edits(ops.stop_gradient(logits), frames_in(batch["width"]), batch["label"], batch["length"])
        lengths = ops.cast(batch["length"], "float32")
        losses, is_finite = finite_losses(logits, batch["width"], batch["label"], batch["length"])
        error_rates = edits / ops.maximum(lengths, 1), lengths * batch["weight"]
        return Scores(losses, batch["weight"] * is_finite, {"cer": error_rates})

    def train_step(self, *arguments: Any) -> Any:
        return backend.train_step(self, *arguments)

    def get_metrics_result(self) -> Logs:
        """If no line had a finite loss, the loss is NaN. Keras's mean of nothing is 0, which would look perfect."""
        results = super().get_metrics_result()
        loss = next(metric for metric in self.metrics if metric.name == "loss")
        return results | {"loss": ops.where(ops.greater(loss.count, 0), results["loss"], math.nan)}

    def read(
        self, images: Picture | Iterable[Picture], beam_width: int | None = None, batch_size: int = 8
    ) -> list[tuple[str, float]]:
        """Returns a list with the text and its probability for each line, of any size.

        Args:
            images: PIL images, or uint8 arrays: grey, RGB or RGBA. After `reprise.load`, paths too.
            beam_width: 1 decodes greedily. More is a beam search, with the language model if there is one. By default
                that is used where there is one, and decoding is greedy otherwise.
        """
        if batch_size < 1:
            raise ValueError(f"Expected a batch_size of 1 or more; received {batch_size}.")
        lines = (resize_line(image, self.line_height) for image in pixels_of(images, "L", None, self.read_file))
        results = []
        while batch := list(itertools.islice(lines, batch_size)):
            results += self.read_resized(batch, beam_width)
        return results

    def read_resized(self, lines: Sequence[np.ndarray], beam_width: int | None = None) -> list[tuple[str, float]]:
        """Like `read`, for one batch of lines that `resize_line` has brought to the model's height."""
        return self.transcribe(*self._infer_padded(lines), beam_width)

    def read_words(self, lines: Sequence[np.ndarray], beam_width: int | None = None) -> list[Transcription]:
        """Like `read_resized`, with where each word stands."""
        logits, widths = self._infer_padded(lines)
        transcriptions = []
        for frames, label, confidence in zip(*self._decode(logits, widths, beam_width), strict=True):
            text = self.text_of(label)
            transcriptions.append(Transcription(text, confidence, place_words(frames, label, self.alphabet, text)))
        return transcriptions

    def frame_probabilities(self, lines: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The (frames, classes) probabilities of each line in one batch, as `read_resized` takes it."""
        return _probabilities(*self._infer_padded(lines))

    def _infer_padded(self, lines: Sequence[np.ndarray]) -> tuple[Tensor, np.ndarray]:
        """The logits of a batch of lines, and their widths."""
        widths = np.array([line.shape[1] for line in lines], np.int32)
        return self.infer(_stack(lines, WIDTH_MULTIPLE), widths), widths

    @inference(0, 2)
    def infer(self, lines: Tensor, widths: Tensor) -> Tensor:
        return self(lines, widths)

    @inference(0, 1)
    def label_losses(self, logits: Tensor, widths: Tensor, labels: Tensor, lengths: Tensor) -> Weighted:
        return finite_losses(logits, widths, labels, lengths)

    def transcribe(self, logits: Tensor, widths: np.ndarray, beam_width: int | None = None) -> list[tuple[str, float]]:
        """Each line's text, and its probability summed over all alignments."""
        _, labels, confidences = self._decode(logits, widths, beam_width)
        return list(zip(map(self.text_of, labels), confidences, strict=True))

    def _decode(
        self, logits: Tensor, widths: np.ndarray, beam_width: int | None
    ) -> tuple[list[np.ndarray], list[list[int]], list[float]]:
        """The lines' frames as probabilities, their labels, and the labels' probabilities."""
        if beam_width is None:
            beam_width = 1 if self.language_model is None else DEFAULT_BEAM_WIDTH
        probabilities = _probabilities(logits, widths)
        labels = [
            beam_search(prune(line, beam_width), beam_width, self.language_model)
            if beam_width > 1
            else greedy_label(line)
            for line in probabilities
        ]
        padded = _stack([np.array(label, np.int32) for label in labels], LABEL_MULTIPLE)
        losses, _ = self.label_losses(logits, widths, padded, np.array([len(label) for label in labels], np.int32))
        return probabilities, labels, np.minimum(np.exp(-ops.convert_to_numpy(losses)), 1).tolist()

    def label_of(self, visual_text: str) -> list[int]:
        """The classes of characters that stand from left to right, with -1 for those outside the alphabet."""
        return [self.alphabet.find(character) for character in visual_text]

    def text_of(self, label: Iterable[int]) -> str:
        """The text of classes that stand from left to right, in the order of the training texts."""
        text = "".join(self.alphabet[index] for index in label)
        return unicodedata.normalize("NFC", self.logical_order(text) if self.logical_order else text)


def finite_losses(logits: Tensor, widths: Tensor, labels: Tensor, lengths: Tensor) -> Weighted:
    """A line with a character from outside the alphabet (label -1) has no finite loss, and gets weight 0."""
    known = ops.all(labels >= 0, axis=1)
    return ctc_loss(logits, frames_in(widths), labels, lengths * ops.cast(known, "int32")), ops.cast(known, "float32")


def _stack(rows: Sequence[np.ndarray], multiple: int) -> np.ndarray:
    """Zeros pad their last axes to one length, which is a multiple of `multiple`."""
    length = math.ceil(max(1, *(row.shape[-1] for row in rows)) / multiple) * multiple
    return np.stack([np.pad(row, [(0, 0)] * (row.ndim - 1) + [(0, length - row.shape[-1])]) for row in rows])


def _probabilities(logits: Tensor, widths: np.ndarray) -> list[np.ndarray]:
    scores = ops.convert_to_numpy(logits)
    scores = np.exp(scores - scores.max(axis=-1, keepdims=True))
    scores /= scores.sum(axis=-1, keepdims=True)
    return [line[:length] for line, length in zip(scores, frames_in(widths), strict=True)]


def standardise(lines: Tensor, widths: Tensor) -> Tensor:
    """Gives each line a mean of 0 and a variance near 1, whatever its paper and ink, and zeroes its padding."""
    mask = sequence_mask(widths, ops.shape(lines)[2], "float32")[:, None, :]
    area = ops.cast(widths * ops.shape(lines)[1], "float32")[:, None, None]
    centred = (lines - ops.sum(lines * mask, (1, 2), keepdims=True) / area) * mask
    variance = ops.sum(ops.square(centred), (1, 2), keepdims=True) / area
    return centred * ops.rsqrt(variance + 16)  # the floor keeps a blank line's noise from being amplified

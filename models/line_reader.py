"""The line reader of `ocr_ctc`: convolutions, bidirectional LSTMs and CTC."""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ..core.pictures import Picture, pixels_of
from .base import BaseModel, Batch, Logs, Weighted
from .beam_search import DEFAULT_BEAM_WIDTH, beam_search, prune
from .language_model import LanguageModel
from .layers.batch_norm import BatchNorm
from .layers.convolution import Conv2D
from .layers.ctc import ctc_loss, greedy_decode, to_sparse
from .layers.image_files import decode_grey
from .layers.lstm import BidirectionalLSTM
from .layers.scaling import resize_line, to_line
from .logical_order import LogicalOrder
from .stored_model import Weights, numbered, weights_of

PIXELS_PER_FRAME = 4
WIDTH_MULTIPLE = 64  # XLA compiles the LSTM's loop once for each width, so batches are padded to few widths
LANGUAGE_MODEL_PREFIX = "language_model."  # of its arrays' names in a file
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
    compilable = False  # XLA has no kernel for the CTC loss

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
        self.language_model: LanguageModel | None = None  # chosen after training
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
        """The language model is stored beside the weights. It is not one of them, as its size is known only later."""
        super().save_own_variables(store)
        if self.language_model is not None:
            for name, array in self.language_model.to_arrays().items():
                store[LANGUAGE_MODEL_PREFIX + name] = array

    def load_own_variables(self, store: Any) -> None:
        self.language_model = None
        names = list(store.keys())
        ours = [name for name in names if name.startswith(LANGUAGE_MODEL_PREFIX)]
        super().load_own_variables({name: store[name] for name in names if name not in ours} if ours else store)
        if ours:
            arrays = {name.removeprefix(LANGUAGE_MODEL_PREFIX): np.asarray(store[name]) for name in ours}
            self.language_model = LanguageModel.from_arrays(arrays, len(self.alphabet))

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

    def call(self, lines: tf.Tensor, widths: tf.Tensor, training: bool = False) -> tf.Tensor:
        """(batch, line_height, width) bytes to (batch, frames, classes) logits.

        Whatever lies past a line's width is zeroed before each convolution, so it reads the same in any batch.
        """
        lines = tf.pad(tf.cast(lines, tf.float32), [[0, 0], [0, 0], [0, -tf.shape(lines)[2] % PIXELS_PER_FRAME]])
        frames = frames_in(widths)

        def mask_padding(x: tf.Tensor, columns_per_frame: int) -> tf.Tensor:
            return x * tf.sequence_mask(frames * columns_per_frame, tf.shape(x)[2], x.dtype)[:, None, :, None]

        x = self.stem(standardise(lines, widths)[..., None])  # (batch, height / 2, 2 * frames, channels)
        x = mask_padding(tf.nn.relu(self.norms[0](x, training=training)), 2)
        for depth, (convolution, norm) in enumerate(zip(self.convolutions, self.norms[1:], strict=True)):
            x = convolution(x)
            if depth < len(POOL_SIZES):
                x = tf.nn.max_pool2d(x, POOL_SIZES[depth], POOL_SIZES[depth], "VALID")
            x = mask_padding(tf.nn.relu(norm(x, training=training)), 1)  # (batch, rows, frames, channels)
        x = tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [tf.shape(x)[0], -1, x.shape[1] * x.shape[3]])
        for lstm in self.lstms:
            x = self.dropout(lstm(x, lengths=frames, training=training), training=training)
        return self.head(x)

    def train_step(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            logits = self(batch["line"], batch["width"], training=True)
            losses = ctc_loss(logits, frames_in(batch["width"]), batch["label"], batch["length"])
        return self.apply_gradients(tape, losses, batch["weight"], cer=self.error_rates(logits, batch))

    def test_step(self, batch: Batch) -> Logs:
        logits = self(batch["line"], batch["width"])
        return self.report(*self.finite_losses(logits, batch), cer=self.error_rates(logits, batch))

    def finite_losses(self, logits: tf.Tensor, batch: Batch) -> Weighted:
        """A line with a character from outside the alphabet (label -1) has no finite loss, and gets weight 0."""
        known = tf.reduce_all(batch["label"] >= 0, axis=1)
        losses = ctc_loss(logits, frames_in(batch["width"]), batch["label"], batch["length"] * tf.cast(known, tf.int32))
        return losses, batch["weight"] * tf.cast(known, tf.float32)

    def error_rates(self, logits: tf.Tensor, batch: Batch) -> Weighted:
        """Each line's character error rate, weighted so that their mean is all edits over all characters."""
        decoded = greedy_decode(logits, frames_in(batch["width"]))
        edits = tf.edit_distance(decoded, to_sparse(batch["label"], batch["length"]), normalize=False)
        lengths = tf.cast(batch["length"], tf.float32)
        return tf.reshape(edits, [-1]) / tf.maximum(lengths, 1), lengths * batch["weight"]

    def get_metrics_result(self) -> Logs:
        """If no line had a finite loss, the loss is NaN. Keras's mean of nothing is 0, which would look perfect."""
        results = super().get_metrics_result()
        loss = next(metric for metric in self.metrics if metric.name == "loss")
        return results | {"loss": keras.ops.where(keras.ops.greater(loss.count, 0), results["loss"], math.nan)}

    def read(
        self, images: Picture | Iterable[Picture], beam_width: int | None = None, batch_size: int = 8
    ) -> list[tuple[str, float]]:
        """Returns a list with the text and its probability for each line, of any size.

        Args:
            images: PIL images, or uint8 arrays: grey, RGB or RGBA.
            beam_width: 1 decodes greedily. More is a beam search, with the language model if there is one. By default
                that is used where there is one, and decoding is greedy otherwise.
        """
        if batch_size < 1:
            raise ValueError(f"Expected a batch_size of 1 or more; received {batch_size}.")
        lines = (resize_line(image, self.line_height) for image in pixels_of(images, "L"))
        results = []
        while batch := list(itertools.islice(lines, batch_size)):
            results += self.read_resized(batch, beam_width)
        return results

    def read_resized(self, lines: Sequence[np.ndarray], beam_width: int | None = None) -> list[tuple[str, float]]:
        """Like `read`, for one batch of lines that `resize_line` has brought to the model's height."""
        return self.transcribe(*self._infer_padded(lines), beam_width)

    def frame_probabilities(self, lines: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The (frames, classes) probabilities of each line in one batch, as `read_resized` takes it."""
        return _probabilities(*self._infer_padded(lines))

    def _infer_padded(self, lines: Sequence[np.ndarray]) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits of a batch of lines, and their widths."""
        widths = np.array([line.shape[1] for line in lines], np.int32)
        padded_width = math.ceil(widths.max() / WIDTH_MULTIPLE) * WIDTH_MULTIPLE
        batch = np.stack([np.pad(line, [(0, 0), (0, padded_width - line.shape[1])]) for line in lines])
        return self.infer(batch, widths), tf.constant(widths)

    @tf.function(
        input_signature=[tf.TensorSpec([None, None, None], tf.uint8), tf.TensorSpec([None], tf.int32)], autograph=False
    )
    def infer(self, lines: tf.Tensor, widths: tf.Tensor) -> tf.Tensor:
        """`call` as a graph."""
        return self(tf.ensure_shape(lines, [None, self.line_height, None]), widths)

    def transcribe(
        self, logits: tf.Tensor, widths: tf.Tensor, beam_width: int | None = None
    ) -> list[tuple[str, float]]:
        """Each line's text, and its probability summed over all alignments."""
        frames = frames_in(widths)
        if beam_width is None:
            beam_width = 1 if self.language_model is None else DEFAULT_BEAM_WIDTH
        if beam_width > 1:
            lines = (prune(line, beam_width) for line in _probabilities(logits, widths))
            found = [beam_search(line, beam_width, self.language_model) for line in lines]
            labels = tf.ragged.constant(found, tf.int32, ragged_rank=1)
        else:
            labels = tf.RaggedTensor.from_sparse(greedy_decode(logits, frames))
        confidences = tf.exp(-ctc_loss(logits, frames, labels.to_tensor(), labels.row_lengths()))
        return list(zip(map(self.text_of, labels.to_list()), np.minimum(confidences, 1).tolist(), strict=True))

    def label_of(self, visual_text: str) -> list[int]:
        """The classes of characters that stand from left to right, with -1 for those outside the alphabet."""
        return [self.alphabet.find(character) for character in visual_text]

    def text_of(self, label: Iterable[int]) -> str:
        """The text of classes that stand from left to right, in the order of the training texts."""
        text = "".join(self.alphabet[index] for index in label)
        if self.direction is not None:
            text = self.reorder(tf.constant(text)).numpy().decode()
        return unicodedata.normalize("NFC", text)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    def reorder(self, text: tf.Tensor) -> tf.Tensor:
        return text if self.direction is None else LogicalOrder(self.alphabet, self.direction)(text)

    def read_greedily(self, lines: tf.Tensor) -> dict[str, tf.Tensor]:
        """For exports, in operations that ONNX has: (batch, height, width) bytes to classes, padded with -1.

        With a `direction` they run from right to left, which is the logical order if no character runs the other way.
        """
        lines = tf.ensure_shape(to_line(lines, self.line_height), [None, self.line_height, None])
        log_probs = tf.nn.log_softmax(self(lines, tf.fill(tf.shape(lines)[:1], tf.shape(lines)[2])))
        if self.direction is not None:
            log_probs = tf.reverse(log_probs, [1])
        best = tf.argmax(log_probs, axis=-1, output_type=tf.int32)  # (batch, frames)
        frames = tf.shape(log_probs)[1]
        previous = tf.pad(best + 1, [[0, 0], [1, 0]])[:, :-1] - 1
        kept = tf.cast((best != len(self.alphabet)) & (best != previous), tf.int32)  # neither blank nor a repeat
        classes = kept * (best + 1) - 1
        # `top_k` sorts the kept frames to the front, in their order.
        order = tf.math.top_k(tf.cast(kept * (frames - tf.range(frames)), tf.float32), frames).indices
        flat_order = order + frames * tf.range(tf.shape(best)[0])[:, None]
        longest = tf.reduce_max(tf.reduce_sum(kept, axis=1))
        return {
            "decoded_indexes": tf.gather(tf.reshape(classes, [-1]), flat_order)[:, :longest],
            "decoded_log_prob": tf.reduce_sum(tf.reduce_max(log_probs, axis=-1), axis=-1),
        }

    def read_files(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """For a SavedModel: from the contents of PNG or JPEG files to texts and their probabilities."""

        def read_one(content: tf.Tensor) -> dict[str, tf.Tensor]:
            line = to_line(decode_grey(content)[None], self.line_height)
            logits = self.infer(line, tf.shape(line)[2:])
            frames = frames_in(tf.shape(line)[2:])
            label = greedy_decode(logits, frames).values
            confidence = tf.exp(-ctc_loss(logits, frames, label[None], tf.shape(label))[0])
            text = self.reorder(tf.strings.reduce_join(tf.gather(list(self.alphabet), label)))
            return {"text": text, "confidence": confidence}

        return tf.map_fn(read_one, images, fn_output_signature={"text": tf.string, "confidence": tf.float32})


def _probabilities(logits: tf.Tensor, widths: tf.Tensor) -> list[np.ndarray]:
    lengths = frames_in(np.asarray(widths))
    return [line[:length] for line, length in zip(tf.nn.softmax(logits).numpy(), lengths, strict=True)]


def standardise(lines: tf.Tensor, widths: tf.Tensor) -> tf.Tensor:
    """Gives each line a mean of 0 and a variance near 1, whatever its paper and ink, and zeroes its padding."""
    mask = tf.sequence_mask(widths, tf.shape(lines)[2], tf.float32)[:, None, :]
    area = tf.cast(widths * tf.shape(lines)[1], tf.float32)[:, None, None]
    centred = (lines - tf.reduce_sum(lines * mask, [1, 2], keepdims=True) / area) * mask
    variance = tf.reduce_sum(tf.square(centred), [1, 2], keepdims=True) / area
    return centred * tf.math.rsqrt(variance + 16)  # the floor keeps a blank line's noise from being amplified

"""The line reader of `ocr_ctc`: convolutions, bidirectional LSTMs and CTC."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from .base import BaseModel, Batch, Logs, Weighted
from .layers.batch_norm import BatchNorm
from .layers.convolution import Conv2D
from .layers.lstm import BidirectionalLSTM
from .layers.scaling import to_line
from .stored_model import Weights, numbered, weights_of

PIXELS_PER_FRAME = 4


def frames_in(widths: Any) -> Any:
    """How many CTC frames lines of these widths give."""
    return (widths + PIXELS_PER_FRAME - 1) // PIXELS_PER_FRAME


class LineReader(BaseModel):
    """Reads a line of text from its image. `read` goes from pixels to text.

    Class i is `alphabet[i]`, and the last class is CTC's blank.
    """

    stored_name = "LineReader"
    compilable = False  # XLA has no kernel for the fast CTC loss

    def __init__(
        self,
        alphabet: str,
        line_height: int,
        widths: Sequence[int],
        rnn_size: int,
        num_layers: int,
        dropout: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(["cer"], **kwargs)
        self.alphabet, self.line_height = alphabet, line_height
        self.stem = Conv2D(widths[0], 4, strides=2, padding="same", use_bias=False)
        self.convolutions = [Conv2D(width, 3, padding="same", use_bias=False) for width in widths[1:]]
        self.norms = [BatchNorm() for _ in widths]
        self.recurrences = [BidirectionalLSTM(rnn_size) for _ in range(num_layers)]
        self.dropout = layers.Dropout(dropout)
        self.characters = layers.Dense(len(alphabet) + 1, dtype="float32")
        self(tf.zeros([1, line_height, PIXELS_PER_FRAME], tf.uint8), tf.constant([PIXELS_PER_FRAME]))

    def stored_weights(self) -> Weights:
        named = {"stem": self.stem, "head": self.characters}
        named |= numbered("conv", self.convolutions) | numbered("norm", self.norms) | numbered("lstm", self.recurrences)
        return super().stored_weights() | weights_of(named)

    def outer_layers(self) -> list[keras.Layer]:
        return [self.stem, self.characters]

    def call(self, lines: tf.Tensor, widths: tf.Tensor, training: bool = False) -> tf.Tensor:
        """(batch, line_height, width) bytes to (batch, frames, classes) logits.

        Whatever lies past a line's width is zeroed before each convolution, so it reads the same in any batch.
        """
        lines = tf.pad(tf.cast(lines, tf.float32), [[0, 0], [0, 0], [0, -tf.shape(lines)[2] % PIXELS_PER_FRAME]])
        frames = frames_in(widths)

        def within_line(x: tf.Tensor, columns_per_frame: int) -> tf.Tensor:
            return x * tf.sequence_mask(frames * columns_per_frame, tf.shape(x)[2], x.dtype)[:, None, :, None]

        x = self.stem(standardise(lines, widths)[..., None])  # (batch, height / 2, 2 * frames, channels)
        x = within_line(tf.nn.relu(self.norms[0](x, training=training)), 2)
        for depth, (convolution, norm) in enumerate(zip(self.convolutions, self.norms[1:], strict=True)):
            x = convolution(x)
            if depth < 2:
                window = (2, 1) if depth else (2, 2)
                x = tf.nn.max_pool2d(x, window, window, "VALID")
            x = within_line(tf.nn.relu(norm(x, training=training)), 1)
        x = tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [tf.shape(x)[0], -1, x.shape[1] * x.shape[3]])
        for recurrence in self.recurrences:
            x = self.dropout(recurrence(x, lengths=frames, training=training), training=training)
        return self.characters(x)

    def train_step(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            logits = self(batch["line"], batch["width"], training=True)
            losses = ctc_loss(logits, frames_in(batch["width"]), batch["label"], batch["length"])
        return self.apply_gradients(tape, losses, batch["weight"], cer=self.error_rates(logits, batch))

    def test_step(self, batch: Batch) -> Logs:
        logits = self(batch["line"], batch["width"])
        return self.report(*self.known_losses(logits, batch), cer=self.error_rates(logits, batch))

    def known_losses(self, logits: tf.Tensor, batch: Batch) -> Weighted:
        """A character from outside the alphabet is an error for certain, and its line has no finite loss to count."""
        known = tf.reduce_all(batch["label"] >= 0, axis=1)
        losses = ctc_loss(logits, frames_in(batch["width"]), batch["label"], batch["length"] * tf.cast(known, tf.int32))
        return losses, batch["weight"] * tf.cast(known, tf.float32)

    def error_rates(self, logits: tf.Tensor, batch: Batch) -> Weighted:
        """Weighted so that their mean is all edits over all characters."""
        decoded, _ = decode(logits, frames_in(batch["width"]))
        edits = tf.edit_distance(tf.cast(decoded, tf.int32), sparse(batch["label"], batch["length"]), normalize=False)
        lengths = tf.cast(batch["length"], tf.float32)
        return tf.reshape(edits, [-1]) / lengths, lengths * batch["weight"]

    def take_weights(self, other: BaseModel) -> None:
        """The output layer is matched by character, and characters that `other` lacks start afresh."""
        assert isinstance(other, LineReader)
        for mine, theirs in zip(self.layers, other.layers, strict=True):
            if mine is not self.characters:
                mine.set_weights(theirs.get_weights())
        shared = sorted(set(self.alphabet) & set(other.alphabet))
        to, source = ([*map(alphabet.index, shared), -1] for alphabet in (self.alphabet, other.alphabet))
        weights = self.characters.get_weights()
        for new, old in zip(weights, other.characters.get_weights(), strict=True):
            new[..., to] = old[..., source]
        self.characters.set_weights(weights)

    def read(self, images: Iterable[np.ndarray], beam_width: int = 1) -> list[tuple[str, float]]:
        """Returns the text and its probability for each line, a (height, width) uint8 image of any size."""
        results = []
        for image in map(np.asarray, images):
            if image.dtype != np.uint8 or image.ndim != 2:
                raise ValueError(f"Expected grey uint8 lines of (height, width); received {image.dtype} {image.shape}.")
            line = to_line(tf.constant(image[None]), self.line_height)
            results += self.transcribe(self.infer(line, tf.shape(line)[2:]), tf.shape(line)[2:], beam_width)
        return results

    def transcribe(self, logits: tf.Tensor, widths: tf.Tensor, beam_width: int = 1) -> list[tuple[str, float]]:
        frames = frames_in(widths)
        decoded, _ = decode(logits, frames, beam_width)
        labels = tf.RaggedTensor.from_sparse(tf.cast(decoded, tf.int32))
        confidences = tf.exp(-ctc_loss(logits, frames, labels.to_tensor(), labels.row_lengths()))  # over all alignments
        texts = (unicodedata.normalize("NFC", "".join(self.alphabet[i] for i in label)) for label in labels.to_list())
        return list(zip(texts, np.minimum(confidences, 1).tolist(), strict=True))

    @tf.function(input_signature=[tf.TensorSpec([None, None, None], tf.uint8), tf.TensorSpec([None], tf.int32)])
    def infer(self, lines: tf.Tensor, widths: tf.Tensor) -> tf.Tensor:
        return self(tf.ensure_shape(lines, [None, self.line_height, None]), widths)

    def read_greedily(self, lines: tf.Tensor) -> dict[str, tf.Tensor]:
        """For exports, in operations that ONNX has: (batch, height, width) bytes to classes, padded with -1."""
        lines = tf.ensure_shape(to_line(lines, self.line_height), [None, self.line_height, None])
        scores = tf.nn.log_softmax(self(lines, tf.fill(tf.shape(lines)[:1], tf.shape(lines)[2])))
        best, frames = tf.argmax(scores, axis=-1, output_type=tf.int32), tf.shape(scores)[1]
        before = tf.pad(best + 1, [[0, 0], [1, 0]])[:, :-1] - 1
        kept = tf.cast((best != len(self.alphabet)) & (best != before), tf.int32)
        earliness = tf.cast(kept * (frames - tf.range(frames)), tf.float32)
        order = tf.math.top_k(earliness, frames).indices  # the kept frames first
        places = order + frames * tf.range(tf.shape(best)[0])[:, None]
        indexes = tf.gather(tf.reshape(kept * (best + 1) - 1, [-1]), places)[
            :, : tf.reduce_max(tf.reduce_sum(kept, axis=1))
        ]
        return {"decoded_indexes": indexes, "decoded_log_prob": tf.reduce_sum(tf.reduce_max(scores, axis=-1), axis=-1)}

    def read_files(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """For a SavedModel: from the contents of PNG or JPEG files to texts and their probabilities."""

        def read_one(content: tf.Tensor) -> dict[str, tf.Tensor]:
            line = to_line(decode_grey(content)[None], self.line_height)
            logits, frames = self.infer(line, tf.shape(line)[2:]), frames_in(tf.shape(line)[2:])
            label = tf.cast(decode(logits, frames)[0].values, tf.int32)
            confidence = tf.exp(-ctc_loss(logits, frames, label[None], tf.shape(label))[0])
            return {"text": tf.strings.reduce_join(tf.gather(list(self.alphabet), label)), "confidence": confidence}

        return tf.map_fn(read_one, images, fn_output_signature={"text": tf.string, "confidence": tf.float32})


def decode_grey(content: tf.Tensor) -> tf.Tensor:
    """A PNG or JPEG file as (height, width) bytes. Transparency shows white, or black behind light ink."""

    def jpeg() -> tf.Tensor:
        colours = tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE")
        return tf.pad(colours, [[0, 0], [0, 0], [0, 1]], constant_values=255)

    pixels = tf.cast(tf.cond(tf.io.is_jpeg(content), jpeg, lambda: tf.io.decode_png(content, 4)), tf.float32)
    grey, alpha = tf.round(tf.tensordot(pixels[..., :3], [0.299, 0.587, 0.114], 1)), pixels[..., 3] / 255
    light_ink = tf.reduce_any(alpha > 0.5) & tf.reduce_all((grey > 127) | (alpha <= 0.5))
    return tf.cast(tf.round(alpha * grey + (1 - alpha) * tf.where(light_ink, 0.0, 255.0)), tf.uint8)


def standardise(lines: tf.Tensor, widths: tf.Tensor) -> tf.Tensor:
    """Gives each line a mean of 0 and a spread of about 1, whatever its paper and ink, and zeroes its padding."""
    inside = tf.sequence_mask(widths, tf.shape(lines)[2], tf.float32)[:, None, :]
    area = tf.cast(widths * tf.shape(lines)[1], tf.float32)[:, None, None]
    centred = (lines - tf.reduce_sum(lines * inside, [1, 2], keepdims=True) / area) * inside
    return centred * tf.math.rsqrt(tf.reduce_sum(tf.square(centred), [1, 2], keepdims=True) / area + 16)


def ctc_loss(logits: tf.Tensor, frames: tf.Tensor, labels: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Each line's negative log likelihood. Sparse labels select TensorFlow's native kernel, ten times the faster."""
    some = sparse(tf.pad(tf.maximum(labels, 0), [[0, 0], [0, 1]]), tf.maximum(lengths, 1))  # it refuses an empty label
    losses = tf.nn.ctc_loss(some, logits, None, frames, logits_time_major=False, blank_index=-1)
    blanks = tf.nn.log_softmax(tf.stop_gradient(logits))[..., -1]
    blanks *= tf.sequence_mask(frames, tf.shape(logits)[1], tf.float32)
    return tf.where(lengths > 0, losses, -tf.reduce_sum(blanks, axis=1))


def decode(logits: tf.Tensor, frames: tf.Tensor, beam_width: int = 1) -> tuple[tf.SparseTensor, tf.Tensor]:
    """The likeliest labels, greedily or by beam search, with the log probability that the search gave them."""
    log_probabilities = tf.transpose(tf.nn.log_softmax(logits), [1, 0, 2])
    if beam_width > 1:
        (labels,), scores = tf.nn.ctc_beam_search_decoder(log_probabilities, frames, beam_width)
        return labels, scores[:, 0]
    (labels,), costs = tf.nn.ctc_greedy_decoder(log_probabilities, frames)
    return labels, -costs[:, 0]


def sparse(labels: tf.Tensor, lengths: tf.Tensor) -> tf.SparseTensor:
    places = tf.where(tf.sequence_mask(lengths, tf.shape(labels)[1]))
    return tf.SparseTensor(places, tf.gather_nd(labels, places), tf.shape(labels, tf.int64))

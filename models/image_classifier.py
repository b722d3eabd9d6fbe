"""The image classifier of `cifar_crnn`: a convolutional recurrent network, or a wide residual one."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ..core.errors import UserError
from ..core.value_range import to_bytes
from .base import BaseModel, Batch, Logs
from .layers.batch_norm import BatchNorm
from .layers.convolution import Conv2D, PooledConv2D
from .layers.lstm import BidirectionalLSTM
from .layers.scaling import resize_squares, to_square
from .stored_model import Weights, numbered, weights_of

TEMPERATURE = "temperature"  # its name in a file


class ImageClassifier(BaseModel):
    """Classifies RGB images. `classify` goes from pixels to class names.

    Args:
        architecture: "crnn" or "wide_resnet".
        widths: The channels of each stage.
        blocks: The residual blocks in each stage.
        mirror: Whether a prediction averages the image and its mirror image.
        value_range: The values of black and of white, if it was trained on images of over eight bits.
    """

    stored_name = "ImageClassifier"

    def __init__(
        self,
        class_names: Sequence[str],
        image_size: int,
        architecture: str,
        widths: Sequence[int],
        blocks: int,
        rnn_size: int,
        dropout: float,
        label_smoothing: float,
        mirror: bool,
        value_range: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(["accuracy"], **kwargs)
        self.class_names = tuple(class_names)
        self.image_size = image_size
        self.label_smoothing = label_smoothing
        self.mirror = mirror
        self.value_range = None if value_range is None else (value_range[0], value_range[1])
        self.temperature = 1.0  # divides the logits of predictions; it is fitted after training
        pixels = keras.Input((image_size, image_size, 3))
        self.whitening = Conv2D(24, 2, trainable=False, name="whitening")
        if architecture == "crnn":
            features = crnn(self.whitening(pixels), widths, blocks, rnn_size)
        else:
            features = wide_resnet(self.whitening(layers.ZeroPadding2D(((0, 1), (0, 1)))(pixels)), widths, blocks)
            self.compiles_well_on = ("GPU",)  # XLA would take the CRNN's LSTM away from cuDNN
        logits = layers.Dense(len(class_names), dtype="float32", name="classes")(layers.Dropout(dropout)(features))
        self.network = keras.Model(pixels, logits, name=architecture)
        self.built = True

    def stored_weights(self) -> Weights:
        named = {"head": self.network.get_layer("classes")}
        for prefix, kind in {"conv": Conv2D, "norm": BatchNorm, "lstm": BidirectionalLSTM}.items():
            named |= numbered(prefix, [layer for layer in self.network.layers if isinstance(layer, kind)])
        return super().stored_weights() | weights_of(named)

    def save_own_variables(self, store: Any) -> None:
        """The temperature is stored beside the weights. As one of them, it would change what a checkpoint holds."""
        super().save_own_variables(store)
        if self.temperature != 1:
            store[TEMPERATURE] = np.array(self.temperature)

    def load_own_variables(self, store: Any) -> None:
        names = list(store.keys())
        self.temperature = float(np.asarray(store[TEMPERATURE])) if TEMPERATURE in names else 1.0
        if not 0 < self.temperature < np.inf:
            raise UserError(f"Its temperature is {self.temperature}, so the file is damaged.")
        weights = {name: store[name] for name in names if name != TEMPERATURE} if TEMPERATURE in names else store
        super().load_own_variables(weights)

    def outer_layers(self) -> list[keras.Layer]:
        return [self.network.get_layer("classes")]

    def take_weights(self, other: BaseModel) -> None:
        """With other classes, the last layer starts afresh."""
        assert isinstance(other, ImageClassifier)
        weights = other.network.get_weights()
        if other.class_names != self.class_names:
            weights[-2:] = self.network.get_layer("classes").get_weights()
        self.network.set_weights(weights)

    def adapt(self, images: Iterable[np.ndarray]) -> None:
        """Sets the first layer to whiten 2x2 patches of these training images (Jordan, arXiv 2404.00498).

        Neighbouring pixels are nearly alike, and a network spends its first epochs learning to see past that.
        Each direction comes with its negative, so that the activation after it loses nothing.
        """
        corners = np.stack([image[:32, :32] for image in images]) / 255  # these hold enough patches
        patches = np.lib.stride_tricks.sliding_window_view(corners, (2, 2, 3), axis=(1, 2, 3)).reshape(-1, 12)
        variances, directions = np.linalg.eigh(np.cov(patches.T))
        kernel = directions / np.sqrt(variances + 5e-4)
        kernel = np.hstack([kernel, -kernel])
        self.whitening.set_weights([kernel.reshape(2, 2, 3, 24), -patches.mean(axis=0) @ kernel])

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        """(batch, image_size, image_size, 3) bytes to (batch, classes) logits."""
        pixels = tf.cast(images, tf.float32) / 255
        logits = self.network(pixels, training=training)
        if self.mirror and not training:  # two views of an image err less than one
            logits = (logits + self.network(tf.reverse(pixels, [2]), training=False)) / 2
        return logits

    def train_step(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            losses, hits = self.losses_and_hits(self(batch["image"], training=True), batch["label"])
        return self.apply_gradients(tape, losses, batch["weight"], accuracy=(hits, batch["weight"]))

    def test_step(self, batch: Batch) -> Logs:
        losses, hits = self.losses_and_hits(self(batch["image"]), batch["label"])
        weights = batch["weight"] * batch.get("class_weight", 1.0)
        return self.report(losses, weights, accuracy=(hits, weights))

    def losses_and_hits(self, logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each image's smoothed cross-entropy, and 1 where its likeliest class is right."""
        classes = len(self.class_names)
        targets = tf.one_hot(labels, classes) * (1 - self.label_smoothing) + self.label_smoothing / classes
        hits = tf.argmax(logits, axis=-1, output_type=labels.dtype) == labels
        # TensorFlow's own cross-entropy rounds otherwise under --deterministic, which a later launch may add or drop.
        return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=-1), tf.cast(hits, tf.float32)

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8)], autograph=False)
    def infer(self, images: tf.Tensor) -> tf.Tensor:
        """`call` as a graph."""
        return self(tf.ensure_shape(images, [None, self.image_size, self.image_size, 3]))

    def softmax(self, logits: tf.Tensor) -> tf.Tensor:
        """Calibrated probabilities."""
        return tf.nn.softmax(logits / self.temperature)

    def probabilities(self, images: tf.Tensor) -> tf.Tensor:
        """For exports: (batch, height, width, 3) bytes of any size to (batch, classes)."""
        scaled = tf.ensure_shape(to_square(images, self.image_size), [None, self.image_size, self.image_size, 3])
        return self.softmax(self(scaled))

    def classify(self, images: Iterable[np.ndarray], batch_size: int = 32) -> list[tuple[str, float]]:
        """Returns the class name and its probability for each image, grey or RGB, of any size.

        Images are uint8. A model with a `value_range` takes wider integers and floats too.
        """
        return [best for (best,) in self.top_classes(images, 1, batch_size)]

    def top_classes(
        self, images: Iterable[np.ndarray], count: int, batch_size: int = 32
    ) -> list[list[tuple[str, float]]]:
        """Like `classify`, with each image's `count` likeliest classes in order."""
        results = []
        for logits in self.batches_of_logits(images, batch_size):
            probabilities = self.softmax(logits).numpy()
            for row, order in zip(probabilities, np.argsort(-logits, axis=1, kind="stable"), strict=True):
                results.append([(self.class_names[label], float(row[label])) for label in order[:count]])
        return results

    def batches_of_logits(self, images: Iterable[np.ndarray], batch_size: int) -> Iterator[np.ndarray]:
        if batch_size < 1:
            raise ValueError(f"Expected a batch_size of 1 or more; received {batch_size}.")
        squares = map(self._resize, images)
        while batch := list(itertools.islice(squares, batch_size)):
            yield self.infer(np.stack(batch)).numpy()

    def _resize(self, image: np.ndarray) -> np.ndarray:
        image = np.asarray(image)
        if self.value_range is not None and image.ndim and image.dtype.kind in "iuf" and image.dtype != np.uint8:
            image = to_bytes(image, self.value_range)
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)):
            raise ValueError(f"Expected uint8 images of (height, width[, 3]); received {image.dtype} {image.shape}.")
        square = resize_squares(np.atleast_3d(image)[None], self.image_size)[0]
        return np.broadcast_to(square, (self.image_size, self.image_size, 3))


def crnn(x: Any, widths: Sequence[int], blocks: int, rnn_size: int) -> Any:
    """Residual stages that each halve the map, then an LSTM over its cells."""
    x = layers.ReLU()(x)
    for width in widths:
        x = PooledConv2D(width)(x)  # pooling first leaves a quarter of the map to normalise
        x = norm_relu(x)
        for _ in range(blocks):
            x = x + norm_relu(conv(x, width))
    x = layers.Reshape((-1, widths[-1]))(x)  # the map's cells in reading order: (batch, cells, channels)
    x = layers.Concatenate()([x, BidirectionalLSTM(rnn_size)(x)])
    return layers.GlobalAveragePooling1D()(x)


def wide_resnet(x: Any, widths: Sequence[int], blocks: int) -> Any:
    """Zagoruyko and Komodakis, arXiv 1605.07146. Its depth is 6 * blocks + 4."""
    x = conv(x, 16)
    for stage, width in enumerate(widths):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            activated = norm_relu(x)
            shortcut = x if block else conv(activated, width, stride, size=1)
            x = shortcut + conv(norm_relu(conv(activated, width, stride)), width)
    return layers.GlobalAveragePooling2D()(norm_relu(x))


def conv(x: Any, width: int, stride: int = 1, size: int = 3) -> Any:
    return Conv2D(width, size, stride, padding="same", use_bias=False)(x)


def norm_relu(x: Any) -> Any:
    return layers.ReLU()(BatchNorm()(x))

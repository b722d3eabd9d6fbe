"""The image classifier of `cifar_crnn`: a convolutional recurrent network, or a wide residual one."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..core.errors import UserError
from ..core.pictures import Picture, pixels_of
from .backends import Tensor, backend
from .base import BaseModel, Batch, Scores, inference
from .layers.batch_norm import BatchNorm
from .layers.convolution import Conv2D, PooledConv2D
from .layers.gelu import GELU
from .layers.lstm import BidirectionalLSTM
from .layers.scaling import resize_squares, to_frame
from .layers.tuning import fast_inference
from .stored_model import Weights, numbered, weights_of

TEMPERATURE = "temperature"  # its name in a file
ACTIVATIONS = {"gelu": GELU, "relu": layers.ReLU}
HANDED_EVERY = 8  # one feature in this many changes its sign for a mirrored image


class ImageClassifier(BaseModel):
    """Classifies RGB images. `classify` goes from pixels to class names.

    Args:
        architecture: "crnn" or "wide_resnet".
        widths: The channels of each stage.
        blocks: The residual blocks in each stage.
        mirror: Whether it trains on mirror images too, and a prediction averages both views.
        value_range: The values of black and of white, if it was trained on images of over eight bits.
        crop: Whether it sees only an image's central square.
        handed: Whether the last layer is told which images are mirrored. A mirrored left arrow then need not be taken
            for a right one, while all other layers still learn from both views alike.
        activation: The CRNN's, "gelu" or "relu".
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
        crop: bool = False,
        handed: bool = True,
        activation: str = "gelu",
        **kwargs: Any,
    ) -> None:
        super().__init__(["accuracy"], **kwargs)
        self.class_names = tuple(class_names)
        self.image_size = image_size
        self.label_smoothing = label_smoothing
        self.mirror = mirror
        self.crop = crop
        self.value_range = None if value_range is None else (value_range[0], value_range[1])
        self.temperature = 1.0  # divides the logits of predictions; it is fitted after training
        pixels = keras.Input((image_size, image_size, 3))
        self.whitening = Conv2D(24, 2, trainable=False, name="whitening")
        if architecture == "crnn":
            features = crnn(self.whitening(pixels), widths, blocks, rnn_size, ACTIVATIONS[activation])
        else:
            features = wide_resnet(self.whitening(layers.ZeroPadding2D(((0, 1), (0, 1)))(pixels)), widths, blocks)
            self.compiles_well_on = ("GPU",)  # XLA would take the CRNN's LSTM away from cuDNN
        # Classes that look the same in a mirror learn to do without the features that change their sign.
        self.is_handed = (np.arange(features.shape[-1]) % HANDED_EVERY == 0) & (mirror and handed)
        signs = keras.Input(features.shape[1:])
        features = layers.Dropout(dropout)(features) * signs
        logits = layers.Dense(len(class_names), dtype="float32", name="classes")(features)
        self.network = keras.Model([pixels, signs], logits, name=architecture)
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

    def call(self, images: Tensor, training: bool = False, mirrored: Tensor | None = None) -> Tensor:
        """(batch, image_size, image_size, 3) bytes to (batch, classes) logits.

        In training, `mirrored` has a 1 for each image that the network is to see in a mirror, and a 0 for the others.
        """
        pixels = ops.cast(images, "float32") / 255
        flips = backend.constant(2 * self.is_handed.astype(np.float32))
        unchanged = ops.ones_like(pixels[:, 0, 0, :1] * flips)  # (batch, features)
        if mirrored is not None:
            pixels = ops.where(mirrored[:, None, None, None] > 0, ops.flip(pixels, 2), pixels)
            return self.network([pixels, 1 - ops.cast(mirrored[:, None], "float32") * flips], training=training)
        logits = self.network([pixels, unchanged], training=training)
        if self.mirror and not training:  # two views of an image err less than one
            logits = (logits + self.network([ops.flip(pixels, 2), unchanged - flips], training=False)) / 2
        return logits

    @fast_inference()
    def score(self, batch: Batch, training: bool) -> Scores:
        logits = self(batch["image"], training=training, mirrored=batch.get("mirrored"))  # (batch, classes)
        losses, hits = self.losses_and_hits(logits, batch["label"])
        weights = batch["weight"] * batch.get("class_weight", 1.0)
        return Scores(losses, weights, {"accuracy": (hits, weights)})

    def train_step(self, *arguments: Any) -> Any:
        return backend.train_step(self, *arguments)

    def losses_and_hits(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's smoothed cross-entropy, and 1 where its likeliest class is right."""
        classes = len(self.class_names)
        targets = ops.one_hot(labels, classes) * (1 - self.label_smoothing) + self.label_smoothing / classes
        hits = backend.argmax(logits) == labels
        # TensorFlow's own cross-entropy rounds otherwise under --deterministic, which a later launch may add or drop.
        return -ops.sum(targets * ops.log_softmax(logits), axis=-1), ops.cast(hits, "float32")

    @inference(0)
    @fast_inference()
    def infer(self, images: Tensor) -> Tensor:
        return self(images)

    def softmax(self, logits: Tensor) -> Tensor:
        """Calibrated probabilities."""
        return ops.softmax(logits / self.temperature)

    def probabilities(self, images: Tensor) -> Tensor:
        """For exports: (batch, height, width, 3) bytes of any size to (batch, classes)."""
        scaled = to_frame(images, self.image_size, self.image_size, self.crop)
        return self.softmax(self(ops.reshape(scaled, [-1, self.image_size, self.image_size, 3])))

    def classify(self, images: Picture | Iterable[Picture], batch_size: int = 32) -> list[tuple[str, float]]:
        """Returns a list with the class name and its probability for each image, of any size.

        An image is a PIL image, or a uint8 array: grey, RGB or RGBA. A model with a `value_range` takes wider integers
        and floats too. After `reprise.load`, it may be a path.
        """
        return [best for (best,) in self.top_classes(images, 1, batch_size)]

    def top_classes(
        self, images: Picture | Iterable[Picture], count: int, batch_size: int = 32
    ) -> list[list[tuple[str, float]]]:
        """Like `classify`, with each image's `count` likeliest classes in order."""
        results = []
        for logits in self.batches_of_logits(images, batch_size):
            probabilities = ops.convert_to_numpy(self.softmax(logits))
            for row, order in zip(probabilities, np.argsort(-logits, axis=1, kind="stable"), strict=True):
                results.append([(self.class_names[label], float(row[label])) for label in order[:count]])
        return results

    def batches_of_logits(self, images: Picture | Iterable[Picture], batch_size: int) -> Iterator[np.ndarray]:
        if batch_size < 1:
            raise ValueError(f"Expected a batch_size of 1 or more; received {batch_size}.")
        pixels = pixels_of(images, "RGB", self.value_range, self.read_file)
        squares = (resize_squares(image[None], self.image_size, self.crop)[0] for image in pixels)
        while batch := list(itertools.islice(squares, batch_size)):
            yield ops.convert_to_numpy(self.infer(np.stack(batch)))


def crnn(x: Any, widths: Sequence[int], blocks: int, rnn_size: int, activation: type[keras.Layer]) -> Any:
    """Residual stages that each halve the map, then an LSTM over its cells."""
    x = layers.ReLU()(x)
    for width in widths:
        x = PooledConv2D(width)(x)  # pooling first leaves a quarter of the map to normalise
        x = activation()(BatchNorm()(x))
        for _ in range(blocks):
            x = x + activation()(BatchNorm()(conv(x, width)))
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

"""The image classifier of `cifar_crnn` with `--backbone`: a linear layer on a pretrained network."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ..core.errors import UserError
from .backbones.pretrained import Pretrained
from .backends import Tensor, backend
from .base import BaseModel, inference
from .image_classifier import ImageClassifier
from .linear_probe import feature_statistics, fit_probe
from .stored_model import Weights, weights_of


class PretrainedClassifier(ImageClassifier):
    """Has the steps and predictions of `ImageClassifier`. Its file holds the backbone's weights too.

    A frozen backbone's features are computed once, and the steps take them in place of images.
    It sees no mirror images, as they would confuse left with right.

    Args:
        backbone: The fields of a `Pretrained`.
        fine_tune: Whether the backbone trains too.
    """

    stored_name = "PretrainedClassifier"

    def __init__(
        self,
        class_names: Sequence[str],
        image_size: int,
        backbone: Mapping[str, Any],
        dropout: float,
        label_smoothing: float,
        value_range: Sequence[float] | None = None,
        crop: bool = False,
        fine_tune: bool = False,
        **kwargs: Any,
    ) -> None:
        BaseModel.__init__(self, ["accuracy"], autocast=False, **kwargs)  # `ImageClassifier` would make its own network
        self.class_names = tuple(class_names)
        self.image_size = image_size
        self.label_smoothing = label_smoothing
        self.mirror = False
        self.crop = crop
        self.value_range = None if value_range is None else (value_range[0], value_range[1])
        self.temperature = 1.0
        self.source = Pretrained(**backbone)
        self.backbone = self.source.build(image_size)
        self.backbone.trainable = fine_tune
        width = self.backbone.width
        fixed = {"trainable": False, "autocast": False}
        self.feature_mean = self.add_weight(shape=(width,), initializer="zeros", name="feature_mean", **fixed)
        self.feature_std = self.add_weight(shape=(), initializer="ones", name="feature_std", **fixed)
        self.dropout = keras.layers.Dropout(dropout, dtype="float32")
        self.head = keras.layers.Dense(len(class_names), kernel_initializer="zeros", dtype="float32", name="classes")
        self.head.build((None, width))
        self.built = True

    def stored_weights(self) -> Weights:
        statistics = {"feature_mean": self.feature_mean, "feature_std": self.feature_std}
        return BaseModel.stored_weights(self) | statistics | weights_of({"backbone": self.backbone, "head": self.head})

    def outer_layers(self) -> list[keras.Layer]:
        return [self.head]

    def pretrained_weights(self) -> list[keras.Variable]:
        return self.backbone.trainable_weights

    def take_weights(self, other: BaseModel) -> None:
        """The other's last layer is of no use for other classes."""
        assert isinstance(other, PretrainedClassifier)
        if other.source.sha256 != self.source.sha256:
            raise UserError(f"Expected the backbone {self.source}; received {other.source}.")
        if not self.backbone.trainable and other.backbone_digest() != self.backbone_digest():
            raise UserError("Its backbone was fine-tuned, or has another --image_size. Pass the flags that it had.")
        theirs = other.stored_weights()
        for name, weight in self.stored_weights().items():
            if name.startswith("backbone.") or other.class_names == self.class_names:
                weight.assign(theirs[name])

    def adapt_to_features(self, features: np.ndarray) -> None:
        mean, scale = feature_statistics(features)
        self.feature_mean.assign(mean)
        self.feature_std.assign(scale)

    def fit_head(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        """Before fine-tuning: an untrained head's gradients harm the features (Kumar et al., arXiv 2202.10054)."""
        self.adapt_to_features(features)
        standardised = (features - self.feature_mean.numpy()) / self.feature_std.numpy()
        self.head.set_weights(fit_probe(standardised, labels, len(self.class_names), weights))

    def backbone_digest(self) -> str:
        """Of all that decides the features, but for the precision."""
        digest = hashlib.sha256(repr((self.image_size, self.source.mean, self.source.std)).encode())
        digest.update(repr((self.source.family, self.source.layout.get("heads"))).encode())
        for weight in self.backbone.weights:
            digest.update(weight.numpy().data)
        return digest.hexdigest()

    def call(self, images: Tensor, training: bool = False, mirrored: None = None) -> Tensor:
        """(batch, image_size, image_size, 3) bytes, or their (batch, width) features, to (batch, classes) logits."""
        features = images if images.ndim == 2 else self._features(images)
        return self.head(self.dropout((features - self.feature_mean.value) / self.feature_std.value, training=training))

    @inference(0)
    def features(self, images: Tensor) -> Tensor:
        """(batch, image_size, image_size, 3) bytes to (batch, width)."""
        return self._features(images)

    def _features(self, images: Tensor) -> Tensor:
        mean, std = (backend.constant(np.array(values, np.float32)) for values in (self.source.mean, self.source.std))
        return self.backbone((ops.cast(images, "float32") / 255 - mean) / std)

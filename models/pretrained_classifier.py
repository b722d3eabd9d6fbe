"""The image classifier of `cifar_crnn` with `--backbone`: a linear layer on a frozen, pretrained network."""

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
from .stored_model import Weights, weights_of


class PretrainedClassifier(ImageClassifier):
    """Has the steps and predictions of `ImageClassifier`. Its file holds the backbone's weights too.

    The backbone never changes, so its features are computed once, and the steps take them in place of images.
    It sees no mirror images: a frozen network learns nothing from them, and they would confuse left with right.

    Args:
        backbone: The fields of a `Pretrained`.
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

    def take_weights(self, other: BaseModel) -> None:
        """All that the other has learnt is its last layer, which is of no use for other classes."""
        assert isinstance(other, PretrainedClassifier)
        if other.backbone_digest() != self.backbone_digest():
            raise UserError(f"Expected the backbone {self.source}; received {other.source}.")
        if other.class_names == self.class_names:
            self.set_weights(other.get_weights())

    def adapt_to_features(self, features: np.ndarray) -> None:
        """Centres and scales them, so that one recipe suits every backbone, and sets whose images are much alike.

        All share one scale: with its own, a feature that is nearly constant in a small set would be blown up.
        """
        self.feature_mean.assign(features.mean(axis=0))
        self.feature_std.assign(np.sqrt(features.var(axis=0).mean()) + 1e-6)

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

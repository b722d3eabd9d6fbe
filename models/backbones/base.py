"""What the backbones share."""

from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import numpy as np

from ..stored_model import Weights

Config = Mapping[str, Any]  # a published `config.json`, or empty for a bare file of weights
Tensors = Mapping[str, np.ndarray]  # by their published names, in PyTorch's order of axes
Arrays = dict[str, np.ndarray]  # by the names of `stored_weights`


class Unsupported(ValueError):
    """The weights are of a variant that computes something else than the backbone does."""


class Backbone(keras.Layer):
    """From normalised (batch, image_size, image_size, 3) pixels to (batch, `width`) features in float32.

    It is made from `image_size` and its layout, and builds itself.
    """

    first_tensor: ClassVar[str]  # the published name by which a file is known to be of this family
    width: int

    def __init__(self) -> None:
        super().__init__(trainable=False, autocast=False, name="backbone")

    @staticmethod
    def layout_of(tensors: Tensors, config: Config) -> dict[str, Any]:
        """The arguments that make a network for these weights."""
        raise NotImplementedError

    def convert(self, tensors: Tensors) -> Arrays:
        """The values of `stored_weights`, from the published ones."""
        raise NotImplementedError

    def stored_weights(self) -> Weights:
        raise NotImplementedError

"""The latent variable of the motion model: the key pose that a take is heading for."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ..backends import Tensor, backend
from ..key_pose_chain import SUCCESSORS, fit_chain
from ..stored_model import Weights

FAR = 1e9


class KeyPoses(keras.Layer):
    """Each class's key poses, and their successors. A key pose is a frame less its class's mean, and a velocity.

    Args:
        counts: How many each class has.
        interval: The frames from one to the next.
    """

    def __init__(self, counts: Sequence[int], interval: int, key_width: int, width: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.counts = tuple(counts)
        self.interval = interval
        self.labels = np.repeat(np.arange(len(counts), dtype=np.int32), counts)

        def table(name: str, columns: int) -> keras.Variable:
            return self.add_weight(shape=(sum(counts), columns), initializer="zeros", trainable=False, name=name)

        self.keys = table("keys", key_width)
        self.targets = table("targets", 2 * width)
        self.successors = table("successors", SUCCESSORS)
        self.built = True

    def stored_weights(self) -> Weights:
        return {"keys": self.keys, "targets": self.targets, "successors": self.successors}

    def adapt(self, keys: Sequence[np.ndarray], targets: Sequence[np.ndarray], labels: Sequence[int]) -> None:
        """From each clip's (time, ...) keys and targets, and its class."""
        chains = []
        for label, count in enumerate(self.counts):
            clips = [at for at, own in enumerate(labels) if own == label]
            chains.append(fit_chain([keys[at] for at in clips], [targets[at] for at in clips], count, self.interval))
        firsts = np.cumsum([0, *self.counts[:-1]])
        self.keys.assign(np.concatenate([chain.keys for chain in chains]))
        self.targets.assign(np.concatenate([chain.targets for chain in chains]))
        self.successors.assign(
            np.concatenate([chain.successors + at for chain, at in zip(chains, firsts, strict=True)])
        )

    def nearest(self, keys: Tensor, labels: Tensor) -> Tensor:
        """The index of the key pose that is nearest to each of (batch, features) keys, among those of its class."""
        table = self.keys.value
        distances = ops.sum(ops.square(table), axis=1) - 2 * (keys @ ops.transpose(table))
        is_foreign = labels[:, None] != backend.constant(self.labels)
        return backend.argmax(-(distances + FAR * ops.cast(is_foreign, "float32")))

    def draw_next(self, keys: Tensor, classes: Tensor, noise: Tensor) -> Tensor:
        """Draws a class by its share, and then a successor of that class's key pose that is nearest to `keys`.

        The draws are made from the noise's low digits, which are uniform at any temperature.
        """
        for_pose, for_class = _fraction(noise[:, 0] * 2**10), _fraction(noise[:, -1:] * 2**17)
        shares = ops.cumsum(classes, axis=1)
        labels = ops.sum(ops.cast(shares[:, :-1] <= for_class * shares[:, -1:], "int32"), axis=1)
        places = self.nearest(keys, labels) * SUCCESSORS + ops.cast(for_pose * SUCCESSORS, "int32")
        return ops.cast(ops.take(ops.reshape(self.successors.value, [-1]), places, axis=0), "int32")


def _fraction(values: Tensor) -> Tensor:
    return ops.abs(values) - ops.floor(ops.abs(values))

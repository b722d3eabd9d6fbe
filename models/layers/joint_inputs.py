"""The joints' positions as inputs of the motion model, which would learn forward kinematics poorly from few clips."""

from typing import Any

import keras
import numpy as np
from keras import ops

from ...kinematics.locomotion import ROOT_FEATURES
from ...kinematics.skeleton import Skeleton
from ..backends import Tensor
from ..stored_model import Weights, weights_of
from .kinematics import rig_positions
from .strips import in_strips
from .tuning import fused, is_tuned_for_cpu

# A joint that barely moves must not be scaled up to the size of the others. Both are in skeleton sizes.
MIN_POSITION_STD = 0.05
MIN_STEP_STD = 0.004


class JointInputs(keras.Layer):
    """Where the joints are beside their class's mean, and their last steps, both in standard deviations.

    Positions are those of the model's own rig, relative to its root and heading. No gradient passes through them.
    """

    def __init__(self, skeleton: Skeleton, classes: int, units: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.width = 3 * len(skeleton.parents)
        offsets = np.array(skeleton.offsets, np.float32) / np.float32(skeleton.size)
        self.positions = lambda rotations: rig_positions(rotations, offsets, skeleton.parents)
        self.fused_positions = fused(self.positions)
        self.class_means, self.std = (
            self.add_weight(shape=shape, initializer="ones", trainable=False, autocast=False, name=name)
            for name, shape in (("class_means", (classes, self.width)), ("std", (2 * self.width,)))
        )
        self.embedding = keras.layers.Dense(units, use_bias=False)
        self.embedding.build((None, 2 * self.width))
        self.built = True

    def stored_weights(self) -> Weights:
        return {"class_means": self.class_means, "std": self.std} | weights_of({"embedding": self.embedding})

    def adapt(self, frames: np.ndarray, velocities: np.ndarray, labels: np.ndarray) -> None:
        both = in_strips(lambda *strip: ops.concatenate(self.positions_and_steps(*strip), axis=1), frames, velocities)
        positions, steps = np.hsplit(both, 2)
        self.class_means.assign(np.stack([positions[labels == label].mean(0) for label in range(labels.max() + 1)]))
        step_std = 2 * np.median(np.abs(steps), axis=0)  # which glitches do not sway
        self.std.assign(np.concatenate([positions.std(axis=0).clip(MIN_POSITION_STD), step_std.clip(MIN_STEP_STD)]))

    def positions_and_steps(self, frames: Tensor, velocities: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """From (batch, width) frames, and the changes that led to them."""
        rotations = ops.concatenate([frames, frames - velocities], axis=0)[:, ROOT_FEATURES:]
        positions = self.fused_positions if is_tuned_for_cpu(training) else self.positions
        # The inner stop keeps a tape from tracing a gradient that is never used, and the outer one a traced function.
        now, before = ops.split(ops.stop_gradient(positions(ops.stop_gradient(rotations))), 2)
        return now, now - before

    def call(self, frames: Tensor, velocities: Tensor, classes: Tensor, training: bool = False) -> Tensor:
        rows = [ops.reshape(values, [-1, values.shape[-1]]) for values in (frames, velocities, classes)]
        positions, steps = self.positions_and_steps(rows[0], rows[1], training)
        inputs = ops.concatenate([positions - rows[2] @ self.class_means.value, steps], axis=-1) / self.std.value
        return ops.reshape(inputs, [-1, *frames.shape[1:-1], 2 * self.width])

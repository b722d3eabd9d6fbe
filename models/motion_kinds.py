"""The two kinds of motion model: of number tables, and of skeletons. `MotionGenerator` has the network that they share.

A kind says what a frame means: how wrong a prediction is, which frames are alike, and what a step does besides.
"""

from collections.abc import Sequence

import numpy as np
from keras import ops

from ..kinematics.locomotion import HEIGHT, ROOT_FEATURES, TURN, facing
from ..kinematics.skeleton import Skeleton
from .backends import Tensor, backend
from .base import Batch
from .layers.joint_inputs import JointInputs
from .layers.kinematics import orthonormalize
from .layers.stick import Stick
from .motion_losses import add_to_end, changes, found_and_true_joints, mean_distance, scaled_errors, true_contacts

JOINT_LOSS_WEIGHT = 20
JOINT_VELOCITY_LOSS_WEIGHT = 40
ROOT_LOSS_WEIGHT = 0.3
CONTACT_LOSS_WEIGHT = 0.2
ROOT_KEY_WEIGHTS = np.array([20, 20, 4, 5], np.float32)  # of the root's step, turn and height, beside the joints


class TableMotion:
    """A frame is a table's row, and nothing more is known of its numbers."""

    state_sizes: Sequence[int] = ()  # of what a step carries over for this kind

    def __init__(self, width: int) -> None:
        self.key_width = 2 * width

    def losses(self, predicted: Tensor, contacts: Tensor, batch: Batch, std: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's loss and error, (batch, time). `contacts` are of the freely run frames, which come last."""
        errors = scaled_errors(predicted, batch["frames"][:, 1:], std)
        return errors, errors

    def keys(
        self, frames: Tensor, deviations: Tensor, velocities: Tensor, labels: Tensor, std: Tensor, interval: int
    ) -> Tensor:
        """What (batch, width) frames are matched to key poses by: their deviations, and their movement."""
        return ops.concatenate([deviations / std, interval * velocities / std], axis=-1)

    def stick(self, direction: Tensor, speed: Tensor, mean_frame: Tensor) -> Stick | None:
        return None

    def before_step(self, frame: Tensor, state: Sequence[Tensor]) -> Tensor:
        """The caller's frame, as the network is to see it."""
        return frame

    def after_step(self, frame: Tensor, state: Sequence[Tensor], stick: Stick | None) -> tuple[Tensor, list[Tensor]]:
        """The network's frame as the caller gets it, and the next state."""
        return frame, []

    def turn(self, frame: Tensor) -> Tensor:
        return ops.zeros_like(frame[:, :1])


class SkeletonMotion(TableMotion):
    """A frame is a pose, as kinematics/locomotion.py describes. Joints are compared in space, and a stick steers.

    Args:
        joints: If the network sees the joints' positions. It is then trained on their velocities too.
        feet: The joints of each foot whose contacts it learns.
    """

    state_sizes = (HEIGHT, 1)  # what the stick added to the root's step and turn, and its `veer`

    def __init__(
        self,
        width: int,
        skeleton: Skeleton,
        up_axis: int,
        fps: float,
        joints: JointInputs | None,
        feet: Sequence[Sequence[int]],
    ) -> None:
        self.key_width = ROOT_FEATURES + 2 * joints.width if joints else 2 * width
        self.skeleton = skeleton
        self.up_axis = up_axis
        self.fps = fps
        self.joints = joints
        self.feet = feet

    def losses(self, predicted: Tensor, contacts: Tensor, batch: Batch, std: Tensor) -> tuple[Tensor, Tensor]:
        """The error is the mean distance of the joints from the true ones."""
        truth, free = batch["frames"][:, 1:], contacts.shape[1]
        found, true = found_and_true_joints(
            predicted, truth, batch["offsets"], self.skeleton.parents, self.up_axis, free
        )
        errors = mean_distance(found - true)
        root_errors = scaled_errors(predicted[..., :ROOT_FEATURES], truth[..., :ROOT_FEATURES], std[:ROOT_FEATURES])
        losses = scaled_errors(predicted, truth, std) + JOINT_LOSS_WEIGHT * errors + ROOT_LOSS_WEIGHT * root_errors
        if self.joints:
            losses = add_to_end(losses, JOINT_VELOCITY_LOSS_WEIGHT * mean_distance(changes(found - true)[:, -free:]))
        if self.feet:
            planted = true_contacts(truth, true, self.feet, self.up_axis, self.fps)[:, -free:]
            losses = add_to_end(losses, CONTACT_LOSS_WEIGHT * ops.mean(ops.softplus(contacts) - planted * contacts, -1))
        return losses, errors

    def keys(
        self, frames: Tensor, deviations: Tensor, velocities: Tensor, labels: Tensor, std: Tensor, interval: int
    ) -> Tensor:
        if self.joints is None:
            return super().keys(frames, deviations, velocities, labels, std, interval)
        positions, steps = self.joints.positions_and_steps(frames, velocities)
        positions = positions - ops.take(self.joints.class_means.value, labels, axis=0)
        root = deviations[:, :ROOT_FEATURES] * backend.constant(ROOT_KEY_WEIGHTS)
        return ops.concatenate([root, positions, interval * steps], axis=-1)

    def stick(self, direction: Tensor, speed: Tensor, mean_frame: Tensor) -> Stick:
        direction, speed = ops.convert_to_tensor(direction), ops.convert_to_tensor(speed)
        return Stick(direction, speed, mean_frame[:, :2], facing(self.skeleton, self.up_axis)[None], self.fps)

    def before_step(self, frame: Tensor, state: Sequence[Tensor]) -> Tensor:
        added, _ = state
        return ops.concatenate([frame[:, :HEIGHT] - added, frame[:, HEIGHT:]], axis=1)

    def after_step(self, frame: Tensor, state: Sequence[Tensor], stick: Stick | None) -> tuple[Tensor, list[Tensor]]:
        assert stick is not None
        veer = stick.veer(state[1], self.turn(frame))
        added = stick.correction(frame[:, :2], veer)
        parts = frame[:, :HEIGHT] + added, frame[:, HEIGHT:ROOT_FEATURES], orthonormalize(frame[:, ROOT_FEATURES:])
        return ops.concatenate(parts, axis=1), [added, veer]

    def turn(self, frame: Tensor) -> Tensor:
        return frame[:, TURN : TURN + 1]

"""The terms of the motion model's loss. Frames are (batch, time, width), and the last `free_steps` were run freely."""

from collections.abc import Sequence

from keras import ops

from ..kinematics.locomotion import HEIGHT, ROOT_FEATURES, TURN
from .backends import Tensor
from .layers.kinematics import joint_positions, rotate_about_up

INERTIA_GAIN = 2  # through inertia, an error in one frame's change ends up about this many times as large
PLANTED_SPEED = 0.3  # a foot that is slower is planted, in skeleton sizes a second
PLANTED_SHARE = 0.15  # of the root's speed is allowed on top, as a runner's foot is down for only a few frames


def scaled_errors(predicted: Tensor, truth: Tensor, std: Tensor) -> Tensor:
    """L1, which glitches sway less than a square."""
    return ops.mean(ops.abs((predicted - truth) / std), -1)


def add_to_end(losses: Tensor, free_losses: Tensor) -> Tensor:
    return losses + ops.pad(free_losses, [(0, 0), (losses.shape[1] - free_losses.shape[1], 0)])


def changes(frames: Tensor) -> Tensor:
    """Of (batch, time, ...) frames, each since the one before; zeros for the first."""
    return frames - ops.concatenate([frames[:, :1], frames[:, :-1]], axis=1)


def negative_log_likelihood(drift: Tensor, log_scale: Tensor) -> Tensor:
    """Of each freely run frame, if its residuals, in `velocity_std`, are a random walk with steps of this scale.

    One-frame residuals would be mostly sensor jitter, which is as large in a steady walk as in a dance. Noise of
    that size wrecks the walk, and less of it stills the dance.
    """
    steps_taken = ops.arange(1, drift.shape[1] + 1, dtype="float32")[:, None]
    squares = ops.minimum(ops.square(ops.stop_gradient(drift) / INERTIA_GAIN) / steps_taken, 9.0)
    return ops.mean(log_scale + 0.5 * squares * ops.exp(-2 * log_scale), -1) + 3.5  # so never below zero


def found_and_true_joints(
    predicted: Tensor, truth: Tensor, offsets: Tensor, parents: Sequence[int], up: int, free_steps: int
) -> tuple[Tensor, Tensor]:
    """(batch, time, joints, 3) positions, relative to the root and to the true heading, in skeleton sizes."""
    turn_errors = predicted[..., TURN] - truth[..., TURN]
    # In a free run, the errors of the turns add up.
    heading_errors = ops.concatenate(
        [turn_errors[:, :-free_steps], ops.cumsum(turn_errors[:, -free_steps:], axis=1)], axis=1
    )
    found = joint_positions(predicted[..., ROOT_FEATURES:], heading_errors, offsets, parents, up)
    return found, joint_positions(truth[..., ROOT_FEATURES:], ops.zeros_like(turn_errors), offsets, parents, up)


def mean_distance(differences: Tensor) -> Tensor:
    """Of (..., joints, 3) vectors."""
    return ops.mean(ops.sqrt(ops.sum(ops.square(differences), -1) + 1e-10), -1)


def true_contacts(frames: Tensor, joints: Tensor, feet: Sequence[Sequence[int]], up: int, fps: float) -> Tensor:
    """(batch, time - 1, feet): near 1 where a joint of the foot has stayed in its place since the frame before."""
    root_step = [frames[:, 1:, HEIGHT] - frames[:, :-1, HEIGHT], frames[:, 1:, 0], frames[:, 1:, 1]]
    root_step = ops.stack([root_step[(axis - up) % 3] for axis in range(3)], axis=-1)
    speeds = []
    for foot in feet:
        points = ops.stack([joints[:, :, joint] for joint in foot], axis=2)
        steps = points[:, 1:] + root_step[:, :, None] - rotate_about_up(points[:, :-1], -frames[:, 1:, TURN], up)
        speeds.append(fps * ops.min(_length(steps), axis=-1))
    limit = PLANTED_SPEED + PLANTED_SHARE * fps * _length(root_step)[..., None]
    return ops.sigmoid(6 * (1 - ops.stack(speeds, axis=-1) / limit))


def _length(vectors: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(vectors), -1))

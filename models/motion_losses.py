"""The terms of the motion model's loss. Frames are (batch, time, width), and the last `free_steps` were run freely."""

from collections.abc import Sequence

import tensorflow as tf

from ..kinematics.locomotion import HEIGHT, ROOT_FEATURES, TURN
from .layers.kinematics import joint_positions, rotate_about_up

INERTIA_GAIN = 2  # through inertia, an error in one frame's change ends up about this many times as large
PLANTED_SPEED = 0.3  # a foot that is slower is planted, in skeleton sizes a second
PLANTED_SHARE = 0.15  # of the root's speed is allowed on top, as a runner's foot is down for only a few frames


def negative_log_likelihood(drift: tf.Tensor, log_scale: tf.Tensor) -> tf.Tensor:
    """Of each freely run frame, if its residuals, in `velocity_std`, are a random walk with steps of this scale.

    One-frame residuals would be mostly sensor jitter, which is as large in a steady walk as in a dance. Noise of
    that size wrecks the walk, and less of it stills the dance.
    """
    steps_taken = tf.range(1.0, drift.shape[1] + 1)[:, None]
    squares = tf.minimum(tf.square(tf.stop_gradient(drift) / INERTIA_GAIN) / steps_taken, 9.0)
    return tf.reduce_mean(log_scale + 0.5 * squares * tf.exp(-2 * log_scale), -1) + 3.5  # so never below zero


def found_and_true_joints(
    predicted: tf.Tensor, truth: tf.Tensor, offsets: tf.Tensor, parents: Sequence[int], up: int, free_steps: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """(batch, time, joints, 3) positions, relative to the root and to the true heading, in skeleton sizes."""
    turn_errors = predicted[..., TURN] - truth[..., TURN]
    # In a free run, the errors of the turns add up.
    heading_errors = tf.concat([turn_errors[:, :-free_steps], tf.cumsum(turn_errors[:, -free_steps:], axis=1)], axis=1)
    found = joint_positions(predicted[..., ROOT_FEATURES:], heading_errors, offsets, parents, up)
    return found, joint_positions(truth[..., ROOT_FEATURES:], tf.zeros_like(turn_errors), offsets, parents, up)


def mean_distance(differences: tf.Tensor) -> tf.Tensor:
    """Of (..., joints, 3) vectors."""
    return tf.reduce_mean(tf.sqrt(tf.reduce_sum(tf.square(differences), -1) + 1e-10), -1)


def true_contacts(
    frames: tf.Tensor, joints: tf.Tensor, feet: Sequence[Sequence[int]], up: int, fps: float
) -> tf.Tensor:
    """(batch, time - 1, feet): near 1 where a joint of the foot has stayed in its place since the frame before."""
    root_step = [frames[:, 1:, HEIGHT] - frames[:, :-1, HEIGHT], frames[:, 1:, 0], frames[:, 1:, 1]]
    root_step = tf.stack([root_step[(axis - up) % 3] for axis in range(3)], axis=-1)
    speeds = []
    for foot in feet:
        points = tf.gather(joints, list(foot), axis=2)
        steps = points[:, 1:] + root_step[:, :, None] - rotate_about_up(points[:, :-1], -frames[:, 1:, TURN], up)
        speeds.append(fps * tf.reduce_min(tf.norm(steps, axis=-1), axis=-1))
    limit = PLANTED_SPEED + PLANTED_SHARE * fps * tf.norm(root_step, axis=-1, keepdims=True)
    return tf.sigmoid(6 * (1 - tf.stack(speeds, axis=-1) / limit))

"""Steers a take of the motion model from key pose to key pose.

A best guess at an uncertain future is a still pose. So a take heads for a key pose, and draws the next from its class's
Markov chain. In training, some sequences are given the key poses that are nearest to their true future.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from ..backends import Tensor, backend
from .key_poses import KeyPoses
from .stick import Stick
from .strips import in_strips

SPEED_WEIGHT = 20  # how far a key is moved by what its step lacks of the stick's speed
Keys = Callable[[Tensor, Tensor, Tensor], Tensor]  # from frames, velocities and labels to what they are matched by


class Goal(NamedTuple):
    """The key pose that a take is heading for. Each part has the batch as its first axis."""

    index: Tensor
    clock: Tensor  # the frames since it was chosen
    is_set: Tensor  # 1, or 0 where there is none and the model predicts as best it can
    tempo: Tensor = 1.0  # how fast the clock runs


class Steering(keras.Layer):
    """Chooses goals among `key_poses`, and finds the correction that leads to one."""

    def __init__(self, key_poses: KeyPoses, width: int, rnn_size: int, feet: int) -> None:
        super().__init__(autocast=False)
        self.key_poses = key_poses
        self.interval = key_poses.interval
        self.output_sizes = (width, feet)
        self.hidden = keras.layers.Dense(rnn_size, "relu")
        self.hidden.build((None, rnn_size + 2 * width + self.interval))
        self.head = keras.layers.Dense(width + feet, kernel_initializer="zeros", dtype="float32")
        self.head.build((None, rnn_size))
        self.built = True

    def named_layers(self) -> dict[str, keras.Layer]:
        return {"key_poses": self.key_poses, "steering": self.hidden, "steering_head": self.head}

    def adapt(self, clips: Sequence[np.ndarray], labels: Sequence[int], class_means: np.ndarray, keys_of: Keys) -> None:
        frames, velocities, frame_labels = frames_of_clips(clips, labels)
        keys = in_strips(keys_of, frames, velocities, frame_labels)
        targets = np.hstack([frames - class_means[frame_labels], velocities])
        del frames, velocities
        # A clip's first frame has no velocity.
        ends = np.cumsum([len(clip) for clip in clips])
        spans = [slice(end - max(len(clip) - 1, 1), end) for clip, end in zip(clips, ends, strict=True)]
        self.key_poses.adapt([keys[span] for span in spans], [targets[span] for span in spans], labels)

    def target(self, goal: Goal) -> tuple[Tensor, Tensor, Tensor]:
        """Its pose less the class's mean, its velocity, and the frames until it is to be reached."""
        pose, velocity = ops.split(ops.take(self.key_poses.targets.value, goal.index, axis=0), 2, axis=-1)
        return pose, velocity * goal.tempo, ops.cast(self.interval - goal.clock, "float32")[:, None] / goal.tempo

    def corrections(self, features: Tensor, way: Tensor, velocity_gap: Tensor, goal: Goal) -> Sequence[Tensor]:
        """Of the frame's change, and of the feet's contacts."""
        clock = ops.one_hot(ops.cast(goal.clock, "int32"), self.interval)
        inputs = [ops.cast(features, "float32"), way, velocity_gap, clock]
        return backend.split(goal.is_set * self.head(self.hidden(ops.concatenate(inputs, axis=-1))), self.output_sizes)

    def true_goals(self, batch: dict[str, Tensor], free_steps: int, keys_of: Keys) -> list[Goal]:
        """For each freely run frame. The last key pose is reached on the sequence's last frame."""
        ends = [-1 - back for back in range(0, free_steps, self.interval)]
        frames, before = (ops.concatenate([batch["frames"][:, end - lag] for end in ends]) for lag in (0, 1))
        labels = ops.tile(batch["label"], [len(ends)])
        indexes = ops.split(self.key_poses.nearest(keys_of(frames, frames - before, labels), labels), len(ends))
        clocks = [ops.zeros_like(batch["label"]) + (self.interval - 1 - back) for back in range(self.interval)]
        return [
            Goal(indexes[back // self.interval], clocks[back % self.interval], batch["steered"][:, None])
            for back in reversed(range(free_steps))
        ]

    def next_goal(
        self, last: Tensor, frame_keys: Tensor, classes: Tensor, noise: Tensor, stick: Stick | None, tempo: Tensor
    ) -> Goal:
        """A key pose follows the last one, or the frame itself where there was none. Without noise there is none."""
        index, clock, was_set = ops.cast(last[:, 0], "int32"), last[:, 1], last[:, 2] >= 1
        keys = ops.take(self.key_poses.keys.value, index, axis=0)
        tempo = tempo * ops.ones_like(last[:, :1])
        if stick:
            step = stick.mean_step + ops.take(self.key_poses.targets.value, index, axis=0)[:, :2]
            keys = ops.concatenate([keys[:, :2] + SPEED_WEIGHT * stick.shortfall(step), keys[:, 2:]], axis=1)
            tempo = ops.where(was_set[:, None], stick.tempo(step, tempo), tempo)
        keys = ops.where(was_set[:, None], keys, frame_keys)
        clock = ops.where(was_set, clock + tempo[:, 0], float(self.interval))
        is_due = clock >= self.interval
        index = ops.where(is_due, self.key_poses.draw_next(keys, classes, noise), index)
        is_set = ops.cast(ops.max(ops.abs(noise), axis=1, keepdims=True) > 0, "float32")
        return Goal(index, ops.where(is_due, clock - self.interval, clock), is_set, tempo)


def frames_of_clips(clips: Sequence[np.ndarray], labels: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All their frames, with the change that led to each, and its label."""
    velocities = np.concatenate([np.diff(clip, axis=0, prepend=clip[:1]) for clip in clips])
    return np.concatenate(clips), velocities, np.repeat(labels, [len(clip) for clip in clips])

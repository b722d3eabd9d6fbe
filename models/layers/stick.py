"""A game's stick: the direction and speed that a take is asked for. It needs no training.

The network never sees what the stick adds to the root's motion, so it goes on as in clips that go straight. For a
speed, it is also led to key poses of about that speed, and hurried or held back on its way to them.
"""

import math
from typing import NamedTuple

import numpy as np
from keras import ops

from ...kinematics.locomotion import MAX_TURN_RATE, MIN_TRAVEL
from ..backends import Tensor, backend

TURN_SECONDS = 0.25  # in which most of a small turn is made; with less, the hips would lose their sway
VEER_SECONDS = 1.5  # over which the network's own turns are averaged
TEMPO_RANGE = (0.5, 1.5)
NO_DIRECTION = np.zeros((1, 2), np.float32)
NO_SPEED = np.full((1, 1), -1, np.float32)


class Stick(NamedTuple):
    """Vectors are (batch, 2) as a frame's step is: along the ground, relative to the heading, in skeleton sizes."""

    direction: Tensor  # zeros for none
    speed: Tensor  # (batch, 1), a second; negative for none
    mean_step: Tensor  # of the classes that are asked for
    facing: np.ndarray  # where the figure looks, which stands in for the mean step of a class that does not travel
    fps: float

    def travels(self) -> Tensor:
        return _dot(self.mean_step, self.mean_step) > (MIN_TRAVEL / self.fps) ** 2

    def forward(self) -> Tensor:
        unit = self.mean_step / ops.sqrt(_dot(self.mean_step, self.mean_step) + 1e-20)
        return ops.where(self.travels(), unit, backend.constant(self.facing))

    def shortfall(self, step: Tensor) -> Tensor:
        """What a step lacks of the speed."""
        forward = self.forward()
        return ops.cast(self.speed >= 0, "float32") * (self.speed / self.fps - _dot(step, forward)) * forward

    def tempo(self, step: Tensor, usual: Tensor) -> Tensor:
        """How much faster than it was captured a motion with this step is to be played."""
        ratio = self.speed / self.fps / ops.maximum(_dot(step, self.forward()), 1e-6)
        return ops.where(self.travels() & (self.speed >= 0), ops.clip(ratio, *TEMPO_RANGE), usual)

    def veer(self, last: Tensor, turn: Tensor) -> Tensor:
        """The running mean of the turns that the network makes of itself, which would hold a take off its course."""
        return last + (turn - last) * -math.expm1(-1 / (VEER_SECONDS * self.fps))

    def correction(self, step: Tensor, veer: Tensor) -> Tensor:
        """(batch, 3): what to add to the root's step and turn."""
        shortfall = self.shortfall(step)
        step = step + shortfall
        # The hips are seldom square to the way that a figure goes, so while it is under way its own step is aimed.
        is_under_way = self.travels() & (_dot(step, self.mean_step) > 0.3 * _dot(self.mean_step, self.mean_step))
        way = ops.where(is_under_way, step, self.forward())
        cross = way[:, :1] * self.direction[:, 1:] - way[:, 1:] * self.direction[:, :1]
        angle = ops.arctan2(cross, _dot(way, self.direction) + 1e-20)
        turn = angle * -math.expm1(-1 / (TURN_SECONDS * self.fps))
        turn = ops.where(_dot(self.direction, self.direction) > 0, turn - veer, 0.0)
        return ops.concatenate([shortfall, ops.clip(turn, -MAX_TURN_RATE / self.fps, MAX_TURN_RATE / self.fps)], axis=1)


def relative_to(heading: Tensor, direction: Tensor) -> Tensor:
    """A (batch, 2) direction in the world, as a figure with that (batch, 1) heading sees it."""
    first, second, cos, sin = direction[:, :1], direction[:, 1:], ops.cos(heading), ops.sin(heading)
    return ops.concatenate([cos * first + sin * second, cos * second - sin * first], axis=1)


def _dot(one: Tensor, other: Tensor) -> Tensor:
    return ops.sum(one * other, axis=1, keepdims=True)

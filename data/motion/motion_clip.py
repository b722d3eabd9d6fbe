"""A clip as it was read, and the settings that decide how."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...kinematics.skeleton import Skeleton, resampled_length

CHUNK_ROTATIONS = 2**19  # how many are converted at a time


@dataclass(frozen=True)
class ClipOptions:
    """The settings of these names. `up_axis` is None for auto."""

    up_axis: int | None = None
    columns: tuple[str, ...] = ()
    encoding: str | None = None


DEFAULTS = ClipOptions()


@dataclass(frozen=True, eq=False)
class MotionClip:
    """
    Attributes:
        frames: Poses at the file's own rate, or a table's rows.
        step: How many of those pass in one of the model's frames.
        name: The file, for messages.
        joint_lines: Where the file declares each joint.
        up_scores: What speaks for each direction being up, from `kinematics.up_axis`. Empty if that is not in question.
        up: Which of those directions is up, once that is settled.
        retargeted: Whether the poses are no longer on the file's own rig.
    """

    frames: np.ndarray
    step: float
    class_name: str
    name: str
    skeleton: Skeleton | None = None
    header: list[str] | None = None
    joint_lines: Sequence[int] = ()
    up_scores: Sequence[float] = ()
    up: int | None = None
    retargeted: bool = False

    @property
    def length(self) -> int:
        """In the model's frames."""
        return resampled_length(len(self.frames), self.step)


def in_chunks(rows: np.ndarray, joints: int) -> list[np.ndarray]:
    count = CHUNK_ROTATIONS // joints
    return [rows[start : start + count] for start in range(0, len(rows), count)]

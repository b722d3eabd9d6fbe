"""Measures how briskly a motion model's takes move, and hurries the classes that are slower than their clips.

A network falls a little short of each key pose. A walk hardly shows that, but a small quick gesture does.
"""

from collections.abc import Sequence

import numpy as np

from .layers.steering import frames_of_clips
from .layers.stick import TEMPO_RANGE
from .layers.strips import in_strips
from .motion_generator import TEMPERATURE, MotionGenerator

TAKES = 6  # of each class
SECONDS = 15  # of each take
SLOW = 0.85  # of the clips' joint speed; above it, chance explains the difference


def fit_tempos(model: MotionGenerator, clips: Sequence[np.ndarray], labels: Sequence[int]) -> None:
    """Sets `model.tempos`, from the (time, width) clips that it trained on."""
    real = _joint_speeds(model, clips, labels)
    model.tempos.assign(np.ones_like(real))
    ratios = _take_speeds(model) / np.maximum(real, 1e-9)
    model.tempos.assign(np.where(ratios < SLOW, 1 / np.maximum(ratios, 1 / TEMPO_RANGE[1]), 1))


def _take_speeds(model: MotionGenerator) -> np.ndarray:
    frames = round(SECONDS * model.fps)
    noise = TEMPERATURE * np.random.RandomState(0).standard_normal((TAKES, frames, model.width))
    speeds = []
    for start, classes in zip(model.starts, np.eye(len(model.class_names)), strict=True):
        takes, _ = model.rollout(np.stack([start] * TAKES), classes[None, None], noise)
        speeds += [*_joint_speeds(model, list(takes), [0] * TAKES)]
    return np.array(speeds)


def _joint_speeds(model: MotionGenerator, clips: Sequence[np.ndarray], labels: Sequence[int]) -> np.ndarray:
    """Each class's mean step of a joint, relative to the root."""
    joints = model.joints
    assert joints is not None
    frames, velocities, frame_labels = frames_of_clips(clips, labels)
    steps = in_strips(lambda *strip: joints.positions_and_steps(*strip)[1], frames, velocities)
    speeds = np.linalg.norm(steps.reshape(len(steps), -1, 3), axis=2).mean(axis=1)
    return np.bincount(frame_labels, speeds) / np.bincount(frame_labels)

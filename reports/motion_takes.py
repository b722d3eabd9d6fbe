"""Compares long takes with real clips. A small error at 400 ms says nothing of a take that freezes or skates later."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..data.motion.motion_clip import MotionClip, in_chunks
from ..kinematics.feet import foot_points
from ..kinematics.skeleton import interpolate
from ..models.motion_generator import MotionGenerator

TAKE_SECONDS = 60
SEEDS = (0, 1, 2)
MEASURES = ("joint_speed", "foot_slide", "travel")


def compare_takes(
    model: MotionGenerator, clips: Sequence[MotionClip], temperature: float, pin_feet: bool = True
) -> dict[str, Any]:
    """For each class and measure: the last half of generated takes, the clips, and the ratio of the two.

    Speeds are in the model's units a second. Each clip counts as if its figure had the model's size.
    """
    assert model.skeleton is not None
    by_class = collections.defaultdict(list)
    for clip in clips:
        by_class[clip.class_name].append(clip)
    unit = model.skeleton.size * model.fps
    report = {}
    for name in sorted(by_class):
        generated = unit * mean_speeds(_second_halves(model, name, temperature, pin_feet), model.up_axis)
        real = unit * mean_speeds(by_class[name], model.up_axis)
        report[name] = {
            measure: {"generated": made, "real": true, "ratio": made / true if true > 1e-6 * unit else None}
            for measure, made, true in zip(MEASURES, generated.tolist(), real.tolist(), strict=True)
        }
    return report


def mean_speeds(clips: Iterable[MotionClip], up: int) -> np.ndarray:
    """The `MEASURES` over all frames at the model's rate, in skeleton sizes a frame."""
    speeds = [np.zeros((0, len(MEASURES)))]
    for clip in clips:
        skeleton = clip.skeleton
        assert skeleton is not None
        feet = foot_points(skeleton, clip.frames[:: max(len(clip.frames) // 100, 1)], up)
        for times in in_chunks(np.arange(clip.length - 1), len(skeleton.names)):
            poses = interpolate(clip.frames, np.append(times, times[-1] + 1) * clip.step)
            steps = np.diff(skeleton.positions(poses, with_ends=True), axis=0) / skeleton.size
            joint_speed = np.linalg.norm(steps[:, : len(skeleton.names)] - steps[:, :1], axis=-1).mean(axis=1)
            ground_speeds = np.linalg.norm(np.delete(steps, up, axis=-1), axis=-1)
            speeds.append(np.stack([joint_speed, ground_speeds[:, feet].min(axis=1), ground_speeds[:, 0]], axis=1))
    frames = np.concatenate(speeds)
    return frames.sum(axis=0) / max(len(frames), 1)


def _second_halves(model: MotionGenerator, name: str, temperature: float, pin_feet: bool) -> Iterator[MotionClip]:
    """From the rows that a BVH file of the take would hold."""
    assert model.skeleton is not None
    frames = round(TAKE_SECONDS * model.fps)
    for seed in SEEDS if model.stochastic and temperature else SEEDS[:1]:
        rows = model.generate(name, frames, temperature, seed, pin_feet=pin_feet)[frames // 2 :]
        yield MotionClip(model.skeleton.to_poses(rows), 1, name, f"take {seed}", model.skeleton)

"""The demo set of `motion_rnn`: a stick figure that walks, runs, hops and sneaks."""

from typing import NamedTuple

import numpy as np

from ...kinematics.skeleton import Skeleton
from ..splits import Corpus
from .clips import MotionClip

FPS = 60
COUNTS = {"train": 12, "validation": 2, "test": 3}  # clips of each gait


class Gait(NamedTuple):
    """Angles are in degrees, and lengths in centimetres."""

    cycles_a_second: float
    stride: float
    swing: float
    knee_lift: float
    crouch: float
    bounce: float
    elbow: float
    leg_lag: float  # of a cycle


GAITS = {
    "walk": Gait(0.9, 135, 24, 45, 3, 2, 15, 0.5),
    "run": Gait(1.4, 250, 38, 90, 14, 5, 85, 0.5),
    "hop": Gait(1.5, 70, 16, 55, 14, 13, 50, 0.0),
    "sneak": Gait(0.6, 100, 20, 35, 40, 1, 105, 0.5),
}


def stick_figure(scale: float = 1.0) -> Skeleton:
    joints = [("Hips", -1, (0, 0, 0), None), ("Chest", 0, (0, 25, 0), None), ("Head", 1, (0, 32, 0), (0, 18, 0))]
    for side, x in (("Left", 1), ("Right", -1)):
        at = len(joints)
        joints += [(f"{side}Hip", 0, (10 * x, 0, 0), None), (f"{side}Knee", at, (0, -44, 0), None)]
        joints += [(f"{side}Ankle", at + 1, (0, -44, 0), (0, -3, 16))]
    for side, x in (("Left", 1), ("Right", -1)):  # in a file's order, a joint's descendants follow it
        joints += [
            (f"{side}Shoulder", 0, (19 * x, 50, 0), None),
            (f"{side}Elbow", len(joints), (0, -29, 0), (0, -28, 0)),
        ]
    turns = ["Zrotation", "Xrotation", "Yrotation"]
    return Skeleton(
        [name for name, *_ in joints],
        [parent for _, parent, _, _ in joints],
        [[scale * length for length in offset] for _, _, offset, _ in joints],
        [["Xposition", "Yposition", "Zposition", "Yrotation", "Xrotation", "Zrotation"], *[turns] * (len(joints) - 1)],
        [end and [scale * length for length in end] for *_, end in joints],
    )


def demo_motion(fps: float) -> Corpus[MotionClip]:
    rng, skeleton = np.random.RandomState(0), stick_figure()  # NumPy never changes this generator's numbers
    rows = [(name, part) for name in GAITS for part, count in COUNTS.items() for _ in range(count)]
    items = [
        MotionClip(
            skeleton.to_poses(perform(GAITS[name], rng.uniform(3, 6), rng)).astype(np.float32),
            FPS / fps,
            name,
            name,
            skeleton,
        )
        for name, _ in rows
    ]
    return Corpus("a generated stick figure", "demo", items, [part for _, part in rows], range(len(items)))


def perform(gait: Gait, seconds: float, rng: np.random.RandomState) -> np.ndarray:
    """One take as the figure's BVH rows, with its own tempo, vigour and path."""
    time = np.arange(round(seconds * FPS)) / FPS

    def wander(reach: float) -> np.ndarray:
        return reach * np.sin(rng.uniform(0.4, 2, 3) * time[:, None] + rng.uniform(0, 7, 3)).mean(axis=1)

    tempo, vigour = gait.cycles_a_second * (1 + wander(0.15)) / FPS, 1 + wander(0.2)
    phase = 2 * np.pi * (rng.uniform() + np.cumsum(tempo))
    heading = rng.uniform(-np.pi, np.pi) + np.cumsum(wander(0.7)) / FPS
    bends = np.zeros((len(time), 13))  # each joint's turn about its left-right axis
    bends[:, 0], bends[:, 2] = gait.crouch / 2, wander(12) - gait.crouch / 2
    for hip, shoulder, lag in ((3, 9, 0.0), (6, 11, 2 * np.pi * gait.leg_lag)):
        bends[:, hip] = -1.5 * gait.crouch - vigour * gait.swing * np.sin(phase + lag)
        bends[:, hip + 1] = 2 * gait.crouch + vigour * gait.knee_lift * (0.5 + 0.5 * np.cos(phase + lag + 0.4)) ** 2
        bends[:, hip + 2] = 10 * np.sin(phase + lag - 2) - gait.crouch
        bends[:, shoulder] = vigour * gait.swing * np.sin(phase + lag)
        bends[:, shoulder + 1] = wander(10) - gait.elbow
    rows = np.zeros((len(time), 14, 3))
    rows[:, 1:, 1], rows[:, 1, 0] = bends, np.degrees(heading)
    rows[:, 0, 0], rows[:, 0, 2] = (
        np.cumsum(gait.stride * vigour * tempo * part(heading)) for part in (np.sin, np.cos)
    )
    rows[:, 0, 1] = 88 * np.cos(np.radians(gait.crouch)) + gait.bounce * (
        1 + np.cos(phase * (2 if gait.leg_lag else 1))
    )
    return rows.reshape(len(time), -1)

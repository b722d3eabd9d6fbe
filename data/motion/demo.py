"""The demo set of `motion_rnn`: a stick figure that walks, runs, hops and sneaks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...kinematics.skeleton import Skeleton
from ..cache import CacheKey, Decoding, cached_arrays
from ..corpus import Corpus, generated_rows
from .motion_clip import MotionClip

FPS = 60
COUNTS = {"train": 12, "validation": 2, "test": 3}  # clips of each gait
ROOT_CHANNELS = ("Xposition", "Yposition", "Zposition", "Yrotation", "Xrotation", "Zrotation")
JOINT_CHANNELS = ("Zrotation", "Xrotation", "Yrotation")


@dataclass(frozen=True)
class Gait:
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
    figure = Skeleton([], [], [], [], [])

    def add(name: str, parent: int, offset: list[int], end: list[int] | None = None) -> int:
        figure.names.append(name)
        figure.parents.append(parent)
        figure.offsets.append([scale * length for length in offset])
        figure.channels.append(list(ROOT_CHANNELS if parent < 0 else JOINT_CHANNELS))
        figure.ends.append([scale * length for length in end] if end else None)
        return len(figure.names) - 1

    root = add("Hips", -1, [0, 0, 0])
    chest = add("Chest", root, [0, 25, 0])
    add("Head", chest, [0, 32, 0], end=[0, 18, 0])
    for side, x in (("Left", 1), ("Right", -1)):
        hip = add(f"{side}Hip", root, [10 * x, 0, 0])
        knee = add(f"{side}Knee", hip, [0, -44, 0])
        add(f"{side}Ankle", knee, [0, -44, 0], end=[0, -3, 16])
    for side, x in (("Left", 1), ("Right", -1)):
        shoulder = add(f"{side}Shoulder", root, [19 * x, 50, 0])
        add(f"{side}Elbow", shoulder, [0, -29, 0], end=[0, -28, 0])
    return figure


def demo_motion(fps: float, cache_dir: str | None) -> Corpus[MotionClip]:
    rng = np.random.RandomState(0)  # NumPy never changes this generator's numbers
    skeleton = stick_figure()
    takes = [(name, part, number) for name in GAITS for part, count in COUNTS.items() for number in range(count)]

    def record(name: str) -> Decoding:
        yield skeleton.to_poses(perform(GAITS[name], rng.uniform(3, 6), rng)).astype(np.float32).view(np.uint8)
        return {}

    key = CacheKey("motion", "demo", [Path(__file__)])
    entries = cached_arrays(cache_dir, key, len(takes), lambda: (record(name) for name, _, _ in takes))
    clips = [
        MotionClip(entry.array.view(np.float32), FPS / fps, name, f"{part}/{name} {number + 1}", skeleton)
        for entry, (name, part, number) in zip(entries, takes, strict=True)
    ]
    rows = generated_rows("demo", [part for _, part, _ in takes], [clip.class_name for clip in clips])
    return Corpus("a generated stick figure", rows, clips, has_classes=True)


def perform(gait: Gait, seconds: float, rng: np.random.RandomState) -> np.ndarray:
    """One take as the figure's BVH rows, with its own tempo, vigour and path."""
    time = np.arange(round(seconds * FPS)) / FPS

    def smooth_noise(amplitude: float) -> np.ndarray:
        return amplitude * np.sin(rng.uniform(0.4, 2, 3) * time[:, None] + rng.uniform(0, 7, 3)).mean(axis=1)

    tempo = gait.cycles_a_second * (1 + smooth_noise(0.15)) / FPS
    vigour = 1 + smooth_noise(0.2)
    phase = 2 * np.pi * (rng.uniform() + np.cumsum(tempo))
    heading = rng.uniform(-np.pi, np.pi) + np.cumsum(smooth_noise(0.7)) / FPS

    bends = np.zeros((len(time), 13))  # each joint's angle about its left-right axis
    bends[:, 0] = gait.crouch / 2
    bends[:, 2] = smooth_noise(12) - gait.crouch / 2
    for hip, shoulder, lag in ((3, 9, 0.0), (6, 11, 2 * np.pi * gait.leg_lag)):
        bends[:, hip] = -1.5 * gait.crouch - vigour * gait.swing * np.sin(phase + lag)
        bends[:, hip + 1] = 2 * gait.crouch + vigour * gait.knee_lift * (0.5 + 0.5 * np.cos(phase + lag + 0.4)) ** 2
        bends[:, hip + 2] = 10 * np.sin(phase + lag - 2) - gait.crouch
        bends[:, shoulder] = vigour * gait.swing * np.sin(phase + lag)
        bends[:, shoulder + 1] = smooth_noise(10) - gait.elbow
    angles = np.zeros((len(time), 13, 3))
    angles[:, :, 1] = bends
    angles[:, 0, 0] = np.degrees(heading)

    speed = gait.stride * vigour * tempo
    bounces_a_cycle = 2 if gait.leg_lag else 1
    height = 88 * np.cos(np.radians(gait.crouch)) + gait.bounce * (1 + np.cos(phase * bounces_a_cycle))
    position = np.stack([np.cumsum(speed * np.sin(heading)), height, np.cumsum(speed * np.cos(heading))], axis=1)
    return np.hstack([position, angles.reshape(len(time), -1)])

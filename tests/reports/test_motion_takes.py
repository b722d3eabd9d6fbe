from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from reprise.data.motion.demo import stick_figure
from reprise.data.motion.motion_clip import MotionClip
from reprise.reports.motion_takes import compare_takes, mean_speeds
from reprise.reports.stick_figures import (
    BONE_SHADE,
    MAP_SIDE,
    PATH_SHADE,
    SHADOW_SHADE,
    TRAIL_SHADE,
    draw_motion,
    draw_take,
    ground_height,
)

FIGURE = stick_figure()


def gliding(frames, step, height=91):
    rows = np.zeros((frames, 42))
    rows[:, 1] = height
    rows[:, 2] = step * np.arange(frames)
    return rows


def clip_of(rows, skeleton=FIGURE, step=1):
    return MotionClip(skeleton.to_poses(rows), step, "walk", "", skeleton)


@pytest.mark.parametrize("names", [FIGURE.names, list("abcdefghijklm")], ids=["named", "unnamed"])
def test_a_planted_foot_does_not_slide_while_the_body_travels(names):
    angles = np.linspace(-0.3, 0.3, 11)
    rows = gliding(11, 0)
    rows[:, 2] = 88 * np.sin(angles)
    rows[:, 13] = np.degrees(angles)  # the left hip swings back
    rows[:, 19] = -np.degrees(angles)  # and its foot stays flat
    joint_speed, slide, travel = FIGURE.size * mean_speeds([clip_of(rows, replace(FIGURE, names=names))], 1)
    assert slide == pytest.approx(0, abs=1e-6)
    assert travel == pytest.approx(2 * 88 * np.sin(0.3) / 10)
    assert joint_speed == pytest.approx((44 + 88) * 0.06 / 13, rel=1e-3)


def test_only_the_last_half_of_a_minute_counts_and_the_clips_rate_and_size_do_not():
    def generate(name, frames, temperature, seed, pin_feet):
        assert frames == 600
        return np.vstack([gliding(300, 50), gliding(300, 1 + seed)])

    model = SimpleNamespace(skeleton=FIGURE, fps=10, up_axis=1, stochastic=True, generate=generate)
    report = compare_takes(model, [clip_of(gliding(21, 4), stick_figure(2), step=2)], 0.7)["walk"]
    assert report["travel"] == report["foot_slide"] == pytest.approx({"generated": 20, "real": 40, "ratio": 0.5})
    assert report["joint_speed"]["ratio"] is None


def test_a_figure_that_floats_is_drawn_apart_from_its_shadow():
    ground = ground_height(FIGURE, np.stack([FIGURE.to_poses(gliding(2, 0, height)) for height in (91, 300)]), 1)
    assert ground == 0

    def gap(height):
        (picture,) = draw_motion(FIGURE, FIGURE.to_poses(gliding(1, 0, height)), 1, ground)
        lowest_bone, lowest_shadow = (np.nonzero(picture == shade)[0].max() for shade in (BONE_SHADE, SHADOW_SHADE))
        return lowest_shadow - lowest_bone

    assert gap(120) > 15 > abs(gap(91))
    assert gap(60) < -10


def test_a_take_is_drawn_with_its_class_its_path_and_a_trail_that_grows():
    poses, path = FIGURE.to_poses(gliding(3, 60)), np.array([0, 300 + 300j])
    plain = draw_take(FIGURE, poses, 1, 0, ["walk"] * 3, None)
    drawn = draw_take(FIGURE, poses, 1, 0, ["walk", "walk", "run"], path)
    assert (plain != drawn)[:, :40, :100].any(axis=(1, 2)).tolist() == [False, False, True]
    for part in (np.s_[:, MAP_SIDE:], np.s_[:, :MAP_SIDE, -MAP_SIDE:]):  # the view and the map
        assert np.sum(drawn[part] == PATH_SHADE) > np.sum(plain[part] == PATH_SHADE) + 300
        first, _, last = np.sum(drawn[part] == TRAIL_SHADE, axis=(1, 2))
        assert last > first + 10


def test_the_view_is_from_above_and_not_mirrored():
    def band_towards(end):
        (picture,) = draw_motion(FIGURE, FIGURE.to_poses(gliding(1, 0)), 1, 0, 300, np.array([0, end]))
        rows, columns = np.nonzero(picture == PATH_SHADE)
        return complex(columns.mean(), -rows.mean())

    ahead, behind, left, right = map(band_towards, (99, -99, 99j, -99j))
    assert np.angle((left - right) / (ahead - behind)) > 0.2

import numpy as np
import pytest

from reprise.data.motion.demo import stick_figure
from reprise.kinematics.locomotion import MAX_TURN_RATE, facing, ground_points, heading, on_ground
from reprise.kinematics.loops import loop_of_poses, loop_of_rows, with_closing_pose
from reprise.kinematics.paths import distances_to, evenly_spaced, follow_path

FIGURE = stick_figure()
ANGLES = np.linspace(0, 2 * np.pi, 60)
PATHS = {
    "circle": 300 * np.exp(1j * ANGLES),
    "eight": 500 * np.sin(ANGLES) + 250j * np.sin(2 * ANGLES),
    "corner": np.array([50, 550, 550, 550 + 500j]),
}


def walk(frames=1200, period=31.4, veer=0.0):
    """Along z at 4 a frame, with swinging legs and a swaying root."""
    time = np.arange(frames)
    swing = np.sin(2 * np.pi * time / period) * (1 + time / 2000)
    rows = np.zeros((frames, FIGURE.num_channels))
    rows[:, :4] = np.column_stack([2 * swing, np.full(frames, 88), 4 * time, veer * time])
    rows[:, 13], rows[:, 22] = 25 * swing, -25 * swing
    return FIGURE.to_poses(rows)


def follow(path, poses=None, start=None):
    return follow_path(walk() if poses is None else poses, 1, path, 1, FIGURE.size, 30, start)


@pytest.mark.parametrize("name", PATHS)
def test_a_take_follows_a_path_facing_forwards_and_ends_where_it_does(name):
    path = PATHS[name]
    poses = follow(path)
    trail = on_ground(poses, 1)
    np.testing.assert_allclose(trail[[0, -1]], path[[0, -1]], atol=1e-6)
    assert distances_to(path, trail, FIGURE.size).mean() < 4
    assert distances_to(trail, evenly_spaced(path, 5), FIGURE.size).max() < 25
    np.testing.assert_allclose(np.abs(np.diff(trail)), 4, atol=0.5)
    assert np.abs(np.angle(np.diff(trail) / np.exp(1j * heading(poses[1:], 1)))).max() < 0.25
    np.testing.assert_array_equal(poses[:, 9:], walk()[: len(poses), 9:])


@pytest.mark.parametrize("path", [[0, 400, 0], [0, 300, 300 + 9j, 290 + 9j, 290 - 300j]])
def test_a_bend_that_is_too_sharp_is_taken_no_faster_than_a_figure_turns(path):
    poses = follow(np.array(path, complex))
    assert np.abs(np.diff(np.unwrap(heading(poses, 1)))).max() == pytest.approx(MAX_TURN_RATE / 30)
    assert on_ground(poses[-1], 1) == pytest.approx(path[-1])


def test_a_continued_take_makes_its_way_to_the_path_and_a_short_one_does_not_arrive():
    trail = on_ground(follow(np.array([300j, 300 + 600j]), start=-4 + 0j), 1)
    assert abs(trail[0]) < 0.5
    assert np.abs(trail - 300j).min() < 20
    assert follow(PATHS["circle"], walk(100)) is None


def test_points_and_facing_are_in_the_files_axes():
    assert ground_points([[1, 2]], 1, "") == ground_points([[1, 9, 2]], 1, "") == 2 + 1j
    assert ground_points([[1, 2]], 2, "") == 1 + 2j
    np.testing.assert_allclose(facing(FIGURE, 1), [1, 0], atol=1e-6)  # along z, as its toes point


@pytest.mark.parametrize("in_place", [False, True])
def test_a_loop_is_whole_strides_with_no_jump_in_pose_or_speed(in_place):
    loop = loop_of_poses(FIGURE, walk(veer=0.05), 100, 240, 1, 30, in_place)
    assert len(loop) == 94
    closed = with_closing_pose(loop, FIGURE.size)
    travel = closed[-1, :3] - closed[0, :3]
    assert np.linalg.norm(travel) == pytest.approx(0 if in_place else 4 * 94, rel=0.01)
    joints = FIGURE.positions(loop)
    twice = np.concatenate([joints, joints + travel])
    for order in (1, 2):
        changes, real = (np.linalg.norm(np.diff(x, order, axis=0), axis=-1) for x in (twice, FIGURE.positions(walk())))
        assert changes.max() < real.max()
    assert (np.ptp(loop[:, :3], axis=0).max() < 6) == in_place


def test_rows_that_never_repeat_are_faded_into_a_loop():
    ramp = np.arange(200.0)[:, None]
    loop = loop_of_rows(ramp, ramp, 40, 60, 30)
    steps = np.abs(np.diff(loop[:, 0], append=loop[0, 0]))
    assert 30 <= len(loop) <= 50
    assert steps.max() < 5
    assert steps[-1] <= steps[:-1].max()


@pytest.mark.parametrize("frames", [1, 60])
def test_a_standing_loop_in_place_keeps_its_slow_sway(frames):
    poses = walk(period=60)
    poses[:, 2] = 0
    loop = loop_of_poses(FIGURE, poses, frames, 240, 1, 30, in_place=True)
    assert len(loop) == frames
    assert np.ptp(loop[:, 0]) == pytest.approx(4.3 * (frames > 1), abs=0.4)

from dataclasses import replace

import numpy as np
import pytest

from reprise.data.motion.demo import GAITS, perform, stick_figure
from reprise.kinematics.feet import find_feet, pin_by_legs, pin_by_root
from reprise.kinematics.locomotion import to_frames
from reprise.models.layers.kinematics import joint_positions
from reprise.models.motion_losses import true_contacts

FIGURE = stick_figure()
WALK = FIGURE.to_poses(perform(GAITS["walk"], 2, np.random.RandomState(0)))[::2]
FEET = find_feet(FIGURE, WALK, 1)
ANKLES = [foot[0] for foot in FEET]


def pin_feet(poses, contacts):
    return pin_by_legs(FIGURE, pin_by_root(FIGURE, poses, contacts, FEET, 1, 30), contacts, FEET, 1, 30)


def stepping():
    """The root sways with bent knees, and drags both feet along."""
    rows = np.zeros((40, FIGURE.num_channels))
    rows[:, 0] = 6 * np.sin(np.arange(40) / 5)
    rows[:, 1] = 85
    rows[:, [13, 22]] = -25
    rows[:, [16, 25]] = 50
    rows[:, 13] += np.linspace(0, 4, 40)
    return FIGURE.to_poses(rows)


def test_feet_are_found_by_name_or_else_by_height():
    assert [[FIGURE.names[joint] for joint in foot] for foot in FEET] == [["LeftAnkle"], ["RightAnkle"]]
    assert find_feet(replace(FIGURE, names=list("abcdefghijklm")), WALK, 1) == FEET


def test_planted_feet_stay_put_and_keep_their_direction():
    poses = stepping()
    pinned = pin_feet(poses, np.ones((40, 2)))
    before, after = (np.ptp(FIGURE.positions(one)[:, ANKLES][..., [0, 2]], axis=0).max() for one in (poses, pinned))
    assert before > 10
    assert after < 0.5
    np.testing.assert_allclose(*(FIGURE.world_transforms(one)[1][:, ANKLES] for one in (poses, pinned)), atol=1e-6)
    np.testing.assert_allclose(pinned[0], poses[0], atol=1e-6)


def test_feet_in_the_air_are_left_alone():
    np.testing.assert_allclose(pin_feet(WALK, np.zeros((len(WALK), 2))), WALK, atol=1e-3)


@pytest.mark.parametrize("up", [1, 2])
def test_a_foot_is_in_contact_while_it_stays_in_its_place_under_a_turning_body(up):
    rows = np.zeros((9, FIGURE.num_channels))
    poses = FIGURE.to_poses(rows)
    angles = 0.3 * np.arange(9)
    first, second = (up + 1) % 3, (up + 2) % 3
    turn = np.tile(np.eye(3), (9, 1, 1))
    turn[:, first, first] = turn[:, second, second] = np.cos(angles)
    turn[:, second, first] = np.sin(angles)
    turn[:, first, second] = -np.sin(angles)
    poses[:, 3:9] = turn.swapaxes(1, 2)[:, :2].reshape(9, 6)
    poses[:, :3] -= FIGURE.positions(poses)[:, ANKLES[0]]  # it pivots on the left foot
    frames = to_frames(poses, up, FIGURE.size)[None]
    offsets = np.float32([FIGURE.offsets]) / np.float32(FIGURE.size)
    joints = joint_positions(frames[..., 4:], np.zeros((1, 8), np.float32), offsets, FIGURE.parents, up)
    left, right = true_contacts(frames, joints, FEET, up, 30).numpy()[0].T
    assert left.min() > 0.99
    assert right.max() < 0.5

"""One motion, saved on other rigs, must put the joints in the same places."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.motion.bvh import write_bvh
from reprise.data.motion.clips import read_motion_clips
from reprise.data.motion.demo import GAITS, JOINT_CHANNELS, ROOT_CHANNELS, perform, stick_figure
from reprise.data.motion.motion_clip import ClipOptions
from reprise.kinematics.skeleton import Skeleton, pack_poses, unpack_poses

FIELDS = ("names", "parents", "offsets", "channels", "ends")
FIGURE = stick_figure()
WALK = perform(GAITS["walk"], 1, np.random.RandomState(0))
POSES = FIGURE.to_poses(WALK)
POSITIONS = FIGURE.positions(POSES, with_ends=True)


def read(*files, **options):
    for number, (skeleton, rows) in enumerate(files):
        write_bvh(Path(f"data/walk/{number}.bvh"), skeleton, rows, 60)
    return read_motion_clips(Path("data"), 30, ReadOptions(), ClipOptions(**options)).items


def rotation(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True).as_matrix()


def turned(skeleton, rows, turn):
    """The world is turned, and the rest pose is not."""
    root, rotations = unpack_poses(skeleton.to_poses(rows))
    rotations[:, 0] = turn @ rotations[:, 0]
    return skeleton, skeleton.to_rows(pack_poses(root @ turn.T, rotations))


def rested(skeleton, rows, turns):
    """At rest, each joint's bones are turned so. The angles make up for it."""
    root, rotations = unpack_poses(skeleton.to_poses(rows))
    turns = np.array([turns.get(name, np.eye(3)) for name in skeleton.names])
    above = np.array([np.eye(3), *turns[skeleton.parents[1:]]])
    other = replace(
        skeleton,
        offsets=np.einsum("jab,jb->ja", above, skeleton.offsets).tolist(),
        ends=[end and (turn @ end).tolist() for turn, end in zip(turns, skeleton.ends, strict=True)],
    )
    return other, other.to_rows(pack_poses(root, above @ rotations @ turns.swapaxes(1, 2)))


def arms_out(degrees):
    sides = (("Left", degrees), ("Right", -degrees))
    return {f"{side}{joint}": rotation("z", angle) for side, angle in sides for joint in ("Shoulder", "Elbow")}


def selected(skeleton, rows, joints):
    """These joints, in this order."""
    starts = np.cumsum([0, *map(len, skeleton.channels)])
    fields = {name: [getattr(skeleton, name)[joint] for joint in joints] for name in FIELDS}
    fields["parents"] = [-1, *(joints.index(parent) for parent in fields["parents"][1:])]
    return Skeleton(**fields), np.hstack([rows[:, starts[joint] : starts[joint + 1]] for joint in joints])


def with_finger(skeleton, rows):
    added = ("RightFinger", len(skeleton.names) - 1, skeleton.ends[-1], list(JOINT_CHANNELS), None)
    longer = Skeleton(*([*getattr(skeleton, name), value] for name, value in zip(FIELDS, added, strict=True)))
    return replace(longer, ends=[*skeleton.ends[:-1], None, None]), np.hstack([rows, rows[:, -3:]])


def below_root(root_rows, hips_rows):
    """A root on the ground, above hips that have position channels."""
    added = ("Reference", -1, [0, 0, 0], list(ROOT_CHANNELS[: root_rows.shape[1]]), None)
    hips = replace(FIGURE, parents=[parent + 1 for parent in FIGURE.parents], offsets=[[0, 88, 0], *FIGURE.offsets[1:]])
    skeleton = Skeleton(*([value, *getattr(hips, name)] for name, value in zip(FIELDS, added, strict=True)))
    return skeleton, np.hstack([root_rows, hips_rows])


def renamed(rename):
    return replace(FIGURE, names=[rename(name) for name in FIGURE.names]), WALK


def in_inches():
    return stick_figure(1 / 2.54), np.hstack([WALK[:, :3] / 2.54, WALK[:, 3:]])


Z_UP = rotation("x", 90)
LEGS_SWAPPED = [0, 6, 7, 8, 1, 2, 3, 4, 5, 9, 10, 11, 12]
RIGS = {
    "order": lambda: selected(FIGURE, WALK, LEGS_SWAPPED),
    "namespace": lambda: renamed("mixamorig:{}".format),
    "prefix": lambda: renamed(lambda name: f"Bip01 {name.replace('Left', 'L ').replace('Right', 'R ')}"),
    "side last": lambda: renamed(lambda name: f"{name[4:].lower()}.L" if "Left" in name else name.upper()),
    "finger": lambda: with_finger(FIGURE, WALK),
    "inches": in_inches,
    "z up": lambda: turned(FIGURE, WALK, Z_UP),
    "x up": lambda: turned(FIGURE, WALK, rotation("z", -90)),
    "z up at rest": lambda: rested(*turned(FIGURE, WALK, Z_UP), dict.fromkeys(FIGURE.names, Z_UP)),
    "t-pose": lambda: rested(FIGURE, WALK, arms_out(90)),
    "a-pose": lambda: rested(FIGURE, WALK, arms_out(25)),
    "faces away at rest": lambda: rested(FIGURE, WALK, dict.fromkeys(FIGURE.names, rotation("y", 180))),
    "still root": lambda: below_root(np.zeros((60, 0)), WALK),
    "all at once": lambda: selected(
        *with_finger(*rested(*turned(*in_inches(), Z_UP), arms_out(90))), [*LEGS_SWAPPED, 13]
    ),
}


@pytest.mark.parametrize("rig", RIGS)
def test_a_first_file_on_another_rig_is_put_on_the_commonest(rig):
    odd, usual, _ = read(RIGS[rig](), (FIGURE, WALK), (FIGURE, WALK))
    assert not usual.retargeted
    np.testing.assert_allclose(odd.frames, POSES, atol=2e-3)
    np.testing.assert_allclose(odd.skeleton.positions(odd.frames, with_ends=True), POSITIONS, atol=0.01)


@pytest.mark.parametrize("rig", ["finger", "t-pose", "still root"])
def test_the_commonest_rig_may_be_the_one_with_more_joints(rig):
    odd, usual, _ = read((FIGURE, WALK), RIGS[rig](), RIGS[rig]())
    assert odd.skeleton.names == usual.skeleton.names
    np.testing.assert_allclose(usual.skeleton.positions(odd.frames), usual.skeleton.positions(usual.frames), atol=0.01)


def test_bones_point_the_same_way_whatever_each_joints_own_axes():
    turns = dict(zip(FIGURE.names, Rotation.random(13, random_state=0).as_matrix(), strict=True))
    odd, *_ = read(rested(FIGURE, WALK, turns), (FIGURE, WALK), (FIGURE, WALK))
    np.testing.assert_allclose(FIGURE.positions(odd.frames, with_ends=True), POSITIONS, atol=0.2)


def test_a_taller_performer_is_left_alone():
    assert not any(clip.retargeted for clip in read((FIGURE, WALK), (stick_figure(1.2), WALK)))


def test_joints_that_are_left_out_are_named(capsys):
    read((FIGURE, WALK), RIGS["finger"]())
    assert "1.bvh, these joints are left out: RightFinger" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (selected(FIGURE, WALK, list(range(11))), "it lacks the joint 'RightShoulder'"),
        (renamed(lambda name: name.replace("Knee", "Shin")), "it has the joint 'LeftShin' where"),
        ((replace(FIGURE, parents=[*FIGURE.parents[:11], 10, 11]), WALK), "the joint 'RightShoulder' has another"),
    ],
    ids=range(3),
)
def test_a_skeleton_that_truly_differs_is_the_one_refused(odd, cause):
    with pytest.raises(UserError, match=rf"1 problem:\n.*0.bvh, line \d+: the skeletons differ: {cause}"):
        read(odd, (FIGURE, WALK), (FIGURE, WALK))


@pytest.mark.parametrize("root_share", [0, 1])
def test_travel_is_kept_however_the_root_and_the_hips_share_it(root_share, capsys):
    on_ground = root_share * WALK[:, :6] * [1, 0, 1, 0, 0, 0]
    (clip,) = read(below_root(on_ground, np.hstack([WALK[:, :6] - on_ground, WALK[:, 6:]])))
    written = clip.skeleton.to_poses(clip.skeleton.to_rows(clip.frames))
    np.testing.assert_allclose(clip.skeleton.positions(written, with_ends=True)[:, 1:], POSITIONS, atol=0.01)
    assert "Warning" not in capsys.readouterr().err


def on_four_legs():
    """With its back along z, and longer than it is tall."""
    offsets = np.array(FIGURE.offsets, float)
    offsets[[1, 2, 9, 11]] = [[0, 0, 80], [0, 10, 90], [10, -30, 120], [-10, -30, 120]]
    rows = WALK.copy()
    rows[:, [0, 2, 3]] = 0
    return replace(FIGURE, offsets=offsets.tolist()), rows


def lying_down():
    rows = 0.2 * WALK
    rows[:, :6] = [0, 10, 0, 0, -90, 0]
    return FIGURE, rows


def spine_alone():
    return selected(FIGURE, WALK * (np.arange(42) > 2), [0, 1, 2])


def arms_raised_without_legs():
    rows = WALK * (np.arange(42) > 2)
    rows[:, [31, 37]] = 170
    return selected(FIGURE, rows, [0, 1, 2, 9, 10, 11, 12])


@pytest.mark.parametrize("figure", [on_four_legs, lying_down, spine_alone, arms_raised_without_legs])
@pytest.mark.parametrize("up", [1, 2])
def test_the_up_axis_of_a_figure_that_is_no_standing_biped(figure, up):
    skeleton, rows = figure()
    if up == 2:
        skeleton, rows = rested(*turned(skeleton, rows, Z_UP), dict.fromkeys(FIGURE.names, Z_UP))
    assert read((skeleton, rows))[0].up == up


def test_a_given_up_axis_holds_for_every_file():
    assert [(clip.up, clip.retargeted) for clip in read((FIGURE, WALK), RIGS["z up"](), up_axis=2)] == [(2, False)] * 2


def t_pose(frames, tremor=0.0):
    rows = np.random.RandomState(0).normal(0, tremor, (frames, 42))
    rows[:, [1, 30, 36]] += [88, 90, -90]
    return rows


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (np.zeros((5, 42)), np.zeros((0, 42))),
        (t_pose(0), t_pose(1)),
        (t_pose(3), t_pose(100)),
        (t_pose(40, tremor=0.3), t_pose(20, tremor=0.3)),
        (np.vstack([np.zeros((1, 42)), t_pose(30, tremor=0.3)]), t_pose(0)),
        (np.full((4, 42), 30), np.full((2, 42), 30)),
    ],
    ids=range(6),
)
def test_rest_poses_are_trimmed_at_either_end(before, after):
    (clip,) = read((FIGURE, np.vstack([before, WALK, after])))
    np.testing.assert_allclose(clip.frames, POSES, atol=1e-3)


def test_a_pause_is_no_rest_pose():
    assert len(read((FIGURE, WALK[[0] * 20 + list(range(60)) + [59] * 20]))[0].frames) == 100

import contextlib
import dataclasses
import itertools
import tracemalloc
from pathlib import Path

import bvhio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from samples import splits_of, write, write_motions

from reprise.configs.motion_rnn import MotionConfig
from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.motion.bvh import read_bvh, write_bvh
from reprise.data.motion.clips import read_motion_clips
from reprise.data.motion.demo import GAITS, perform, stick_figure
from reprise.data.motion.mirroring import find_mirror
from reprise.data.motion.number_tables import read_table
from reprise.kinematics.locomotion import from_frames, to_frames
from reprise.kinematics.skeleton import resample
from reprise.tasks.motion_rnn import MotionGeneration

FIGURE = stick_figure()
WALK = perform(GAITS["walk"], 1, np.random.RandomState(0))
PATH = Path("a.bvh")


def read(root="data", fps=30):
    return read_motion_clips(Path(root), fps, ReadOptions())


def positions_by_bvhio(path, frames):
    root = bvhio.readAsHierarchy(str(path))
    return [[list(joint.PositionWorld) for joint, *_ in root.loadPose(frame).layout()] for frame in range(frames)]


def with_six_channels(rows, bones):
    skeleton = dataclasses.replace(
        FIGURE, channels=[FIGURE.channels[0], *(FIGURE.channels[0][:3] + own for own in FIGURE.channels[1:])]
    )
    others = np.dstack([np.broadcast_to(bones, (len(rows), 12, 3)), rows[:, 6:].reshape(-1, 12, 3)])
    return skeleton, np.hstack([rows[:, :6], others.reshape(len(rows), -1)])


@settings(max_examples=15)
@given(st.lists(st.permutations("XYZ"), min_size=13, max_size=13), st.integers(0, 99))
def test_any_rotation_order_reads_and_writes_as_an_independent_reader_has_it(orders, seed):
    channels = [[f"{axis}rotation" for axis in order] for order in orders]
    channels[0] += ["Xposition", "Yposition", "Zposition"]
    write_bvh(
        PATH,
        dataclasses.replace(FIGURE, channels=channels),
        np.random.RandomState(seed).uniform(-200, 200, (2, 42)),
        30,
    )
    bvh = read_bvh(PATH)
    poses = bvh.skeleton.to_poses(bvh.rows)
    write_bvh(Path("again.bvh"), bvh.skeleton, bvh.skeleton.to_rows(poses), bvh.fps)
    for path in (PATH, "again.bvh"):
        np.testing.assert_allclose(bvh.skeleton.positions(poses), positions_by_bvhio(path, 2), atol=2e-3)


def test_joints_with_fewer_channels_keep_their_angles():
    few = [
        [],
        ["Yrotation"],
        *([f"{a}rotation", f"{b}rotation"] for a, b in itertools.permutations("XYZ", 2)),
        *[[]] * 5,
    ]
    skeleton = dataclasses.replace(FIGURE, channels=few)
    rows = np.random.RandomState(0).uniform(-179, 179, (1, 13))
    np.testing.assert_allclose(skeleton.to_rows(skeleton.to_poses(rows)), rows, atol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n").replace(" ", "\t"),
        lambda text: (
            text.replace("ROOT Hips\n", "JOINT rig:Hips ")
            .replace("JOINT Head", "JOINT My Head")
            .replace("Frames: ", "frames:")
        ),
        lambda text: "Exported by someone\n" + text.replace("rotation", "Rotation").replace("End Site", "End site"),
    ],
    ids=range(4),
)
def test_exporters_quirks_change_nothing(change):
    write_bvh(PATH, FIGURE, WALK, 60)
    clean = read_bvh(PATH)
    odd = read_bvh(write("odd.bvh", change(PATH.read_text())))
    np.testing.assert_array_equal(odd.rows, clean.rows)
    assert (odd.fps, dataclasses.replace(odd.skeleton, names=FIGURE.names)) == (60, clean.skeleton)


def test_rates_bone_channels_and_a_leading_rest_pose_give_one_motion(capsys):
    write_bvh(Path("data/1.bvh"), FIGURE, WALK[1::2], 30)
    write_bvh(Path("data/2.bvh"), FIGURE, np.vstack([0 * WALK[:1], WALK]), 60)
    write_bvh(Path("data/3.bvh"), *with_six_channels(WALK, FIGURE.offsets[1:]), 60)
    write_bvh(Path("data/4.bvh"), *with_six_channels(WALK, 0), 60)
    first, *others = read().items
    for clip in others:
        np.testing.assert_allclose(
            clip.skeleton.positions(resample(clip.frames, clip.step)), FIGURE.positions(first.frames), atol=1e-3
        )
    assert first.class_name == "motion"
    assert "1 clips begin with one frame of a rest pose" in capsys.readouterr().err


def test_extra_rows_warn_with_both_counts(capsys):
    write_bvh(PATH, FIGURE, WALK, 60)
    write(PATH, PATH.read_text() + "1 1\n2 2\n")
    assert len(read(PATH).items[0].frames) == 60
    assert "declares 60 frames and has 62 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[:-9], "line 140: the file is cut off, with 51 of its 60 frames"),
        (lambda lines: lines[:20], "line 20: the file ends"),
        (lambda lines: [*lines[:-1], "1 2"], "line 149: it has 2 numbers"),
        (lambda lines: [*lines[:-1], "1 " * 41 + "nan"], "line 149: 'nan' is no number"),
        (
            lambda lines: [line.replace("Chest", "Spine") for line in lines],
            "line 6: the skeletons differ: it has the joint 'Spine'",
        ),
        (lambda lines: ["HIERARCHY", *["JOINT a { OFFSET 0 0 0"] * 10**5], "line 102: the skeleton is over the limit"),
        (
            lambda lines: [line.replace("Frames: 60", "Frames: 9e12") for line in lines],
            "line 88: a file must have from 1 to",
        ),
    ],
    ids=range(7),
)
def test_a_bad_bvh_file_is_named_with_its_line(change, message):
    write_bvh(good := Path("data/a.bvh"), FIGURE, WALK, 60)
    write("data/b.bvh", "\n".join(change(good.read_text().splitlines())))
    with pytest.raises(UserError, match=f"b.bvh, {message}"):
        read()


@given(st.floats(0, 1), st.integers(0, 30), st.text("{}:-e19 \nJOINT", max_size=6))
def test_a_damaged_bvh_file_gives_frames_or_a_message(share, cut, noise):
    write_bvh(PATH, FIGURE, WALK[:1], 60)
    place = int(share * len(text := PATH.read_text()))
    try:
        bvh = read_bvh(write(PATH, text[:place] + noise + text[place + cut :]))
    except UserError as error:
        assert "a.bvh, line" in str(error)
    else:
        assert np.isfinite(bvh.skeleton.to_poses(bvh.rows)).all()


def test_frames_ignore_place_and_heading_and_give_the_poses_back():
    turned = WALK.copy()
    turned[:, 0] = WALK[:, 2] + 50
    turned[:, 2] = -WALK[:, 0]
    turned[:, 3] = WALK[:, 3] + 90
    poses = FIGURE.to_poses(WALK)
    frames = to_frames(poses, 1, FIGURE.size)
    np.testing.assert_allclose(to_frames(FIGURE.to_poses(turned), 1, FIGURE.size), frames, atol=1e-5)
    np.testing.assert_allclose(from_frames(frames, 1, FIGURE.size, poses[0]), poses[1:], atol=1e-3)


def test_a_mirror_swaps_the_sides_where_they_can_be_told_apart():
    mirror = find_mirror(FIGURE, 1)
    poses = FIGURE.to_poses(np.random.RandomState(0).uniform(-90, 90, (3, 42)))
    assert FIGURE.names[mirror.partners[FIGURE.names.index("LeftKnee")]] == "RightKnee"
    np.testing.assert_allclose(
        FIGURE.positions(mirror.of_poses(poses)), FIGURE.positions(poses)[:, mirror.partners] * [-1, 1, 1], atol=1e-6
    )
    assert find_mirror(dataclasses.replace(FIGURE, names=list("abcdefghijkmn")), 1) is None


def test_splits_are_by_clip_in_each_class_and_by_time_for_a_lone_clip():
    write_motions("data")
    write_bvh(Path("data/hop/long.bvh"), FIGURE, perform(GAITS["hop"], 10, np.random.RandomState(0)), 60)
    task = MotionGeneration(MotionConfig(data_dir="data"))
    splits = splits_of(task)
    assert [sorted(clip.class_name for clip in clips) for clips in splits.values()] == [["hop", "run", "walk"]] * 3
    assert [len(clips[-1].frames) for clips in splits.values()] == [450, 60, 90]
    assert len({clip.name for clips in splits.values() for clip in clips}) == 7


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-2\n3,4e1\n",
        "\ufeffSensor log\r\n\r\nx;y;\r\n1,5;-2;\r\n;;\r\n3;40;\r\n",
        "x\ty\n1,5\t\u22122\n3\t40",
        "  1.5   -2\n 3  40\n",
        '"x","y"\n"1.5", -2\n3, 40\n',
        ",x,y\n0,1.5,-2\n1,3,40\n",
        "Time (s),x,y\n0.0,1.5,-2\n0.1,3,40\n",
        ",x,y\n,1.5,-2\n,3,40\n",
    ],
)
def test_a_table_as_spreadsheets_save_it(content):
    table = read_table(write("a.csv", content))
    assert table.rows.tolist() == [[1.5, -2], [3, 40]]
    assert table.header in (None, ["x", "y"])


@given(arrays(float, (3, 2), elements=st.floats(-1e20, 1e20)), st.sampled_from([",.", ";,", ";.", "\t.", " ."]))
def test_any_numbers_are_read_back(rows, marks):
    write(
        "a.csv", "\n".join(marks[0].join(repr(value).replace(".", marks[1]) for value in row) for row in rows.tolist())
    )
    np.testing.assert_array_equal(read_table(Path("a.csv")).rows, rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2\n3\n4,5\n", "line 2: it has 1 cells"),
        ("x,y\n1,2\n3,n/a\n", "line 3, column 2: 'n/a' is no number"),
        ("1,2O\n3,4\n", "line 1, column 2: '2O' is no number"),
        ("1,,2\n3,4,5\n", "line 1, column 2: '' is no number"),
        ('"1,234",2\n3,4\n', "line 1: '1,234' could have a decimal comma"),
    ],
)
def test_a_bad_table_is_named_with_its_line(content, message):
    with pytest.raises(UserError, match=f"a.csv, {message}"):
        read_table(write("a.csv", content))


@pytest.mark.parametrize(
    "content",
    [
        "x,time,y\n1,0.0,2\n3,0.1,4\n5,0.2,6\n",
        "x;y;Time (s)\n1;2;0,0\n3;4;0,1\n5;6;0,2\n",
        "frame,time_ms,x,y\n1,0,1,2\n2,0,3,4\n3,10,5,6\n",
        "x,timestamp,y\n1,2024-01-01 10:00:00.1,2\n3,2024-01-01 10:00:00.2,4\n5,2024-01-01 10:00:00.3,6\n",
    ],
)
def test_the_time_is_left_out_wherever_it_stands(content):
    table = read_table(write("a.csv", content))
    assert (table.header, table.rows.tolist()) == (["x", "y"], [[1, 2], [3, 4], [5, 6]])


def test_a_column_stays_if_it_does_not_rise_or_the_run_is_old():
    table = read_table(write("a.csv", "x,time\n1,2\n3,1\n"))
    assert table.header == ["x", "time"]
    assert "'time' is learnt as motion" in table.note
    assert read_table(write("a.csv", "x,time\n1,1\n3,2\n"), ["X", "time"]).header == ["x", "time"]


def test_the_table_that_differs_from_most_is_the_one_named():
    for name, row in (("a", "1,2,3\n"), ("b", "1,2\n"), ("c", "1,2\n")):
        write(f"data/{name}.csv", row * 3)
    with pytest.raises(UserError, match=r"1 problem:\n.*a.csv: it has 3 columns"):
        read()


def test_tables_take_their_class_from_file_or_folder_and_columns_go_by_name():
    write("data/nod.csv", "x,y\n" + "1,2\n" * 3)
    write("data/wave/1.CSV", "Y,X\n" + "2,1\n" * 3)
    np.save("data/wave/2.npy", [[1, 2]] * 3)
    assert [(clip.class_name, clip.frames.tolist()) for clip in read().items] == [
        (name, [[1, 2]] * 3) for name in ("nod", "wave", "wave")
    ]


def peak_memory(read, path):
    tracemalloc.start()
    try:
        with contextlib.suppress(UserError):
            read(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("read", "name"), [(read_table, "a.csv"), (read_bvh, "a.bvh")])
def test_a_file_of_one_long_line_is_refused_without_splitting_it(read, name):
    path = write(name, "10, " * 10**6)
    with pytest.raises(UserError, match="line 1: it is over the limit of 1,000,000 characters"):
        read(path)
    assert peak_memory(read, path) < 4 * path.stat().st_size


def test_a_table_takes_a_few_times_the_memory_of_its_numbers():
    path = write("a.csv", ("1.5," * 50 + "\n") * 4000)
    assert read_table(path).rows.shape == (4000, 50)
    assert peak_memory(read_table, path) < 5 * 8 * 4000 * 50


def test_the_limit_on_columns_is_exact():
    assert read_table(write("a.csv", "1," * 5000)).rows.shape == (1, 5000)
    with pytest.raises(UserError, match="over the limit of 5,000 columns"):
        read_table(write("a.csv", "1," * 5001))


def test_a_gap_in_the_first_frame_is_no_empty_column():
    with pytest.raises(UserError, match="line 1, column 1: '' is no number"):
        read_table(write("a.csv", ",2,3\n4,5,6\n"))


def test_a_column_of_one_word_is_left_out_and_one_of_several_is_refused():
    path = write("a.csv", "take,angle °,x\nnod-1,1,2\nnod-1,3,4\n".encode("cp1252"))
    table = read_table(path, encoding="cp1252")
    assert (table.header, table.rows.tolist()) == (["angle °", "x"], [[1, 2], [3, 4]])
    write("a.csv", "doing,x,y\nnod,1,2\nshake,3,4\n")
    with pytest.raises(UserError, match=r"'nod' is no number.*--columns"):
        read_table(path)
    assert read_table(path, ["y"]).rows.tolist() == [[2], [4]]

from pathlib import Path

import numpy as np
import pytest
from samples import write

from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.motion.bvh import write_bvh
from reprise.data.motion.classes import classes_in_names
from reprise.data.motion.clips import read_motion_clips
from reprise.data.motion.demo import GAITS, perform, stick_figure
from reprise.data.motion.motion_clip import ClipOptions

ROWS = perform(GAITS["walk"], 0.2, np.random.RandomState(0))


def read(names, **options):
    for name in names.split():
        write_bvh(Path(f"data/{name}.bvh"), stick_figure(), ROWS, 60)
    return read_motion_clips(Path("data"), 30, ReadOptions(), ClipOptions(**options))


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("walk1_subject1,walk2_subject5,run1_subject2", "walk,walk,run"),
        ("01_turn_left,02_turn_right", "turn_left,turn_right"),
        ("Walk,walk (2),Jump Over.003", "Walk,Walk,Jump Over"),
        ("day1_walk_a,day2_run_a", "walk_a,run_a"),
        ("S1_walk_take1,S2_jumps2", "walk,jumps"),
        ("walk1,walk2", "walk,walk"),
    ],
)
def test_the_class_in_a_name(names, classes):
    assert classes_in_names([Path(f"{name}.bvh") for name in names.split(",")]) == classes.split(",")


@pytest.mark.parametrize("folder", ["", "bvh/"])
def test_a_flat_folder_says_that_it_is_one_class_and_what_the_flag_gives(folder, capsys):
    names = " ".join(folder + name for name in ("run1", "run2", "walk1", "walk2"))
    assert len(set(read(names).strata)) == 1
    assert "--labels=filenames (which gives run, walk)" in capsys.readouterr().err
    assert read(names, labels="filenames").strata == ["run", "run", "walk", "walk"]


def test_names_keep_the_parts_and_may_follow_a_pattern():
    corpus = read("test/ann-run train/bob-walk", name_pattern=r"\w+-(.+)")
    assert (corpus.strata, corpus.parts) == (["run", "walk"], ["test", "train"])
    with pytest.raises(UserError, match=r"01_02\.bvh: its name has no word"):
        read("01_02", labels="filenames")


@pytest.mark.parametrize(
    "content",
    [
        "1.bvh,walk\n2.bvh,run\n",
        "\ufeffTakes\r\nClass;notes;File\r\nwalk;;1\r\n;;\r\nrun ;fast;2\r\n",
        "id\tpath\taction\n2\tC:\\mocap\\1.BVH\twalk\n1\tC:\\mocap\\2.BVH\trun\n",
    ],
)
def test_a_table_of_file_and_class(content):
    write("table.csv", content)
    assert read("1 2", labels="table.csv").strata == ["walk", "run"]


def test_a_table_beside_the_clips_is_found_with_its_parts_but_not_by_an_old_run():
    write("data/index.csv", "file,class,split\na,walk,train\nb,run,test\n")
    corpus = read("a b")
    assert (corpus.strata, corpus.parts) == (["walk", "run"], ["train", "test"])
    assert read("a b", plain=True).strata == ["motion"] * 2


def test_a_part_that_is_misspelt_gets_a_warning(capsys):
    write("table.csv", "file,class,split\na,walk,tset\n")
    assert read("a", labels="table.csv").parts == [None]
    assert "'tset' is none of train" in capsys.readouterr().err


def test_the_table_is_not_taken_for_one_of_the_number_tables():
    write("data/a.csv", "1,2\n" * 3)
    write("data/labels.csv", "a.csv,nod\n")
    assert read("", labels="labels.csv").strata == ["nod"]


def test_the_class_column_can_be_chosen():
    write("table.csv", "a.bvh,ann,walk\nb.bvh,bob,run\n")
    with pytest.raises(UserError, match="Choose one with --class_column"):
        read("a b", labels="table.csv")
    assert read("a b", labels="table.csv", class_column="3").strata == ["walk", "run"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.bvh,walk\n", "b.bvh: table.csv gives it no class"),
        ("a.bvh,walk\nb.bvh,run\nc.bvh,run\n", 'line 3: "c.bvh" is not in data'),
        ("a.bvh,walk\nb.bvh,run\nb.bvh,hop\n", r"b.bvh: table.csv gives it several classes \(hop, run\)"),
        ("x,y\n", "names none of the clips"),
    ],
)
def test_a_table_that_does_not_fit_the_clips_is_refused(content, message):
    write("table.csv", content)
    with pytest.raises(UserError, match=message):
        read("a b", labels="table.csv")

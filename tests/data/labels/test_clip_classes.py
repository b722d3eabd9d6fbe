from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from samples import write

from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.labels.options import LabelOptions
from reprise.data.motion.bvh import write_bvh
from reprise.data.motion.clips import read_motion_clips
from reprise.data.motion.demo import GAITS, perform, stick_figure

ROWS = perform(GAITS["walk"], 0.2, np.random.RandomState(0))


def read(names, class_column=None, **options):
    for name in names.split() if isinstance(names, str) else names:
        write_bvh(Path(f"data/{name}.bvh"), stick_figure(), ROWS, 60)
    flags = LabelOptions(label_column=class_column, **options)
    rows = read_motion_clips(Path("data"), 30, ReadOptions(), label_options=flags).rows
    return SimpleNamespace(classes=[row.label for row in rows], parts=[row.split for row in rows])


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("walk1_subject1,walk2_subject5,run1_subject2", "walk,walk,run"),
        ("01_turn_left,02_turn_right", "turn_left,turn_right"),
        ("Walk,walk (2),Jump Over.003", "walk,walk,Jump Over"),
        ("day1_walk_a,day2_run_a", "walk_a,run_a"),
        ("S1_walk_take1,S2_jumps2", "walk,jumps"),
        ("walk1,walk2", "walk,walk"),
    ],
)
def test_the_class_in_a_name(names, classes):
    assert sorted(read(names.split(","), labels="filenames").classes) == sorted(classes.split(","))


@pytest.mark.parametrize("folder", ["", "bvh/"])
def test_a_flat_folder_says_that_it_is_one_class_and_what_the_flag_gives(folder, capsys):
    names = " ".join(folder + name for name in ("run1", "run2", "walk1", "walk2"))
    assert len(set(read(names).classes)) == 1
    assert "--labels=filenames if the names hold the classes (run, walk)" in capsys.readouterr().err
    assert read(names, labels="filenames").classes == ["run", "run", "walk", "walk"]


def test_names_keep_the_parts_and_may_follow_a_pattern():
    corpus = read("test/ann-run train/bob-walk", name_pattern=r"\w+-(.+)")
    assert (corpus.classes, corpus.parts) == (["run", "walk"], ["test", "train"])
    with pytest.raises(UserError, match=r"01_02\.bvh: it has no class.*--name_pattern"):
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
    assert read("1 2", labels="table.csv").classes == ["walk", "run"]


def test_a_table_beside_the_clips_is_found_with_its_parts():
    write("data/index.csv", "file,class,split\na,walk,train\nb,run,test\n")
    corpus = read("a b")
    assert (corpus.classes, corpus.parts) == (["walk", "run"], ["train", "test"])


def test_a_part_that_is_misspelt_is_refused():
    write("table.csv", "file,class,split\na,walk,tset\n")
    with pytest.raises(UserError, match='line 2: the split "tset" is none of'):
        read("a", labels="table.csv")


def test_the_table_is_not_taken_for_one_of_the_number_tables():
    write("data/a.csv", "1,2\n" * 3)
    write("data/labels.csv", "a.csv,nod\n")
    assert read("", labels="labels.csv").classes == ["nod"]


def test_the_class_column_can_be_chosen():
    write("table.csv", "a.bvh,ann,walk\nb.bvh,bob,run\n")
    with pytest.raises(UserError, match="Choose the column with --class_column"):
        read("a b", labels="table.csv")
    assert read("a b", labels="table.csv", class_column="3").classes == ["walk", "run"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.bvh,walk\n", "b.bvh: it has no class"),
        ("a.bvh,walk\nb.bvh,run\nc.bvh,run\n", 'line 3: "c.bvh" is not in data'),
        ("a.bvh,walk\nb.bvh,run\nb.bvh,hop\n", r"line 2: the clip has several classes \('run', 'hop'\)"),
        ("x,y\n", "names no clip"),
    ],
)
def test_a_table_that_does_not_fit_the_clips_is_refused(content, message):
    write("table.csv", content)
    with pytest.raises(UserError, match=message):
        read("a b", labels="table.csv")

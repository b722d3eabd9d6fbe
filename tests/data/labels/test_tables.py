"""A table is used or refused, however it was saved. No file is decoded, so they are empty."""

import re
import shlex
from pathlib import Path

import openpyxl
import pytest
from PIL import Image
from samples import write

from reprise.core.errors import UserError
from reprise.data.files import with_suffix
from reprise.data.images.decoding import image_files
from reprise.data.images.labelled import IMAGES
from reprise.data.labels.listing import DataFolder, list_examples
from reprise.data.labels.options import LabelOptions
from reprise.data.text.lines import LINES
from reprise.data.video.clips import VIDEOS

ROWS = [
    ("001.png", "café", "train"),
    ("002.png", "thé", "test"),
    ("003.png", "thé", "train"),
    ("004.png", "café", "test"),
]
EXPECTED = [(label, split) for _, label, split in ROWS]


def files(names):
    for name in names:
        write(f"data/{name}", "")


def table(form, header="file,label,split\n"):
    return header + "".join(form.format(*row, id=number) + "\n" for number, row in enumerate(ROWS, 1))


def read(kind=IMAGES, **flags):
    folder = DataFolder.open(Path("data"), kind, LabelOptions(**flags))
    found = list_examples(folder, with_suffix(folder.files, kind.suffixes), kind)
    assert found.problems == []
    return [(row.label, row.split) for row in found.rows]


def read_as_advised(cause, kind=IMAGES):
    """With the first flag that the refusal names."""
    with pytest.raises(UserError, match=cause) as refusal:
        read(kind)
    name, value = re.search(r"--(\w+)=('[^']*'|[^\s,]*[^\s,.])", str(refusal.value)).groups()
    return read(kind, **{name: shlex.split(value)[0]})


@pytest.fixture
def batches():
    files(f"day{1 + index // 2}/{name}" for index, (name, *_) in enumerate(ROWS))


@pytest.mark.parametrize("kind", [IMAGES, LINES], ids=["classes", "texts"])
@pytest.mark.parametrize(
    "content",
    [
        table("{}\t{}\t{}", "file\tlabel\tsplit\r\n").encode("utf-16"),
        table("{},{},{}").encode("utf-32"),
        table("{},{},{},,"),
        table("{},{},{},", "file,label,split,\n"),
        table('{}, "{}", "{}"'),
        table("{id},{1},{2}"),
        table("{id}.0;{1};{2}", "Our pictures;;\n;;\nid;label;Partition\n"),
        table("{},{},{}", "file,label,use\n"),
        table("{},{},{}", ""),
    ],
    ids=range(9),
)
def test_a_table_as_people_save_it(content, kind, batches):
    write("data/labels.csv", content)
    assert read(kind) == EXPECTED


def test_another_encoding_is_named_and_not_guessed(batches):
    write("data/labels.csv", table("{},{},{}").encode("cp1252"))
    assert read_as_advised("line 2: it is not UTF-8") == EXPECTED


def test_a_stray_file_that_is_no_table_is_passed_over():
    files(["cat/1.png", "dog/2.png"])
    write("data/origin.txt", ("Photographié à Liège.\n" * 12 + "1.png is the best.").encode("cp1252"))
    assert read() == [("cat", ""), ("dog", "")]


def test_a_workbook_whose_sheets_are_the_parts(batches):
    book = openpyxl.Workbook()
    book.active.append(["About these pictures"])
    for part in ("train", "test"):
        sheet = book.create_sheet(part.title())
        for row in [
            ["Labels"],
            [],
            ["id", "label"],
            *([int(name[:3]), label] for name, label, at in ROWS if at == part),
        ]:
            sheet.append(row)
    book.save("data/labels.xlsx")
    assert read() == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("labels.xlsx", "PK", "cannot be read as a workbook"),
        ("labels.csv", "", "has no rows"),
        ("labels.csv", "file,label\n", "has no rows"),
        ("labels.ods", "PK", "Save it as .xlsx"),
        ("labels.csv", table("photo-{id},{1},{2}"), "names no image"),
        ("notes.csv", table("{},{id}0,{id}1", "file,width,height\n"), "unclear which column"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused_with_a_flag_that_passes_it_over(name, content, cause, batches):
    write(f"data/{name}", content)
    with pytest.raises(UserError, match=f"{cause}.*--labels=folders"):
        read()
    assert [label for label, _ in read(labels="folders")] == ["day1", "day1", "day2", "day2"]


@pytest.mark.parametrize(
    ("column", "values", "cause"),
    [
        ("split", ["train", "unseen", "train", "unseen"], 'line 3: the split "unseen" is none of'),
        ("fold", ["0", "1", "0", "1"], 'line 2: the split "0" is none of'),
    ],
)
def test_a_split_that_is_not_understood_is_refused_with_a_flag_that_works(column, values, cause, batches):
    write(
        "data/labels.csv",
        f"file,label,{column}\n" + "".join(f"{a},{b},{c}\n" for (a, b, _), c in zip(ROWS, values, strict=True)),
    )
    splits = [split for _, split in read_as_advised(cause)]
    assert splits[:2] == splits[2:]
    assert set(splits) == {"train", "test"}
    assert {split for _, split in read(split_column="none")} == {""}


@pytest.mark.parametrize(("column", "held_out"), [("is_valid", "validation"), ("is_test", "test")])
def test_a_column_of_true_and_false_is_a_split(column, held_out, batches):
    write("data/a.csv", f"path,label,{column}\n" + "".join(f"{a},{b},{c == 'test'}\n" for a, b, c in ROWS))
    assert [split for _, split in read()] == ["train", held_out] * 2


@pytest.mark.parametrize("flags", [{}, {"labels": "labels.csv"}])
def test_lists_of_names_give_the_parts(flags, batches):
    write("data/labels.csv", table("{},{}", ""))
    write("data/meta/train.txt", "day1/001\nday2/003\n")
    write("data/meta/test.txt", "002.png\n004.png\n")
    assert read(**flags) == EXPECTED


def test_a_table_beside_a_training_table_is_a_part_too(batches):
    write("data/train.csv", "001.png,café\n003.png,thé\n")
    write("data/unseen.csv", "002.png,thé\n004.png,café\n")
    assert read_as_advised("has unseen beside its training part") == EXPECTED


@pytest.mark.parametrize(("kind", "suffix"), [(IMAGES, "png"), (LINES, "png"), (VIDEOS, "mp4")])
def test_a_folder_beside_a_training_folder_is_a_part_too(kind, suffix):
    files(f"{part}/{name}/{name}.{suffix}" for part in ("train", "unseen") for name in ("north", "river", "stone"))
    assert [split for _, split in read_as_advised("has unseen beside", kind)] == ["train"] * 3 + ["test"] * 3


def test_parts_within_the_classes_hold_beside_other_files():
    files(["cat/loose.png", *(f"{name}/{part}/1.png" for name in ("cat", "dog") for part in ("test", "train"))])
    assert [split for _, split in read()] == ["", "test", "train", "test", "train"]
    files(["dog/unseen/1.png"])
    assert read_as_advised("has unseen beside")[-1] == ("dog", "test")


def test_a_models_own_predictions_change_nothing():
    files(["cat/1.png", "dog/2.png"])
    write("data/predictions.csv", "file,class,confidence\ncat/1.png,dog,0.6\ndog/2.png,dog,0.9\n")
    assert read() == [("cat", ""), ("dog", "")]


def test_videos_get_their_parts_from_their_names_or_a_table():
    files(["x_test.npy", "x_train.npy"])
    assert read(VIDEOS) == [("", "test"), ("", "train")]
    write("data/clips.csv", "video,subset\nx_test,val\nx_train,train\n")
    assert read(VIDEOS) == [("", "validation"), ("", "train")]


def test_a_table_of_labels_that_has_only_splits_needs_confirming(batches):
    write("data/labels.csv", table("{0},{2}", "file,split\n"))
    assert read_as_advised("no column of labels") == [
        (day, split) for day in ("day1", "day2") for split in ("train", "test")
    ]


def test_a_group_that_the_splits_divide_is_refused(batches):
    write("data/labels.csv", table("{},{},{},ann", "file,label,split,group\n"))
    assert read_as_advised('the group "ann" is in test here') == EXPECTED
    assert {split for _, split in read(split_column="none")} == {""}


def test_an_edited_list_with_no_splits_keeps_the_owners_test_folder():
    files(["train/cat/1.png", "train/dog/2.png", "test/cat/3.png"])
    write(
        "mine.csv", "file,label,split,digest\ntrain/cat/1.png,cat,,a\ntrain/dog/2.png,dog,,b\ntest/cat/3.png,cat,,c\n"
    )
    assert [split for _, split in read(labels="mine.csv")] == ["train", "train", "test"]


def test_a_comma_at_the_end_of_some_texts_needs_a_choice():
    files(name for name, *_ in ROWS)
    write("data/labels.csv", "001.png,one,\n002.png,two\n003.png,three\n004.png,four\n")
    assert read()[0] == ("one", "")
    assert read_as_advised("line 1: it ends in ','", LINES)[0] == ("one", "")
    assert read(LINES, label_format="plain")[0] == ("one,", "")


def test_classes_that_differ_in_case_are_one_unless_they_are_letters():
    files(["Cat/1.png", "cat/2.png", "cat/3.png", "A/4.png", "a/5.png"])
    assert sorted(label for label, _ in read()) == ["A", "a", "cat", "cat", "cat"]


def test_images_with_no_suffix_are_known_by_their_content():
    write("data/LICENSE", "All rights reserved")
    for name in ("scan", "scan.001"):
        Image.new("L", (2, 2)).save(f"data/{name}", "PNG")
    assert [path.name for path in image_files(sorted(Path("data").iterdir()))] == ["scan", "scan.001"]


def test_another_column_tells_files_of_one_name_apart():
    cases = [(f"case{number}", ("ill", "well")[number % 3 > 0]) for number in range(300)]
    files(f"{case}/scan.png" for case, _ in cases)
    write("data/labels.csv", "case,file,label\n" + "".join(f"{case},scan.png,{label}\n" for case, label in cases[::-1]))
    assert [label for label, _ in read()] == [label for _, label in cases]

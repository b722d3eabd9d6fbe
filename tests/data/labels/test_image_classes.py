"""How images get their parts and classes. No image is decoded, so the files are empty."""

from pathlib import Path

import pytest
from samples import write

from reprise.core.errors import UserError
from reprise.data.images.decoding import image_files
from reprise.data.images.labelled import IMAGES
from reprise.data.labels.listing import DataFolder, list_examples
from reprise.data.labels.options import LabelOptions


def label(images, tables=None, **options):
    for name, content in (dict.fromkeys(images, "") | (tables or {})).items():
        write(f"data/{name}", content)
    folder = DataFolder.open(Path("data"), IMAGES, LabelOptions(**options))
    return list_examples(folder, image_files(folder.files), IMAGES)


def assigned(images, tables=None, **options):
    found = label(images, tables, **options)
    assert found.problems == []
    return {row.file.relative_to("data").as_posix(): (row.split or None, row.label) for row in found.rows}


def pets(folder, part):
    """`folder` has {} for the class."""
    return {f"{folder.format(name)}/1.jpg": (part, name) for name in ("cat", "dog")}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/{}", "seg_test/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("train_set/{}", "Test Set/{}"),
        ("train/train/{}", "test/test/{}"),
        ("train/train/{}", "test/{}"),
        ("archive/pets/Training/images/{}", "archive/pets/Testing/images/{}"),
        ("petsTrain/{}/{{more}}", "petsTest/{}"),
        ("train2017/{}", "test1/{}"),
        ("training/train/{}", "training/test/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_parts_are_found_however_they_are_named_and_wrapped(train, test, capsys):
    expected = pets(train, "train") | pets(test, "test")
    assert assigned(expected) == expected
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "images",
    [
        ["train/1.jpg", "car/1.jpg"],
        ["steam_train/1.jpg", "test_tube/1.jpg", "car/1.jpg"],
        ["steam_train/old/1.jpg", "test_tube/glass/1.jpg", "car/red/1.jpg"],
        ["bullet_train/a/1.jpg", "freight_train/b/1.jpg"],
    ],
)
def test_a_class_may_sound_like_a_part(images):
    assert assigned(images) == {name: (None, name.partition("/")[0]) for name in images}


def test_the_vehicle_is_a_class_within_a_part():
    images = [f"{part}/{name}/1.jpg" for part in ("train", "test") for name in ("train", "car")]
    assert assigned(images) == {name: tuple(name.split("/")[:2]) for name in images}


@pytest.mark.parametrize("folder", ["test", "test/test", "test1", "test/unknown", "seg_pred/seg_pred", "unlabeled"])
def test_a_folder_without_classes_is_left_for_prediction(folder, log):
    expected = pets("train/{}", "train")
    assert assigned([*expected, f"{folder}/1.jpg", f"{folder}/2.jpg"]) == expected
    assert f"2 in data/{folder}" in log.text


def test_a_test_folder_beside_the_classes_is_one_only_on_request():
    images = [*pets("{}", None), "test/1.jpg"]
    assert assigned(images) == pets("{}", None)
    assert assigned(images, labels="folders")["test/1.jpg"] == (None, "test")


def test_a_stray_image_in_a_labelled_part_stays_a_problem():
    images = [*pets("train/{}", "train"), *pets("test/{}", "test"), "train/stray.jpg", "test/stray.jpg"]
    assert label(images).problems == ["data/test/stray.jpg: it has no class.", "data/train/stray.jpg: it has no class."]


def test_the_same_folders_in_every_class_get_a_warning(log):
    assigned([*pets("monday/{}", None), *pets("tuesday/{}", None)])
    assert "each has the folders cat, dog" in log.text


FLAT = {"images/0.jpg": (None, "cat"), "images/1.jpg": (None, "dog"), "images/2.jpg": (None, "cat")}


@pytest.mark.parametrize(
    "table",
    [
        "image,label\n0.jpg,cat\n1.jpg,dog\n2.jpg,cat\n",
        "cat;images\\0.JPG\r\ndog;images\\1.JPG\r\ncat;images\\2.JPG\r\n",
        "id,breed\n0,cat\n1,dog\n2,cat\n",
        ",image_id,kind\n0,2,cat\n1,0,cat\n2,1,dog\n",
        "file\twidth\tclass_id\tclass_name\n0.jpg\t9\t0\tcat\n1.jpg\t9\t1\tdog\n2.jpg\t9\t0\tcat\n",
        "filename, cat, dog, Unlabeled\n0.jpg, 1, 0, 0\n1.jpg, 0, 1, 0\n2.jpg, 1, 0, 0\n",
        "image,cat,dog\n0,1.0,0.0\n1,0.0,1.0\n2,1.0,0.0\n",
        "file,note,cat,dog\n,(text),,\n0.jpg,x,TRUE,\n1.jpg,y,,1e+00\n2.jpg,z,1,0\n",
        "/old/images/0.jpg cat\n/old/images/1.jpg dog\n/old/images/2.jpg cat\n",
    ],
)
def test_a_table_beside_a_flat_folder(table):
    assert assigned(FLAT, {"labels.csv": table, "README.txt": "0.jpg, a cat"}) == FLAT


def test_numbered_classes_are_not_taken_for_numbered_images():
    found = assigned(FLAT, {"labels.csv": "target,id\n1.0,0\n0,1\n1,2\n"})
    assert [name for _, name in found.values()] == ["1", "0", "1"]


def test_a_list_of_numbered_classes_is_no_table_of_images():
    expected = {f"{number}.jpg": (None, str(number % 2)) for number in range(4)}
    assert assigned(expected, {"labels.csv": "0,0\n1,1\n2,0\n3,1\n", "classes.csv": "0,cat\n1,dog\n"}) == expected


def test_flags_choose_the_columns():
    table = {"labels.csv": "mask,photo,kind,coat\n2.jpg,0.jpg,cat,a\n0.jpg,1.jpg,dog,b\n1.jpg,2.jpg,cat,b\n"}
    with pytest.raises(UserError, match=r"unclear which column.*--class_column.*3 \('kind'\)"):
        label(FLAT, table)
    assert assigned(FLAT, table, image_column="photo", label_column="3") == FLAT


def test_a_mistake_in_a_one_hot_table_is_named():
    table = "file,cat,dog\n0.jpg,1,0\n1.jpg,0,1\n2.jpg,1,0\n3.jpg,#REF!,0\n"
    with pytest.raises(UserError, match="line 5: it has '#REF!' where others have 0 or 1"):
        label([*FLAT, "images/3.jpg"], {"labels.csv": table})


def test_roboflow():
    expected = {}
    tables = {}
    for folder, part in {"train": "train", "valid": "validation", "test": "test"}.items():
        expected |= {f"{folder}/a.jpg": (part, "cat"), f"{folder}/b.jpg": (part, "dog")}
        tables[f"{folder}/_classes.csv"] = "filename, cat, dog\na.jpg, 1, 0\nb.jpg, 0, 1\n"
    assert assigned(expected, tables) == expected


@pytest.mark.parametrize(
    "tables",
    [
        {},
        {"sample_submission.csv": "id,label\n1,dog\n2,cat\n"},
        {"test.csv": "id,width\n1,30\n2,40\n"},
        {"test.csv": "id,label\n1,cat\n2,cat\n"},
    ],
)
def test_kaggles_test_images_get_no_made_up_classes(tables):
    expected = {"train_images/1.jpg": ("train", "cat"), "train_images/2.jpg": ("train", "dog")}
    images = [*expected, "test_images/1.jpg", "test_images/2.jpg"]
    assert assigned(images, tables | {"trainLabels.csv": "id,label\n1,cat\n2,dog\n"}) == expected


def test_a_submission_tells_test_images_in_the_same_folder():
    tables = {"labels.csv": "0.jpg,cat\n1.jpg,dog\n2.jpg,cat\n", "sample_submission.csv": "3.jpg,cat\n"}
    assert assigned([*FLAT, "images/3.jpg"], tables) == FLAT


def test_a_missing_training_image_is_not_replaced_by_a_test_image_of_its_name():
    labelling = label(["train/1.jpg", "train/2.jpg", "test/3.jpg"], {"train.csv": "1.jpg,a\n2.jpg,b\n3.jpg,a\n"})
    assert labelling.problems == ['data/train.csv, line 3: "3.jpg" is only among the test files (data/test/3.jpg).']


def test_parts_come_from_a_column_or_from_the_tables_names():
    tables = {"all.csv": "file,split,y\n0.jpg,train,cat\n1.jpg,train,dog\n2.jpg,,cat\n", "val.csv": "2.jpg,cat\n"}
    assert [part for part, _ in assigned(FLAT, tables).values()] == ["train", "train", "validation"]


@pytest.mark.parametrize(
    "rows",
    [
        "filename,cat,dog\n0.jpg,1,0\n1.jpg,0,1\n2.jpg,1,1",
        "0.jpg,cat\n1.jpg,dog\n2.jpg,cat\n2.jpg,dog",
        *(f"0.jpg,cat\n1.jpg,dog\n2.jpg,{both}" for both in ("cat dog", "cat|dog", '"cat, dog"', "cat,dog")),
        "0.jpg,['cat']\n1.jpg,['dog']\n2.jpg,\"['cat', 'dog']\"",
    ],
)
def test_several_classes_on_one_image_are_refused(rows):
    labelling = label(FLAT, {"labels.csv": rows})
    (problem,) = labelling.problems
    assert "several classes ('cat', 'dog')" in problem
    assert [row.label for row in labelling.rows] == ["cat", "dog"]


@pytest.mark.parametrize(
    ("names", "problems"),
    [
        (
            [
                "clear wood",
                "clear wood road",
                "clear wood river",
                "clear wood river road",
                "haze wood",
                "haze wood road",
            ],
            6,
        ),
        (["hot dog", "dog", "red fox", "grey fox", "tench, Tinca tinca"], 0),
        ([f"{rank} of {suit}" for rank in ("ace", "two", "ten") for suit in ("clubs", "hearts", "spades")], 0),
    ],
)
def test_tags_are_told_from_names_of_several_words(names, problems):
    table = "".join(f'{number}.jpg,"{name}"\n' for number, name in enumerate(names))
    assert len(label([f"{number}.jpg" for number in range(len(names))], {"labels.csv": table}).problems) == problems


def test_a_table_whose_classes_are_not_the_folders_is_used():
    images = ["part_1/0.jpg", "part_1/1.jpg", "part_2/2.jpg"]
    table = {"metadata.csv": "image_id,dx,age\n0,cat,3\n1,dog,4\n2,cat,5\n"}
    assert [name for _, name in assigned(images, table).values()] == ["cat", "dog", "cat"]
    assert [name for _, name in assigned(images, labels="folders").values()] == ["part_1", "part_1", "part_2"]


def test_a_table_that_contradicts_the_folders_needs_a_choice():
    images = ["cat/0.jpg", "cat/1.jpg", "dog/2.jpg"]
    with pytest.raises(UserError, match=r"line 2: .* disagree.*--labels=folders or --labels=checked\.csv"):
        label(images, {"checked.csv": "0.jpg,cat\n1.jpg,dog\n2.jpg,dog\n"})
    assert [name for _, name in assigned(images, labels="checked.csv").values()] == ["cat", "dog", "dog"]
    assert [name for _, name in assigned(images, labels="folders").values()] == ["cat", "cat", "dog"]


def test_a_table_may_number_the_folders_and_label_the_test_images():
    expected = pets("Train/{}", "train") | {"Test/1.jpg": ("test", "dog"), "Test/2.jpg": ("test", "cat")}
    tables = {
        "Train.csv": "Width,ClassId,Path\n9,0,Train/cat/1.jpg\n9,1,Train/dog/1.jpg\n",
        "Test.csv": "Width,ClassId,Path\n9,1,Test/1.jpg\n9,0,Test/2.jpg\n",
    }
    assert assigned(expected, tables) == expected


@pytest.mark.parametrize("form", ["{}.12", "{}_3", "{}7", "{} (2)", "{}-01 (2)", "12_{}"])
def test_classes_in_file_names(form):
    expected = {f"train/train/{form.format(name)}.jpg": ("train", name) for name in ("cat", "great_dane")}
    assert assigned([*expected, "test1/1.jpg"], labels="filenames") == expected


def test_a_pattern_picks_the_class_from_two_numbers():
    images = ["3_17.png", "4_18.png"]
    with pytest.raises(UserError, match="--name_pattern") as refusal:
        label(images, labels="filenames")
    assert "--labels=filenames" not in str(refusal.value)
    assert [name for _, name in assigned(images, name_pattern=r"(\d)_\d+").values()] == ["3", "4"]


def test_images_without_classes_are_refused_with_the_flag_that_reads_their_names():
    images = [f"train/{name}.{number}.jpg" for name in ("cat", "dog") for number in range(2)]
    with pytest.raises(UserError, match=r"--labels=filenames if the names hold the classes \(cat, dog\)"):
        label([*images, "test1/1.jpg"])

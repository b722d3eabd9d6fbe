import json
import os
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
from samples import TINY, splits_of, tiny, write, write_motions

from reprise.configs.motion_rnn import MotionConfig
from reprise.core.errors import UserError
from reprise.data.motion.bvh import read_bvh
from reprise.data.stream import training_batches
from reprise.tasks.motion_rnn import MAX_PREVIEW_CLASSES, MotionGeneration
from reprise.tasks.motion_sequence import parse_sequence

BRIEFLY = ["--run_dir=run", "--epochs=1", "--steps_per_epoch=2"]


@pytest.fixture(autouse=True)
def float32_afterwards():
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("output", ["mine.gif", "mine.bvh"])
def test_neither_output_replaces_the_input_and_nothing_is_written(output, trained, cli):
    trained("motion_rnn")
    content = write("mine.bvh", Path("data/walk/0.bvh").read_bytes()).read_bytes()
    flags = ["--run_dir=run", "--mode=predict", "--motion=walk", "--input=mine.bvh", f"--output={output}"]
    assert "would replace" in cli(*flags, status=2).err
    assert Path("mine.bvh").read_bytes() == content
    assert not Path("mine.gif").exists()


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_half_precision_generates_much_as_float32_does(precision, trained):
    trained("motion_rnn")
    expected = keras.saving.load_model("run/best.keras").generate("walk", 5)
    keras.config.set_dtype_policy(precision)
    model = keras.saving.load_model("run/best.keras")
    assert model.lstms[0].compute_dtype == precision.removeprefix("mixed_")
    np.testing.assert_allclose(model.generate("walk", 5), expected, atol=1)  # degrees and centimetres


def test_half_precision_trains_on_a_class_whose_name_is_not_utf_8(cli):
    flags = tiny("motion_rnn")
    name = os.fsdecode(b"caf\xe9")
    Path("data/walk").rename(f"data/{name}")
    assert "caf\\xe9" in cli(*flags, "--dry_run").out
    cli(*flags, *BRIEFLY, "--precision=mixed_bfloat16")
    assert np.isfinite(json.loads(Path("run/metrics.jsonl").read_text())["val_loss"])
    cli("--run_dir=run", "--mode=predict", f"--motion={name}", "--frames=2", "--output=take.bvh")
    assert "Frames: 2" in Path("take.bvh").read_text()


def test_a_class_without_training_clips_is_named_with_its_file(cli):
    for name in ("train/nod/1", "train/nod/2", "val/nod/3", "val/wave/4"):
        write(f"data/{name}.csv", f"{name[-1]},2\n" * 9)
    error = cli("--task=motion_rnn", "--data_dir=data", *TINY["motion_rnn"].split(), *BRIEFLY, status=2).err
    assert "4.csv: its class 'wave' has no training clips" in error


def test_a_preview_of_many_classes_draws_a_few(monkeypatch):
    for number in range(40):
        write(f"data/{number}.csv", f"{number},1\n" * 5)
    task = MotionGeneration(MotionConfig(data_dir="data", rnn_size=2, num_layers=1))
    corpus = task.read()
    model = task.model_class(**task.model_arguments(corpus, splits_of(task, corpus)))
    drawn = []

    def draw(takes, titles, columns):
        drawn.extend(titles)
        return np.zeros((1, 1), np.uint8)

    monkeypatch.setattr("reprise.tasks.motion_rnn.draw_channels", draw)
    task.preview(model, [], Path("preview"), mock.Mock())
    assert drawn == [str(number) for number in range(MAX_PREVIEW_CLASSES)]


def test_the_summary_shows_files_of_each_class():
    tiny("motion_rnn")
    task = MotionGeneration(MotionConfig(data_dir="data"))
    summary = task.summarize(splits_of(task))
    assert summary.ranges["frames a second in the files"] == (20, 20)
    assert summary.ranges["seconds a clip"] == (1.1, 1.1)
    assert [Path(name).parent.name for name, _ in summary.examples] == ["run", "walk", "run", "walk", "run"]
    assert all(Path(name).parent.name == label for name, label in summary.examples)


def test_the_summary_of_a_table_shows_its_first_numbers():
    write("data/nod.csv", "time;x;y\n" + "".join(f"{time};{time},5;-2\n" for time in range(99)))
    task = MotionGeneration(MotionConfig(data_dir="data"))
    summary = task.summarize(splits_of(task))
    assert summary.ranges["values"] == (-2, 98.5)
    assert [label for _, label in summary.examples] == ["nod; first frame: 0.5, -2"]


@pytest.mark.parametrize(("mirror", "mirrored"), [("by_class", ["walk"]), ("none", [])], ids=lambda value: value[:8])
def test_a_class_with_a_handedness_is_not_mirrored_and_others_are(mirror, mirrored, monkeypatch):
    write_motions("data")
    Path("data/run").rename("data/turn_left")
    for path in Path("data").rglob("*.bvh"):  # every clip turns the same way
        lines = path.read_text().splitlines()
        rows = read_bvh(path).rows
        rows[:, 3] = 5 * np.arange(len(rows))
        np.savetxt(path, rows, header="\n".join(lines[: -len(rows)]), comments="")
    monkeypatch.setattr("reprise.data.motion.windows.FADE_PROBABILITY", 0)
    task = MotionGeneration(MotionConfig(data_dir="data", rnn_size=2, num_layers=1, mirror=mirror))
    corpus = task.read()
    model = task.model_class(**task.model_arguments(corpus, splits_of(task, corpus)))
    task.adapt(model, corpus.items)
    batch = training_batches(task.examples(model, corpus.items, training=True), 32, 0)(0)
    turned_back = batch["label"][batch["frames"][:, 0, 2] < 0]
    assert sorted({model.class_names[label] for label in turned_back}) == mirrored
    without_mean_turn = np.abs(model.class_means.numpy()[:, 2]) < 1e-6
    assert without_mean_turn.tolist() == [name in mirrored for name in model.class_names]


@pytest.mark.parametrize(
    ("text", "frames", "stages"),
    [
        ("walk:0.7,run:0.3", None, [({"walk": 0.7, "run": 0.3}, 300)]),
        ("walk@90,run", None, [({"walk": 1}, 90), ({"run": 1}, 210)]),
        ("walk@900, run @ 60", None, [({"walk": 1}, 900), ({"run": 1}, 60)]),
        ("walk:1,run:3@9,walk@5", 20, [({"walk": 1, "run": 3}, 9), ({"walk": 1}, 11)]),
        ("walk@2s,run@1.5s,walk@.01 s", None, [({"walk": 1}, 40), ({"run": 1}, 30), ({"walk": 1}, 1)]),
        ("hop@2", None, [({"hop@2": 1}, 300)]),
        ("hop@2@10,hop@2", 30, [({"hop@2": 1}, 10), ({"hop@2": 1}, 20)]),
    ],
)
def test_the_stages_of_a_motion(text, frames, stages):
    assert parse_sequence(text, ["walk", "run", "hop@2"], 20, frames or 300, frames is not None) == stages


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("walk@300,run", "Give --frames=301 or more"),
        ("walk@3m,run", "must be a number of frames or seconds"),
        ("walk@0.0s,run", "must be a number of frames or seconds"),
        ("walk@0,run", "must be a number of frames"),
        ("walk@1000001", "over the limit"),
    ],
)
def test_a_sequence_that_cannot_be_made_says_why(text, message):
    with pytest.raises(UserError, match=message):
        parse_sequence(text, ["walk", "run"], 20, 300, frames_given=False)


def test_a_written_sequence_walks_and_then_runs(trained, cli):
    trained("motion_rnn")
    flags = ["--run_dir=run", "--mode=predict", "--temperature=0", "--nopin_feet"]
    cli(*flags, "--motion=walk@15,run@25", "--output=take.bvh")
    take = read_bvh(Path("take.bvh")).rows
    walk = keras.saving.load_model("run/best.keras").generate("walk", 40, temperature=0, pin_feet=False)
    np.testing.assert_allclose(take[:15], walk[:15], atol=1e-3)
    assert np.linalg.norm(take[-1, :3] - take[-2, :3]) > np.linalg.norm(walk[-1, :3] - walk[-2, :3])


def test_a_written_take_has_pinned_feet_unless_a_flag_says_not(trained, cli):
    trained("motion_rnn")
    model = keras.saving.load_model("run/best.keras")
    for flags, pin_feet in (([], True), (["--nopin_feet"], False)):
        cli("--run_dir=run", "--mode=predict", "--motion=walk", "--frames=20", "--output=take.bvh", *flags)
        np.testing.assert_allclose(
            read_bvh(Path("take.bvh")).rows, model.generate("walk", 20, pin_feet=pin_feet), atol=1e-3
        )
    assert np.abs(model.generate("walk", 20) - model.generate("walk", 20, pin_feet=False)).max() > 0.1

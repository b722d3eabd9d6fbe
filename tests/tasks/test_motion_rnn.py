import json
import os
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
from samples import TINY, tiny, write

from reprise.configs.motion_rnn import MotionConfig
from reprise.tasks.motion_rnn import MAX_PREVIEW_CLASSES, MotionGeneration

BRIEFLY = ["--run_dir=run", "--epochs=1", "--steps_per_epoch=2"]


@pytest.fixture(autouse=True)
def float32_afterwards():
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("output", ["mine.gif", "mine.bvh"])
def test_neither_output_replaces_the_input_and_nothing_is_written(output, stored, cli):
    stored("motion_rnn")
    content = write("mine.bvh", Path("data/walk/0.bvh").read_bytes()).read_bytes()
    flags = ["--run_dir=run", "--mode=predict", "--motion=walk", "--input=mine.bvh", f"--output={output}"]
    assert "would replace" in cli(*flags, status=2).err
    assert Path("mine.bvh").read_bytes() == content
    assert not Path("mine.gif").exists()


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_half_precision_generates_much_as_float32_does(precision, stored):
    stored("motion_rnn")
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
    model = task.model_class(**task.model_arguments(corpus, task.split(corpus)))
    drawn = []

    def draw(takes, titles, columns):
        drawn.extend(titles)
        return np.zeros((1, 1), np.uint8)

    monkeypatch.setattr("reprise.tasks.motion_rnn.draw_channels", draw)
    task.preview(model, [], Path("preview"), mock.Mock())
    assert drawn == [str(number) for number in range(MAX_PREVIEW_CLASSES)]


def test_the_summary_counts_classes_and_shows_files_of_each():
    tiny("motion_rnn")
    task = MotionGeneration(MotionConfig(data_dir="data"))
    summary = task.summarize(task.split(task.read()))
    assert summary.class_counts == {name: {"run": 1, "walk": 1} for name in ("train", "validation", "test")}
    assert summary.ranges["frames a second in the files"] == (20, 20)
    assert summary.ranges["seconds a clip"] == (1.1, 1.1)
    assert [Path(name).parent.name for name, _ in summary.examples] == ["run", "walk", "run", "walk", "run"]
    assert all(Path(name).parent.name == label for name, label in summary.examples)


def test_the_summary_of_a_table_shows_its_first_numbers():
    write("data/nod.csv", "time;x;y\n" + "".join(f"{time};{time},5;-2\n" for time in range(99)))
    task = MotionGeneration(MotionConfig(data_dir="data"))
    summary = task.summarize(task.split(task.read()))
    assert summary.ranges["values"] == (-2, 98.5)
    assert [label for _, label in summary.examples] == ["nod; first frame: 0.5, -2"]

"""What each task reports and predicts."""

import csv
import json
from pathlib import Path

import bvhio
import keras
import numpy as np
import pytest
from PIL import Image
from samples import TINY, tiny, write

from reprise.data.motion.number_tables import read_table
from reprise.data.text.demo import render


def test_ocr_counts_edits_over_characters_and_unknown_characters_as_errors(trained, cli):
    trained("ocr_ctc")
    for name, (shown, text) in enumerate([("017", "017"), ("71x", "71é0"), ("x0", "x0")]):
        write(f"other/{name}.png", render(shown))
        write(f"other/{name}.gt.txt", text)
    report = json.loads(cli("--run_dir=run", "--mode=eval", "--data_dir=other", "--beam_width=4").out)
    assert [report[name] for name in ("cer", "wer", "line_accuracy", "unknown_characters")] == [
        2 / 9,
        1 / 3,
        2 / 3,
        "é",
    ]
    assert "1  'é' -> 'x'" in Path("run/samples/other-data-all-errors.txt").read_text()
    write("other/blank.png", np.full((20, 3), 255, np.uint8))
    cli("--run_dir=run", "--mode=predict", "--input=other", "--output=out.csv")
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["text"] for row in rows[:3]] == ["017", "71x", "x0"]
    assert all(0 < float(row["confidence"]) <= 1 for row in rows)
    assert keras.saving.load_model("run/best.keras").read([render("x17")])[0][0] == "x17"


def test_motion_is_written_for_animators_and_continues_a_clip(trained, cli):
    trained("motion_rnn")
    predict = ["--run_dir=run", "--mode=predict", "--frames=20"]
    cli(*predict, "--motion=walk", "--input=data/walk/0.bvh", "--output=on.bvh")
    before, after = (bvhio.readAsBvh(path) for path in ("data/walk/0.bvh", "on.bvh"))
    assert (after.FrameCount, round(1 / after.FrameTime), Image.open("on.gif").n_frames) == (20, 15, 20)
    assert np.linalg.norm(after.Root.Keyframes[0].Position - before.Root.Keyframes[-1].Position) < 25
    assert "The model knows: run, walk" in cli(*predict, "--motion=walk:1,fly:1", status=2).err
    model = keras.saving.load_model("run/best.keras")
    takes = (model.generate(motion, 30, 0) for motion in ("walk", {"walk": 0.7, "run": 0.3}, "run"))
    walk, blend, run = (np.linalg.norm(np.diff(take[:, :3], axis=0), axis=1).mean() for take in takes)
    assert walk < blend < run


def test_number_tables_train_and_give_a_table(cli):
    time = np.arange(200) / 3
    for name, size in (("small", 1), ("large", 100)):
        write(
            f"data/{name}.csv",
            "x;y;still\n" + "".join(f"{size * np.sin(t):.4f};{np.cos(t):.4f};5\n" for t in time).replace(".", ","),
        )
    cli(
        "--task=motion_rnn",
        "--data_dir=data",
        *TINY["motion_rnn"].split(),
        "--run_dir=run",
        "--epochs=2",
        "--learning_rate=0.02",
        "--loss=squared_error",
    )
    report = json.loads(cli("--run_dir=run", "--mode=eval").out)
    assert report["error_2frames"] < 0.7 * report["zero_velocity_2frames"]
    table = read_table(Path(cli("--run_dir=run", "--mode=predict", "--motion=large", "--frames=9").out.strip()))
    assert (table.header, table.rows[:, 2].tolist()) == (["x", "y", "still"], [5] * 9)


def test_video_metrics_match_their_definitions(trained, cli):
    trained("video_pixel")
    np.save("two.npy", clips := np.load("data/clips.npy")[:2])
    model = keras.saving.load_model("run/best.keras")
    model = type(model).from_config(model.get_config() | {"pixel_output": "softmax"})
    model.save("run/best.keras")
    report = json.loads(cli("--run_dir=run", "--mode=eval", "--data_dir=two.npy").out)
    true = clips[:, 10:] / 255
    chances = keras.ops.softmax(model(clips)[:, 9:]).numpy().astype(float)

    def nats(guess):
        return -(true * np.log(guess + 1e-12) + (1 - true) * np.log(1 - guess + 1e-12)).sum(axis=(2, 3)).mean()

    expected = {
        "nats_per_frame": nats(chances @ np.linspace(0, 1, 256)),
        "nats_floor": nats(true),
        "bits_per_pixel": -np.log2(np.take_along_axis(chances, clips[:, 10:, ..., None], -1)).mean(),
        "mse": np.square(model.sample(clips[:, :10]) / 255 - true).mean(),
        "last_frame_mse": np.square(clips[:, 9:10] / 255 - true).mean(),
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_overfitting_reproduces_the_batch(cli):
    cli(
        *tiny("video_pixel"),
        "--run_dir=run",
        "--overfitting",
        "--epochs=1",
        "--steps_per_epoch=500",
        "--learning_rate=0.03",
    )
    report = json.loads(cli("--run_dir=run", "--mode=eval").out)
    assert report["mse"] < 0.1 * report["last_frame_mse"]
    assert Image.open("run/samples/epoch-001.gif").n_frames == 3

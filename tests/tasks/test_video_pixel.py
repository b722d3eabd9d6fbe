import json
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image
from samples import TINY, splits_of, write

from reprise.configs.video_pixel import VideoConfig
from reprise.core.errors import UserError
from reprise.data.stream import training_batches
from reprise.data.video.encoding import write_clips
from reprise.models.layers.value_scale import ValueScale
from reprise.models.video_pixel_network import VideoPixelNetwork
from reprise.tasks.video_pixel import VideoPrediction

PREDICT = ["--run_dir=run", "--mode=predict", "--frames=1"]


def test_predict_works_in_batches_and_gives_what_each_clip_gives_alone(trained, cli, monkeypatch):
    trained("video_pixel")
    clips = np.load("data/clips.npy")
    np.save("short.npy", clips[0, :3])
    batches = []
    sample_each = VideoPixelNetwork.sample_each

    def recording(model, batch, *arguments):
        batches.append(batch.shape[:2])
        return sample_each(model, batch, *arguments)

    monkeypatch.setattr(VideoPixelNetwork, "sample_each", recording)
    cli(
        *PREDICT, "--input=short.npy", "--input=data/clips.npy", "--batch_size=4", "--temperature=1", "--output=out.npy"
    )
    assert batches == [(4, 3), (4, 10), (4, 10)]
    model = keras.saving.load_model("run/best.keras")
    alone = [model.sample(clip[None], 1, temperature=1)[0] for clip in (clips[0, :3], *clips[:, -10:])]
    assert np.mean(np.load("out.npy") == alone) > 0.99  # rounding may tip a pixel between two likely values


def test_predict_refuses_a_bad_later_input_or_output_before_it_samples(trained, cli, monkeypatch):
    trained("video_pixel")
    monkeypatch.delattr(VideoPixelNetwork, "sample_each")
    write("cut.gif", b"GIF89a")
    assert "cut.gif" in cli(*PREDICT, "--input=data/clips.npy", "--input=cut.gif", status=2).err
    content = Path("data/clips.npy").read_bytes()
    assert "would replace" in cli(*PREDICT, "--input=data", "--output=data/clips.npy", status=2).err
    assert Path("data/clips.npy").read_bytes() == content


def test_the_summary_shows_how_an_array_was_read():
    np.save("a.npy", np.random.RandomState(0).randint(10, 200, (9, 5, 20, 30), np.uint8))
    task = VideoPrediction(VideoConfig(data_dir="a.npy", frame_size=(20, 30), array_order="time_first"))
    summary = task.summarize(splits_of(task))
    assert list(summary.ranges.values()) == [(9, 9), (20, 20), (30, 30), (10, 199)]
    assert sorted(name for name, _ in summary.examples) == [f"a.npy, clip {number}" for number in range(1, 6)]
    assert summary.examples[0][1] == "9 frames of 20x30, in train"


def test_rain_in_colour_goes_through_every_mode_in_its_own_units(cli):
    rain = 40 * np.random.RandomState(0).rand(3, 4, 6, 8, 3).astype(np.float32) ** 8
    rain[:, :, 0, 0] = -9999
    for part, clip in zip(("train", "val", "test"), rain, strict=True):
        Path(f"data/{part}").mkdir(parents=True)
        tifffile.imwrite(f"data/{part}/a.tif", clip, photometric="rgb")
    flags = [*TINY["video_pixel"].split(), "--frame_size=6x8", "--color", "--missing_value=-9999", "--batch_size=1"]
    log = cli("--task=video_pixel", "--data_dir=data", "--run_dir=run", "--max_steps=1", *flags, "--motion_range=0").err
    assert "12 pixels (2.08%) have no data" in log
    assert Image.open("run/samples/epoch-001.png").mode == "RGB"
    rain[:, :, 0, 0] = np.nan
    model = keras.saving.load_model("run/best.keras")
    assert vars(model.value_scale) == {"low": 0, "high": 2 * np.nanmax(rain[0]), "log": True}

    cli(*PREDICT, "--input=data/test/a.tif", "--samples=2", "--output=out.tif")
    export = VideoPrediction(VideoConfig()).export(model)
    serve = tf.function(export.function, input_signature=[tf.TensorSpec(one.shape, one.dtype) for one in export.inputs])
    draws = [serve(rain[2:], 1, 1.0, seed)["frames"][0] for seed in (0, 2**32)]
    np.testing.assert_allclose(tifffile.imread("out.tif"), np.mean(draws, axis=0), rtol=1e-5)
    np.testing.assert_allclose(tifffile.imread("out-spread.tif"), np.std(draws, axis=0, ddof=1), atol=1e-4)
    np.testing.assert_array_equal(np.isnan(draws[0]), np.isnan(rain[2, :1]))

    report = json.loads(cli("--run_dir=run", "--mode=eval").out)
    assert report["last_frame_mse"] == pytest.approx(np.nanmean(np.square(rain[2, 2] - rain[2, 1])))
    assert report["mean_frame"]["mse"] == pytest.approx(np.nanmean(np.square(rain[2, 2] - rain[0].mean(axis=0))))
    assert report["no_data_share"] == pytest.approx(1 / 48)


def test_errors_by_lead_time_stand_beside_the_baselines_and_the_mean_of_samples(trained, cli):
    trained("video_pixel")
    report = json.loads(cli("--run_dir=run", "--data_dir=data", "--mode=eval", "--samples=3").out)
    task = VideoPrediction(VideoConfig(data_dir="data", frame_size=12))
    splits = splits_of(task)
    (clip,) = (clip.frames / 255 for clip in splits["test"])
    mean_frame = np.mean([clip.frames for clip in splits["train"]], axis=(0, 1)) / 255
    curves = report["by_lead_time"]
    for name, forecast in {"last_frame_mse": clip[9], "mean_frame_mse": mean_frame}.items():
        np.testing.assert_allclose(curves[name], np.square(clip[10:] - forecast).mean(axis=(1, 2)), rtol=1e-5)
    assert np.mean(curves["mse"]) == pytest.approx(report["mse"])
    assert np.mean(curves["ensemble_mse"]) == pytest.approx(report["ensemble_mse"])
    assert min(curves["ensemble_variance"]) > 0
    assert Image.open("run/samples/test-lead-times.png").width > 500


def task_and_model(**settings):
    task = VideoPrediction(VideoConfig(data_dir="data", frame_size=6, val_fraction=0, test_fraction=0, **settings))
    corpus = task.read()
    splits = splits_of(task, corpus)
    arguments = task.model_arguments(corpus, splits)
    scale = ValueScale(*arguments["value_range"]) if "value_range" in arguments else None
    return task, SimpleNamespace(value_scale=scale, free_steps=3), splits


def save(**arrays):
    for name, array in arrays.items():
        Path("data", name).mkdir(parents=True)
        np.save(f"data/{name}/a.npy", array)


RAMP = np.tile(np.arange(0, 256, 51, dtype=np.uint8), (8, 6, 1))


@pytest.mark.parametrize("mirror", [False, True])
def test_clips_are_mirrored_only_when_asked(mirror):
    save(a=RAMP)
    task, model, splits = task_and_model(mirror=mirror)
    batch = training_batches(task.examples(model, splits["train"], training=True), 16, seed=0)(0)
    assert set(batch["clip"][:, 0, 0, 0]) == ({0, 255} if mirror else {0})
    assert ("mirrored" in task.describe(model, splits)) == mirror


def test_the_scale_comes_from_the_training_part_and_what_lies_beyond_it_is_reported(capsys):
    save(train=RAMP * 2.0, test=RAMP * 4.0)
    task, model, splits = task_and_model()
    assert "0 to 561, on a linear scale" in task.describe(model, splits)
    assert "144 values lie outside" in capsys.readouterr().err
    assert task_and_model(value_range="-5,2000")[1].value_scale == ValueScale(-5, 2000)


def test_floats_beside_8_bit_clips_are_taken_as_pictures_or_refused():
    save(a=RAMP, b=RAMP / 255)
    task, model, splits = task_and_model()
    example = task.examples(model, splits["train"], False).load(1, None)
    np.testing.assert_array_equal(example["clip"], RAMP[[*range(8), 7, 7]])
    assert example["length"] == 8
    save(c=RAMP * 9.0)
    with pytest.raises(UserError, match=r"is 8-bit, and .*0 to 2295.*--value_range"):
        task_and_model()


def test_other_data_is_evaluated_at_the_models_rate():
    write_clips(Path("data/a.gif"), np.arange(16, dtype=np.uint8)[None, :, None, None] + RAMP[0] // 2, fps=10)
    task, _, _ = task_and_model()
    (clip,) = task.read_for({"fps": 5.0, "frame_size": (6, 6)}).items
    assert clip.frames[:, 0, 0].tolist() == list(range(0, 16, 2))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"value_range": "5,1"}, "a low and a high value"),
        ({"samples": 4, "temperature": 0}, "all --samples=4 are the same"),
        ({"coarse_path": False, "free_steps": 3}, "--free_steps needs --coarse_path"),
        ({"dataset": "demo", "color": True}, "--color is for your own clips"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        VideoConfig(**settings)

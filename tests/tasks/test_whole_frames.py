"""Nothing is cut out of a picture, left is not taken for right, and every way to a prediction gives the same."""

import json
from fractions import Fraction
from pathlib import Path

import av
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from samples import TINY, write

from reprise.configs.video_pixel import VideoConfig
from reprise.data.text.demo import render
from reprise.tasks.video_pixel import VideoPrediction

SERVED = tf.constant(2), tf.constant(0.0), tf.constant(0, tf.int64)  # an export's frames, temperature and seed


def tall_image(name, rng):
    """Its subject is at the very top. `left` and `right` are each other's mirror images, and `bar` is its own."""
    pixels = rng.randint(0, 40, (48, 12), np.uint8)
    pixels[4:8, 2:10] = 255
    if name != "bar":
        pixels[4:16, 2:4] = 255
    return pixels[:, ::-1] if name == "right" else pixels


def test_mirror_images_at_the_edge_of_a_tall_image_are_learnt(cli):
    rng = np.random.RandomState(0)
    names = ["bar", "left", "right"]
    for name in names:
        for number in range(12):
            write(f"data/{name}/{number}.png", tall_image(name, rng))
    flags = ["--image_size=12", "--architecture=wide_resnet", "--widths=32", "--batch_size=16"]
    log = cli(
        "--task=cifar_crnn", "--data_dir=data", "--run_dir=run", *flags, "--epochs=1", "--steps_per_epoch=150"
    ).err
    assert "with mirror images" in log
    model = keras.saving.load_model("run/model.keras")
    answers = model.classify([tall_image(name, rng) for name in names * 10])
    assert [name for name, _ in answers] == names * 10


def test_a_stored_classifier_keeps_its_crop(stored, cli):
    stored("cifar_crnn", 2)
    pixels = np.full((12, 120, 3), (0, 0, 220), np.uint8)
    pixels[:, 50:70] = (220, 0, 0)
    assert keras.saving.load_model("run/best.keras").classify(pixels)[0][0] == "red"
    assert "\tred\t" in cli("--run_dir=run", "--mode=predict", f"--input={write('wide.png', pixels)}").out


def forms_of(grey):
    """One picture, in the forms that people pass."""
    palette = Image.fromarray(255 - grey).convert("P")
    palette.putpalette([255 - index for index in range(256) for _ in range(3)])
    ink = np.dstack([0 * grey] * 3 + [255 - grey])
    turned = Image.fromarray(np.rot90(grey))
    turned.getexif()[0x0112] = 6
    return [palette, turned, Image.fromarray(ink), ink, np.dstack([grey] * 3), grey[..., None], Image.fromarray(grey)]


@pytest.mark.parametrize(("task", "method"), [("cifar_crnn", "classify"), ("ocr_ctc", "read")])
def test_images_are_taken_in_any_form_and_without_a_list(task, method, stored):
    stored(task)
    predict = getattr(keras.saving.load_model("run/best.keras"), method)
    grey = render("710x7")
    [(answer, confidence)] = predict([grey])
    expected = [(answer, pytest.approx(confidence, abs=1e-4))]
    for image in [grey, *forms_of(grey)]:
        assert predict(image) == expected
    assert predict(forms_of(grey)) == expected * 7
    assert predict(np.stack([grey] * 3)) == expected * 3
    for wrong in (grey / 255, "line.png", grey.tolist(), grey[:0]):
        with pytest.raises(ValueError, match=r"Expected PIL images|received the path"):
            predict(wrong)


def write_video(path, frames, pixel_aspect):
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", 10)
        stream.height, stream.width = frames.shape[1:]
        stream.codec_context.sample_aspect_ratio = pixel_aspect
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())


def test_video_is_seen_whole_in_its_shape_and_forecast_at_its_size(cli):
    clip = np.random.RandomState(0).randint(0, 40, (14, 12, 48), np.uint8)
    clip[..., :4] = 250
    np.save("clip.npy", clip[..., None])
    task = VideoPrediction(VideoConfig(data_dir="clip.npy", frame_size=12))
    assert task.read().items[0].frames[..., :2].min() == 250
    flags = [*TINY["video_pixel"].split(), "--motion_range=0", "--free_steps=0", "--nocoarse_path", "--max_steps=1"]
    cli("--task=video_pixel", "--data_dir=clip.npy", "--run_dir=run", *flags)
    assert json.loads(Path("run/config.json").read_text())["model"]["frame_size"] == [6, 24]

    write_video("wide.mp4", clip[..., :24], Fraction(2))
    assert VideoPrediction(VideoConfig(data_dir="wide.mp4", frame_size=12)).read().items[0].frames.shape[1:] == (6, 24)
    predict = ["--run_dir=run", "--mode=predict", "--frames=2"]
    assert cli(*predict, "--input=clip.npy", "--input=wide.mp4", "--output=a.npy").out.split() == ["a.npy", "a-2.npy"]
    assert (np.load("a.npy").shape, np.load("a-2.npy").shape) == ((2, 12, 48), (2, 12, 24))
    model = keras.saving.load_model("run/best.keras")
    np.testing.assert_array_equal(model.sample(clip[None], 2)[0], np.load("a.npy"))
    np.testing.assert_array_equal(model.serve(tf.constant(clip[None]), *SERVED)["frames"][0], np.load("a.npy"))

    cli(*predict, "--input=wide.mp4", "--output=b.mp4")
    with av.open("b.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.height, stream.width, stream.sample_aspect_ratio) == (12, 24, 2)

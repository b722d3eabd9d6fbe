import json
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from leaks import files_holding
from PIL import Image
from samples import write

from reprise.data.images.decoding import read_image
from reprise.data.text.demo import render
from reprise.models.backends.tf_image_files import decode_grey
from reprise.models.image_classifier import ImageClassifier

RNG = np.random.RandomState(0)


def export_and_run(cli, cases):
    """`cases` has, for each format, the inputs of each call."""
    for format, calls in cases.items():
        cli("--run_dir=run", "--mode=export", f"--format={format}", f"--output=export/{format}")
        assert json.loads(Path(f"export/{format}/check.json").read_text())["agreement"] == 1
        for number, inputs in enumerate(calls):
            np.savez(f"export/{format}/{number}.npz", **inputs)
    for folder in (Path.cwd(), Path(__file__).parents[2], sys.prefix):
        assert files_holding(folder, "export") == []
    process = subprocess.run(
        [sys.executable, Path(__file__).with_name("run_exports.py")], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    results = json.loads(process.stdout)
    return {format: [results[f"{format}/{number}"] for number in range(len(calls))] for format, calls in cases.items()}


@pytest.mark.process
def test_classifier(trained, cli):
    trained("cifar_crnn")
    images = RNG.randint(0, 255, (3, 20, 17, 3), np.uint8)
    model = keras.saving.load_model("run/best.keras")
    cases = {format: [{"images": images}] for format in ("saved_model", "onnx", "graph")}
    for format, (result,) in export_and_run(cli, cases).items():
        np.testing.assert_allclose(result["probabilities"], model.probabilities(images), atol=1e-4)
        assert json.loads(Path(f"export/{format}/classes.json").read_text()) == ["blue", "green", "red"]


@pytest.mark.process
def test_line_reader(trained, cli):
    trained("ocr_ctc")
    lines = [render(text) for text in ("0x", "710x7", "x01")]
    files = [
        write("in/0.png", lines[0]),
        write("in/1.jpg", np.dstack([lines[1]] * 3)),
        write("in/2.png", np.dstack([0 * lines[2], 255 - lines[2]])),
    ]
    texts = [row.split("\t")[1] for row in cli("--run_dir=run", "--mode=predict", "--input=in").out.splitlines()]
    assert texts == ["0x", "710x7", "x01"]
    calls = [{"lines": np.stack([line, np.full_like(line, 255)])} for line in lines]
    results = export_and_run(
        cli, {"saved_model": [{"images": [path.read_bytes() for path in files]}], "onnx": calls, "graph": calls}
    )
    assert results.pop("saved_model")[0]["text"] == texts
    for format, outputs in results.items():
        alphabet = json.loads(Path(f"export/{format}/alphabet.json").read_text())
        assert ["".join(alphabet[i] for i in one["decoded_indexes"][0] if i >= 0) for one in outputs] == texts
        assert all(-5 < one["decoded_log_prob"][0] < 0 for one in outputs)
    assert 'name: "decoded_log_prob"' in Path("export/graph/minimal_graph.txt").read_text()


@pytest.mark.process
def test_motion_step(trained, cli):
    trained("motion_rnn")
    model = keras.saving.load_model("run/best.keras")
    sizes = {"frame": model.width, "classes": 2, "noise": model.width, "state": sum(model.state_sizes)}
    inputs = {name: RNG.rand(2, size).astype(np.float32) for name, size in sizes.items()}
    inputs["state"][:, -3:] = [[0, 0, 0], [3, 1, 1]]  # no key pose yet, and one that is due
    stick = {"direction": np.float32([[0, 1], [0, 0]]), "speed": np.float32([[-1], [0.7]])}
    calls = [inputs, inputs | {"direction": stick["direction"]}, inputs | stick]
    expected = [model.step(**call) for call in calls]
    assert np.abs(expected[2]["next_frame"] - expected[0]["next_frame"]).max(axis=1).min() > 0.01
    for results in export_and_run(cli, {"saved_model": calls, "onnx": calls}).values():
        for result, outputs in zip(results, expected, strict=True):
            for name, values in outputs.items():
                np.testing.assert_allclose(result[name], values, atol=1e-4)
    signatures = tf.saved_model.load("export/saved_model/saved_model").signatures
    for name, call, outputs in (("serving_default", inputs, expected[0]), ("all_inputs", calls[2], expected[2])):
        served = signatures[name](**{key: tf.constant(value) for key, value in call.items()})
        np.testing.assert_allclose(served["next_frame"], outputs["next_frame"], atol=1e-4)


@pytest.mark.process
def test_video_sampler(trained, cli):
    trained("video_pixel")
    clips = np.load("data/clips.npy")[:2, :3]
    model = keras.saving.load_model("run/best.keras")
    calls = [
        {"clips": clips, "frames": np.int32(2), "temperature": np.float32(temperature), "seed": np.int64(5)}
        for temperature in (0, 1)
    ]
    for temperature, result in enumerate(export_and_run(cli, {"saved_model": calls})["saved_model"]):
        np.testing.assert_array_equal(result["frames"], model.sample(clips, 2, temperature, 5))


def test_a_saved_model_turns_files_as_predict_does_and_refuses_other_kinds():
    decode = tf.function(decode_grey, input_signature=[tf.TensorSpec([], tf.string)])
    image = Image.fromarray(render("x10"))
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif.update({0x010F: "A maker", 0x0112: orientation})
        image.save("exif.jpg", exif=exif)
        image.save("exif.png", exif=exif)
        image.save("xmp.jpg", xmp=f'<x tiff:Orientation="{orientation}"/>'.encode())
        for path in map(Path, ("exif.jpg", "exif.png", "xmp.jpg")):
            np.testing.assert_allclose(decode(path.read_bytes()), read_image(path, "L").astype(int), atol=1)
    for name in ("line.bmp", "line.gif", "line.tif"):
        image.save(name)
        with pytest.raises(tf.errors.InvalidArgumentError, match="Expected a PNG or JPEG"):
            decode(Path(name).read_bytes())


def test_an_export_that_answers_otherwise_is_not_written_and_one_without_data_says_so(trained, cli, monkeypatch):
    trained("cifar_crnn")
    monkeypatch.setattr(ImageClassifier, "probabilities", lambda _, images: tf.zeros([tf.shape(images)[0], 3]))
    assert "0.0% of the export's answers" in cli("--run_dir=run", "--mode=export", "--format=graph", status=2).err
    assert not Path("run/export").exists()
    shutil.rmtree("data")
    assert "is not compared" in cli("--run_dir=run", "--mode=export", "--format=graph").err
    assert json.loads(Path("run/export/check.json").read_text()) == {"examples": 0}


def test_a_missing_extra_names_its_install_command(trained, cli, monkeypatch):
    trained("cifar_crnn")
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    assert "pip install '.[onnx]'" in cli("--run_dir=run", "--mode=export", "--format=onnx", status=2).err

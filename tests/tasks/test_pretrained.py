import hashlib
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from leaks import files_holding
from samples import COLOURS, write, write_photos
from tiny_backbones import COMMIT, TINY, cache_backbone, use_own_hub, write_backbone
from user_models import assert_same

FLAGS = ["--task=cifar_crnn", "--data_dir=data", "--image_size=12", "--precision=float32", "--cache_dir=cache"]
SHORT = ["--epochs=2", "--steps_per_epoch=10", "--batch_size=8", "--learning_rate=0.05", "--views=2"]


@pytest.fixture(autouse=True)
def offline_with_photos(monkeypatch):
    use_own_hub(monkeypatch)
    write_photos("data")


def test_the_preset_learns_and_its_file_and_exports_need_no_download(cli):
    cache_backbone("facebook/dinov2-small", "dinov2")
    cli(*FLAGS, *SHORT, "--preset=photos", "--run_dir=run")
    recorded = json.loads(Path("run/config.json").read_text())["model"]["backbone"]
    checksum = hashlib.sha256((TINY / "dinov2.safetensors").read_bytes()).hexdigest()
    assert (recorded["name"], recorded["revision"], recorded["sha256"]) == ("facebook/dinov2-small", COMMIT, checksum)

    shutil.rmtree("hub")
    assert json.loads(cli("--run_dir=run", "--mode=eval", "--checkpoint=latest").out)["accuracy"] == 1
    model = keras.saving.load_model("run/model.keras")
    images = np.array([np.full((20, 17, 3), colour) for colour in COLOURS.values()], np.uint8)
    assert [name for name, _ in model.classify(images)] == list(COLOURS)
    for format in ("onnx", "saved_model"):
        cli("--run_dir=run", "--mode=export", f"--format={format}", "--checkpoint=run/model.keras")
    (from_onnx,) = onnxruntime.InferenceSession("run/export/model.onnx").run(None, {"images": images})
    saved_model = tf.saved_model.load("run/export/saved_model")
    from_saved_model = saved_model.serve(images)["probabilities"]
    np.testing.assert_allclose([from_onnx, from_saved_model], [model.probabilities(images)] * 2, atol=1e-4)


def test_a_run_resumes_exactly_without_its_cache_and_its_backbone(cli):
    write_backbone("net")
    log = cli(*FLAGS, *SHORT, "--backbone=net", "--run_dir=run", "--save_every=7", "--max_to_keep=9", "--blocks=2").err
    assert "Taking --preset=photos" in log
    assert "Not used with a --backbone: --blocks" in log
    assert files_holding(Path.cwd(), "run") == []
    whole = keras.saving.load_model("run/model.keras").get_weights()
    for path in ("run/model.keras", "run/checkpoints/step-00000020.ckpt"):
        Path(path).unlink()
    for folder in ("net", "cache"):
        shutil.rmtree(folder)
    log = cli("--run_dir=run", "--cache_dir=cache").err
    assert "Restoring step 14" in log
    assert "differ" not in log
    assert_same(keras.saving.load_model("run/model.keras").get_weights(), whole)

    path = write_backbone("other") / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-2] + b"\0\x3c")  # the last weight becomes 1
    for start in ("run/model.keras", "run/checkpoints/step-00000020.ckpt"):
        refusal = cli(*FLAGS, "--backbone=other", "--run_dir=next", f"--checkpoint={start}", status=2).err
        assert "backbone" in refusal.partition("Error:")[2]
    assert not Path("next").exists()


def test_offline_it_says_what_to_fetch_and_makes_no_run(cli):
    assert "dinov2-small/resolve/main/model.safetensors" in cli(*FLAGS, "--preset=photos", status=2).err
    assert "needs a --backbone" in cli(*FLAGS, "--views=2", status=2).err
    assert not Path("runs").exists()


def test_the_log_names_the_preset_for_photographs_and_a_dry_run_computes_no_features(cli):
    small = ["--widths=4", "--rnn_size=2", "--dry_run"]
    assert "--preset=photos" not in cli(*FLAGS, *small).err
    for number, path in enumerate(Path("data").glob("*/*.png")):
        write(path, np.random.RandomState(number).randint(0, 256, (100, 100, 3), np.uint8))
    assert "--preset=photos" in cli(*FLAGS, *small).err
    result = cli(*FLAGS, f"--backbone={write_backbone('net')}", "--dry_run")
    assert "8 views in all" in result.out
    assert "look like photographs" not in result.err
    assert "Computing" not in result.err

import csv
import hashlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from leaks import files_holding
from PIL import Image
from samples import COLOURS, write, write_photos
from tiny_backbones import COMMIT, TINY, cache_backbone, use_own_hub, write_backbone
from user_models import assert_same

import reprise
from reprise.configs import CifarConfig
from reprise.models.backbones.pretrained import Pretrained
from reprise.runner import hardware
from reprise.runner.backends import framework
from reprise.tasks.task import task_of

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

    litert = pytest.importorskip("ai_edge_litert.interpreter")
    cli("--run_dir=run", "--mode=export", "--format=litert", "--checkpoint=run/model.keras")
    on_phone = litert.Interpreter("run/export/model.tflite").get_signature_runner()
    assert [on_phone(images=image[None, :12, :12])["probabilities"].argmax() for image in images] == [0, 1, 2]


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


def make_photographs():
    """Large and rich in colours."""
    rng = np.random.RandomState(0)
    for path in Path("data").glob("*/*.png"):
        write(path, (COLOURS[path.parent.name] + rng.randint(-30, 30, (100, 100, 3))).astype(np.uint8))


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_offline_it_says_what_to_fetch_and_how_to_do_without_and_makes_no_run(cli):
    make_photographs()
    refusal = cli("--task=cifar_crnn", "--data_dir=data", status=2).err.partition("Error:")[2]
    assert "dinov2-small/resolve/main/model.safetensors" in refusal
    assert "--preset=default" in refusal
    assert "needs a --backbone" in cli(*FLAGS, "--preset=default", "--fine_tune", status=2).err
    assert "Leave one out" in cli(*FLAGS, "--views=2", "--fine_tune", status=2).err
    assert not Path("runs").exists()


def test_photographs_take_the_preset_unless_the_model_is_named_and_a_dry_run_computes_no_features(cli):
    def preset(**settings):
        return task_of(CifarConfig(**settings)).preset_for_data()

    assert preset(data_dir="data") is None
    assert preset(data_dir="data", fine_tune=True) == "photos"
    make_photographs()
    assert preset(data_dir="data", epochs=2) == "photos"
    assert preset(data_dir="data", widths=(4,)) is preset(data_dir="data", image_size=32) is None
    assert preset(dataset="demo") is None
    cache_backbone("facebook/dinov2-small", "resnet_basic")
    result = cli("--task=cifar_crnn", "--data_dir=data", "--dry_run")
    assert "starts from a pretrained network" in result.err
    assert "8 views in all" in result.out
    assert "Computing" not in result.err


def test_a_gpu_fine_tunes_unless_told_otherwise(cli, monkeypatch):
    monkeypatch.setattr(framework, "gpus", lambda: [SimpleNamespace(compute_capability=(8, 0))])
    monkeypatch.setattr(hardware, "configure_devices", lambda *_: None)
    flags = [*FLAGS, f"--backbone={write_backbone('net')}", "--dry_run", "--nodeterministic"]
    assert "fine-tuned" in cli(*flags).out
    assert "views in all" in cli(*flags, "--nofine_tune").out


def test_fine_tuning_starts_from_a_fitted_head_moves_the_backbone_and_resumes_exactly(cli):
    flags = [*FLAGS, f"--backbone={write_backbone('net')}", "--batch_size=8", "--epochs=1", "--steps_per_epoch=4"]
    cli(*flags, "--fine_tune", "--run_dir=run", "--save_every=2")
    model = reprise.load("run/model.keras")
    assert np.abs(model.head.get_weights()[0]).max() > 0.05  # four steps from zero would give 0.004
    published = model.source.build(12)
    Pretrained.find("net").load_into(published)
    for tuned, before in zip(model.backbone.get_weights(), published.get_weights(), strict=True):
        assert np.abs(tuned - before).max() < 0.02 * np.abs(before).max()
    assert not np.array_equal(model.backbone.get_weights()[0], published.get_weights()[0])
    assert "fine-tuned" in cli(*flags, "--run_dir=next", "--checkpoint=run/model.keras", status=2).err.split("Error")[1]
    assert "Computing" in cli("--run_dir=run", "--mode=audit", "--cache_dir=cache").err  # of the held-out images
    assert len(list(Path("cache").glob("features-*"))) == 1  # so the judge is the published backbone

    for path in ("run/model.keras", "run/checkpoints/step-00000004.ckpt"):
        Path(path).unlink()
    shutil.rmtree("net")
    log = cli("--run_dir=run").err
    assert "Restoring step 2" in log
    assert "differ" not in log
    assert_same(reprise.load("run/model.keras").get_weights(), model.get_weights())


def test_an_audit_finds_planted_labels_and_mending_them_computes_nothing_again(cli):
    Path("data/red/0.png").rename("data/blue/=was red.png")
    Path("data/green/0.png").rename("data/red/was green.png")
    shutil.copy("data/red/was green.png", "data/red/copy.png")
    flags = [*FLAGS, *SHORT[:-1], f"--backbone={write_backbone('net')}", "--views=1", "--run_dir=run"]
    cli(*flags)
    audit = ["--run_dir=run", "--mode=audit", "--cache_dir=cache"]
    assert cli(*audit).out == "run/samples/suspects.csv\n"
    rows = rows_of("run/samples/suspects.csv")
    assert {(row["file"], row["label"], row["suggested"]) for row in rows[:3]} == {
        ("blue/=was red.png", "blue", "red"),
        ("red/was green.png", "red", "green"),
        ("red/copy.png", "red", "green"),
    }
    assert [float(row["loss"]) for row in rows] == sorted((float(row["loss"]) for row in rows), reverse=True)
    assert Image.open("run/samples/suspects.png").width > 500
    for row in rows[:3]:
        Path("data", row["file"]).rename(Path("data", row["suggested"], Path(row["file"]).name))
    assert "Computing" not in cli(*audit).err
    assert not any("was" in row["file"] for row in rows_of("run/samples/suspects.csv"))
    assert "Computing" not in cli(*flags, "--fresh").err


def test_a_run_from_scratch_is_audited_by_the_presets_backbone(trained, cli):
    trained("cifar_crnn")
    cache_backbone("facebook/dinov2-small", "resnet_basic")
    Path("data/red/0.png").rename("data/blue/wrong.png")
    cli("--run_dir=run", "--mode=audit", "--output=audit")
    assert rows_of("audit/suspects.csv")[0]["file"] == "blue/wrong.png"

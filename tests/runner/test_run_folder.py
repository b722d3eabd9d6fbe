"""The command line's contract, on the quickest task."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow_datasets as tfds
from samples import TINY, tiny, write, write_photos
from user_models import assert_same

import reprise
from reprise.configs import CifarConfig


def contents(folder="run"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def lines(folder="run"):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def test_a_finished_run_trains_nothing_and_every_mistake_leaves_it_whole(trained, cli):
    flags = trained("cifar_crnn")
    before = contents()
    assert "nothing to train" in cli(*flags).err
    write_photos("other", seed=1)
    write("broken/a/1.png", "?")
    mistakes = {
        "--batch_size=4": "--batch_size was 8 and is now 4",
        "--data_dir=other": "has other data: it was data",
        "--data_dir=broken": "broken/a/1.png",
        "--data_dir=nowhere": "does not exist",
        "--task=ocr_ctc": "is a run of cifar_crnn",
        "--checkpoint=run/best.keras": "takes a new --run_dir",
        "--device=gpu": "finds 0 of those GPUs",
    }
    for flag, message in mistakes.items():
        assert message in cli(*flags, flag, status=2).err
    assert "broken/a/1.png" in cli(*flags, "--data_dir=broken", "--fresh", status=2).err
    assert contents() == before


def test_max_steps_ends_mid_epoch_and_the_run_can_be_extended_or_started_over(cli):
    flags = [*tiny("cifar_crnn"), "--train_dir=run", "--iters_per_epoch=3"]
    assert not cli(*flags, "--max_steps=4", "--best_from_epoch=9").out
    assert [(line["epoch"], line["step"]) for line in lines()] == [(1, 3), (2, 4)]
    result = cli("--run_dir=run", "--mode=eval", "--split=val")
    assert (json.loads(result.out)["step"], "Using run/model.keras" in result.err) == (4, True)
    assert "schedule is recomputed" in cli(*flags, "--num_epochs=3").err
    assert [(line["epoch"], line["step"]) for line in lines()] == [(1, 3), (2, 6), (3, 9)]
    old = list(contents().values())
    cli(*flags, "--fresh", "--max_steps=1")
    assert len(lines()) == 1
    assert sorted(contents(*Path().glob("run.2*")).values()) == sorted(old)


def test_a_new_run_starts_from_a_checkpoint_or_from_weights(trained, cli):
    trained("cifar_crnn")
    flags = ["--task=cifar_crnn", "--data_dir=data", *TINY["cifar_crnn"].split()]
    full = [*flags, "--run_dir=full", "--checkpoint=run/checkpoints/step-00000040.ckpt", "--max_steps=41"]
    cli(*full)
    assert lines("full")[-1]["step"] == 41
    assert str(Path.cwd()) not in Path("full/config.json").read_text()
    assert "nothing to train" in cli(*full).err
    cli(*flags, "--run_dir=new", "--checkpoint=run/best.keras", "--max_steps=1", "--learning_rate=0")
    old, new = (keras.saving.load_model(path) for path in ("run/best.keras", "new/model.keras"))
    assert_same(*([weight.numpy() for weight in model.trainable_weights] for model in (old, new)))
    assert new.trained_steps.numpy() == 1
    assert "add --rnn_size=4" in cli(*flags, "--rnn_size=5", "--checkpoint=run/best.keras", status=2).err


def test_other_data_is_evaluated_whole(trained, cli):
    trained("cifar_crnn")
    write_photos("other", 5, seed=1)
    report = json.loads(cli("--run_dir=run", "--mode=eval", "--data_dir=other").out)
    assert (report["split"], report["examples"], report["accuracy"], report["top5_accuracy"]) == ("all", 15, 1, 1)
    assert Path("run/samples/other-data-all-confusion.csv").read_text().splitlines()[1] == "blue,5,0,0"


def test_a_diverging_run_names_the_step_and_keeps_its_last_checkpoint(cli):
    error = cli(*tiny("cifar_crnn"), "--run_dir=run", "--learning_rate=1e30", "--save_every=1", status=2).err
    assert "The loss became nan at step" in error
    assert list(Path("run/checkpoints").glob("step-*.ckpt"))


def test_one_class_or_an_unwritable_folder_is_refused(cli):
    flags = tiny("cifar_crnn")
    assert "Cannot write to" in cli(*flags, f"--run_dir={write('file', '')}/run", status=2).err
    shutil.rmtree("data/red")
    shutil.rmtree("data/blue")
    assert "only one class, 'green'" in cli(*flags, status=2).err


def test_a_model_file_cannot_bring_its_own_code(trained, cli):
    trained("cifar_crnn")
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)]).save("run/best.keras")
    assert "holds a Sequential" in cli("--run_dir=run", "--mode=predict", "--input=data", status=2).err


def test_without_a_network_auto_falls_back_and_nothing_else_does(cli, monkeypatch):
    assert "cannot be reached" in cli("--task=cifar_crnn", "--dataset=cifar10", status=2).err
    assert (
        "cannot be downloaded, so this trains on the generated demo set" in cli("--task=video_pixel", "--dry_run").err
    )
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert "cannot be reached" in cli("--task=video_pixel", status=2).err


class Stripes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(None, None, 1)),
            "label": tfds.features.ClassLabel(names=["=dark", "$\\light$"]),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), supervised_keys=("image", "label")
        )

    def _split_generators(self, _):
        return {"train": self._generate_examples(20), "test": self._generate_examples(5)}

    def _generate_examples(self, count):
        return (
            (n, {"image": np.full((9 + n, 12, 1), n + 200 * (n % 2), np.uint8), "label": n % 2}) for n in range(count)
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_tfds_set_trains_from_python_and_its_class_names_stay_text(cli):
    model, history = reprise.fit(
        CifarConfig(dataset="stripes", image_size=9, widths=(4,), rnn_size=2, batch_size=6, epochs=15)
    )
    assert len(history.history["val_accuracy"]) == 15
    assert [name for name, _ in model.classify([np.full((5, 5), shade, np.uint8) for shade in (5, 210)])] == [
        "=dark",
        "$\\light$",
    ]
    report = json.loads(cli("--run_dir=runs/cifar_crnn-stripes", "--mode=eval").out)
    assert (report["dataset"], report["examples"], report["accuracy"]) == ("stripes", 5, 1)
    assert "'=dark,3,0" in Path("runs/cifar_crnn-stripes/samples/test-confusion.csv").read_text()

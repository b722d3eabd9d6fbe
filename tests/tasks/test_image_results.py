"""What `cifar_crnn` makes of its results: scores for each class, balance, calibration and ranks."""

import collections
import csv
import json
from pathlib import Path

import keras
import numpy as np
import pytest
from samples import TINY, write
from scipy.special import softmax

from reprise.configs import CONFIGS
from reprise.data.corpus import Corpus
from reprise.data.images.labelled import LabelledImage
from reprise.data.stream import training_batches
from reprise.models.calibration import fit_temperature
from reprise.models.image_classifier import ImageClassifier
from reprise.reports.class_scores import ClassScore, balanced_accuracy, class_scores
from reprise.runner.precision import dtype_policy, in_float32
from reprise.tasks.task import task_of


def test_scores_of_each_class():
    scores = class_scores(np.array([0, 0, 0, 0, 1, 1, 2]), np.array([0, 0, 0, 1, 1, 3, 0]), "abcde")
    assert scores == {
        "a": ClassScore(0.75, 0.75, 4),
        "b": ClassScore(0.5, 0.5, 2),
        "c": ClassScore(None, 0.0, 1),
        "d": ClassScore(0.0, None, 0),
    }
    assert balanced_accuracy(scores) == pytest.approx(1.25 / 3)


@pytest.mark.parametrize("temperature", [0.4, 3.0])
def test_calibration_finds_the_temperature_that_made_the_labels(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)  # a draw from their softmax
    assert fit_temperature(logits * temperature, labels) == pytest.approx(temperature, rel=0.05)


def test_eighteen_right_answers_are_worth_19_in_20():
    labels = np.arange(18) % 3
    logits = np.eye(3)[labels]
    assert softmax(logits[0] / fit_temperature(logits, labels)).max() == pytest.approx(0.95, abs=1e-4)


def test_unequal_classes_get_a_warning_and_a_flag_that_balances_them(log):
    names = ["common"] * 27 + ["rare"] * 3
    images = [LabelledImage(np.full((9, 9, 3), index, np.uint8), name, "") for index, name in enumerate(names)]
    corpus = Corpus("", [], images, facts={"class_names": ["common", "rare"]})
    task = task_of(CONFIGS["cifar_crnn"](balance_classes=True, augment_data=False))
    task.model_arguments(corpus, {"train": images})
    assert "unequal" not in log.text
    task_of(CONFIGS["cifar_crnn"]()).model_arguments(corpus, {"train": images})
    assert "'common' has 27 training images, and 'rare' has 3" in log.text

    model = ImageClassifier(["common", "rare"], 9, "wide_resnet", [4], 1, 1, 0.0, 0.0, False)
    batches = list(map(training_batches(task.examples(model, images, training=True), 30, 0), range(2)))
    assert [collections.Counter(batch["label"].tolist()) for batch in batches] == [{0: 15, 1: 15}] * 2
    assert {int(image.max()) for batch in batches for image in batch["image"]} == set(range(30))

    model.network.get_layer("classes").bias.assign([1e4, 0])  # always "common"
    examples = task.examples(model, images, training=False)
    rows = [examples.load(index, None) for index in range(30)]
    batch = {name: np.stack([row[name] for row in rows]) for name in rows[0]} | {"weight": np.ones(30, np.float32)}
    assert float(model.test_step(batch)["accuracy"]) == pytest.approx(0.5)


def test_the_model_that_fit_returns_keeps_its_temperature():
    with dtype_policy("mixed_bfloat16"):
        model = ImageClassifier(["a", "b"], 9, "wide_resnet", [4], 1, 1, 0.0, 0.0, False)
    model.temperature = 0.5
    assert in_float32(model).temperature == 0.5


def test_a_run_on_12_bit_images_in_a_table(cli):
    rng = np.random.RandomState(0)
    levels = {"dim": 300, "mid": 1500, "lit": 3500}
    rows = [(f"{number}.png", list(levels)[number % 3]) for number in range(60)]
    for name, level in rows:
        write(f"data/images/{name}", (levels[level] + rng.randint(-200, 201, (12, 12))).astype(np.uint16))
    write("data/labels.csv", "".join(f"{name},{level}\n" for name, level in rows))
    flags = [*TINY["cifar_crnn"].split(), "--architecture=wide_resnet", "--precision=float32", "--val_fraction=0.3"]
    cli("--task=cifar_crnn", "--data_dir=data", "--run_dir=run", *flags, "--max_steps=40", "--steps_per_epoch=40")

    # Alone, the dim images would be stretched from black to white.
    for name, _ in rows[:9:3]:
        write(f"other/dim/{name}", (levels["dim"] + rng.randint(-200, 201, (12, 12))).astype(np.uint16))
    report = json.loads(cli("--run_dir=run", "--mode=eval", "--data_dir=other").out)
    assert report["classes"] == {"dim": {"precision": 1, "recall": 1, "count": 3}}
    assert report["balanced_accuracy"] == 1

    cli("--run_dir=run", "--mode=predict", "--input=data/images/2.png", "--top_k=9", "--output=out.csv")
    (row,) = csv.DictReader(Path("out.csv").read_text().splitlines())
    confidences = [float(row[column]) for column in ("confidence", "confidence_2", "confidence_3")]
    assert row["class"] == "lit"
    assert {row["class_2"], row["class_3"]} == {"dim", "mid"}
    assert confidences == sorted(confidences, reverse=True)
    assert sum(confidences) == pytest.approx(1, abs=1e-3)

    model = keras.saving.load_model("run/best.keras")
    assert model.value_range == (100, 3700)
    assert model.temperature != 1
    assert keras.saving.load_model("run/model.keras").temperature == model.temperature
    assert model.classify([np.full((5, 5), 3500.0)]) == [("lit", pytest.approx(confidences[0], abs=0.05))]
    pixels = np.full((1, 5, 5, 3), 240, np.uint8)
    assert model.probabilities(pixels).numpy().max() == pytest.approx(model.classify(pixels)[0][1], abs=1e-5)

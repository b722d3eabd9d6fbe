"""What is particular to cifar_crnn and ocr_ctc, from the command line."""

import csv
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from samples import split, tiny, write

from reprise.configs import CONFIGS
from reprise.data.images.labelled import LabelledImage
from reprise.models.image_classifier import ImageClassifier
from reprise.models.line_reader import LineReader
from reprise.tasks.task import task_of

LATIN_1 = os.fsdecode(b"caf\xe9")


def summary_of(task_name):
    tiny(task_name)
    task = task_of(CONFIGS[task_name](data_dir="data"))
    return task.summarize(split(task.read(), 0.125, 0.25, 0))


def test_a_dry_run_shows_files_of_each_class(cli):
    shown = re.findall(r"^(\w+)/\d\.png +(\w+)$", cli(*tiny("cifar_crnn"), "--dry_run").out, re.MULTILINE)
    assert shown == [(name, name) for name in ("blue", "green", "red", "blue", "green")]


def test_the_summary_of_lines_has_sizes_and_files_with_their_texts():
    summary = summary_of("ocr_ctc")
    rows = Path("data/labels.csv").read_text().splitlines()
    assert summary.ranges["characters in a text"] == (2, 4)
    assert len({f"{Path(name).name},{text}" for name, text in summary.examples} & set(rows)) == 5


def test_names_that_are_not_utf_8_are_spelt_out_everywhere(cli):
    flags = [*tiny("cifar_crnn"), "--architecture=wide_resnet"]  # the quicker to trace
    Path("data/red/0.png").rename(f"data/red/{LATIN_1}.png")
    Path("data/red").rename(f"data/{LATIN_1}")
    write(f"data/{LATIN_1}.doc", "stray")
    spelt = "caf\\xe9"
    assert spelt in cli(*flags, "--run_dir=run", "--dry_run").out
    cli(*flags, "--run_dir=run", "--max_steps=1")
    cli("--run_dir=run", "--mode=eval")
    cli("--run_dir=run", "--mode=predict", "--input=data", "--output=out.csv")
    assert json.loads(Path("run/config.json").read_text())["model"]["class_names"] == ["blue", spelt, "green"]
    assert spelt in Path("run/samples/test-confusion.csv").read_text()
    assert Path("out.csv").read_text().count("data/caf\\") == 8


def test_line_files_that_are_not_utf_8_are_spelt_out(cli):
    flags = tiny("ocr_ctc")
    Path("data/labels.csv").rename(f"data/{LATIN_1}.csv")
    write(f"data/{LATIN_1}.png", Path("data/0.png").read_bytes())
    result = cli(*flags, "--dry_run", "--skip_bad_files")
    assert "labels in caf\\xe9.csv" in result.out
    assert "caf\\xe9.png: it has no text" in result.err


@pytest.mark.parametrize(
    ("task", "model", "expected"), [("cifar_crnn", ImageClassifier, [10, 10, 4]), ("ocr_ctc", LineReader, [40, 20])]
)
def test_predict_goes_batch_by_batch(task, model, expected, cli, trained, monkeypatch):
    trained(task)
    alone = cli("--run_dir=run", "--mode=predict", "--input=data", "--batch_size=1").out
    sizes = []
    infer = vars(model)["infer"]

    def spy(self, batch, *arguments):
        sizes.append(len(batch))
        return infer.func(self)(batch, *arguments)

    monkeypatch.setattr(model, "infer", spy)
    batched = cli("--run_dir=run", "--mode=predict", "--input=data", "--batch_size=10").out
    assert sizes == expected
    assert [row.split("\t")[:2] for row in batched.splitlines()] == [row.split("\t")[:2] for row in alone.splitlines()]


def test_the_confusions_of_many_classes_are_listed():
    names = [f"class {number}" for number in range(10_000)]
    model = ImageClassifier(names, 9, "wide_resnet", [4], 1, 1, 0.0, 0.0, False)
    images = [LabelledImage(np.zeros((9, 9, 3), np.uint8), name, "") for name in ("class 7", "class 7", "class 9999")]
    ((predicted, _),) = model.classify([images[0].pixels])
    task_of(CONFIGS["cifar_crnn"](batch_size=4)).evaluate(model, images, Path("test"))
    assert list(csv.reader(Path("test-confusion.csv").read_text().splitlines())) == [
        ["true", "predicted", "count"],
        ["class 7", predicted, "2"],
        ["class 9999", predicted, "1"],
    ]

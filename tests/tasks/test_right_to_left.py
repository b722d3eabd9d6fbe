"""The stored reader of "017x" is given Hebrew letters for its classes, so that nothing needs training."""

import json
from pathlib import Path

import keras
import matplotlib
import numpy as np
import pytest
import tensorflow as tf
from samples import write

from reprise.configs import CONFIGS
from reprise.core.errors import UserError
from reprise.data.text.demo import render
from reprise.data.text.lines import TextLine
from reprise.models.layers.scaling import resize_line
from reprise.models.line_reader import LineReader
from reprise.reports import line_sheets
from reprise.reports.line_errors import Reading
from reprise.runner.exporting import write_export
from reprise.tasks.task import task_of

LOGICAL = {"710x": "ב10א", "x77": "אאב"}  # by what is drawn


def line(drawn, text):
    return TextLine((resize_line(render(drawn), 16),), text, drawn)


def task(**settings):
    return task_of(CONFIGS["ocr_ctc"](**settings))


@pytest.fixture(scope="module")
def model():
    stored = keras.saving.load_model(Path(__file__).parents[1] / "stored/format_1/ocr_ctc/run/best.keras")
    model = LineReader.from_config(stored.get_config() | {"alphabet": "01אב", "direction": "rtl"})
    model.set_weights(stored.get_weights())
    return model


def test_read_evaluation_and_the_saved_model_give_logical_order(model):
    assert [text for text, _ in model.read(map(render, LOGICAL))] == list(LOGICAL.values())
    results = task().evaluate(model, [line(drawn, f"\u200f{text}") for drawn, text in LOGICAL.items()], Path("test"))
    assert (results["cer"], results["unknown_characters"]) == (0, "")
    assert results["loss"] < 1
    files = [write(f"{drawn}.png", render(drawn)).read_bytes() for drawn in LOGICAL]
    served = task().export(model).function(tf.constant(files))
    assert [text.decode() for text in served["text"].numpy()] == list(LOGICAL.values())


def test_onnx_gives_logical_order_or_is_refused(model):
    with pytest.raises(UserError, match="--format=saved_model"):
        task(format="onnx").export(model)
    letters = LineReader.from_config(model.get_config() | {"alphabet": "(גאב"})
    letters.set_weights(model.get_weights())
    lines = [line("710x", "")]
    assert letters.read(render("710x"))[0][0] == "ב)גא"
    ours = task(format="onnx")
    write_export(
        ours.export(letters), letters, "onnx", Path("out"), lambda serve: ours.check_export(letters, serve, lines)
    )
    assert json.loads(Path("out/check.json").read_text())["agreement"] == 1


def test_evaluation_warns_of_texts_in_the_other_order(model, log):
    task().evaluate(model, [line("x77", "באא")], Path("test"))
    assert "seem to be in visual order" in log.text


@pytest.mark.parametrize(
    ("text", "flag", "direction", "warning"),
    [
        ("אם בם", "auto", "rtl", ""),
        ("םא םב", "auto", None, ""),
        ("אב", "auto", "rtl", "Nothing shows"),
        ("אב", "visual", None, ""),
        ("אם בם", "visual", None, "--text_order=logical"),
        ("ab", "logical", None, ""),
    ],
)
def test_the_order_comes_from_the_flag_or_the_data(text, flag, direction, warning, log):
    splits = {"train": [line("0", text)] * 9, "validation": [], "test": []}
    ours = task(text_order=flag, widths=(2, 2, 2), rnn_size=2)
    model = LineReader(**ours.model_arguments(None, splits))
    assert model.direction == direction
    assert ("--text_order=" in ours.describe(model, splits)) == (text != "ab")
    assert warning in log.text if warning else not log.text


def test_an_old_run_keeps_visual_order(stored, cli):
    stored("ocr_ctc")
    assert "--text_order was visual" in cli("--run_dir=run", "--mode=eval", "--text_order=logical", status=2).err
    assert "text_order" not in json.loads(Path("run/config.json").read_text())["settings"]


@pytest.mark.skipif(matplotlib.__version_info__ < (3, 11), reason="It cannot set right-to-left text")
def test_both_orders_are_drawn_alike():
    images = [np.zeros((8, 8), np.uint8)]
    logical = line_sheets.draw_labels(images, ["אב 12 ג."], "rtl")
    np.testing.assert_array_equal(logical, line_sheets.draw_labels(images, [".ג 12 בא"], None))
    assert (logical != line_sheets.draw_labels(images, ["אב 12 ג."], None)).any()


def test_a_script_that_the_font_lacks_is_left_to_the_file(monkeypatch):
    monkeypatch.setattr(line_sheets, "draw_sheet", lambda images, captions, *_: captions)
    captions = line_sheets.draw_readings([Reading(line("0", "漢"), "漢", "é")], None)
    assert captions == ["true: (number 1 in the .txt file)\nread: é"]

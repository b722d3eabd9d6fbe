"""The language model of ocr_ctc, from the command line."""

import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from samples import tiny, write

from reprise.checkpoint.best_record import Record, read_record
from reprise.core.errors import UserError
from reprise.data.text import language_texts
from reprise.data.text.demo import render
from reprise.data.text.lines import TextLine
from reprise.models.language_model import LanguageModel
from reprise.models.language_model_tuning import Trial
from reprise.tasks import ocr_ctc


def test_a_language_model_is_tuned_stored_used_and_taken_out(trained, cli, monkeypatch):
    def favour_length(ngrams, probabilities, labels):
        """A bonus this large makes every doubtful frame a character, which shows where the model is in use."""
        assert len(list(probabilities)) == len(labels)
        return Trial(LanguageModel(ngrams, 0.5, 20.0), np.full(9, 2), np.ones(9), 90)

    flags = trained("ocr_ctc")
    monkeypatch.setattr(ocr_ctc, "MIN_TUNING_CHARACTERS", 1)
    monkeypatch.setattr(ocr_ctc, "tune", favour_length)
    write("more.txt", "xxxx7\n" * 9)
    assert "is kept" in cli(*flags, "--language_model=more.txt").err  # the run has finished
    for name in ("best", "model"):
        model = keras.saving.load_model(f"run/{name}.keras")
        assert model.language_model.ngrams.after("\3\3\3\3").argmax() == 2
    line = render("710x7")
    assert model.read([line], beam_width=1)[0][0] == "710x7" != model.read([line])[0][0]
    assert "reprise_best.json" in zipfile.ZipFile("run/best.keras").namelist()

    greedy, default = (json.loads(cli(*flags, "--mode=eval", *more).out)["cer"] for more in (["--beam_width=1"], []))
    assert greedy == 0 < default
    assert "other settings" in cli(*flags, "--mode=eval", "--language_model=auto", status=2).err
    log = cli(*flags, "--mode=export").err
    check = json.loads(Path("run/export/check.json").read_text())
    assert (check["agreement"], check["export_cer"] < check["predict_cer"]) == (1, True)
    assert f"is {check['export_cer']:.2%}, and that of --mode=predict is {check['predict_cer']:.2%}" in log
    assert "nothing to train" in cli(*flags).err

    cli(*flags, "--language_model=none")
    model.load_weights("run/best.keras")
    assert model.language_model is None


def test_a_missing_file_is_refused_before_training(trained, cli):
    trained("ocr_ctc")
    error = cli("--task=ocr_ctc", "--data_dir=data", "--run_dir=new", "--language_model=lost.txt", status=2).err
    assert "lost.txt is no file" in error
    assert not Path("new").exists()


def test_the_file_gives_away_no_held_out_text():
    splits = {name: [TextLine((), name, "")] for name in ("train", "validation", "test")}
    path = write("texts.txt", "\ufeffcafe\u0301 \r\n\r\ntest\r\nvalidation")
    assert language_texts.language_texts(splits, path) == ["train", "café"]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"caf\xe9", "not UTF-8"), (" \n", "no text"), ("\n" * 11, "10 lines"), ("a" * 21, "MiB")]
)
def test_a_bad_file_is_refused(content, cause, monkeypatch):
    monkeypatch.setattr(language_texts, "MAX_FILE_LINES", 10)
    monkeypatch.setattr(language_texts, "MAX_FILE_BYTES", 20)
    with pytest.raises(UserError, match=cause):
        language_texts.read_text_file(write("texts.txt", content))


@pytest.mark.parametrize(("validation_lines", "takes_last"), [(5, True), (30, False)])
def test_a_few_validation_lines_do_not_choose_the_epoch(validation_lines, takes_last):
    line = TextLine((), "a" * 50, "")
    task = ocr_ctc.LineReading(ocr_ctc.OcrConfig())
    assert task.best_is_luck({"train": [line] * 85, "validation": [line] * validation_lines}) == takes_last


def test_the_last_epoch_then_stands_in_the_best_model_and_in_its_record(cli, monkeypatch):
    monkeypatch.setattr(Record, "is_better_than", lambda *_: False)  # so the first epoch is the best
    monkeypatch.setattr(ocr_ctc, "MIN_CHOOSING_CHARACTERS", 50)
    cli(*tiny("ocr_ctc"), "--run_dir=run", "--epochs=2", "--steps_per_epoch=2")
    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert read_record(Path("run/best.keras")) == Record("val_cer", last["val_cer"], last["val_loss"], 4)
    best, final = (keras.saving.load_model(f"run/{name}.keras").get_weights() for name in ("best", "model"))
    assert all(map(np.array_equal, best, final))

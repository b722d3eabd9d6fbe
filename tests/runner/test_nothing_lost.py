"""No command overwrites, moves or mixes up what the user has."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
from sample_pages import write_page
from samples import PREDICTION, TINY, tiny, write

from reprise.runner.epoch_reports import read_history
from reprise.runner.run_folder import RunFolder


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_finished_run_without_its_checkpoints_keeps_its_models(trained, cli):
    flags = trained("cifar_crnn")
    shutil.rmtree("run/checkpoints")
    before = contents()
    assert "nothing to train" in cli(*flags).err
    assert "--checkpoint=run/model.keras" in cli(*flags, "--epochs=3", status=2).err
    assert contents() == before


def test_a_begun_run_without_its_checkpoints_is_not_trained_anew(trained, cli):
    flags = trained("cifar_crnn")
    shutil.rmtree("run/checkpoints")
    os.remove("run/model.keras")
    write("run/config.json", json.dumps(json.loads(Path("run/config.json").read_text()) | {"finished_at": None}))
    before = contents()
    assert "its checkpoints are gone" in cli(*flags, status=2).err
    assert contents() == before


@pytest.mark.parametrize(
    "flag", ["--checkpoint=run/best.keras", "--checkpoint=alias/checkpoints/step-00000040.ckpt", "--data_dir=run/data"]
)
def test_starting_over_does_not_move_away_its_own_inputs(flag, trained, cli):
    flags = trained("cifar_crnn")
    shutil.copytree("data", "run/data")
    os.symlink("run", "alias")
    before = contents()
    assert "another --run_dir" in cli(*flags, "--fresh", flag, status=2).err
    assert contents() == before


@pytest.mark.parametrize("run_dir", ["data", "data/", ".", "data/red", "alias", "elsewhere"])
@pytest.mark.parametrize("action", ["--fresh", "--dry_run"])
def test_a_run_may_not_share_a_folder_with_its_data(run_dir, action, cli):
    flags = tiny("cifar_crnn")
    os.symlink("data", "alias")
    os.symlink(Path(shutil.move("data/blue", "elsewhere")).absolute(), "data/blue")
    assert "a run needs a folder of its own" in cli(*flags, f"--run_dir={run_dir}", action, status=2).err


def test_a_run_in_a_folder_of_its_own_inside_the_data_is_never_read_as_data(cli):
    flags = [*tiny("cifar_crnn", "."), "--max_steps=1"]
    before = contents()
    cli(*flags, "--dry_run")
    assert contents() == before
    cli(*flags)
    assert "nothing to train" in cli(*flags).err


@pytest.mark.parametrize(
    "output", ["in/cat.png", "data/red/0.png", "flags.txt", "more.txt", "run/config.json", "run/model.keras", "m.keras"]
)
def test_predictions_replace_no_input(output, trained, cli):
    flags = trained("cifar_crnn")
    write("in/cat.png", Path("data/red/0.png").read_bytes())
    shutil.copy("run/best.keras", "m.keras")
    write("flags.txt", "--flagfile=more.txt\n")
    write("more.txt", "--mode=predict\n--input=in\n--checkpoint=m.keras\n")
    before = contents()
    assert "would replace" in cli(*flags, "--flagfile=flags.txt", f"--output={output}", status=2).err
    assert contents() == before


@pytest.mark.parametrize(
    "source",
    [["--data_dir=data/labels.csv"], ["--data_dir=lists"], ["--data_dir=other", "--labels=lists/labels.csv"]],
)
def test_predictions_replace_no_image_that_a_label_file_lists(source, trained, cli):
    trained("ocr_ctc")
    write("lists/labels.csv", "../data/1.png,17\n")
    for folder in ("lists", "other"):
        write(f"{folder}/line.png", Path("data/0.png").read_bytes())
    before = contents()
    flags = ["--run_dir=run", "--mode=predict", "--input=data/0.png", "--output=data/1.png"]
    assert "listed in a label file" in cli(*flags, *source, status=2).err
    assert contents() == before


def test_a_side_file_replaces_no_input(trained, cli):
    trained("motion_rnn")
    shutil.copy("data/walk/0.bvh", "mine.bvh")
    before = contents()
    flags = ["--run_dir=run", "--mode=predict", *PREDICTION["motion_rnn"], "--input=mine.bvh", "--output=mine.gif"]
    assert "would replace mine.bvh" in cli(*flags, status=2).err
    assert contents() == before


@pytest.mark.parametrize(
    ("link", "flags"),
    [("samples", ["--mode=eval"]), ("samples", ["--dry_run"]), ("export", ["--mode=export", "--format=graph"])],
)
def test_a_link_in_someone_elses_run_leads_no_output_out_of_it(link, flags, trained, cli):
    run = trained("cifar_crnn")
    os.mkdir("mine")
    shutil.rmtree("run/samples")
    os.symlink("../mine", f"run/{link}")
    assert "leads out of the run" in cli(*run, *flags, status=2).err
    assert not os.listdir("mine")


def test_an_export_on_a_full_disk_names_the_file_and_keeps_the_earlier_one(trained, cli, monkeypatch):
    def write_until_full(path, content):
        if "classes.json" in path.name:  # the last file
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_bytes(path, content)

    trained("cifar_crnn")
    for name in ("saved_model/saved_model.pb", "saved_model/variables/variables.index", "classes.json"):
        write(f"run/export/{name}", "earlier")
    before = contents()
    write_bytes = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    assert "run/export/classes.json: No space left" in cli("--run_dir=run", "--mode=export", status=2).err
    assert contents() == before


@pytest.mark.parametrize("rest", [b'{"epoch": 2, "st', b"\0\0\0", b"\xff", b"[1]", b"{}"])
def test_a_damaged_metrics_file_gives_its_whole_lines(rest, capsys):
    write("metrics.jsonl", b'{"epoch": 1, "step": 4, "loss": 0.5}\n' + rest)
    history = read_history(RunFolder(Path(), None))
    assert (history.epoch, history.history) == ([0], {"loss": [0.5]})
    assert "metrics.jsonl, line 2" in capsys.readouterr().err


def test_validation_lines_that_cannot_be_scored_give_no_loss(trained, cli):
    """Each has a character that training has not seen."""
    trained("ocr_ctc")
    for part, number, text in (("train", 0, "1"), ("train", 1, "0"), ("val", 2, "?")):
        write(f"lines/{part}/{number}.png", Path(f"data/{number}.png").read_bytes())
        write(f"lines/{part}/{number}.gt.txt", text)
    flags = ["--task=ocr_ctc", *TINY["ocr_ctc"].split(), "--data_dir=lines", "--test_fraction=0", "--max_steps=1"]
    cli(*flags, "--run_dir=new")
    line = json.loads(Path("new/metrics.jsonl").read_text())
    assert line["val_loss"] is None
    assert line["val_cer"] >= 1


@pytest.mark.parametrize("task", PREDICTION)
@pytest.mark.parametrize("mode", ["predict", "eval", "export"])
def test_an_output_of_an_unsupported_kind_is_refused(task, mode, trained, cli):
    flags = [*trained(task), f"--mode={mode}", *PREDICTION[task]]
    assert "page.doc" in cli(*flags, "--output=page.doc", status=2).err
    assert not Path("page.doc").exists()


def test_pages_go_to_a_folder_with_a_suffix_only_if_it_is_marked_as_one(trained, cli):
    write_page("pages/0.png", "pages/page/0.xml")
    flags = [*trained("ocr_ctc"), "--mode=predict", "--input=pages"]
    assert "must be a folder, or end in" in cli(*flags, "--output=page.doc", status=2).err
    assert not Path("page.doc").exists()
    for output, folder in (("read.v2/", "read.v2"), ("read.v2", "read.v2"), ("rate-0.5", "rate-0.5")):
        cli(*flags, f"--output={output}")
        assert Path(folder, "lines.csv").is_file()

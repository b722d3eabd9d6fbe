"""What names single files: evaluation's rows, and the audit of lines. `test_pretrained.py` has that of images."""

import csv
import json
from pathlib import Path

import pytest
from leaks import files_holding


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize(("task", "metric"), [("cifar_crnn", "accuracy"), ("ocr_ctc", "line_accuracy")])
def test_evaluation_writes_a_row_for_each_file(task, metric, trained, cli):
    report = json.loads(cli(*trained(task), "--mode=eval").out)
    rows = rows_of("run/samples/test-files.csv")
    listed = {(row["file"], row["label"]) for row in rows_of("run/examples.csv") if row["split"] == "test"}
    assert {(row["file"], row["label"]) for row in rows} == listed
    assert sum(row["label"] == row["predicted"] for row in rows) / len(rows) == pytest.approx(report[metric])


def test_the_line_whose_text_fits_worst_comes_first(trained, cli):
    trained("ocr_ctc")
    texts = dict(csv.reader(Path("data/labels.csv").read_text().splitlines()))
    changed = texts | {"5.png": "".join("7" if one == "x" else "x" for one in texts["5.png"]) + "é"}
    Path("data/labels.csv").write_text("".join(f"{name},{text}\n" for name, text in changed.items()))
    cli("--run_dir=run", "--mode=audit")
    first = rows_of("run/samples/suspects.csv")[0]
    assert (first["file"], first["label"], first["suggested"]) == ("5.png", changed["5.png"], texts["5.png"])
    assert files_holding(Path.cwd(), "run/samples") == []


def test_a_task_without_such_labels_has_no_audit(trained, cli):
    assert "classes of images" in cli(*trained("video_pixel"), "--mode=audit", status=2).err

"""A run's examples.csv: written, given back, and kept to."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sample_pages import write_page
from samples import tiny, write, write_photos

from reprise.configs import CONFIGS


def rows_of(path="run/examples.csv"):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def save(rows, path):
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def evaluate(cli, *flags):
    result = cli("--run_dir=run", "--mode=eval", *flags)
    return json.loads(result.out), result.err


def lone_video():
    flags = tiny("video_pixel")
    np.save("data/clips.npy", np.concatenate(np.load("data/clips.npy")))
    return flags


def pages():
    for number in range(4):
        write_page(f"data/{number}.png", strokes=(number + 1, 2, 3))
    return ["--task=ocr_ctc", "--data_dir=data", "--preset=default"]


@pytest.mark.parametrize("prepare", [*CONFIGS, lone_video, pages])
def test_the_list_of_a_dry_run_can_be_edited_and_given_back(prepare, cli):
    flags = [*(tiny(prepare) if prepare in CONFIGS else prepare()), "--dry_run"]
    cli(*flags, "--run_dir=run")
    rows = rows_of()
    assert list(rows[0])[:3] == ["file", "label", "split"]
    assert {row["split"] for row in rows} == {"train", "validation", "test"}
    assert all(Path("data", row["file"]).is_file() for row in rows)
    if len(rows) > 3:
        rows.remove(next(row for row in rows if row["split"] == "train"))
    if "--task=ocr_ctc" in flags:
        rows[0]["label"] = "'=1"
    save(rows, "edited.csv")
    cli(*flags, "--run_dir=other", "--labels=edited.csv", "--seed=5")
    assert sorted(map(str, rows_of("other/examples.csv"))) == sorted(map(str, rows))


def test_groups_that_are_added_to_the_runs_own_list_stay_whole_and_the_edits_are_kept(cli):
    flags = [*tiny("cifar_crnn"), "--run_dir=run", "--max_steps=1"]
    cli(*flags, "--dry_run")
    edited = [
        row | {"split": "", "group": f"{row['label']} {int(row['file'][-5]) // 2}", "note": "mine"} for row in rows_of()
    ]
    save(edited, "run/examples.csv")
    cli(*flags, "--labels=run/examples.csv")
    assert len({(row["group"], row["split"]) for row in rows_of()}) == 12
    assert {row["split"] for row in rows_of()} == {"train", "validation", "test"}
    assert rows_of("run/examples.1.csv") == edited
    assert "nothing to train" in cli(*flags, "--labels=run/examples.csv").err


def test_a_run_keeps_to_its_list_when_the_data_changes(trained, cli):
    trained("cifar_crnn")
    before, _ = evaluate(cli, "--data_dir=data")
    shutil.copytree("data", "copy")
    write("copy/red/new.png", np.zeros((6, 7, 3), np.uint8))
    Path("copy/red/0.png").rename("copy/red/renamed.png")
    after, log = evaluate(cli, "--data_dir=copy")
    assert (after["split"], after["examples"], after["loss"]) == ("test", before["examples"], before["loss"])
    assert "1 new, such as red/new.png" in log

    write("data/red/new.png", np.zeros((6, 7, 3), np.uint8))
    flags = ["--run_dir=run", "--data_dir=data"]
    advice = cli(*flags, status=2).err.split()[-1]
    assert advice == "--labels=run/examples.csv"
    assert "nothing to train" in cli(*flags, advice).err


def test_other_data_is_scored_without_what_was_trained_on(trained, cli):
    trained("cifar_crnn")
    write_photos("other", count=2, seed=1)
    seen = next(row["file"] for row in rows_of() if row["split"] == "train")
    shutil.copy(f"data/{seen}", f"other/{Path(seen).parent}/seen.png")
    report, log = evaluate(cli, "--data_dir=other")
    assert (report["split"], report["examples"]) == ("all", 6)
    assert "1 examples are not scored" in log


def test_a_runs_list_cannot_be_edited_but_comes_back_if_it_is_lost(trained, cli):
    trained("cifar_crnn")
    rows = rows_of()
    save([row | {"split": "train"} for row in rows], "run/examples.csv")
    assert "has been changed since the run began" in cli("--run_dir=run", "--data_dir=data", status=2).err
    Path("run/examples.csv").unlink()
    cli("--run_dir=run", "--data_dir=data")
    assert rows_of() == rows


@pytest.mark.parametrize("task", CONFIGS)
def test_an_old_run_is_scored_on_the_split_that_it_had(task, stored, cli):
    stored(task, 2)
    expected = json.loads(Path("evaluation.json").read_text())
    report, _ = evaluate(cli, "--data_dir=data")
    assert (report["examples"], report["loss"]) == (expected["examples"], pytest.approx(expected["loss"], rel=1e-3))
    assert not Path("run/examples.csv").exists()


def test_an_old_run_gets_its_list_though_a_table_that_it_passed_over_is_read_today(stored, cli):
    flags = stored("cifar_crnn", 2)
    names = [path.relative_to("data") for path in sorted(Path("data").glob("*/*.png"))]
    write("data/labels.txt", "".join(f"{name}\t{'ab'[int(name.stem) % 2]}\n" for name in names).encode("utf-16"))
    cli(*flags, "--max_steps=41")
    assert [row["split"] for row in rows_of()].count("train") == 18
    assert {row["label"] for row in rows_of()} == {"blue", "green", "red"}
    assert "nothing to train" in cli("--run_dir=run").err

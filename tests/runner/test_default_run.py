"""Which run a command without `--run_dir` means."""

import shutil
from pathlib import Path

import pytest
from samples import write_photos

from reprise.configs.command_line import parse
from reprise.runner.locate import locate_run
from reprise.runner.run_record import DataRecord, RunRecord


def begin(data_dir, *flags):
    """Gives the run that the command would train in, and records it there."""
    Path(data_dir).mkdir(parents=True, exist_ok=True)
    config, folder = locate_run(parse(["--task=cifar_crnn", f"--data_dir={data_dir}", *flags]))
    RunRecord(config.task, config.stored(), DataRecord("", "", "", ""), {}, 1).write(folder.path)
    return folder.path.name.removeprefix("cifar_crnn-")


@pytest.mark.parametrize("flags", [[], ["--fresh"]])
def test_folders_of_one_name_get_a_run_each_and_find_it_again(flags):
    runs = {"a/data": "data", "b/data": "b-data", "old/b/data": "old-b-data", "x y": "x_y", "c/x_y": "c-x_y"}
    for _ in range(2):
        assert {folder: begin(folder, *flags) for folder in runs} == runs
    shutil.rmtree("runs/cifar_crnn-data")
    assert begin("b/data", *flags) == "b-data"


def test_each_run_follows_its_data_when_that_moves():
    assert [begin("a/data"), begin("b/data")] == ["data", "b-data"]
    Path("b").rename("archive")
    assert [begin("archive/data"), begin("archive/data"), begin("a/data")] == ["b-data", "b-data", "data"]


def test_starting_over_never_takes_the_run_of_data_that_has_gone():
    begin("a/data")
    shutil.rmtree("a")
    assert begin("b/data", "--fresh") == "b-data"


def test_moved_data_is_told_from_other_data_by_its_content(trained, cli):
    trained("cifar_crnn")
    write_photos("other/data", seed=1)
    shutil.move("data", "moved/data")
    record = RunRecord.read(Path("run"))
    record.settings["data_dir"] = str(Path("data").absolute())
    record.write(Path(shutil.move("run", "runs/cifar_crnn-data")))
    assert '"split": "test"' in cli("--task=cifar_crnn", "--data_dir=moved/data", "--mode=eval").out
    for mode in (["--mode=train"], ["--mode=eval"], ["--mode=predict", "--input=other"], ["--dry_run"]):
        error = cli("--task=cifar_crnn", "--data_dir=other/data", *mode, status=2).err
        assert "pass --run_dir=runs/cifar_crnn-other-data;" in error

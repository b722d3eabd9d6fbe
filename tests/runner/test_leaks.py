"""A run, and a command's messages, can be shared: they tell neither where things lie nor a URL's secret."""

import shutil
from pathlib import Path

import pytest
from leaks import files_holding
from sample_pages import write_page
from samples import PREDICTION, write

from reprise.configs import CONFIGS, OcrConfig
from reprise.configs.command_line import parse
from reprise.core.errors import UserError
from reprise.core.log import log as logger
from reprise.runner.locate import locate_run
from reprise.runner.run_record import DataRecord, RunRecord

URLS = [
    "https://me:hunter2@localhost:9/labels.csv",
    "https://hunter2@localhost:9/labels.csv",
    "https://localhost:9/labels.csv?expires=1&signature=hunter2",
    "s3://key:a/hunter2@bucket/labels.csv",
]


def begin_run(run_dir, *flags):
    config, folder = locate_run(parse(["--task=ocr_ctc", f"--run_dir={run_dir}", *flags]))
    RunRecord(config.task, config.stored(), DataRecord("", "", "", ""), {}, 1).write(folder.path)


def config_of(*flags):
    return locate_run(parse(flags))[0]


@pytest.mark.parametrize("task", CONFIGS)
def test_no_file_of_a_run_holds_an_absolute_path(task, trained, cli, tmp_path):
    trained(task)
    run = f"--run_dir={tmp_path}/run"
    cli(run, "--dry_run")
    cli(run, "--mode=eval")
    cli(run, "--mode=predict", *(flag.replace("=data", f"={tmp_path}/data") for flag in PREDICTION[task]))
    assert files_holding(tmp_path.parent.parent, "run") == []


def test_reports_name_misread_lines_and_pages_without_their_folder(trained, cli, tmp_path):
    trained("ocr_ctc")
    write_page("pages/0.png", "pages/page/0.xml")
    cli("--run_dir=run", "--mode=eval", "--data_dir=pages")
    cli("--run_dir=run", "--mode=predict", f"--input={tmp_path}/pages")
    for report in ("errors.txt", "pages.csv"):
        assert "0.xml" in Path(f"run/samples/other-data-all-{report}").read_text()
    assert files_holding(tmp_path, "run") == []


def test_a_run_finds_its_files_from_any_folder_after_any_move(tmp_path, monkeypatch):
    files = {"data_dir": "data", "labels": "lists/labels.csv", "language_model": "texts.txt"}
    for name in ("data/0.png", "lists/labels.csv", "texts.txt"):
        write(f"project/{name}", "")
    monkeypatch.chdir("project")
    begin_run("runs/first", *(f"--{name}={path}" for name, path in files.items()))
    monkeypatch.chdir(tmp_path)
    assert files_holding(tmp_path, "project") == []
    shutil.copytree("project", "copy")
    shutil.copytree("project/runs/first", "alone")
    for run_dir, top in {"project/runs/first": "project", "copy/runs/first": "copy", "alone": "project"}.items():
        config = config_of(f"--run_dir={run_dir}")
        assert {name: getattr(config, name) for name in files} == {
            name: str(tmp_path / top / path) for name, path in files.items()
        }


def test_a_path_on_another_branch_of_the_root_stays_on_this_machine(tmp_path, monkeypatch):
    far = Path(tmp_path.anchor, "elsewhere", "alice", "texts.txt")
    config = OcrConfig(dataset="demo", language_model=far)
    RunRecord(config.task, config.stored(), DataRecord("", "", "", ""), {}, 1).write(Path("run"))
    assert files_holding("alice", "run") == []
    assert config_of("--run_dir=run").language_model == str(far)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    assert config_of("--run_dir=run", "--mode=eval", f"--language_model={far}").language_model == str(far)


def test_data_that_cannot_be_found_is_asked_for():
    write("data/0.png", "")
    begin_run("run", "--data_dir=data")
    Path("data").rename("moved")
    with pytest.raises(UserError, match="Say where it is with --data_dir"):
        config_of("--run_dir=run")
    assert config_of("--run_dir=run", "--data_dir=moved").data_dir == str(Path("moved").absolute())


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize(
    "flag", ["labels", "input", "summary_dir", "data_dir", "output", "language_model", "flagfile", "seed", "preset"]
)
def test_no_refusal_prints_a_secret(flag, url, cli):
    error = cli("--task=ocr_ctc", "--dataset=demo", f"--{flag}={url}", status=2).err
    assert "***" in error
    assert "hunter2" not in error


@pytest.mark.parametrize("url", URLS)
def test_the_log_and_errors_hide_the_secret_of_a_url_that_was_taken_for_a_path(url, capsys):
    message = f"Reading '{Path(url).absolute()}', and {url}: done."
    logger.info(message)
    for text in (capsys.readouterr().err.strip(), str(UserError(message))):
        assert "hunter2" not in text
        assert (text.count("labels.csv"), text.endswith(": done.")) == (2, True)

"""`--run_dir` as a URL."""

# ruff: noqa: F811
import json
import os
from pathlib import Path

import keras
import numpy as np
import processes
import pytest
from flaky_bucket import bucket  # noqa: F401
from s3_server import s3, s3_endpoint  # noqa: F401
from samples import PREDICTION, tiny

from reprise.checkpoint.store import CheckpointStore
from reprise.configs.command_line import parse
from reprise.core.lock import TakenOver
from reprise.core.storage import locate
from reprise.runner.working_copy import working_copy


@pytest.fixture
def run_url(trained, bucket):
    """A finished run, which is in ./run too."""
    trained("cifar_crnn")
    bucket.fs.put("run", f"{bucket.url}/run", recursive=True)
    return f"{bucket.url}/run"


def ending(run):
    weights = [
        keras.saving.load_model(f"{run}/{name}.keras", compile=False).get_weights() for name in ("model", "best")
    ]
    return weights, Path(run, "metrics.jsonl").read_text()


@pytest.mark.process
def test_a_killed_run_ends_from_the_bucket_alone_as_if_left_alone(s3, cli, monkeypatch, tmp_path):
    flags = [*tiny("cifar_crnn", tmp_path / "data"), "--epochs=3", "--steps_per_epoch=3", "--test_every=1"]
    first_machine = s3.environment | {"XDG_CACHE_HOME": str(tmp_path / "first")}
    killed = processes.start(processes.train, [*flags, f"--run_dir={s3.url}/run"], 8, environment=first_machine)
    cli(*flags, "--run_dir=whole")
    assert processes.finish(killed) == -9, Path("log.txt").read_text()

    Path("second").mkdir()
    monkeypatch.chdir("second")
    log = cli(f"--run_dir={s3.url}/run").err
    assert f"from {s3.url}/run/checkpoints/step-" in log
    assert f"--run_dir={s3.url}/run --mode=eval" in log
    assert not os.listdir()
    s3.fs.get(f"{s3.url}/run", "run", recursive=True)
    np.testing.assert_equal(ending("run"), ending("../whole"))
    assert sorted(os.listdir("run/samples")) == sorted(os.listdir("../whole/samples"))
    assert json.loads(Path("run/config.json").read_text())["finished_at"] == 9


def test_the_other_modes_read_the_bucket_and_leave_their_outputs_there(run_url, bucket, cli):
    def evaluate(*flags):
        return cli("--mode=eval", "--data_dir=data", *flags).out

    before = set(bucket.names("run"))
    expected = evaluate("--run_dir=run")
    assert evaluate(f"--run_dir={run_url}") == expected
    assert evaluate("--run_dir=run", f"--checkpoint={run_url}/best.keras") == expected
    assert set(bucket.names("run")) > before
    prediction = ["--mode=predict", *PREDICTION["cifar_crnn"]]
    checkpoint = f"--checkpoint={run_url}/checkpoints/step-00000040.ckpt"
    latest = cli(f"--run_dir={run_url}", "--checkpoint=latest", *prediction).out
    assert latest == cli("--run_dir=run", checkpoint, *prediction).out
    exported = cli(f"--run_dir={run_url}", "--mode=export").out.strip()
    assert exported.startswith(f"{run_url}/export")
    assert locate(exported).exists()


def test_a_run_in_a_read_only_bucket_can_be_evaluated(run_url, bucket, cli, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError("read-only")

    for method in ("pipe_file", "put_file"):
        monkeypatch.setattr(type(bucket.fs), method, refuse)
    monkeypatch.setattr("tempfile.tempdir", os.getcwd())
    assert json.loads(cli(f"--run_dir={run_url}", "--data_dir=data", "--mode=eval").out)["split"] == "test"
    assert list(Path().glob("reprise-*/test-confusion.csv"))


def test_fresh_renames_the_run_in_the_bucket_and_never_its_own_source(run_url, bucket, cli):
    flags = [f"--run_dir={run_url}", "--data_dir=data", "--fresh", "--max_steps=1"]
    old_names = bucket.names("run")
    assert "--fresh would move" in cli(*flags, f"--checkpoint={run_url}/best.keras", status=2).err
    assert bucket.names("run") == old_names
    bucket.fs.copy(f"{run_url}/best.keras", f"{bucket.url}/start.keras")
    log = cli(*flags, f"--checkpoint={bucket.url}/start.keras").err
    (aside,) = (name for name in locate(bucket.url).entries() if name.startswith("run."))
    assert f"The old run is now {bucket.url}/{aside}" in log
    assert f"Starting from the weights of {bucket.url}/start.keras" in log
    assert bucket.names(aside) == old_names
    assert bucket.names("run/checkpoints") == ["step-00000001.ckpt"]


def test_the_copy_goes_up_however_the_command_ends(bucket):
    with pytest.raises(SystemExit, match="75"), working_copy(parse([f"--run_dir={bucket.url}/run"])) as (_, copy):
        copy.claim()
        (copy.path / "metrics.jsonl").write_text("{}")
        raise SystemExit(75)
    assert bucket.names("run") == ["metrics.jsonl"]
    assert not copy.path.exists()


def test_a_run_that_was_taken_over_uploads_nothing_more(bucket):
    with pytest.raises(TakenOver), working_copy(parse([f"--run_dir={bucket.url}/run"])) as (_, copy):
        copy.claim()
        bucket.fs.pipe_file(f"{bucket.url}/run/.writer", b"process 1 on another machine")
        (copy.path / "config.json").write_text("{}")
        store = CheckpointStore(f"{bucket.url}/run/checkpoints")
        store.save({"step": 1})
        store.release()
    assert bucket.names("run") == []


def test_mistakes_name_the_url_and_make_no_local_folder(bucket, cli):
    assert f"There is no run in {bucket.url}/none" in cli(f"--run_dir={bucket.url}/none", status=2).err
    assert "knows no scheme nosuch://" in cli("--task=ocr_ctc", "--run_dir=nosuch://a/b", status=2).err
    for flag in ("output", "cache_dir", "data_dir"):
        assert "must be a local path" in cli("--task=ocr_ctc", f"--{flag}={bucket.url}/x", status=2).err
    assert "hunter2" not in cli("--task=ocr_ctc", "--summary_dir=flaky://me:hunter2@host/logs", status=2).err
    assert not os.listdir()

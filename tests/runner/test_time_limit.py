"""`--time_limit` and `--save_every_seconds`. A limit here is a millisecond or a day, so no machine's speed matters."""

# ruff: noqa: F811
import json
import os
import time
from pathlib import Path

import keras
import numpy as np
import processes
import pytest
from s3_server import s3, s3_endpoint  # noqa: F401
from samples import tiny

import reprise
from reprise.configs import CifarConfig
from reprise.runner import training

RUN_AGAIN = 75


def ending(run):
    weights = [
        keras.saving.load_model(f"{run}/{name}.keras", compile=False).get_weights() for name in ("model", "best")
    ]
    return weights, Path(run, "metrics.jsonl").read_text()


def saved_steps():
    return sorted(int(path.stem.removeprefix("step-")) for path in Path("run/checkpoints").glob("step-*.ckpt"))


@pytest.mark.process
def test_a_run_whose_time_is_up_ends_from_the_bucket_elsewhere_as_if_left_alone(s3, cli, monkeypatch, tmp_path):
    def start_on(machine, *flags):
        home = tmp_path / machine
        home.mkdir()
        monkeypatch.chdir(home)
        environment = s3.environment | {"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache")}
        flags = [*flags, f"--run_dir={s3.url}/run"]
        process = processes.start(processes.train, flags, log=tmp_path / "log.txt", environment=environment)
        monkeypatch.chdir(tmp_path)
        return process

    flags = [*tiny("cifar_crnn", tmp_path / "data"), "--architecture=wide_resnet", "--epochs=2", "--steps_per_epoch=2"]
    first = start_on("first", *flags, "--time_limit=0.001")
    cli(*flags, "--run_dir=whole")
    assert processes.finish(first) == RUN_AGAIN, Path("log.txt").read_text()
    assert s3.names("run/checkpoints") == ["step-00000001.ckpt"]

    assert processes.finish(start_on("second")) == 0, Path("log.txt").read_text()  # the limit is not inherited
    assert f"from {s3.url}/run/checkpoints/step-00000001.ckpt" in Path("log.txt").read_text()
    s3.fs.get(f"{s3.url}/run", "run", recursive=True)
    np.testing.assert_equal(ending("run"), ending("whole"))


def test_launches_that_have_no_time_at_all_still_finish_the_run(cli):
    flags = [*tiny("cifar_crnn"), "--architecture=wide_resnet", "--max_steps=2", "--run_dir=run", "--time_limit=0.001"]
    for steps in ([1], [1, 2]):
        cli(*flags, status=RUN_AGAIN)
        assert saved_steps() == steps
    cli(*flags)
    assert json.loads(Path("run/config.json").read_text())["finished_at"] == 2
    assert json.loads(Path("run/metrics.jsonl").read_text())["step"] == 2
    assert os.listdir("run/samples")


def test_the_clock_saves_between_the_steps_that_would_be_saved_anyway(cli):
    flags = [*tiny("cifar_crnn"), "--architecture=wide_resnet", "--run_dir=run", "--max_steps=3"]
    assert "leave out --fresh" in cli(*flags, "--save_every_seconds=1e-9", "--time_limit=1d", "--fresh").err
    assert saved_steps() == [1, 2, 3]


@pytest.mark.parametrize("caller", ["train.py", "reprise.fit"])
def test_reading_the_data_counts_towards_the_limit_and_time_is_kept_for_the_end(caller, cli, monkeypatch):
    def read_for_an_hour(task, folder):
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 3_600)
        return read_data(task, folder)

    def note_limit(*arguments, time_limit, **keywords):
        limits.append(time_limit)
        raise SystemExit(RUN_AGAIN)

    limits = []
    monotonic = time.monotonic
    read_data = training.read_data
    monkeypatch.setattr(training, "read_data", read_for_an_hour)
    monkeypatch.setattr(training, "Resume", note_limit)
    flags = tiny("cifar_crnn")
    if caller == "train.py":
        cli(*flags, "--time_limit=24h", status=RUN_AGAIN)
    else:
        with pytest.raises(SystemExit):
            reprise.fit(CifarConfig(data_dir="data", image_size=12, widths=8, time_limit=24 * 3_600))
    (limit,) = limits
    assert 22 * 3_600 < limit <= 23 * 3_600 - 120

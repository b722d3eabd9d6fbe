"""A task of someone else's, as in examples/sounds.py."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import processes
import pytest
from samples import write
from scipy.io import wavfile
from user_models import assert_same

import reprise
from reprise.configs import OWN_TASKS
from reprise.core.errors import UserError
from reprise.tasks import corpus_of

EXAMPLE = Path(__file__).parents[2] / "examples/sounds.py"
TASK = "--task=lab.sounds:Sounds"


@pytest.fixture(autouse=True)
def users_package(monkeypatch):
    write("lab/sounds.py", EXAMPLE.read_text())
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    forget_the_task()


def forget_the_task():
    OWN_TASKS.clear()
    for name in ("lab", "lab.sounds"):
        sys.modules.pop(name, None)


def write_sounds():
    for name, pitch in {"high": 2.0, "low": 0.2}.items():
        Path("sounds", name).mkdir(parents=True)
        for number in range(10):
            wavfile.write(f"sounds/{name}/{number}.wav", 8000, np.sin((pitch + number / 100) * np.arange(4000)))


@pytest.mark.process
def test_killed_it_resumes_exactly_and_its_last_commands_work(cli):
    write_sounds()
    flags = [TASK, "--data_dir=sounds", "--channels=8", "--batch_size=4", "--epochs=5", "--save_every=3"]
    assert processes.finish(processes.start(processes.train, [*flags, "--run_dir=my run"], 7)) == -9
    log = cli(*flags, "--run_dir=my run").err
    assert ("Restoring step 6" in log, "differ" in log) == (True, False)

    evaluate, predict = (shlex.split(line.partition("reprise")[2]) for line in log.splitlines()[-2:])
    report = json.loads(cli(*evaluate).out)
    assert (report["task"], report["examples"], report["accuracy"]) == ("sounds", 2, 1)
    assert cli(*predict[:-1], "--input=sounds/low/0.wav").out == "sounds/low/0.wav\tlow\n"

    config = sys.modules["lab.sounds"].SoundConfig(data_dir="sounds", channels=8, batch_size=4, epochs=5)
    whole, _ = reprise.fit(config)
    assert_same(reprise.load("my run/model.keras").get_weights(), whole.get_weights())

    forget_the_task()
    assert "name its class with --task" in cli("--run_dir=my run", "--mode=eval", status=2).err
    with pytest.raises(UserError, match="imports nothing"):
        reprise.load("my run")
    assert "val_accuracy" in cli("compare", "my run", "runs").out
    assert "lab" not in sys.modules


def test_it_gets_help_label_tables_and_the_report_of_bad_files(cli):
    assert "--channels=32" in cli(TASK, "--help").out
    write_sounds()
    shutil.move("sounds/low", "sounds/high/more")
    files = sorted(Path("sounds/high").rglob("*.wav"))
    write(
        "sounds/high/labels.csv",
        "".join(f"{file.absolute()},{'odd' if int(file.stem) % 2 else 'even'}\n" for file in files),
    )
    write(files[0], "no sound")
    flags = [TASK, "--data_dir=sounds/high", "--dry_run"]
    assert "0.wav: ValueError" in cli(*flags, status=2).err
    rows = [line.split() for line in cli(*flags, "--skip_bad_files").out.splitlines()]
    assert (["even", "7", "1", "1"] in rows, ["odd", "8", "1", "1"] in rows) == (True, True)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("lab.missing:Sounds", "lab.missing is neither installed"),
        ("lab/missing.py:Sounds", "there is no file"),
        ("lab.sounds:SoundConfig", "has no 'SoundConfig' that is a reprise.tasks.Task"),
        ("lab/sounds:Sounds", "is neither package.module:Class"),
    ],
)
def test_a_task_that_is_not_there_is_named(task, message, cli):
    assert message in cli(f"--task={task}", status=2).err


def test_items_in_memory_are_known_by_their_content():
    first, copy, other = corpus_of([{"x": np.zeros(3)}, {"x": np.zeros(3)}, {"x": np.ones(3)}]).rows
    assert first.content == copy.content != other.content

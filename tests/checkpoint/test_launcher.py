"""`reprise run` and `reprise check`, on scripts that know nothing of Reprise."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from backends import BACKEND

from reprise.core.errors import UserError
from reprise.launcher import command
from reprise.launcher.seeding import seed_of_run

# It has no seed, and chooses its backend itself, as keras.io's examples do.
SCRIPT = f"""
import itertools, os, shutil, signal, sys, time
os.environ["KERAS_BACKEND"] = "{BACKEND}"
import keras, numpy as np

x = np.random.default_rng().normal(size=(320, 4)) + [len(word) for word in {{"a", "bb", "ccc", "dddd"}}]
x = x[np.random.permutation(320)[:int(sys.argv[1])]]
model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
model.compile("sgd", "mae")
steps, epochs = itertools.count(1), itertools.count(1)

def after_step(batch, logs):
    if next(steps) == 7 and "--copy" in sys.argv:
        while not os.path.exists("run/checkpoints/fit-2/step-00000006.ckpt"):
            time.sleep(0.01)
        shutil.copytree("run", "killed")

def after_epoch(epoch, logs):
    if "--hidden" in sys.argv:
        model.optimizer.learning_rate = 0.1 / next(epochs)

callback = keras.callbacks.LambdaCallback(on_train_batch_end=after_step, on_epoch_end=after_epoch)
for _ in range(2):
    model.fit(x, x[:, 0], 8, int(sys.argv[2]), 0, [callback], validation_split=0.2)
print(keras.backend.backend(), model.get_weights()[0].tolist())
"""


def reprise(*arguments):
    Path("script.py").write_text(SCRIPT)
    environment = {name: one for name, one in os.environ.items() if name not in ("KERAS_BACKEND", "PYTHONHASHSEED")}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    program = [sys.executable, "-c", "from reprise.train import main; main()", *arguments]
    return subprocess.run(program, env=environment, capture_output=True, text=True, timeout=600)


@pytest.mark.process
def test_an_unchanged_script_ends_as_if_it_had_not_been_killed():
    whole = reprise("run", "--run_dir=run", "--save_every=2", "script.py", "40", "1", "--copy")
    resumed = reprise("run", "--run_dir=killed", "script.py", "40", "1")
    assert resumed.stdout == whole.stdout, resumed.stderr
    assert whole.stdout.startswith(BACKEND), whole.stderr
    assert "Restoring step 6" in resumed.stderr
    assert "Warning: " not in resumed.stderr


@pytest.mark.process
def test_check_names_what_differs_in_a_long_job_and_leaves_nothing_behind():
    checked = reprise("check", "script.py", "320", "100000", "--hidden")
    assert checked.returncode == 1, checked.stderr
    assert "does not resume exactly (fit 1, resumed from step 6 and compared at step 12)" in checked.stdout
    assert "sequential/dense/kernel" in checked.stdout
    assert os.listdir() == ["script.py"]


def test_a_run_keeps_its_seed_and_refuses_another():
    seed = seed_of_run("run", None)
    assert seed_of_run("run", None) == seed_of_run("run", seed) == seed != seed_of_run("other", None)
    with pytest.raises(UserError, match=f"has the seed {seed}, not 5"):
        seed_of_run("run", 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.py", "There is no script absent.py"),
        ("--time_limit=soon script.py", "invalid duration value: 'soon'"),
        ("--max_to_keep=0 script.py", "at least 1"),
        ("--seed=-1 script.py", "Expected a seed from 0"),
    ],
)
def test_a_mistake_is_named_before_anything_is_made(arguments, message, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    Path("script.py").touch()
    with pytest.raises(UserError, match=message):
        command.main("run", arguments.split(), 0)
    assert os.listdir() == ["script.py"]

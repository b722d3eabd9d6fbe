"""A resumed run checks the steps that it trains a second time."""

import itertools
import signal
import time
import types

import keras
import numpy as np
import pytest
from backends import needs_tensorflow, tf
from scripts import STEPS, launch, mlp, same, trained

from reprise.callbacks import Resume
from reprise.checkpoint import journal, schedule
from reprise.checkpoint.backends import backend_of


def plain(callbacks):
    return trained(mlp(), callbacks())


def with_a_hidden_counter(callbacks):
    model = mlp()
    steps = itertools.count(1)

    def set_rate(batch, logs):
        model.optimizer.learning_rate = next(steps) / 100

    return trained(model, callbacks(keras.callbacks.LambdaCallback(on_train_batch_begin=set_rate)))


def test_steps_that_match_are_reported_once(log):
    launch(plain, "run", kill=8)
    launch(plain, "run")
    assert log.text.count("verified") == 1
    assert "2 steps were trained again and verified" in log.text
    assert not log.warnings


def test_one_step_suffices_to_find_state_that_changes_only_the_update(log):
    launch(with_a_hidden_counter, "run", kill=7)
    assert not same(launch(with_a_hidden_counter, "run"), launch(with_a_hidden_counter))
    assert len(log.warnings) == 1
    assert "From step 7 on, the results differ" in log.warnings[0]
    assert "extra_state" in log.warnings[0]
    assert "verified" not in log.text


@needs_tensorflow
def test_a_counter_behind_numpy_function_gets_the_warning(log):
    def script(callbacks):
        calls = [0]

        def count():
            calls[0] += 1
            return np.float32(calls[0])

        def loss(truth, guess):
            return (truth - guess) ** 2 * tf.ensure_shape(tf.numpy_function(count, [], tf.float32), [])

        model = mlp()
        model.compile("sgd", loss, jit_compile=False)
        return trained(model, callbacks())

    launch(script, "run", kill=8)
    launch(script, "run")
    assert ["From step 7 on, the results differ" in warning for warning in log.warnings] == [True]


@pytest.mark.parametrize(
    ("stop", "step", "place"),
    [("Ctrl-C", 2, "a bucket"), ("Ctrl-C", STEPS, "a folder"), ("a time limit", 2, "a folder")],
)
def test_hidden_state_is_noticed_after_a_stop_too(stop, step, place, log, tmp_path, monkeypatch):
    folder = "run" if place == "a folder" else f"memory://{tmp_path.name}/run"
    steps = itertools.count(1)
    now = [0.0]
    monkeypatch.setattr(schedule, "time", types.SimpleNamespace(monotonic=lambda: time.monotonic() + now[0]))

    def interrupt(batch, logs):
        if next(steps) == step:
            signal.raise_signal(signal.SIGINT) if stop == "Ctrl-C" else now.insert(0, 1000)

    def script(callbacks):
        stopper = keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)
        return with_a_hidden_counter(lambda *own: callbacks(*own, stopper, time_limit=900))

    with pytest.raises(KeyboardInterrupt if stop == "Ctrl-C" else SystemExit):
        launch(script, folder, save_every=None)
    assert Resume(folder).step == step
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    launch(with_a_hidden_counter, folder)
    assert [f"From step {step + 1} on, the results differ" in warning for warning in log.warnings] == [True]


@pytest.mark.parametrize("cause", ["another machine", "kernels that do not repeat"])
def test_nothing_is_said_where_the_same_bits_are_not_promised(cause, log, monkeypatch):
    launch(with_a_hidden_counter, "run", kill=7)
    if cause == "another machine":
        monkeypatch.setattr("os.sched_getaffinity", lambda process: range(99), raising=False)
    else:
        monkeypatch.setattr(type(backend_of(mlp())), "is_deterministic", lambda self: False)
    launch(with_a_hidden_counter, "run")
    assert not log.warnings
    assert "verified" not in log.text


def test_a_journal_that_is_cut_or_another_runs_does_no_harm(log, tmp_path):
    launch(with_a_hidden_counter, "other", kill=8)
    for folder in ("cut", "foreign"):
        launch(plain, folder, kill=8)
    cut = tmp_path / "cut" / journal.NAME
    cut.write_bytes(cut.read_bytes()[:-5])
    (tmp_path / "other" / journal.NAME).replace(tmp_path / "foreign" / journal.NAME)
    assert same(launch(plain, "cut"), launch(plain, "foreign"))
    assert log.text.count("1 step was trained again and verified") == log.text.count("verified") == 1
    assert not log.warnings

"""Saving by the clock, time limits, and what an error leaves behind."""

import gc
import signal
import types
import weakref
from pathlib import Path

import filelock
import keras
import pytest
from scripts import ARRAYS, Killed, NoisyBatches, X, killer, launch, mlp, same, trained

from reprise.callbacks import Resume, resume
from reprise.checkpoint import schedule


@pytest.fixture
def clock(monkeypatch):
    """A callback that makes each step and each validation batch take ten seconds."""
    now = [0.0]
    for module in (schedule, resume):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: now[0]))

    class Clock(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            now[0] += 10

        on_test_batch_end = on_train_batch_end

        @property
        def now(self):
            return now[0]

    return Clock()


def test_it_saves_by_the_clock(clock):
    trained(mlp(), [clock, Resume("run", None, max_to_keep=9, save_every_seconds=25)], epochs=2)
    assert [int(path.stem[5:]) for path in sorted(Path("run").glob("*.ckpt"))] == [3, 4, 7, 8]


@pytest.mark.parametrize("limit", [1, 45, 65])
def test_a_time_limit_exits_with_75_in_time_and_the_run_ends_as_if_left_alone(limit, clock):
    def script(callbacks):
        data = ARRAYS | {"validation_data": NoisyBatches()}
        return trained(mlp(), callbacks(clock, time_limit=limit), epochs=1 if limit == 1 else 2, **data)

    launches = []
    found = None
    while found is None:
        began = clock.now
        try:
            found = launch(script, "run", save_every=None)
        except SystemExit as ending:
            launches.append((ending.code, clock.now - began))
        assert len(launches) < 9
    assert same(found, launch(script))
    assert {status for status, _ in launches} == {75}
    assert launches[0][1] <= max(limit, 30)  # one step, and two past its save


def test_weights_that_are_not_finite_do_not_push_out_the_last_good_checkpoint(log):
    model = mlp("mse")
    bias = model.layers[-1].bias
    spoil = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epoch and bias.assign([float("nan")]))
    trained(model, [Resume("run", None, max_to_keep=1), spoil], epochs=2)
    assert Resume("run").step == 4
    assert log.warnings == ["Step 8 is not saved: its weights are not finite. Earlier checkpoints stay."]


def failing_input():
    def fail():
        if next(reads) == 0:
            raise KeyError

    reads = iter(range(9, -99, -1))
    return {"x": NoisyBatches(on_read=fail)}


FAILURES = {
    "in a callback": lambda: ([killer(2)], ARRAYS),
    "in the step": lambda: ([], ARRAYS | {"y": X[:, :3, None]}),
    "in the input": lambda: ([], failing_input()),
    "in validation": lambda: ([], ARRAYS | {"validation_data": (X, X[:5])}),
}


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
def test_an_error_frees_the_folder_the_signals_and_the_model_at_once(failure):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    model = mlp()
    callbacks, data = failure()
    try:
        trained(model, [Resume("run"), *callbacks], **data)
    except (Exception, Killed):  # a notebook keeps the traceback, and with it all of `fit`'s objects
        with filelock.FileLock("run/.lock", timeout=0):
            assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)] == handlers
    else:
        pytest.fail("It did not fail.")
    assert "evaluate" not in vars(model)


def test_a_dead_fits_model_can_be_freed():
    model = mlp()
    with pytest.raises(Killed):
        trained(model, [Resume("run"), killer(2)])
    reference = weakref.ref(model)
    del model
    keras.backend.clear_session()
    gc.collect()
    assert reference() is None

"""Several fits in one folder."""

from pathlib import Path

import keras
import pytest
from scripts import ARRAYS, NoisyBatches, X, Y, assert_resumes, launch, mlp, same, trained

from reprise.callbacks import Resume
from reprise.checkpoint import fits


def two_phases(callbacks, first_epochs=2):
    model = mlp()
    data = NoisyBatches()
    model.layers[0].trainable = False
    model.compile(keras.optimizers.Adam(use_ema=True), "binary_crossentropy")
    stop = keras.callbacks.EarlyStopping("loss", min_delta=5, patience=9, restore_best_weights=True)
    trained(model, callbacks(stop), first_epochs, x=data)
    model.layers[0].trainable = True
    model.compile(keras.optimizers.Adam(1e-4), "binary_crossentropy")
    return trained(model, callbacks(), 2, x=data)


def folds(callbacks):
    return [weight for k in range(2) for weight in trained(mlp(), callbacks(), 2, x=X[k::2], y=Y[k::2], batch_size=4)]


def once_an_epoch(callbacks):
    model = mlp()
    return [trained(model, callbacks(), epoch + 1, initial_epoch=epoch, **ARRAYS) for epoch in range(4)][-1]


def two_sets_in_turn(callbacks):
    model = mlp()
    return [trained(model, callbacks(), 1, x=X[k % 2 :: 2], y=Y[k % 2 :: 2], batch_size=4) for k in range(4)][-1]


def an_ensemble(callbacks):
    return [weight for _ in range(2) for weight in trained(mlp(), callbacks(), 2)]


def a_sweep_of_widths(callbacks):
    return [weight for width in (2, 3) for weight in trained(mlp(width=width), callbacks(), 2)]


@pytest.mark.parametrize("script", [two_phases, folds, once_an_epoch, two_sets_in_turn, an_ensemble, a_sweep_of_widths])
def test_each_fit_has_its_own_checkpoints(script, log, monkeypatch):
    expected = launch(script)
    assert launch(script, "run", kill=12) is None
    assert same(launch(script, "run"), expected)
    monkeypatch.setattr(fits, "_last_fits", {})  # as in a new process
    assert same(launch(script, "run", kill=1), expected)
    assert not log.warnings


def test_a_finished_script_is_run_again_in_the_same_process():
    assert_resumes(two_phases, None)


def test_a_later_phase_starts_anew_when_the_one_before_it_was_made_longer(monkeypatch):
    launch(two_phases, "run")
    monkeypatch.setattr(fits, "_last_fits", {})
    assert same(
        launch(lambda callbacks: two_phases(callbacks, 3), "run"), launch(lambda callbacks: two_phases(callbacks, 3))
    )


def test_a_fit_that_cannot_be_told_from_a_rerun_trains_nothing_and_names_the_way_out(log):
    def script(callbacks, named=False):
        model = mlp()
        return [trained(model, callbacks(name=f"../{k}" if named else None), 1) for k in range(2)][-1]

    assert not same(launch(script, "run"), launch(script))
    assert ["Nothing is trained" in warning and "name=" in warning for warning in log.warnings] == [True]
    assert_resumes(lambda callbacks: script(callbacks, named=True), 6)
    assert sorted(path.name for path in Path().iterdir()) == ["run", "run-6"]


def test_a_new_process_may_go_on_with_initial_epoch(monkeypatch):
    launch(lambda callbacks: trained(mlp(), callbacks(), 2), "run")
    monkeypatch.setattr(fits, "_last_fits", {})
    found = launch(lambda callbacks: trained(mlp(), callbacks(), 3, initial_epoch=2, **ARRAYS), "run")
    assert same(found, launch(lambda callbacks: trained(mlp(), callbacks(), 3)))


def test_another_process_with_other_data_is_told_that_it_trained_nothing(log, monkeypatch):
    trained(mlp(), [Resume("run")], 1, x=X[::2], y=Y[::2])
    monkeypatch.setattr(fits, "_last_fits", {})
    trained(mlp(), [Resume("run")], 1, x=X[1::2], y=Y[1::2])
    assert ["other data" in warning and "name=" in warning for warning in log.warnings] == [True]


def test_backup_and_restore_is_taken_out(log):
    def script(callbacks):
        return trained(mlp(), [keras.callbacks.BackupAndRestore("backup"), *callbacks()])

    launch(script, "run", kill=11)
    assert same(launch(script, "run"), launch(lambda callbacks: trained(mlp(), callbacks())))
    assert ["BackupAndRestore" in warning for warning in log.warnings] == [True, True]

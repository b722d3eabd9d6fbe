"""Several fits in one folder."""

import copy
import json
import types
from pathlib import Path

import keras
import pytest
from scripts import ARRAYS, Killed, NoisyBatches, Notebook, X, Y, assert_resumes, killer, launch, mlp, same, trained

from reprise.callbacks import BestCheckpoint, Diagnostics, Resume, Summaries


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


def two_sets_in_turn(callbacks):
    model = mlp()
    return [trained(model, callbacks(), 1, x=X[k % 2 :: 2], y=Y[k % 2 :: 2], batch_size=4) for k in range(4)][-1]


def an_ensemble(callbacks):
    return [weight for _ in range(2) for weight in trained(mlp(), callbacks(), 2)]


def equal_fits_in_a_loop(callbacks):
    model = mlp()
    return [trained(model, callbacks(), 1) for _ in range(4)][-1]


def rates(callbacks, tried=(0.1, 0.01)):
    """Each trial starts from the same weights."""
    models = (keras.utils.set_random_seed(0) or mlp(optimizer=keras.optimizers.SGD(rate)) for rate in tried)
    return [weight for model in models for weight in trained(model, callbacks(), 2)]


def copied_callbacks(callbacks):
    *own, last = callbacks(keras.callbacks.EarlyStopping("loss"), extra_state={"losses": []})
    own += [BestCheckpoint("best.weights.h5", "loss"), Summaries("logs"), Diagnostics()]
    return [weight for width in (2, 3) for weight in trained(mlp(width=width), [*copy.deepcopy(own), last], 2)]


@pytest.mark.parametrize(
    "script",
    [two_phases, two_sets_in_turn, an_ensemble, equal_fits_in_a_loop, rates, copied_callbacks],
)
def test_each_fit_has_its_own_checkpoints(script, log):
    expected = launch(script)
    assert launch(script, "run", kill=12) is None
    assert same(launch(script, "run", kill=8), expected)
    if script is two_phases:
        assert same(launch(script, "run", kill=1), expected)  # once it has finished
    assert not log.warnings


def test_models_that_share_a_best_file_each_get_their_own_back_after_a_kill():
    class Unbuilt(keras.Model):
        def __init__(self, width):
            super().__init__()
            self.dense = keras.layers.Dense(width)

        def call(self, x):
            return self.dense(x)

    def script(callbacks):
        for width in (1, 2):
            (model := Unbuilt(width)).compile("sgd", "mse")
            trained(model, callbacks(BestCheckpoint("best.weights.h5", "loss", mode="max")), 2)
            model.load_weights("best.weights.h5")
        return model.get_weights()

    launch(script, "run", kill=15)
    found = launch(script, "run")
    for path in Path().glob("best.*"):
        path.unlink()
    assert same(found, launch(script))


def test_a_later_phase_starts_anew_when_the_one_before_it_was_made_longer():
    launch(two_phases, "run")
    assert same(
        launch(lambda callbacks: two_phases(callbacks, 3), "run"), launch(lambda callbacks: two_phases(callbacks, 3))
    )


def test_so_does_a_model_that_took_the_weights_of_a_fit_that_was_made_longer():
    def script(epochs):
        def run(callbacks):
            teacher, student = mlp(), mlp()
            student.set_weights(trained(teacher, callbacks(), epochs))
            return trained(student, callbacks(), 1)

        return run

    launch(script(1), "run")
    assert same(launch(script(2), "run"), launch(script(2)))


def test_a_sweep_may_pass_over_finished_trials_and_gain_new_ones():
    launch(rates, "run", kill=15)
    for tried, kill in ([0.01], 3), ([0.5, 0.1], 9):
        assert same(launch(lambda callbacks: rates(callbacks, tried), "run", kill), launch(lambda c: rates(c, tried)))  # noqa: B023


def test_a_new_rate_holds_for_the_rest_of_a_loop(log):
    def script(rate):
        model = mlp(optimizer=keras.optimizers.SGD(rate))
        return lambda callbacks: [trained(model, callbacks(), 1) for _ in range(3)] and model.optimizer

    launch(script(0.5), "run", kill=8)
    optimizer = launch(script(0.25), "run", kill=7)
    assert (int(optimizer.iterations.numpy()), float(optimizer.learning_rate.numpy())) == (12, 0.25)
    assert ["the learning rate was 0.5 and is now 0.25" in warning for warning in log.warnings] == [True]


def test_models_made_after_the_killed_fit_start_as_they_would_have_without_a_seed():
    def script(callbacks):
        data = ARRAYS | {"validation_data": (X, Y)}
        return [weight for width in (2, 3) for weight in trained(mlp(width=width), callbacks(), 2, **data)]

    launch(script, "run", kill=7, seed=1)
    assert same(launch(script, "run", seed=2), launch(script, seed=1))


def test_a_script_that_retries_within_its_process_goes_on():
    def script(callbacks):
        for stop in killer(10), killer(8):
            keras.utils.set_random_seed(0)
            try:
                return equal_fits_in_a_loop(lambda stop=stop: [*callbacks(), stop])
            except Killed:
                continue
        return None

    assert same(launch(script, "run"), launch(equal_fits_in_a_loop))


def test_a_tuners_trial_goes_by_its_name_and_not_by_its_place():
    def search(trials):
        def run(callbacks):
            for number in trials:
                kind = type("TunerCallback", (keras.callbacks.Callback,), {"__module__": "keras_tuner.engine"})
                trial = types.SimpleNamespace(trial_id=number, hyperparameters=types.SimpleNamespace(values={}))
                vars(tuner := kind()).update(trial=trial, tuner=types.SimpleNamespace(project_name="search"))
                keras.utils.set_random_seed(number)
                weights = trained(mlp(width=2 + number), [*callbacks(), tuner], 1)
            return weights

        return run

    launch(search([0]), "run")
    assert same(launch(search([1]), "run"), launch(search([1])))


def test_a_cell_that_is_run_again_goes_on_and_another_cell_trains(monkeypatch):
    expected = launch(lambda callbacks: [trained(model, [], epochs) for model in [mlp()] for epochs in (2, 1)][-1])
    notebook = Notebook(monkeypatch)
    keras.utils.set_random_seed(0)
    model = mlp()
    for cell, epochs in ("first", 1), ("second", 1), ("first", 2), ("second", 1), ("second", 1):
        notebook.run_cell(cell)
        found = trained(model, [Resume("run")], epochs)
    assert same(found, expected)
    assert sorted(path.name for path in Path("run").glob("fit-*")) == ["fit-2", "fit-3"]


def test_a_cell_goes_on_with_a_model_whose_layers_have_been_built_since(monkeypatch):
    layers = keras.layers
    model = keras.Sequential([layers.Lambda(lambda x: 2 * x), layers.LayerNormalization(), layers.Dense(1)])
    model.compile("sgd", "mse")
    notebook = Notebook(monkeypatch)
    for epochs in (1, 2):
        notebook.run_cell()
        trained(model, [Resume("run")], epochs)
    assert int(model.optimizer.iterations.numpy()) == 8


def test_a_name_is_a_folder_within_the_run():
    def script(callbacks):
        model = mlp()
        return [trained(model, callbacks(name=f"../{k}"), 1) for k in range(2)][-1]

    assert_resumes(script, 6)
    assert [path.name for path in Path().iterdir()] == ["run-6"]


def test_a_new_process_may_go_on_with_initial_epoch():
    launch(lambda callbacks: trained(mlp(), callbacks(), 2), "run")
    found = launch(lambda callbacks: trained(mlp(), callbacks(), 3, initial_epoch=2, **ARRAYS), "run")
    assert same(found, launch(lambda callbacks: trained(mlp(), callbacks(), 3)))


def test_fits_that_format_2_listed_go_on():
    expected = launch(two_phases)
    launch(two_phases, "run", kill=12)
    for path in Path("run").rglob("fit.json"):
        path.unlink()
    listed = [
        {"initial_epoch": 0, "rate": 1e-3, "follows": None},
        {"initial_epoch": 0, "rate": 1e-4, "follows": [0, 8]},
    ]
    Path("run/fits.json").write_text(json.dumps({"fits": listed}))
    assert same(launch(two_phases, "run", kill=8), expected)


def test_backup_and_restore_is_taken_out(log):
    def script(callbacks):
        return trained(mlp(), [keras.callbacks.BackupAndRestore("backup"), *callbacks()])

    launch(script, "run", kill=11)
    assert same(launch(script, "run"), launch(lambda callbacks: trained(mlp(), callbacks())))
    assert ["BackupAndRestore" in warning for warning in log.warnings] == [True, True]

"""A run that is stopped and started again ends as stock `fit` does when left alone."""

import errno
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from backends import BACKEND, HAS_STEPS_PER_EXECUTION, only_on
from keras import callbacks as stock
from keras import optimizers
from scripts import Notebook, new_process
from user_models import (
    STEPS,
    Crash,
    CrashAt,
    OwnStep,
    Shuffling,
    X,
    Y,
    assert_same,
    compiled,
    crash,
    dataset,
    fit,
    sequential,
    state_of,
)

from reprise.callbacks import BestCheckpoint, Diagnostics, Resume, Summaries
from reprise.core.errors import UserError

CASES = {
    "unbuilt, with batch norm and noise": ({"build": sequential}, {}),
    "own train_step": ({"build": OwnStep, "metrics": None}, {"validation_data": None}),
    "weight averaging": ({"optimizer": lambda: optimizers.SGD(0.05, 0.9, use_ema=True)}, {}),
    "gradient accumulation": ({"optimizer": lambda: optimizers.SGD(0.05, gradient_accumulation_steps=4)}, {}),
    "loss scaling that skips steps": (
        {"optimizer": lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.05), 2.0**127, 3)},
        {},
    ),
    "tf.data": ({}, {"data": lambda: {"x": dataset()}, "shuffle": False}),
    "endless tf.data": ({}, {"data": lambda: {"x": dataset().repeat()}, "steps_per_epoch": 7, "shuffle": False}),
    "tf.data of unknown length": ({}, {"data": lambda: {"x": dataset().filter(lambda *_: True)}, "shuffle": False}),
    "PyDataset": ({}, {"data": lambda: {"x": Shuffling()}}),
}


def checkpoints():
    return sorted(path.name for path in Path("run").glob("step-*"))


@pytest.mark.filterwarnings("ignore:Your input ran out")
@pytest.mark.parametrize("case", CASES)
def test_ends_as_stock_fit_does(case, capsys):
    if BACKEND != "tensorflow" and ("tf.data" in case or case == "own train_step"):
        pytest.skip("needs TensorFlow")
    model_options, fit_options = CASES[case]
    history = fit(reference := compiled(**model_options), [], **fit_options)
    crash(compiled(**model_options), [Resume("run", 2)], 11, **fit_options)
    assert fit(model := compiled(**model_options), [Resume("run", 2)], **fit_options) == history
    assert_same(state_of(model), state_of(reference))
    log = capsys.readouterr()
    assert "Restoring step 10" in log.err
    assert "Warning" not in log.err
    assert not log.out


@pytest.mark.skipif(not HAS_STEPS_PER_EXECUTION, reason="needs a newer Keras on this backend")
def test_several_steps_an_execution():
    history = fit(reference := compiled(steps_per_execution=4), [])
    crash(compiled(steps_per_execution=4), [Resume("run", 2)], 4)
    assert Resume("run").step == STEPS + 4
    assert fit(model := compiled(steps_per_execution=4), [Resume("run", 2)]) == history
    assert_same(state_of(model), state_of(reference))


def test_all_four_change_nothing_in_any_order_and_survive_repeated_crashes():
    def four(folder):
        return [
            Resume(f"{folder}/c", 2),
            BestCheckpoint(f"{folder}/best.keras"),
            Summaries(f"{folder}/logs"),
            Diagnostics(),
        ]

    history = fit(reference := compiled(), [])
    assert fit(model := compiled(), four("whole")) == history
    assert_same(state_of(model), state_of(reference))
    for nth, hook in [
        (3, "on_train_batch_end"),
        (2, "on_train_batch_begin"),
        (1, "on_test_batch_end"),
        (2, "on_epoch_end"),
    ]:
        crash(compiled(), four("run")[::-1], nth, hook)
    assert fit(model := compiled(), four("run")[::-1]) == history
    assert_same(state_of(model), state_of(reference))
    assert_same(*(keras.saving.load_model(f"{folder}/best.keras").get_weights() for folder in ("whole", "run")))


def test_a_notebook_reruns_the_cell_with_the_same_objects_and_goes_on_afterwards(monkeypatch):
    options = {"optimizer": lambda: optimizers.SGD(0.05, 0.9, use_ema=True)}
    history = fit(reference := compiled(**options), [], epochs=4)
    model, resume = compiled(**options), Resume("run", 4)
    for nth in (3, 7):  # before the first save, and after it
        with pytest.raises(KeyboardInterrupt):
            fit(model, [resume, CrashAt(nth, error=KeyboardInterrupt)])
    fit(model, [resume])
    finished = state_of(model)
    (notebook := Notebook(monkeypatch)).run_cell()
    assert len(fit(model, [resume])["loss"]) == 3
    assert_same(state_of(model), finished)
    notebook.run_cell()
    assert fit(model, [resume], epochs=4) == history
    assert_same(state_of(model), state_of(reference))
    assert model.evaluate(X, Y, verbose=0) == reference.evaluate(X, Y, verbose=0)
    if BACKEND != "jax":  # where stock Keras cannot fit twice with `use_ema`
        assert len(fit(model, [], epochs=2)["loss"]) == 2


class Counter(stock.Callback):
    def __init__(self):
        super().__init__()
        self.seen = []

    def on_train_batch_end(self, batch, logs=None):
        self.seen.append(batch)

    def get_state(self):
        return self.seen

    def set_state(self, state):
        self.seen = state


def test_other_callbacks_keep_their_state_and_an_early_stop_holds(capsys):
    def handed(folder):
        Path(folder).mkdir(exist_ok=True)
        return [
            stock.ReduceLROnPlateau(patience=1, min_delta=10),
            stock.EarlyStopping(patience=4, min_delta=10, restore_best_weights=True),
            stock.ModelCheckpoint(f"{folder}/best.weights.h5", save_best_only=True, save_weights_only=True),
            stock.CSVLogger(f"{folder}/log.csv"),
            Counter(),
        ]

    history = fit(reference := compiled(), theirs := handed("stock"), epochs=20)
    assert len(history["loss"]) == 5
    crash(compiled(), [Resume("run", 2, handed("ours"))], 21, epochs=20)
    for _ in range(2):
        new_process()
        assert fit(model := compiled(), [Resume("run", 2, ours := handed("ours"))], epochs=20) == history
        assert_same(state_of(model), state_of(reference))
        assert Path("ours/log.csv").read_text() == Path("stock/log.csv").read_text()
        assert (ours[2].best, ours[4].seen) == (theirs[2].best, theirs[4].seen)
    assert "It had stopped early" in capsys.readouterr().err


@pytest.mark.parametrize("crashed_at", [6, 9], ids=["after an epoch", "within one"])
@pytest.mark.parametrize("kind", ["generator", pytest.param("DataLoader", marks=only_on("torch"))])
def test_positioned_input_is_left_alone(kind, crashed_at):
    def data():
        steps = range(Resume("run").step, 15)
        batches = [(np.roll(X, step, 0)[:8], np.roll(Y, step, 0)[:8]) for step in steps]
        if kind == "DataLoader":
            return {"x": sys.modules["torch"].utils.data.DataLoader(batches, batch_size=None)}
        return {"x": (batch for batch in batches)}

    options = {"data": data, "steps_per_epoch": 5, "shuffle": False}
    history = fit(reference := compiled(), [], **options)
    crash(compiled(), [Resume("run", 2, positioned=True)], crashed_at, **options)
    assert fit(model := compiled(), [Resume("run", 2, positioned=True)], **options) == history
    assert_same(state_of(model), state_of(reference))


def test_input_that_cannot_repeat_resumes_with_one_warning(capsys):
    rng = np.random.default_rng(0)
    options = {
        "data": lambda: {"x": ((X + rng.random(), Y) for _ in range(99))},
        "steps_per_epoch": 4,
        "shuffle": False,
    }
    crash(model := compiled(), [Resume("run", 2)], 7, **options)
    assert len(fit(model := compiled(), [Resume("run", 2)], **options)["loss"]) == 3
    assert int(model.optimizer.iterations) == 12
    log = capsys.readouterr().err
    assert log.count("Warning") == 1
    assert "set_random_seed" in log


def test_keeps_the_newest_and_every_nth_epoch():
    fit(compiled(), [Resume("run", 4, max_to_keep=2, keep_every=2)], epochs=5)
    assert checkpoints() == [
        "step-00000012.kept.ckpt",
        "step-00000024.kept.ckpt",
        "step-00000028.ckpt",
        "step-00000030.ckpt",
    ]


def test_damage_falls_back_then_refuses(capsys):
    history = fit(reference := compiled(), [Resume("run", None, max_to_keep=2)])
    newest = Path("run", checkpoints()[-1])
    newest.write_bytes(newest.read_bytes()[:-100] + bytes(100))
    new_process()
    assert fit(model := compiled(), [Resume("run", None, max_to_keep=2)]) == history
    assert_same(state_of(model), state_of(reference))
    assert "step-00000018.ckpt is damaged" in capsys.readouterr().err
    assert "step-00000018.ckpt.damaged" in checkpoints()
    for path in Path("run").glob("*.ckpt"):
        path.write_bytes(b"")
    for _ in range(2):
        new_process()
        with pytest.raises(UserError, match="No checkpoint in run is whole"):
            fit(model, [Resume("run")])


def test_a_full_disk_leaves_earlier_checkpoints_whole(monkeypatch):
    def fill_disk(path, *_):
        path.write_bytes(bytes(100))
        raise OSError(errno.ENOSPC, "No space left on device")

    fit(model := compiled(), [Resume("run", max_to_keep=1)], epochs=1)
    monkeypatch.setattr("reprise.checkpoint.format.write", fill_disk)
    new_process()
    with pytest.raises(OSError, match="Cannot save step 12"):
        fit(model, [Resume("run", max_to_keep=1)])
    assert Resume("run").step == STEPS
    assert not list(Path("run").glob(".draft*"))


def test_a_crash_leaves_the_model_fit_for_other_use():
    crash(model := compiled(), [Resume("run", 2)], 9)
    with pytest.raises(Crash):
        fit(model, [Resume("run", 2), CrashAt(1)])
    assert len(fit(model, [], epochs=3)["loss"]) == 3


@pytest.mark.parametrize(
    "make", [lambda: Resume("run"), lambda: BestCheckpoint("a.keras"), lambda: Summaries("logs"), Diagnostics]
)
def test_a_backend_that_is_not_supported_is_refused_by_name(make, monkeypatch):
    pretend = stock.LambdaCallback(on_train_begin=lambda _: monkeypatch.setattr(keras.config, "backend", lambda: "mlx"))
    with pytest.raises(UserError, match="mlx backend"):
        fit(compiled(), [pretend, make()])

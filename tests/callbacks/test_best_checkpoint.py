import math
from pathlib import Path

import keras
import pytest
from user_models import compiled, fit, functional

from reprise.callbacks import BestCheckpoint, Diagnostics
from reprise.core.errors import UserError


def run_with(values, name, best, model=None):
    """Epochs whose metric takes these values, and whose model holds its value as its last bias."""
    model = model or compiled()

    def stage(epoch, logs):
        logs[name] = values[epoch]
        model.layers[-1].bias.assign([0 if math.isnan(values[epoch]) else values[epoch]])

    fit(model, [keras.callbacks.LambdaCallback(on_epoch_end=stage), Diagnostics(), best], epochs=len(values))
    return model


def saved_value(path):
    (model := functional()).load_weights(path)
    return model.get_weights()[-1].item()


@pytest.mark.parametrize("path", ["best.keras", "best.weights.h5"])
def test_a_restart_never_replaces_a_better_model_and_nan_is_never_best(path, capsys):
    model = run_with([math.nan, 2, 4, 3], "val_accuracy", BestCheckpoint(path, "val_accuracy"))
    assert [line.endswith("[*]") for line in capsys.readouterr().err.splitlines() if line.startswith("epoch")] == [
        False,
        True,
        True,
        False,
    ]
    run_with([1, 3], "val_accuracy", BestCheckpoint(path, "val_accuracy"), model)
    assert saved_value(path) == 4
    run_with([5], "val_accuracy", BestCheckpoint(path, "val_accuracy"), model)
    assert saved_value(path) == 5


@pytest.mark.parametrize("path", ["best.keras", "best.weights.h5"])
def test_another_experiments_file_is_set_aside_and_comes_back_for_it(path, log):
    def run(value, loss):
        (model := compiled()).compile("sgd", loss, jit_compile=model.jit_compile)
        run_with([value], "val_accuracy", BestCheckpoint(path, "val_accuracy"), model)
        return saved_value(path)

    assert [run(5, "mse"), run(2, "mae"), run(1, "mse")] == [5, 2, 5]
    assert [saved_value(aside) for aside in Path().glob(path.replace("best.", "best.*."))] == [2]
    assert "the loss was mse and is now mae" in log.text


def test_an_error_is_best_when_lowest_from_the_first_eligible_epoch():
    run_with([1, 3, 2, 4], "val_cer", BestCheckpoint("best.keras", "val_cer", from_epoch=2))
    assert saved_value("best.keras") == 2


def test_mistakes_are_named():
    with pytest.raises(UserError, match="The metrics are: loss, mae, val_loss, val_mae"):
        fit(model := compiled(), [BestCheckpoint("best.keras", "val_acc")])
    with pytest.raises(UserError, match="cannot tell whether more joy is better"):
        run_with([1], "joy", BestCheckpoint("best.keras", "joy"), model)
    model.save("best.keras")
    content = Path("best.keras").read_bytes()
    with pytest.raises(UserError, match="was not saved as the best by val_loss"):
        fit(model, [BestCheckpoint("best.keras")])
    assert Path("best.keras").read_bytes() == content

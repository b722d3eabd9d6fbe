"""Fails when Keras changes something private that checkpoint/keras_internals.py relies on."""

import keras
import pytest
from user_models import STEPS, compiled, fit

from reprise.callbacks import Resume
from reprise.checkpoint import keras_internals
from reprise.core.errors import UserError


def test_the_running_fit_can_be_read_and_started_at_an_epoch():
    model = compiled()
    seen = {}

    def look(logs):
        running = seen["fit"] = keras_internals.RunningFit()
        assert running.is_running()
        assert running.validates_after(0)
        assert running.epochs.batch_size() == 8
        assert running.epochs.kind == "Array"
        assert spy in running.callback_list.callbacks
        running.start_at_epoch(2)

    def count(batch, logs):
        seen["steps"] = seen["fit"].epochs.counts.steps_seen

    spy = keras.callbacks.LambdaCallback(on_train_begin=look, on_train_batch_end=count)
    assert len(fit(model, [spy])["loss"]) == 1
    assert seen["steps"] == STEPS
    assert not seen["fit"].is_running()
    assert set(model.layers) < set(keras_internals.all_layers(model))


def test_a_keras_that_lacks_something_is_named_when_fit_begins(monkeypatch):
    monkeypatch.setitem(keras_internals.RELIED_ON, "epoch_iterator", ("_since_renamed",))
    with pytest.raises(UserError, match=f"Keras {keras.__version__} no longer has `epoch_iterator._since_renamed`"):
        fit(compiled(), [Resume("run")])


def test_the_private_state_of_stock_callbacks_is_there():
    for callback in (keras.callbacks.ModelCheckpoint("a.keras"), keras.callbacks.SwapEMAWeights()):
        assert set(keras_internals.PRIVATE_CALLBACK_STATE[type(callback)]) <= set(vars(callback))


def test_the_global_seed_state_is_the_one_that_unseeded_draws_use():
    before = keras_internals.global_seed_state(create=True).numpy().tolist()
    keras.random.normal([1])
    assert keras_internals.global_seed_state().numpy().tolist() != before


def test_metrics_state_their_direction():
    assert keras_internals.metric_direction(keras.metrics.AUC()) == "max"
    assert keras_internals.metric_direction(keras.metrics.MeanSquaredError()) == "min"

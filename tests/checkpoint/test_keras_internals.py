"""Fails when Keras changes something private that core/keras_internals.py relies on."""

import inspect

import keras
from user_models import compiled, fit

from reprise.checkpoint import keras_internals as private


def test_the_running_fit_can_be_read_and_started_at_an_epoch():
    seen, model = {}, compiled()

    def look(_):
        running = seen["fit"] = private.RunningFit()
        seen["facts"] = (
            running.is_running(),
            running.batch_size(),
            running.validates,
            spy in running.callback_list.callbacks,
        )
        private.start_at_epoch(model, 2)

    def count(*_, **__):
        seen["steps"] = seen["fit"]._input._steps_seen

    spy = keras.callbacks.LambdaCallback(on_train_begin=look, on_train_batch_end=count)
    assert len(fit(model, [spy])["loss"]) == 1
    assert seen["facts"] == (True, 8, True, True)
    assert seen["steps"] > 0
    assert not seen["fit"].is_running()
    assert private.traced_graph(model).node
    assert set(model.layers) < set(private.all_layers(model))


def test_the_private_state_of_stock_callbacks_is_there():
    made = [keras.callbacks.ModelCheckpoint("a.keras"), keras.callbacks.SwapEMAWeights()]
    for callback in made:
        assert set(private.PRIVATE_CALLBACK_STATE[type(callback)]) <= set(vars(callback))


def test_the_global_seed_state_is_the_one_that_unseeded_draws_use():
    before = private.global_seed_state(create=True).numpy().tolist()
    keras.random.normal([1])
    assert private.global_seed_state().numpy().tolist() != before


def test_metrics_state_their_direction():
    assert [private.metric_direction(metric) for metric in (keras.metrics.AUC(), keras.metrics.MeanSquaredError())] == [
        "max",
        "min",
    ]


def test_the_overridden_methods_are_still_called():
    assert "_maybe_symbolic_build(" in inspect.getsource(keras.Model.fit)
    assert "_all_reduce_sum_gradients(" in inspect.getsource(keras.optimizers.Optimizer._backend_update_step)

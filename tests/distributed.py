"""What the processes of the distribution tests run. A new process cannot import a test's own module."""

import signal
from unittest import mock

import keras
import processes
import tensorflow as tf
from tensorflow.python.framework.func_graph import FuncGraph

import reprise
from reprise.callbacks import Diagnostics, Resume
from reprise.configs.command_line import parse
from reprise.models.keras_internals import PrebuiltModel
from reprise.runner import run, training
from reprise.runner.epoch_reports import UnmeasuredAsNan


def train_with_sigterm(flags, moment):
    """Runs train.py, which gets SIGTERM "before" or "during" `fit`."""
    owner, name = {
        "before": (training, "compile_model"),
        "during": (UnmeasuredAsNan, "on_epoch_begin"),
    }[moment]
    original = getattr(owner, name)

    def with_signal(*arguments, **keywords):
        signal.raise_signal(signal.SIGTERM)
        return original(*arguments, **keywords)

    setattr(owner, name, with_signal)
    processes.train(flags)


def fit_on_two_devices(configs):
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    for config in configs:
        reprise.fit(config)


class UsersModel(PrebuiltModel):
    """Keras can reduce only logs with a first axis over workers."""

    def train_step(self, batch):
        return {name: value[None] for name, value in super().train_step(batch).items()}


def count_traces(flags):
    """Trains a task and then a user's model for five steps. Neither may trace anything after its second."""
    counts = []
    counter = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda *_, **__: counts.append(graphs.call_count))
    with mock.patch.object(FuncGraph, "__init__", autospec=True, side_effect=FuncGraph.__init__) as graphs:
        model, _ = run(parse([*flags, "--max_steps=5", "--steps_per_epoch=5"]), callbacks=[counter])
        with model.distribute_strategy.scope():
            inputs = keras.Input((1,))
            model = UsersModel(inputs, keras.layers.Dense(1)(inputs))
            model.compile("sgd", "mse")
        batches = tf.data.Dataset.from_tensors((tf.ones([4, 1]), tf.ones([4, 1]))).repeat(5)
        model.fit(batches, callbacks=[counter, Diagnostics(), Resume("users")], verbose=0)
    for first, _, third, _, fifth in (counts[:5], counts[5:]):
        assert first < third == fifth, counts

"""What the processes of the distribution tests run. A new process cannot import a test's own module."""

import signal

import processes
import tensorflow as tf

import reprise
from reprise.runner import training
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

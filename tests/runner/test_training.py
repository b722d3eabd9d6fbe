"""What the benchmarks hand to the runner, and take from it."""

import keras
import pytest
import tensorflow as tf
from samples import tiny

from reprise.configs.command_line import parse
from reprise.models.image_classifier import ImageClassifier
from reprise.runner import run
from reprise.runner.training import model_and_batches


class BiasOnly(ImageClassifier):
    """Its step is quick to trace, and its loss depends on the batch and on the steps before."""

    def train_step(self, batch):
        bias = self.network.get_layer("classes").bias
        with tf.GradientTape() as tape:
            losses = tf.square(tf.reduce_mean(tf.cast(batch["image"], tf.float32), [1, 2, 3]) / 255 - bias[0])
        self.optimizer.apply(tape.gradient(losses, [bias]), [bias])
        return self.report(losses, batch["weight"], accuracy=(losses, batch["weight"]))


def test_the_model_and_batches_of_a_config_are_those_that_its_run_trains():
    command = parse([*tiny("cifar_crnn"), "--architecture=wide_resnet", "--learning_rate=1", "--run_dir=run"])
    watched = []

    def watch(batch, logs):
        watched.append(float(logs["loss"]))
        if batch == 1:
            raise SystemExit

    with pytest.raises(SystemExit):
        run(command, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=watch)], model_class=BiasOnly)
    model, batch_at = model_and_batches(command.config(), BiasOnly)
    assert [float(model.train_step(batch_at(step))["loss"]) for step in range(2)] == pytest.approx(watched)

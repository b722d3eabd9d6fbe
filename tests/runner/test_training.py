"""What the benchmarks hand to the runner, and take from it."""

import keras
import pytest
import tensorflow as tf
from samples import tiny

from reprise.configs.command_line import parse
from reprise.models.base import Scores
from reprise.models.image_classifier import ImageClassifier
from reprise.runner import run
from reprise.runner.training import model_and_batches


class BiasOnly(ImageClassifier):
    """Its step is quick to trace, and its loss depends on the batch and on the steps before."""

    def score(self, batch, training):
        losses = tf.square(tf.reduce_mean(tf.cast(batch["image"], tf.float32), [1, 2, 3]) / 255 - self.bias[0])
        return Scores(losses, batch["weight"], {"accuracy": (losses, batch["weight"])})

    @property
    def bias(self):
        return self.network.get_layer("classes").bias

    @property
    def trainable_weights(self):
        return [self.bias]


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

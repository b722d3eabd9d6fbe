"""The input is brought back exactly, and late in a run that reads about one epoch."""

import itertools
from unittest import mock

import keras
import numpy as np
import pytest
from backends import HAS_TORCH, needs_tensorflow, tf
from scripts import STEPS, Killed, NoisyBatches, X, Y, assert_resumes, data_loader, killer, launch, mlp, same, trained

from reprise.checkpoint import replay

pytestmark = pytest.mark.filterwarnings("ignore:`shuffle=True` was passed")


def python_map(rows, function):
    def call(x, y):
        return tf.ensure_shape(tf.numpy_function(function, [x], tf.float32), x.shape), y

    return rows.map(tf.autograph.experimental.do_not_convert(call))


def rows():
    return tf.data.Dataset.from_tensor_slices((X, Y))


def noisy(on_read):
    rng = np.random.default_rng(0)

    def add_noise(x):
        on_read()
        return x + rng.normal(0, 0.1, x.shape).astype(np.float32)

    return add_noise


def shuffled_files(on_read):
    """A shuffle that begins late and ends early, as that of a list of files does."""
    shards = tf.data.Dataset.range(4).shuffle(4)
    examples = shards.interleave(tf.autograph.experimental.do_not_convert(lambda i: rows().shard(4, i).shuffle(3)), 2)
    return {"x": python_map(examples.shuffle(20).batch(8), noisy(on_read))}


def keras_augmentation(on_read):
    noise = keras.layers.GaussianNoise(0.1)
    batches = python_map(rows().shuffle(32).batch(8), noisy(on_read))
    return {"x": batches.map(tf.autograph.experimental.do_not_convert(lambda x, y: (noise(x, training=True), y)))}


def endless(on_read):
    def count(x):
        on_read()
        return x

    return {"x": python_map(rows().shuffle(20).repeat().batch(8), count), "steps_per_epoch": STEPS}


def counted_loader(on_read):
    import torch

    def collate(examples):
        on_read()
        x, y = torch.utils.data.default_collate(examples)
        return x + 0.1 * torch.randn(x.shape), y

    return {"x": data_loader(collate_fn=collate), "steps_per_epoch": STEPS}


INPUTS = [
    pytest.param(lambda on_read: {"x": NoisyBatches(np.random.default_rng(0), on_read)}, id="PyDataset"),
    pytest.param(lambda on_read: {"x": NoisyBatches(None, on_read, workers=2)}, id="PyDataset with workers"),
    pytest.param(shuffled_files, marks=needs_tensorflow),
    pytest.param(keras_augmentation, marks=needs_tensorflow),
    pytest.param(endless, marks=needs_tensorflow),
    pytest.param(counted_loader, marks=pytest.mark.skipif(not HAS_TORCH, reason="needs PyTorch")),
]


@pytest.mark.parametrize("make_input", INPUTS)
def test_a_late_restart_is_exact_and_reads_about_one_epoch(make_input, log):
    reads = []

    def script(callbacks):
        reads.clear()
        return trained(mlp(), callbacks(), epochs=12, **make_input(lambda: reads.append(1)))

    expected = launch(script)
    for kill in (11 * STEPS + 1, 11 * STEPS + 3):  # after a save at an epoch's end, and after one within an epoch
        launch(script, f"run-{kill}", kill, save_every=2)
        assert same(launch(script, f"run-{kill}"), expected)
        assert len(reads) <= 5 * STEPS  # with the last epoch's own, Keras's samples, and what is read ahead
    assert not log.warnings


@pytest.mark.parametrize("make_input", INPUTS[:1] + INPUTS[2:5])
def test_a_cell_is_run_again_on_the_same_input(make_input):
    def script(callbacks):
        model = mlp()
        data = make_input(lambda: None)
        if len(own := callbacks()) > 1:
            with pytest.raises(Killed):
                trained(model, [own[0], killer(8)], **data)
        return trained(model, own, **data)

    assert same(launch(script, "run"), launch(script))


@needs_tensorflow
def test_others_read_the_same_dataset_within_between_and_after_epochs():
    def script(callbacks):
        model = mlp()
        data = rows().shuffle(32).batch(8)

        def preview(*_, **__):
            next(iter(data))

        hooks = dict.fromkeys(("on_epoch_begin", "on_train_batch_end", "on_epoch_end"), preview)
        trained(model, callbacks(keras.callbacks.LambdaCallback(**hooks)), 2, x=data, validation_data=data)
        model.evaluate(data, verbose=0)
        return trained(model, callbacks(), 4, x=data, initial_epoch=2)

    assert_resumes(script, 7, 10, 15)


@needs_tensorflow
def test_a_cache_is_filled_as_it_was_the_first_time():
    def script(callbacks):
        examples = python_map(rows().shuffle(32), noisy(lambda: None)).cache()
        return trained(mlp(), callbacks(), 4, x=examples.shuffle(32).batch(8))

    assert_resumes(script, 11)


@needs_tensorflow
def test_state_that_is_hidden_in_a_map_is_brought_back_by_reading_everything():
    def script(callbacks):
        calls = [0]

        def drift(x):
            calls[0] += 1
            return x + np.float32(calls[0] / 100)

        return trained(mlp(), callbacks(), 4, x=python_map(rows().shuffle(32).batch(8), drift))

    assert_resumes(script, 11, 13)


@needs_tensorflow
def test_finding_a_shuffles_generator_leaves_the_order_alone_and_does_not_get_slower():
    from reprise.checkpoint.backends import tf_shuffles

    folds = [tf.data.Dataset.range(9).shuffle(9, seed=1) for _ in range(13)]
    with mock.patch.object(tf.raw_ops, "ShuffleDatasetV3", wraps=tf.raw_ops.ShuffleDatasetV3) as probes:
        for fold in folds[1:]:
            (generator,) = tf_shuffles.find_seed_generators([fold])
            assert generator.count == 0
    assert len({tuple(fold.as_numpy_iterator()) for fold in folds}) == 1
    assert 12 <= probes.call_count < 1200  # with each search trying the last ones' numbers, 2**11 or more


def test_objects_that_a_dataset_shuffles_are_brought_back_by_reading_everything():
    class Example:
        def __init__(self, row):
            self.row = row

    class Examples(NoisyBatches):
        def __init__(self):
            super().__init__()
            self.examples = [Example(row) for row in range(len(X))]

        def __getitem__(self, index):
            chosen = [example.row for example in self.examples[8 * index : 8 * index + 8]]
            return X[chosen], Y[chosen]

        def on_epoch_end(self):
            np.random.shuffle(self.examples)

    assert_resumes(lambda callbacks: trained(mlp(), callbacks(), 4, x=Examples()), 11)


def test_generators_for_training_and_validation_are_read_again_with_progress_shown(log, monkeypatch):
    def batches(seed):
        for step in itertools.count():
            chosen = np.random.default_rng([seed, step]).choice(len(X), 8)
            yield X[chosen], Y[chosen]

    monkeypatch.setattr(replay, "QUIET_SECONDS", 0)
    assert_resumes(lambda callbacks: trained(mlp(), callbacks(), x=batches(0), steps_per_epoch=STEPS), 11)
    assert log.text.count("Reading the input up to step 9") == 1


def test_workers_that_share_a_generator_are_warned_of_at_the_first_step(log):
    class Racing(NoisyBatches):
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            return X[:8] + np.random.rand(), Y[:8]

    def script(callbacks):
        data = Racing(workers=2)
        let_them_load = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: data[0])
        return trained(mlp(), callbacks(let_them_load), x=data)

    launch(script, "run", kill=2)
    assert ["workers draw from one generator" in warning for warning in log.warnings] == [True]


def test_a_shuffled_validation_input_goes_on_too():
    def script(callbacks):
        validation = NoisyBatches(np.random.default_rng(1))
        history = mlp().fit(X, Y, 8, 4, 0, callbacks(), validation_data=validation)
        return history.history["val_loss"]

    assert_resumes(script, 11)

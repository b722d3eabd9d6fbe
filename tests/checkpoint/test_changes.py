"""A rerun that is another experiment is refused, and never given the old weights."""

import functools
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from backends import needs_tensorflow, tf
from keras import layers
from scripts import ARRAYS, STEPS, NoisyBatches, X, Y, launch, mlp, same, trained

from reprise.checkpoint import examples
from reprise.core.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore:`shuffle=True` was passed")


class Head(layers.Layer):
    def call(self, x):
        return keras.ops.sum(x, axis=1, keepdims=True)


def other_head():
    class Head(layers.Layer):
        def call(self, x):
            return keras.ops.max(x, axis=1, keepdims=True)

    return Head()


def power_loss(power):
    return lambda truth, guess: keras.ops.abs(truth - guess) ** power


def experiment(callbacks, activation="relu", rate=0.2, operation=keras.ops.tanh, head=Head, loss="mse", **options):
    inputs = keras.Input((4,))
    hidden = layers.Dropout(rate)(layers.Dense(3, activation)(inputs))
    model = keras.Model(inputs, head()(operation(hidden)))
    model.compile("sgd", loss)
    resume = callbacks(ignore_changes=options.pop("ignore_changes", False))
    return trained(model, resume, options.pop("epochs", 1), **(ARRAYS | {"validation_data": (X[:8], Y[:8])} | options))


CHANGES = {
    r"layer 2 \(Dense\): activation was relu and is now gelu": {"activation": "gelu"},
    r"\(Dropout\): rate was 0.2 and is now 0.5": {"rate": 0.5},
    "layer 4 was Tanh and is now Sigmoid": {"operation": keras.ops.sigmoid},
    r"\(Head\): `call` was": {"head": other_head},
    "the loss was mse and is now Huber": {"loss": keras.losses.Huber()},
    "the training data was 32 rows": {"y": Y[::-1]},
    "the validation data was 8 rows": {"validation_data": (X[8:16], Y[8:16])},
    "the batch size was 8 and is now 4": {"batch_size": 4},
    "`class_weight` was None": {"class_weight": {0: 1, 1: 2}},
}


def test_what_differs_is_named_and_nothing_is_touched():
    expected = launch(experiment, "run")
    files = {path: path.read_bytes() for path in Path("run").iterdir()}
    for message, change in CHANGES.items():
        with pytest.raises(UserError, match=f"(?s)run holds another fit: .*{message}.*start afresh.*ignore_changes"):
            launch(functools.partial(experiment, **change), "run")
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == files
    assert same(launch(experiment, "run", kill=1), expected)


def test_a_loss_of_ones_own_goes_by_its_code_and_its_numbers():
    launch(functools.partial(experiment, loss=power_loss(2.0)), "run")
    assert launch(functools.partial(experiment, loss=power_loss(2.0)), "run", kill=1)
    for loss in power_loss(1.5), lambda truth, guess: (truth - guess) ** 4:
        with pytest.raises(UserError, match="the loss was <lambda> with the digest"):
            launch(functools.partial(experiment, loss=loss), "run")


def test_it_goes_on_regardless_if_told_to_and_then_needs_no_telling(log):
    launch(experiment, "run")
    launch(functools.partial(experiment, rate=0.5, epochs=2, ignore_changes=True), "run")
    assert ["results differ" in warning and "rate was 0.2" in warning for warning in log.warnings] == [True]
    assert launch(functools.partial(experiment, rate=0.5, epochs=3), "run", kill=STEPS + 1)


def test_a_fit_that_saved_nothing_may_be_changed():
    launch(experiment, "run", kill=1)
    changed = functools.partial(experiment, activation="gelu")
    assert same(launch(changed, "run"), launch(changed))


class Rows(NoisyBatches):
    def __init__(self, rows):
        super().__init__()
        self.x, self.y = X[rows], Y[rows]

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.x[8 * index : 8 * index + 8], self.y[8 * index : 8 * index + 8]


def generated(rows):
    def batches(x, y):
        while True:
            chosen = np.random.choice(len(x), 8)
            yield x[chosen], y[chosen]

    return {"x": batches(X[rows], Y[rows]), "steps_per_epoch": 3}


def read_from_a_file(rows):
    """Nothing of it shows until it is read."""
    Path("rows.txt").write_text("\n".join(map(str, rows)))
    numbers = tf.data.TextLineDataset("rows.txt").map(lambda line: tf.strings.to_number(line, tf.int32))
    return {"x": numbers.map(lambda row: (tf.gather(X, row), tf.gather(Y, row))).batch(8)}


INPUTS = [
    pytest.param(lambda rows: {"x": X[rows], "y": Y[rows], "batch_size": 8}, id="arrays"),
    pytest.param(lambda rows: {"x": Rows(rows)}, id="PyDataset"),
    generated,
    pytest.param(
        lambda rows: {"x": tf.data.Dataset.from_tensor_slices((X[rows], Y[rows])).batch(8)},
        id="tf.data",
        marks=needs_tensorflow,
    ),
    pytest.param(read_from_a_file, marks=needs_tensorflow),
]


@pytest.mark.parametrize("make_input", INPUTS)
def test_another_split_is_refused_and_another_order_goes_on_with_a_warning(make_input, log):
    def script(rows):
        return lambda callbacks: trained(mlp(), callbacks(), **make_input(rows))

    launch(script(np.arange(24)), "run", kill=5)
    with pytest.raises(UserError, match=r"training data was|no longer has examples"):
        launch(script(np.arange(4, 28)), "run", seed=1)
    assert launch(script(np.arange(24)[::-1]), "run", kill=7, seed=1)
    assert ["results differ" in warning for warning in log.warnings] == [True]
    with pytest.raises(UserError, match="another fit"):  # also once it has finished
        launch(script(np.arange(8, 32)), "run", seed=1)


@needs_tensorflow
@pytest.mark.parametrize("place", ["model", "input"])
def test_another_vocabulary_is_refused(place):
    def script(words):
        def run(callbacks):
            lookup = layers.StringLookup(vocabulary=words, output_mode="multi_hot")
            data = tf.data.Dataset.from_tensor_slices(([["a"], ["b"]], [0.0, 1.0])).batch(1)
            first = [keras.Input((1,), dtype="string"), lookup] if place == "model" else []
            model = keras.Sequential([*first, layers.Dense(1)])
            model.compile("sgd", "mse")
            return trained(model, callbacks(), 1, x=data if first else data.map(lambda x, y: (lookup(x), y)))

        return run

    launch(script(["a", "b"]), "run")
    with pytest.raises(UserError, match="vocabulary was"):
        launch(script(["b", "a"]), "run")


@needs_tensorflow
def test_data_files_may_move(log):
    def script(folder):
        def run(callbacks):
            files = tf.data.Dataset.from_tensor_slices([str(path) for path in sorted(Path(folder).iterdir())])
            rows = files.map(lambda path: tf.ensure_shape(tf.io.decode_raw(tf.io.read_file(path), tf.float32), [4]))
            return trained(mlp(), callbacks(), x=rows.map(lambda x: (x, x[:1] > 0)).batch(4))

        return run

    Path("here").mkdir()
    for number, row in enumerate(X[:12]):
        row.tofile(f"here/{number}")
    expected = launch(script("here"))
    launch(script("here"), "run", kill=5)
    shutil.move("here", "there")
    assert same(launch(script("there"), "run"), expected)
    assert not log.warnings


def test_one_changed_value_among_a_million_shows_and_their_order_does_not():
    x = np.random.default_rng(0).integers(0, 256, (20_000, 7, 7), np.uint8)
    y = np.arange(len(x)) % 10
    content, order = examples.summarize([[x, y]])
    reversed_content, reversed_order = examples.summarize([[x[::-1], y[::-1]]])
    assert (reversed_content == content, reversed_order == order) == (True, False)
    assert examples.summarize([[x, y[::-1]]])[0] != content
    x[12_345, 6, 6] ^= 128
    assert examples.summarize([[x, y]])[0] != content

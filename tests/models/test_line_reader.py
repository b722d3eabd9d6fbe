import contextlib
import itertools

import keras
import numpy as np
import pytest
from backends import array, needs_tensorflow, tensor, tf, value_and_gradient
from keras import ops
from rapidfuzz.distance import Levenshtein

from reprise.models.backends import backend
from reprise.models.layers.ctc import ctc_loss, greedy_edits, greedy_label
from reprise.models.layers.tuning import stock_layers
from reprise.models.line_reader import LineReader, frames_in


def reader(alphabet="abc"):
    return LineReader(alphabet, 16, (4, 4, 4), 5, 2, 0.0)


@pytest.fixture(params=["kernel", "keras.ops"])
def either_way(request, monkeypatch):
    """A framework's own kernel, and the recursion that JAX and PyTorch's GPUs take."""
    if request.param == "keras.ops":
        monkeypatch.setattr(backend, "has_native_ctc", lambda logits: False)
    with stock_layers() if request.param == "keras.ops" else contextlib.nullcontext():
        yield


def loss_and_gradient(logits, *integers):
    return value_and_gradient(lambda x: ctc_loss(x, *(tensor(np.int32(one)) for one in integers)), np.float32(logits))


def by_enumeration(logits, label):
    """The loss as the sum over every path that collapses to the label, and its gradient."""
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    total, visits = 0, 0
    for path in itertools.product(range(logits.shape[1]), repeat=len(logits)):
        chosen = np.eye(logits.shape[1])[list(path)]
        if greedy_label(chosen) == label:
            total += (probability := (probabilities * chosen).sum(axis=1).prod())
            visits += probability * chosen
    return -np.log(total), probabilities - visits / total


def test_the_loss_and_its_gradient_match_enumeration(either_way):
    logits = np.random.RandomState(0).randn(4, 4, 3)
    frames, labels = [4, 3, 2, 2], [[0, 0], [1], [], [1, 0]]
    losses, gradients = loss_and_gradient(logits, frames, [[*label, 0, 0][:2] for label in labels], [2, 1, 0, 2])
    for row, (count, label) in enumerate(zip(frames, labels, strict=True)):
        loss, gradient = by_enumeration(logits[row, :count], label)
        assert losses[row] == pytest.approx(loss, rel=1e-5)
        if label:  # no text is empty in training
            np.testing.assert_allclose(gradients[row], np.pad(gradient, [(0, 4 - count), (0, 0)]), atol=1e-5)


@pytest.mark.parametrize("gap", [100, 1000])
def test_the_loss_of_a_label_that_the_model_is_sure_against_is_finite(gap, either_way):
    logits = gap * np.eye(3)[[[0, 2, 2], [0, 2, 1]]]  # "a" and "ab", where both labels say "ab"
    losses, gradients = loss_and_gradient(logits, [3, 3], [[0, 1], [0, 1]], [2, 2])
    # Two paths go against the model in just one frame: "ab-" and "a-b".
    np.testing.assert_allclose(losses, [gap - np.log(2), 0], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(gradients, [[[0, 0, 0], [0, -0.5, 0.5], [0, -0.5, 0.5]], np.zeros((3, 3))], atol=1e-4)


def test_the_loss_tells_a_wide_gap_from_a_wider_one(either_way):
    np.testing.assert_allclose(loss_and_gradient([[[-300.0, 0], [-100, 0]]], [2], [[0]], [1])[0], [100])


def test_the_edits_are_levenshteins(either_way):
    rng = np.random.RandomState(0)
    logits, labels = np.float32(rng.randn(50, 9, 4)), rng.randint(-1, 3, (50, 6), np.int32)
    frames, lengths = rng.randint(1, 10, 50, np.int32), rng.randint(0, 7, 50, np.int32)
    expected = [
        Levenshtein.distance(greedy_label(logits[row, : frames[row]]), (labels[row, : lengths[row]] % 9).tolist())
        for row in range(50)
    ]
    assert array(greedy_edits(*map(tensor, (logits, frames, labels, lengths)))).tolist() == expected


@needs_tensorflow
def test_the_loss_never_offers_a_gpu_the_cudnn_kernel():
    traced = tf.function(ctc_loss).get_concrete_function(
        tf.zeros([1, 4, 3]), tf.constant([4]), tf.constant([[0]]), tf.constant([1])
    )
    graph = traced.graph.as_graph_def()
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert {node.op for node in nodes if node.op.startswith("CTC")} == {"CTCLoss"}


def test_lines_that_all_have_unknown_characters_have_no_loss():
    batch = {"line": np.zeros((1, 16, 8), np.uint8), "width": [8], "label": [[-1]], "length": [1], "weight": [1.0]}
    model = reader()
    logs = model.report(model.score({name: tensor(value) for name, value in batch.items()}, training=False))
    assert np.isnan(array(logs["loss"]))
    assert logs["cer"] >= 1


def test_beam_search_finds_the_likeliest_text_where_greed_does_not():
    logits = ops.log(tensor([[[0.4, 0.6], [0.4, 0.6]]]))
    model = reader("a")
    for beam_width, text, confidence in ((1, "", 0.36), (4, "a", 0.64)):
        ((read, probability),) = model.transcribe(logits, np.int32([8]), beam_width)
        assert (read, round(probability, 4)) == (text, confidence)


def test_a_line_reads_the_same_whatever_it_is_batched_with():
    keras.utils.set_random_seed(0)
    model = reader()
    rng = np.random.RandomState(0)
    model.set_weights(
        [weight + rng.uniform(0, 0.2, weight.shape).astype(weight.dtype) for weight in model.get_weights()]
    )
    lines = rng.randint(0, 255, (2, 16, 64), np.uint8)
    for width in (21, 23):
        alone = array(model(lines[:1, :, :width], tensor([width])))
        np.testing.assert_allclose(array(model(lines, tensor([width, 64])))[:1, : frames_in(width)], alone, atol=1e-5)


def test_starting_from_another_alphabet_keeps_the_shared_characters():
    old = reader("abc")
    new = reader("bxc")
    line = np.random.RandomState(0).randint(0, 255, (1, 16, 8), np.uint8)
    new.take_weights(old)
    before, after = (array(model(line, tensor([8]))) for model in (old, new))
    np.testing.assert_allclose(after[..., [0, 2, 3]], before[..., 1:], atol=1e-6)

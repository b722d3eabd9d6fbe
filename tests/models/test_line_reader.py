import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

from reprise.models.layers.ctc import ctc_loss
from reprise.models.line_reader import LineReader, frames_in


def reader(alphabet="abc"):
    return LineReader(alphabet, 16, (4, 4, 4), 5, 2, 0.0)


def probabilities_by_enumeration(logits):
    """Each label's probability, as the sum over every path of classes that collapses to it."""
    probabilities = tf.nn.softmax(logits)
    blank = logits.shape[1] - 1
    totals = {}
    for path in itertools.product(range(blank + 1), repeat=len(logits)):
        label = tuple(one for one, _ in itertools.groupby(path) if one != blank)
        totals[label] = totals.get(label, 0) + tf.reduce_prod(tf.gather(probabilities, path, batch_dims=1))
    return totals


def test_the_loss_and_its_gradient_match_enumeration():
    logits = tf.constant(np.random.RandomState(0).randn(2, 4, 3), tf.float32)
    frames = [4, 3]
    labels = [(0, 0), (1,)]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(logits)
        ours = ctc_loss(logits, tf.constant(frames), tf.constant([[0, 0], [1, 0]]), tf.constant([2, 1]))
        theirs = tf.stack(
            [-tf.math.log(probabilities_by_enumeration(logits[row, : frames[row]])[labels[row]]) for row in range(2)]
        )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    np.testing.assert_allclose(tape.gradient(ours, logits), tape.gradient(theirs, logits), atol=1e-5)


@pytest.mark.parametrize("gap", [100, 1000, 1e6])
def test_the_loss_of_a_label_that_the_model_is_sure_against_is_finite(gap):
    logits = gap * tf.one_hot([[0, 2, 2], [0, 2, 1]], 3)  # "a" and "ab", where both labels say "ab"
    with tf.GradientTape() as tape:
        tape.watch(logits)
        losses = ctc_loss(logits, tf.constant([3, 3]), tf.constant([[0, 1], [0, 1]]), tf.constant([2, 2]))
    # Two paths go against the model in just one frame: "ab-" and "a-b".
    np.testing.assert_allclose(losses, [gap - np.log(2), 0], rtol=1e-6, atol=1e-6)
    expected = [[[0, 0, 0], [0, -0.5, 0.5], [0, -0.5, 0.5]], np.zeros((3, 3))]
    np.testing.assert_allclose(tape.gradient(losses, logits), expected, atol=1e-5)


def test_the_loss_tells_a_wide_gap_from_a_wider_one():
    logits = tf.constant([[[-300.0, 0], [-100, 0]]])
    np.testing.assert_allclose(ctc_loss(logits, tf.constant([2]), tf.constant([[0]]), tf.constant([1])), [100])


def test_the_loss_never_offers_a_gpu_the_cudnn_kernel():
    traced = tf.function(ctc_loss).get_concrete_function(
        tf.zeros([1, 4, 3]), tf.constant([4]), tf.constant([[0]]), tf.constant([1])
    )
    graph = traced.graph.as_graph_def()
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert {node.op for node in nodes if node.op.startswith("CTC")} == {"CTCLoss"}


def test_lines_that_all_have_unknown_characters_have_no_loss():
    batch = {"line": np.zeros((1, 16, 8), np.uint8), "width": [8], "label": [[-1]], "length": [1], "weight": [1.0]}
    logs = reader().test_step({name: tf.constant(value) for name, value in batch.items()})
    assert np.isnan(logs["loss"])
    assert logs["cer"] >= 1


def test_beam_search_finds_the_likeliest_text_where_greed_does_not():
    logits = tf.math.log([[[0.4, 0.6], [0.4, 0.6]]])
    model = reader("a")
    for beam_width, text, confidence in ((1, "", 0.36), (4, "a", 0.64)):
        ((read, probability),) = model.transcribe(logits, tf.constant([8]), beam_width)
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
        alone = model(lines[:1, :, :width], tf.constant([width]))
        np.testing.assert_allclose(model(lines, tf.constant([width, 64]))[:1, : frames_in(width)], alone, atol=1e-5)


def test_starting_from_another_alphabet_keeps_the_shared_characters():
    old = reader("abc")
    new = reader("bxc")
    line = np.random.RandomState(0).randint(0, 255, (1, 16, 8), np.uint8)
    new.take_weights(old)
    before, after = (model(line, tf.constant([8])).numpy() for model in (old, new))
    np.testing.assert_allclose(after[..., [0, 2, 3]], before[..., 1:], atol=1e-6)

import itertools

import keras
import numpy as np
import tensorflow as tf

from reprise.models.line_reader import LineReader, ctc_loss, frames_in


def reader(alphabet="abc"):
    return LineReader(alphabet, 16, (4, 4, 4), 5, 2, 0.0)


def chances_by_enumeration(logits):
    """Each label's probability, as the sum over every path of classes that collapses to it."""
    probabilities, blank, chances = tf.nn.softmax(logits), logits.shape[1] - 1, {}
    for path in itertools.product(range(blank + 1), repeat=len(logits)):
        label = tuple(one for one, _ in itertools.groupby(path) if one != blank)
        chances[label] = chances.get(label, 0) + tf.reduce_prod(tf.gather(probabilities, path, batch_dims=1))
    return chances


def test_the_loss_and_its_gradient_match_enumeration():
    logits, frames, labels = tf.constant(np.random.RandomState(0).randn(2, 4, 3), tf.float32), [4, 3], [(0, 0), (1,)]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(logits)
        ours = ctc_loss(logits, tf.constant(frames), tf.constant([[0, 0], [1, 0]]), tf.constant([2, 1]))
        theirs = tf.stack(
            [-tf.math.log(chances_by_enumeration(logits[row, : frames[row]])[labels[row]]) for row in range(2)]
        )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    np.testing.assert_allclose(tape.gradient(ours, logits), tape.gradient(theirs, logits), atol=1e-5)


def test_beam_search_finds_the_likeliest_text_where_greed_does_not():
    logits, model = tf.math.log([[[0.4, 0.6], [0.4, 0.6]]]), reader("a")
    for beam_width, text, confidence in ((1, "", 0.36), (4, "a", 0.64)):
        ((read, chance),) = model.transcribe(logits, tf.constant([8]), beam_width)
        assert (read, round(chance, 4)) == (text, confidence)


def test_a_line_reads_the_same_whatever_it_is_batched_with():
    keras.utils.set_random_seed(0)
    model, rng = reader(), np.random.RandomState(0)
    model.set_weights(
        [weight + rng.uniform(0, 0.2, weight.shape).astype(weight.dtype) for weight in model.get_weights()]
    )
    lines = rng.randint(0, 255, (2, 16, 64), np.uint8)
    for width in (21, 23):
        alone = model(lines[:1, :, :width], tf.constant([width]))
        np.testing.assert_allclose(model(lines, tf.constant([width, 64]))[:1, : frames_in(width)], alone, atol=1e-5)


def test_starting_from_another_alphabet_keeps_the_shared_characters():
    old, new, line = reader("abc"), reader("bxc"), np.random.RandomState(0).randint(0, 255, (1, 16, 8), np.uint8)
    new.take_weights(old)
    before, after = (model(line, tf.constant([8])).numpy() for model in (old, new))
    np.testing.assert_allclose(after[..., [0, 2, 3]], before[..., 1:], atol=1e-6)

"""Each tuned layer against the stock one, in values and gradients."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from reprise.models.layers.batch_norm import BatchNorm
from reprise.models.layers.convolution import Conv2D
from reprise.models.layers.lstm import LSTM, BidirectionalLSTM
from reprise.models.optimizers.muon import Muon, WarmUpAndDecay, orthogonalise

PAIRS = {
    "lstm": (
        lambda: LSTM(5, return_state=True),
        lambda: keras.layers.LSTM(5, return_sequences=True, return_state=True),
        (3, 7, 4),
    ),
    "both ways": (
        lambda: BidirectionalLSTM(5),
        lambda: keras.layers.Bidirectional(keras.layers.LSTM(5, return_sequences=True)),
        (3, 7, 4),
    ),
    "batch norm": (BatchNorm, lambda: keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5), (3, 4, 5, 2)),
    "dilated": (
        lambda: Conv2D(3, 3, padding="same", dilation_rate=2),
        lambda: keras.layers.Conv2D(3, 3, padding="same", dilation_rate=2),
        (2, 5, 7, 2),
    ),
    "a lone map": (lambda: Conv2D(3, 4, 2, "same"), lambda: keras.layers.Conv2D(3, 4, 2, "same"), (1, 5, 7, 2)),
}


def values_and_gradients(layer, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        outputs = tf.nest.flatten(layer(x, training=True))
        loss = sum(tf.reduce_sum(tf.sin(3 * output + 1)) for output in outputs)
    return [*outputs, *tape.gradient(loss, [x, *layer.trainable_weights]), *layer.get_weights()]


@pytest.mark.parametrize(("make_ours", "make_stock", "shape"), PAIRS.values(), ids=PAIRS)
def test_a_tuned_layer_matches_the_stock_one(make_ours, make_stock, shape):
    keras.utils.set_random_seed(0)
    ours = make_ours()
    stock = make_stock()
    x = tf.random.normal(shape)
    ours.build(shape)
    stock.build(shape)
    ours.set_weights(stock.get_weights())
    for got, expected in zip(values_and_gradients(ours, x), values_and_gradients(stock, x), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-4)


def test_beside_a_gpu_the_lstm_takes_the_stock_path_with_arguments_that_cudnn_accepts(monkeypatch):
    from keras.src.backend.tensorflow.rnn import _do_lstm_arguments_support_cudnn

    calls = []
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: ["GPU:0"])
    monkeypatch.setattr(keras.layers.LSTM, "inner_loop", lambda *arguments: calls.append(arguments))
    (layer := LSTM(3)).inner_loop(tf.zeros([1, 2, 3]), None, None, training=True)
    assert len(calls) == 1
    assert _do_lstm_arguments_support_cudnn(layer.activation, layer.recurrent_activation, layer.unroll, layer.use_bias)


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (8, 30)])
def test_orthogonalising_keeps_the_directions_and_evens_their_sizes(shape):
    kernel = np.random.RandomState(0).randn(*shape).astype(np.float32)
    left, _, right = np.linalg.svd(kernel.reshape(-1, shape[-1]), full_matrices=False)
    inner = left.T @ orthogonalise(kernel).numpy().reshape(-1, shape[-1]) @ right.T
    np.testing.assert_allclose(inner, np.diag(np.diag(inner)), atol=1e-4)
    assert np.diag(inner).max() < 2 * np.diag(inner).min()


def test_what_is_no_hidden_kernel_follows_adam():
    ours = keras.Variable(np.ones((2, 2), "float32"))
    theirs = keras.Variable(np.ones((2, 2), "float32"))
    muon = Muon(0.1, [ours], 0.2)
    adam = keras.optimizers.AdamW(0.1, 0.2, beta_2=0.99, epsilon=1e-8)
    for gradient in np.random.RandomState(0).randn(4, 2, 2).astype(np.float32):
        muon.apply([tf.constant(gradient)], [ours])
        adam.apply([tf.constant(gradient)], [theirs])
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5)


def test_the_rate_rises_then_falls_to_zero():
    np.testing.assert_allclose(WarmUpAndDecay(1.0, 10, 0.2)(tf.constant([0, 1, 2, 6, 10, 99])), [0.5, 1, 1, 0.5, 0, 0])

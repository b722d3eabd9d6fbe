"""Each tuned layer against the stock one, in values and gradients."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from reprise.models.backends.tf_kernels import convolution
from reprise.models.backends.tf_kernels.winograd import winograd_conv2d
from reprise.models.layers.batch_norm import BatchNorm
from reprise.models.layers.convolution import Conv2D, PooledConv2D
from reprise.models.layers.gelu import GELU
from reprise.models.layers.lstm import LSTM, BidirectionalLSTM, lstm_kernels
from reprise.models.layers.multiplicative import MultiplicativeBlock
from reprise.models.layers.tuning import stock_layers
from reprise.models.line_reader import LineReader
from reprise.models.optimizers.muon import NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS, Muon, WarmUpAndDecay, orthogonalise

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
    "gelu": (GELU, lambda: keras.layers.Activation(lambda x: tf.nn.gelu(x, approximate=True)), (3, 4, 5, 2)),
    "dilated": (
        lambda: Conv2D(3, 3, padding="same", dilation_rate=2),
        lambda: keras.layers.Conv2D(3, 3, padding="same", dilation_rate=2),
        (2, 5, 7, 2),
    ),
    "a lone map": (lambda: Conv2D(3, 4, 2, "same"), lambda: keras.layers.Conv2D(3, 4, 2, "same"), (1, 5, 7, 2)),
    "winograd": (
        lambda: Conv2D(24, 3, padding="same"),
        lambda: keras.layers.Conv2D(24, 3, padding="same"),
        (1, 5, 9, 25),
    ),
    "im2col": (lambda: Conv2D(3, 3, padding="same"), lambda: keras.layers.Conv2D(3, 3, padding="same"), (1, 5, 4, 8)),
    "pooled, narrow": (lambda: PooledConv2D(3), lambda: pooled(3), (2, 7, 6, 2)),
    "pooled, wide": (lambda: PooledConv2D(24), lambda: pooled(24), (2, 4, 7, 24)),
}


@pytest.fixture(autouse=True)
def every_path_on_any_cpu(monkeypatch):
    monkeypatch.setattr(convolution, "cpu_stops_at_avx2", lambda: True)
    monkeypatch.setattr(convolution, "cpu_has_avx512", lambda: False)
    monkeypatch.setattr(convolution, "cpu_has_amx", lambda: False)


def pooled(filters):
    return keras.Sequential([keras.layers.Conv2D(filters, 3, padding="same", use_bias=False), keras.layers.MaxPool2D()])


def values_and_gradients(layer, x, **arguments):
    with tf.GradientTape() as tape:
        tape.watch(x)
        outputs = tf.nest.flatten(layer(x, training=True, **arguments))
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
        np.testing.assert_allclose(got, expected, atol=2e-4 * max(np.abs(expected).max(), 1))


@pytest.mark.parametrize(
    ("make", "shape", "arguments"),
    [
        (lambda: MultiplicativeBlock(8, causal=True), (2, 3, 4, 16), {}),
        (lambda: MultiplicativeBlock(24, dilation=2), (2, 5, 4, 48), {}),
        (lambda: BidirectionalLSTM(5), (3, 7, 4), {"lengths": np.array([7, 1, 4], np.int32)}),
    ],
    ids=["causal block", "dilated block", "unequal lengths"],
)
def test_a_layer_with_no_stock_twin_matches_its_plain_way(make, shape, arguments):
    keras.utils.set_random_seed(0)
    layer = make()
    x = tf.random.normal(shape)
    tuned = values_and_gradients(layer, x, **arguments)
    with stock_layers():
        plain = values_and_gradients(layer, x, **arguments)
    for got, expected in zip(tuned, plain, strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-4 * max(np.abs(expected).max(), 1))


@pytest.mark.parametrize(("taps", "padding"), [((3, 3), ((1, 1), (1, 0))), ((2, 3), ((1, 0), (1, 1)))])
def test_winograd_matches_the_direct_convolution_at_every_tile_size_and_for_unknown_shapes(taps, padding):
    rng = np.random.RandomState(0)
    kernel = tf.constant(rng.randn(*taps, 3, 2), tf.float32)

    def with_gradients(convolve, maps):
        with tf.GradientTape() as tape:
            tape.watch([maps, kernel])
            outputs = convolve(maps, kernel, padding)
        return [outputs, *tape.gradient(outputs, [maps, kernel], tf.cos(outputs / 10))]

    def direct(maps, kernel, padding):
        return tf.nn.conv2d(tf.pad(maps, [(0, 0), *padding, (0, 0)]), kernel, 1, "VALID")

    def traced(*sides):
        return tf.function(with_gradients, autograph=False).get_concrete_function(
            winograd_conv2d, tf.TensorSpec([None, *sides, 3])
        )

    unknown = traced(None, None)
    of_one_tile = [(1, 2), (4, 4), (7, 3)]
    for sides in [*of_one_tile, *((side, 18 - side) for side in range(1, 17))]:
        maps = tf.constant(rng.randn(2, *sides, 3), tf.float32)
        expected = with_gradients(direct, maps)
        for way in (with_gradients, traced(*sides), unknown):
            for got, wanted in zip(way(winograd_conv2d, maps), expected, strict=True):
                np.testing.assert_allclose(got, wanted, atol=1e-3 * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("has_avx512", "shape", "is_direct"),
    [(False, (8, 8, None), False), (True, (8, 8, None), True), (True, (4, 8, 8), True), (True, (256, 15, 15), False)],
)
def test_with_avx512_only_a_large_batch_takes_winograds_method(monkeypatch, has_avx512, shape, is_direct):
    monkeypatch.setattr(convolution, "cpu_has_avx512", lambda: has_avx512)
    traced = tf.function(convolution.convolve, autograph=False).get_concrete_function(
        tf.TensorSpec([*shape, 64]), tf.TensorSpec([3, 3, 64, 64]), None, ((1, 1), (1, 1)), True
    )
    assert any(operation.type == "Conv2D" for operation in traced.graph.get_operations()) == is_direct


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


@pytest.mark.parametrize("shape", [(40, 8), (8, 40), (9, 8)])
def test_each_singular_value_goes_through_the_polynomial_even_at_a_low_rank(shape):
    rng = np.random.RandomState(0)
    kernel = rng.randn(shape[0], 6) * np.logspace(0, -3, 6) @ rng.randn(6, shape[1])
    left, values, right = np.linalg.svd(kernel / np.linalg.norm(kernel), full_matrices=False)
    a, b, c = NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_STEPS):
        values = a * values + b * values**3 + c * values**5
    expected = left * values @ right * 0.2 * max(shape) ** 0.5
    np.testing.assert_allclose(orthogonalise(kernel.astype(np.float32)), expected, atol=2e-3)


def test_gates_are_orthogonalised_as_kernels_of_their_own():
    gradient = np.random.RandomState(0).randn(6, 12).astype(np.float32)
    whole = keras.Variable(np.zeros((6, 12), "float32"))
    gates = [keras.Variable(np.zeros((6, 3), "float32")) for _ in range(4)]
    Muon(0.1, [], 0, gated=[whole]).apply([tf.constant(gradient)], [whole])
    Muon(0.1, [], 0).apply(tf.split(gradient, 4, axis=1), gates)
    np.testing.assert_allclose(whole.numpy(), np.hstack([gate.numpy() for gate in gates]), atol=1e-5)


def test_the_kernels_with_gates_are_those_of_the_lstms():
    model = LineReader("ab", line_height=8, widths=(2, 2, 5), rnn_size=3, num_layers=1, dropout=0.0)
    assert [tuple(kernel.shape) for kernel in lstm_kernels(model)] == [(5, 12), (3, 12)] * 2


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


@pytest.mark.parametrize(
    ("has_amx", "sides", "is_onednn"),
    [(False, (32, 32), False), (True, (32, 32), True), (True, (8, None), True), (True, (7, 7), False)],
)
def test_with_amx_onednn_finds_the_gradient_of_a_kernel_on_all_but_small_maps(monkeypatch, has_amx, sides, is_onednn):
    def gradient(maps, kernel):
        return tf.gradients(convolution.convolve(maps, kernel, None, ((1, 1), (1, 1)), True), kernel)

    monkeypatch.setattr(convolution, "cpu_has_amx", lambda: has_amx)
    traced = tf.function(gradient, autograph=False).get_concrete_function(
        tf.TensorSpec([2, *sides, 4], tf.bfloat16), tf.TensorSpec([3, 3, 4, 4], tf.bfloat16)
    )
    assert any(operation.type == "Conv2DBackpropFilter" for operation in traced.graph.get_operations()) == is_onednn


@pytest.mark.parametrize("has_amx", [False, True])
@pytest.mark.parametrize("padding", [((1, 1), (1, 1)), ((1, 0), (1, 1))])
def test_a_convolution_in_bfloat16_has_the_gradients_of_float32(monkeypatch, padding, has_amx):
    monkeypatch.setattr(convolution, "cpu_has_amx", lambda: has_amx)
    monkeypatch.setattr(convolution, "MIN_AMX_PIXELS", 1)

    def values(dtype):
        rng = np.random.RandomState(0)
        inputs = [
            tf.constant(rng.randn(*shape), dtype) for shape in ((2, 5, 6, 4), (1 + sum(padding[0]), 3, 4, 7), [7])
        ]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = convolution.convolve(*inputs, padding, dtype == tf.bfloat16)
        upstream = tf.constant(rng.randn(*outputs.shape), dtype)
        return [np.float32(found) for found in (outputs, *tape.gradient(outputs, inputs, output_gradients=upstream))]

    for found, expected in zip(values(tf.bfloat16), values(tf.float32), strict=True):
        np.testing.assert_allclose(found, expected, atol=0.03 * np.abs(expected).max())


@pytest.mark.parametrize("channels", [3, 16, 24])
def test_batch_norm_in_bfloat16_matches_float32_whether_or_not_the_channels_fill_a_block(channels):
    def values(layer):
        rng = np.random.RandomState(0)
        x, upstream = (
            tf.cast(tf.constant(rng.randn(3, 4, 5, channels), tf.bfloat16), layer.compute_dtype) for _ in "xu"
        )
        layer.build(x.shape)
        layer.set_weights(list(rng.rand(4, channels) + 0.5))
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = layer(x, training=True)
        gradients = tape.gradient(outputs, [x, *layer.trainable_weights], output_gradients=upstream)
        return [np.float32(found) for found in (outputs, *gradients, *layer.get_weights())]

    stock = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
    for found, expected in zip(values(BatchNorm(dtype="mixed_bfloat16")), values(stock), strict=True):
        np.testing.assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())

"""Convolutions that take the fastest way that a CPU has for their shape."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from ....core.cpu import cpu_has_amx, cpu_has_avx512, cpu_stops_at_avx2
from .winograd import Padding, winograd_conv2d

MIN_WINOGRAD_CHANNELS = 24  # with fewer, the transforms cost more than the products that they save
MIN_IM2COL_CHANNELS = 8  # with fewer, copying the patches does
MIN_WINOGRAD_PRODUCTS = 10**9  # with AVX-512, oneDNN is the faster on a batch that takes fewer multiplications
MIN_AMX_PIXELS = 128  # in a smaller map, oneDNN's gradient of a kernel leaves most of each tile empty
NO_PADDING = ((0, 0), (0, 0))


def conv2d(layer: keras.layers.Conv2D, inputs: tf.Tensor, trains_on_cpu: bool) -> tf.Tensor:
    """What Keras's layer gives without an activation. Dilation needs "same" padding and a known map size."""
    kernel = tf.cast(layer.kernel, inputs.dtype)
    bias = tf.cast(layer.bias, inputs.dtype) if layer.use_bias else None
    if layer.strides != (1, 1):
        return _direct(inputs, kernel, bias, layer.padding.upper(), layer.strides)
    padding = _same_padding(layer.kernel_size) if layer.padding == "same" else NO_PADDING
    if layer.dilation_rate == (1, 1):
        return convolve(inputs, kernel, bias, padding, trains_on_cpu)
    # oneDNN has only a reference kernel for dilation, 300 times slower than its others. A dilated convolution is a
    # plain one over each of the interleaved grids.
    margins = [[0, -side % rate] for side, rate in zip(inputs.shape[1:3], layer.dilation_rate, strict=True)]
    grids = tf.space_to_batch(inputs, layer.dilation_rate, margins)
    return tf.batch_to_space(convolve(grids, kernel, bias, padding, trains_on_cpu), layer.dilation_rate, margins)


def convolve(
    maps: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None, padding: Padding, trains_on_cpu: bool
) -> tf.Tensor:
    """A convolution with a stride of 1."""
    if trains_on_cpu and maps.dtype == tf.float32:
        if _winograd_pays(maps, kernel):
            return _add_bias(winograd_conv2d(maps, kernel, padding), bias)
        if bias is not None and maps.shape[-1] >= MIN_IM2COL_CHANNELS and cpu_stops_at_avx2():
            return _with_im2col_gradient(maps, kernel, bias, padding)
    if trains_on_cpu and maps.dtype == tf.bfloat16 and _product_gradient_pays(maps):
        return _add_bias(_with_product_gradient(maps, kernel, padding), bias)
    padded, mode = _pad_for_onednn(maps, kernel, padding)
    return _direct(padded, kernel, bias, mode)


def _winograd_pays(maps: tf.Tensor, kernel: tf.Tensor) -> bool:
    *taps, channels, filters = kernel.shape
    if not 1 < max(taps) <= 3 or min(channels, filters) < MIN_WINOGRAD_CHANNELS:
        return False
    pixels = maps.shape[:3].num_elements() or 0  # unknown only for lines of text, whose batches are small
    return not cpu_has_avx512() or pixels * kernel.shape.num_elements() >= MIN_WINOGRAD_PRODUCTS


def _product_gradient_pays(maps: tf.Tensor) -> bool:
    pixels = maps.shape[1:3].num_elements()  # unknown only for lines of text, which are long
    return not cpu_has_amx() or (pixels is not None and pixels < MIN_AMX_PIXELS)


def _with_product_gradient(maps: tf.Tensor, kernel: tf.Tensor, padding: Padding) -> tf.Tensor:
    """In bfloat16, oneDNN's gradient of a kernel takes two or three times as long as a product with the patches."""
    rows, columns, channels, filters = kernel.shape

    @tf.custom_gradient
    def convolution(maps: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        padded, mode = _pad_for_onednn(maps, kernel, padding)

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            d_maps = tf.compat.v1.nn.conv2d_backprop_input(tf.shape(padded), kernel, upstream, [1, 1, 1, 1], mode)
            if padded is not maps:
                d_maps = tf.slice(d_maps, [0, padding[0][0], padding[1][0], 0], tf.shape(maps))
            framed = tf.pad(maps, [(0, 0), *padding, (0, 0)])
            size = tf.concat([tf.shape(upstream)[:3], [channels]], 0)
            taps = [tf.slice(framed, [0, y, x, 0], size) for y in range(rows) for x in range(columns)]
            patches = tf.reshape(tf.concat(taps, -1), [-1, rows * columns * channels])
            d_kernel = tf.matmul(patches, tf.reshape(upstream, [-1, filters]), transpose_a=True)
            return d_maps, tf.reshape(d_kernel, kernel.shape)

        return _direct(padded, kernel, None, mode), gradient

    return convolution(maps, kernel)


def _same_padding(taps: Sequence[int]) -> Padding:
    rows, columns = taps
    return ((rows - 1) // 2, rows // 2), ((columns - 1) // 2, columns // 2)


def _pad_for_onednn(maps: tf.Tensor, kernel: tf.Tensor, padding: Padding) -> tuple[tf.Tensor, str]:
    """Its gradients know only "SAME" and "VALID"."""
    if padding == NO_PADDING:
        return maps, "VALID"
    if padding == _same_padding(kernel.shape[:2]):
        return maps, "SAME"
    return tf.pad(maps, [(0, 0), *padding, (0, 0)]), "VALID"


def _add_bias(maps: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    return maps if bias is None else tf.nn.bias_add(maps, bias)


def _direct(
    maps: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None, mode: str, strides: Sequence[int] = (1, 1)
) -> tf.Tensor:
    """Pads a batch of one to two: oneDNN would get one map in a layout that it has only a reference kernel for."""
    if (maps.shape[0] or 0) > 1:
        return _add_bias(tf.nn.conv2d(maps, kernel, strides, mode), bias)
    count = maps.shape[0] or tf.shape(maps)[0]
    padded = tf.pad(maps, [[0, tf.maximum(2 - count, 0)], [0, 0], [0, 0], [0, 0]])
    outputs = tf.nn.conv2d(tf.ensure_shape(padded, [None, *maps.shape[1:]]), kernel, strides, mode)[:count]
    return _add_bias(tf.ensure_shape(outputs, [maps.shape[0], *outputs.shape[1:]]), bias)


def _with_im2col_gradient(maps: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, padding: Padding) -> tf.Tensor:
    """With AVX2, oneDNN's joint gradient of a kernel and a bias takes over twice as long as TensorFlow's own two.

    TensorFlow's kernel is one product with the copied patches. Explicit padding is what selects it.
    """

    @tf.custom_gradient
    def convolution(maps: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        padded, mode = _pad_for_onednn(maps, kernel, padding)

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            strides = [1, 1, 1, 1]
            d_maps = tf.compat.v1.nn.conv2d_backprop_input(tf.shape(padded), kernel, upstream, strides, mode)
            if padded is not maps:
                d_maps = tf.slice(d_maps, [0, padding[0][0], padding[1][0], 0], tf.shape(maps))
            explicit = [[0, 0], *map(list, padding), [0, 0]]
            d_kernel = tf.compat.v1.nn.conv2d_backprop_filter(maps, kernel.shape, upstream, strides, explicit)
            return d_maps, d_kernel, tf.raw_ops.BiasAddGrad(out_backprop=upstream)

        return _direct(padded, kernel, bias, mode), gradient

    return convolution(maps, kernel, bias)

"""Convolutions that avoid oneDNN's reference kernels, which are up to 300 times slower than its others."""

from collections.abc import Callable

import keras
import tensorflow as tf


class Conv2D(keras.layers.Conv2D):
    """Keras's layer, with the same weights and results. Dilation needs "same" padding and a known map size."""

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        def plain(maps: tf.Tensor) -> tf.Tensor:
            return tf.nn.conv2d(maps, kernel, self.strides, self.padding.upper())

        if self.dilation_rate == (1, 1):
            return with_batch_of_two(plain, inputs)
        # A dilated convolution is a plain one over each of the interleaved grids.
        padding = [[0, -side % rate] for side, rate in zip(inputs.shape[1:3], self.dilation_rate, strict=True)]
        grids = tf.space_to_batch(inputs, self.dilation_rate, padding)
        return tf.batch_to_space(plain(grids), self.dilation_rate, padding)


def with_batch_of_two(convolve: Callable[[tf.Tensor], tf.Tensor], maps: tf.Tensor) -> tf.Tensor:
    """Convolves, padding a batch of one to two. oneDNN would get one map in a layout that it has no fast kernel for."""
    if (maps.shape[0] or 0) > 1:
        return convolve(maps)
    count = maps.shape[0] or tf.shape(maps)[0]
    padded = tf.pad(maps, [[0, tf.maximum(2 - count, 0)], [0, 0], [0, 0], [0, 0]])
    outputs = convolve(tf.ensure_shape(padded, [None, *maps.shape[1:]]))[:count]
    return tf.ensure_shape(outputs, [maps.shape[0], *outputs.shape[1:]])

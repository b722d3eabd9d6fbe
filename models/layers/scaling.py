"""Brings images to a model's size. Training, prediction and exports all go through these functions."""

import tensorflow as tf

LINE_MARGIN = 4  # pixels added at both ends of a line, so that its first and last characters have frames to spare


def to_square(images: tf.Tensor, size: int) -> tf.Tensor:
    """Scales the central square of (..., height, width, channels) images to `size`."""
    return to_frame(images, size, size)


def to_frame(images: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """Scales (..., height, width, channels) images to fill `height` by `width`, cutting what overhangs evenly."""
    old_height, old_width = (tf.cast(tf.shape(images)[axis], tf.float32) for axis in (-3, -2))
    step = tf.minimum(old_height / height, old_width / width)
    images = _resample(tf.cast(images, tf.float32), -3, (old_height - step * height) / 2, step, height)
    return _to_bytes(_resample(images, -2, (old_width - step * width) / 2, step, width))


def to_line(images: tf.Tensor, height: int) -> tf.Tensor:
    """Scales grey (..., height, width) lines to `height`, keeping their proportions, and adds the margins."""
    old_height, old_width = (tf.cast(tf.shape(images)[axis], tf.float32) for axis in (-2, -1))
    width = tf.maximum(tf.round(old_width * height / old_height), 1.0)
    images = _resample(tf.cast(images, tf.float32), -2, 0.0, old_height / height, height)
    images = _resample(images, -1, 0.0, old_width / width, width)
    border = tf.concat([images[..., :1, :], images[..., -1:, :]], axis=-2)
    margin = tf.reduce_mean(border, axis=[-2, -1], keepdims=True) + tf.zeros([height, LINE_MARGIN])
    return _to_bytes(tf.concat([margin, images, margin], axis=-1))


def _resample(values: tf.Tensor, axis: int, start: tf.Tensor, step: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Averages `count` windows along an axis: area averaging when shrinking, linear interpolation when enlarging.

    `tf.image.resize` with antialiasing does the like, but ONNX has no such operator.
    """
    axis += values.shape.rank
    length = tf.cast(tf.shape(values)[axis], tf.float32)
    centres = start + (tf.cast(tf.range(tf.cast(count, tf.int32)), tf.float32) + 0.5) * step
    reach = tf.maximum(step, 1.0) / 2
    low, high = tf.maximum(centres - reach, 0.0), tf.minimum(centres + reach, length)
    along_axis = [-1] + [1] * (values.shape.rank - 1 - axis)
    running = tf.cumsum(values, axis=axis)

    def sum_up_to(edges: tf.Tensor) -> tf.Tensor:
        cells = tf.minimum(tf.floor(edges), length - 1)
        indexes, beyond = tf.cast(cells, tf.int32), tf.reshape(cells + 1 - edges, along_axis)
        return tf.gather(running, indexes, axis=axis) - beyond * tf.gather(values, indexes, axis=axis)

    return (sum_up_to(high) - sum_up_to(low)) / tf.reshape(high - low, along_axis)


def _to_bytes(images: tf.Tensor) -> tf.Tensor:
    # Averages of whole numbers often end in exactly one half. The offset keeps runtimes from rounding those apart.
    return tf.cast(tf.clip_by_value(images + 0.51, 0.0, 255.0), tf.uint8)

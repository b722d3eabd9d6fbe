"""The two ways to predict a pixel: a softmax over its 256 values, or one sigmoid for its grey level."""

import tensorflow as tf

GROUP_SIZE = 16  # the 256 values as 16 groups of 16
BLACK_THRESHOLD = 7  # on Moving MNIST, generated digits then neither swell nor fade


class Softmax:
    """A distribution over a pixel's 256 values."""

    units = GROUP_SIZE * GROUP_SIZE

    @staticmethod
    def as_input(pixels: tf.Tensor) -> tf.Tensor:
        return scale_pixels(pixels)

    @staticmethod
    @tf.function(jit_compile=True, autograph=False)
    def losses(logits: tf.Tensor, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each pixel's negative log likelihood, and the binary cross-entropy of the distribution's mean."""
        logits -= tf.stop_gradient(tf.reduce_max(logits, axis=-1, keepdims=True))
        unnormalized = tf.exp(logits)
        total = tf.reduce_sum(unnormalized, axis=-1)
        chosen = tf.reduce_sum(logits * tf.one_hot(tf.cast(pixels, tf.int32), Softmax.units), axis=-1)
        mean = tf.reduce_sum(unnormalized * tf.linspace(0.0, 1.0, Softmax.units), axis=-1) / total
        return tf.math.log(total) - chosen, binary_cross_entropy(pixels, tf.stop_gradient(mean))

    @staticmethod
    def noise(shape: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        return -tf.math.log(-tf.math.log(_uniform(shape, 2 * GROUP_SIZE, key)))

    @staticmethod
    def choose(logits: tf.Tensor, temperature: tf.Tensor | None, noise: tf.Tensor | None) -> tf.Tensor:
        """Draws a group and then a value in it, each by Gumbel's trick: 32 random numbers a pixel, not 256."""
        if temperature is None or noise is None:
            return _argmax(logits)
        groups = tf.reshape(logits / tf.maximum(temperature, 1e-9), [-1, GROUP_SIZE, GROUP_SIZE])
        group = _argmax(tf.reduce_logsumexp(groups, axis=-1) + noise[:, :GROUP_SIZE])
        members = tf.reduce_sum(groups * tf.one_hot(tf.cast(group, tf.int32), GROUP_SIZE)[..., None], axis=1)
        return group * GROUP_SIZE + _argmax(members + noise[:, GROUP_SIZE:])


class Sigmoid:
    """One grey level a pixel, trained on the binary cross-entropy."""

    units = 1

    @staticmethod
    def as_input(pixels: tf.Tensor) -> tf.Tensor:
        """The decoder sees the faintest pixels as black.

        In true frames they occur only at the edge of a stroke, but in generated ones wherever a stroke is possible.
        The decoder would complete each of those strokes, until the frame is full.
        """
        return scale_pixels(pixels) * tf.cast(pixels >= BLACK_THRESHOLD, tf.float32)

    @staticmethod
    def losses(logits: tf.Tensor, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        nats = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(pixels, tf.float32) / 255, logits[..., 0])
        return nats, nats

    @staticmethod
    def noise(shape: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        uniform = _uniform(shape, 1, key)
        return tf.math.log(uniform / (1 - uniform))

    @staticmethod
    def choose(logits: tf.Tensor, temperature: tf.Tensor | None, noise: tf.Tensor | None) -> tf.Tensor:
        """With logistic noise at temperature 1, a pixel is brighter than mid-grey with the predicted probability."""
        if temperature is not None and noise is not None:
            logits += temperature * noise
        return tf.round(255 * tf.sigmoid(logits[:, 0]))


PIXEL_OUTPUTS: dict[str, type[Softmax] | type[Sigmoid]] = {"softmax": Softmax, "sigmoid": Sigmoid}


def binary_cross_entropy(pixels: tf.Tensor, predicted: tf.Tensor) -> tf.Tensor:
    """The paper's metric, in nats, between true bytes and predicted grey levels in [0, 1]."""
    truth = tf.cast(pixels, tf.float32) / 255
    return -truth * tf.math.log(predicted + 1e-12) - (1 - truth) * tf.math.log(tf.maximum(1 - predicted, 1e-7))


def cross_entropy_floor(pixels: tf.Tensor) -> tf.Tensor:
    """The metric of a perfect prediction. It is above zero for every pixel between black and white."""
    return binary_cross_entropy(pixels, tf.cast(pixels, tf.float32) / 255)


def scale_pixels(pixels: tf.Tensor) -> tf.Tensor:
    """Bytes as the network takes them in."""
    return tf.cast(pixels, tf.float32) / 64


def _argmax(scores: tf.Tensor) -> tf.Tensor:
    """As a float. XLA vectorises these two reductions, and not `tf.argmax`, which would be a fifth of sampling."""
    indexes = tf.range(scores.shape[-1], dtype=tf.float32)
    return tf.reduce_min(tf.where(scores == tf.reduce_max(scores, -1, keepdims=True), indexes, indexes[-1]), -1)


def _uniform(shape: tf.Tensor, per_pixel: int, key: tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_uniform(tf.concat([shape, [per_pixel]], 0), key, 1e-7, 1 - 1e-7, alg="philox")

"""The ways to predict a pixel: a mixture of logistics or a softmax over its 256 values, or a sigmoid for its mean.

`around` centres the head's outputs on a forecast level. `as_input` is for models that have no forecast.
"""

import functools

import tensorflow as tf

COMPONENTS = 3
LEVELS_A_UNIT = 8
MIN_SCALE = 0.05  # in levels: one value can then take nearly all the probability
GROUP_SIZE = 16  # the 256 values as 16 groups of 16
BLACK_THRESHOLD = 7  # on Moving MNIST, generated digits then neither swell nor fade


class Softmax:
    """A distribution over a pixel's 256 values."""

    units = GROUP_SIZE * GROUP_SIZE

    @staticmethod
    def as_input(pixels: tf.Tensor) -> tf.Tensor:
        return scale_pixels(pixels)

    @staticmethod
    def around(logits: tf.Tensor, forecast: tf.Tensor) -> tf.Tensor:
        """A head of zeros gives Cauchy's distribution."""
        return logits - tf.math.log1p(tf.square((tf.range(Softmax.units, dtype=tf.float32) - forecast) / 4))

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
        """Without a forecast to hold to, the decoder sees the faintest pixels as black.

        In true frames they occur only at the edge of a stroke, but in generated ones wherever a stroke is possible.
        The decoder would complete each of those strokes, until the frame is full.
        """
        return scale_pixels(pixels) * tf.cast(pixels >= BLACK_THRESHOLD, tf.float32)

    @staticmethod
    def around(logits: tf.Tensor, forecast: tf.Tensor) -> tf.Tensor:
        return logits + tf.math.log((forecast + 0.5) / (255.5 - forecast))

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


class Logistics:
    """A mixture of logistic distributions, rounded to the 256 values (Salimans et al., arXiv 1701.05517).

    The logits are each component's weight, then their centres in `LEVELS_A_UNIT`, then their log scales.
    """

    units = 3 * COMPONENTS

    @staticmethod
    def as_input(pixels: tf.Tensor) -> tf.Tensor:
        return scale_pixels(pixels)

    @staticmethod
    def around(logits: tf.Tensor, forecast: tf.Tensor) -> tf.Tensor:
        return logits + forecast * tf.repeat([0, 1 / LEVELS_A_UNIT, 0], COMPONENTS)

    @staticmethod
    @tf.function(jit_compile=True, autograph=False)
    def losses(logits: tf.Tensor, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """As the softmax's. The lowest and the highest value take all that lies beyond them."""
        levels = tf.cast(pixels, tf.float32)
        components = _components(logits)
        log_total = _log_sum_exp([weight for weight, _, _ in components])
        terms = []
        mean = 0
        for weight, centre, scale in components:
            below_top = -tf.nn.softplus((centre - levels - 0.5) / scale) * tf.cast(levels < 255, tf.float32)
            above_bottom = -tf.nn.softplus((levels - 0.5 - centre) / scale) * tf.cast(levels > 0, tf.float32)
            # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which loses no digits.
            width = tf.math.log(-tf.math.expm1(-1 / scale)) * tf.cast((levels > 0) & (levels < 255), tf.float32)
            terms.append(weight + below_top + above_bottom + width)
            clipped = scale * (tf.nn.softplus(centre / scale) - tf.nn.softplus((centre - 255) / scale))
            mean += tf.exp(weight - log_total) * clipped / 255
        mean = tf.stop_gradient(tf.clip_by_value(mean, 0, 1))
        return log_total - _log_sum_exp(terms), binary_cross_entropy(pixels, mean)

    @staticmethod
    def noise(shape: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        """Gumbel's for each component, and one logistic number."""
        choice, spread = tf.split(_uniform(shape, COMPONENTS + 1, key), [COMPONENTS, 1], axis=-1)
        return tf.concat([-tf.math.log(-tf.math.log(choice)), tf.math.log(spread / (1 - spread))], axis=-1)

    @staticmethod
    def choose(logits: tf.Tensor, temperature: tf.Tensor | None, noise: tf.Tensor | None) -> tf.Tensor:
        """Without noise, the centre of the heaviest component."""
        best = chosen = None
        for index, (weight, value, scale) in enumerate(_components(logits)):
            if temperature is not None and noise is not None:
                weight += temperature * noise[:, index]
                value += temperature * scale * noise[:, -1]
            chosen = value if best is None else tf.where(weight > best, value, chosen)
            best = weight if best is None else tf.maximum(weight, best)
        return tf.round(tf.clip_by_value(chosen, 0, 255))


PixelOutput = type[Logistics] | type[Softmax] | type[Sigmoid]
PIXEL_OUTPUTS: dict[str, PixelOutput] = {"logistics": Logistics, "softmax": Softmax, "sigmoid": Sigmoid}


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


def _components(logits: tf.Tensor) -> list[tuple[tf.Tensor, tf.Tensor, tf.Tensor]]:
    """Each one's log weight, and its centre and scale in levels. They begin narrow, middling and wide."""
    columns = tf.unstack(logits, axis=-1)
    return [
        (weight, LEVELS_A_UNIT * centre, MIN_SCALE + tf.exp(tf.minimum(log_scale + 1.5 * index, 6)))
        for index, (weight, centre, log_scale) in enumerate(columns[start::COMPONENTS] for start in range(COMPONENTS))
    ]


def _log_sum_exp(terms: list[tf.Tensor]) -> tf.Tensor:
    largest = tf.stop_gradient(functools.reduce(tf.maximum, terms))
    return largest + tf.math.log(tf.add_n([tf.exp(term - largest) for term in terms]))


def _argmax(scores: tf.Tensor) -> tf.Tensor:
    """As a float. XLA vectorises these two reductions, and not `tf.argmax`, which would be a fifth of sampling."""
    indexes = tf.range(scores.shape[-1], dtype=tf.float32)
    return tf.reduce_min(tf.where(scores == tf.reduce_max(scores, -1, keepdims=True), indexes, indexes[-1]), -1)


def _uniform(shape: tf.Tensor, per_pixel: int, key: tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_uniform(tf.concat([shape, [per_pixel]], 0), key, 1e-7, 1 - 1e-7, alg="philox")

"""The ways to predict a pixel: a mixture of logistics or a softmax over its 256 values, or a sigmoid for its mean.

`around` centres the head's outputs on a forecast level. `as_input` is for models that have no forecast.
"""

import functools
from collections.abc import Sequence

import numpy as np
from keras import ops

from ..backends import Tensor, backend
from .tensors import sum_of
from .tuning import fused

COMPONENTS = 3
LEVELS_A_UNIT = 8
MIN_SCALE = 0.05  # in levels: one value can then take nearly all the probability
GROUP_SIZE = 16  # the 256 values as 16 groups of 16
BLACK_THRESHOLD = 7  # on Moving MNIST, generated digits then neither swell nor fade


class Softmax:
    """A distribution over a pixel's 256 values."""

    units = GROUP_SIZE * GROUP_SIZE

    @staticmethod
    def as_input(pixels: Tensor) -> Tensor:
        return scale_pixels(pixels)

    @staticmethod
    def around(logits: Tensor, forecast: Tensor) -> Tensor:
        """A head of zeros gives Cauchy's distribution."""
        return logits - ops.log1p(ops.square((ops.arange(Softmax.units, dtype="float32") - forecast) / 4))

    @staticmethod
    @fused
    def losses(logits: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Each pixel's negative log likelihood, and the binary cross-entropy of the distribution's mean."""
        logits = logits - ops.stop_gradient(ops.max(logits, axis=-1, keepdims=True))
        unnormalized = ops.exp(logits)
        total = ops.sum(unnormalized, axis=-1)
        chosen = ops.sum(logits * ops.one_hot(ops.cast(pixels, "int32"), Softmax.units), axis=-1)
        mean = ops.sum(unnormalized * ops.linspace(0.0, 1.0, Softmax.units), axis=-1) / total
        return ops.log(total) - chosen, binary_cross_entropy(pixels, ops.stop_gradient(mean))

    @staticmethod
    def noise(shape: Sequence[int], key: Tensor, counter: Tensor) -> Tensor:
        return -ops.log(-ops.log(_uniform(shape, 2 * GROUP_SIZE, key, counter)))

    @staticmethod
    def choose(logits: Tensor, temperature: Tensor | None, noise: Tensor | None) -> Tensor:
        """Draws a group and then a value in it, each by Gumbel's trick: 32 random numbers a pixel, not 256."""
        if temperature is None or noise is None:
            return _argmax(logits)
        groups = ops.reshape(logits / ops.maximum(temperature, 1e-9), [-1, GROUP_SIZE, GROUP_SIZE])
        group = _argmax(ops.logsumexp(groups, axis=-1) + noise[:, :GROUP_SIZE])
        members = ops.sum(groups * ops.one_hot(ops.cast(group, "int32"), GROUP_SIZE)[..., None], axis=1)
        return group * GROUP_SIZE + _argmax(members + noise[:, GROUP_SIZE:])


class Sigmoid:
    """One grey level a pixel, trained on the binary cross-entropy."""

    units = 1

    @staticmethod
    def as_input(pixels: Tensor) -> Tensor:
        """Without a forecast to hold to, the decoder sees the faintest pixels as black.

        In true frames they occur only at the edge of a stroke, but in generated ones wherever a stroke is possible.
        The decoder would complete each of those strokes, until the frame is full.
        """
        return scale_pixels(pixels) * ops.cast(pixels >= BLACK_THRESHOLD, "float32")

    @staticmethod
    def around(logits: Tensor, forecast: Tensor) -> Tensor:
        return logits + ops.log((forecast + 0.5) / (255.5 - forecast))

    @staticmethod
    def losses(logits: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
        nats = ops.softplus(logits[..., 0]) - logits[..., 0] * (ops.cast(pixels, "float32") / 255)
        return nats, nats

    @staticmethod
    def noise(shape: Sequence[int], key: Tensor, counter: Tensor) -> Tensor:
        uniform = _uniform(shape, 1, key, counter)
        return ops.log(uniform / (1 - uniform))

    @staticmethod
    def choose(logits: Tensor, temperature: Tensor | None, noise: Tensor | None) -> Tensor:
        """With logistic noise at temperature 1, a pixel is brighter than mid-grey with the predicted probability."""
        if temperature is not None and noise is not None:
            logits = logits + temperature * noise
        return ops.round(255 * ops.sigmoid(logits[:, 0]))


class Logistics:
    """A mixture of logistic distributions, rounded to the 256 values (Salimans et al., arXiv 1701.05517).

    The logits are each component's weight, then their centres in `LEVELS_A_UNIT`, then their log scales.
    """

    units = 3 * COMPONENTS

    @staticmethod
    def as_input(pixels: Tensor) -> Tensor:
        return scale_pixels(pixels)

    @staticmethod
    def around(logits: Tensor, forecast: Tensor) -> Tensor:
        return logits + forecast * backend.constant(np.repeat([0, 1 / LEVELS_A_UNIT, 0], COMPONENTS).astype(np.float32))

    @staticmethod
    @fused
    def losses(logits: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """As the softmax's. The lowest and the highest value take all that lies beyond them."""
        levels = ops.cast(pixels, "float32")
        components = _components(logits)
        log_total = _log_sum_exp([weight for weight, _, _ in components])
        terms = []
        mean = 0
        for weight, centre, scale in components:
            below_top = -ops.softplus((centre - levels - 0.5) / scale) * ops.cast(levels < 255, "float32")
            above_bottom = -ops.softplus((levels - 0.5 - centre) / scale) * ops.cast(levels > 0, "float32")
            # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which loses no digits.
            width = ops.log(-ops.expm1(-1 / scale)) * ops.cast((levels > 0) & (levels < 255), "float32")
            terms.append(weight + below_top + above_bottom + width)
            clipped = scale * (ops.softplus(centre / scale) - ops.softplus((centre - 255) / scale))
            mean += ops.exp(weight - log_total) * clipped / 255
        mean = ops.stop_gradient(ops.clip(mean, 0, 1))
        return log_total - _log_sum_exp(terms), binary_cross_entropy(pixels, mean)

    @staticmethod
    def noise(shape: Sequence[int], key: Tensor, counter: Tensor) -> Tensor:
        """Gumbel's for each component, and one logistic number."""
        choice, spread = backend.split(_uniform(shape, COMPONENTS + 1, key, counter), [COMPONENTS, 1])
        return ops.concatenate([-ops.log(-ops.log(choice)), ops.log(spread / (1 - spread))], axis=-1)

    @staticmethod
    def choose(logits: Tensor, temperature: Tensor | None, noise: Tensor | None) -> Tensor:
        """Without noise, the centre of the heaviest component."""
        best = chosen = None
        for index, (weight, value, scale) in enumerate(_components(logits)):
            if temperature is not None and noise is not None:
                weight = weight + temperature * noise[:, index]
                value = value + temperature * scale * noise[:, -1]
            chosen = value if best is None else ops.where(weight > best, value, chosen)
            best = weight if best is None else ops.maximum(weight, best)
        return ops.round(ops.clip(chosen, 0, 255))


PixelOutput = type[Logistics] | type[Softmax] | type[Sigmoid]
PIXEL_OUTPUTS: dict[str, PixelOutput] = {"logistics": Logistics, "softmax": Softmax, "sigmoid": Sigmoid}


def binary_cross_entropy(pixels: Tensor, predicted: Tensor) -> Tensor:
    """The paper's metric, in nats, between true bytes and predicted grey levels in [0, 1]."""
    truth = ops.cast(pixels, "float32") / 255
    return -truth * ops.log(predicted + 1e-12) - (1 - truth) * ops.log(ops.maximum(1 - predicted, 1e-7))


def cross_entropy_floor(pixels: Tensor) -> Tensor:
    """The metric of a perfect prediction. It is above zero for every pixel between black and white."""
    return binary_cross_entropy(pixels, ops.cast(pixels, "float32") / 255)


def scale_pixels(pixels: Tensor) -> Tensor:
    """Bytes as the network takes them in."""
    return ops.cast(pixels, "float32") / 64


def _components(logits: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Each one's log weight, and its centre and scale in levels. They begin narrow, middling and wide."""
    columns = ops.unstack(logits, axis=-1)
    return [
        (weight, LEVELS_A_UNIT * centre, MIN_SCALE + ops.exp(ops.minimum(log_scale + 1.5 * index, 6)))
        for index, (weight, centre, log_scale) in enumerate(columns[start::COMPONENTS] for start in range(COMPONENTS))
    ]


def _log_sum_exp(terms: list[Tensor]) -> Tensor:
    largest = ops.stop_gradient(functools.reduce(ops.maximum, terms))
    return largest + ops.log(sum_of([ops.exp(term - largest) for term in terms]))


def _argmax(scores: Tensor) -> Tensor:
    """As a float. XLA vectorises these two reductions, and not `argmax`, which would be a fifth of sampling."""
    indexes = ops.arange(scores.shape[-1], dtype="float32")
    return ops.min(ops.where(scores == ops.max(scores, -1, keepdims=True), indexes, indexes[-1]), -1)


def _uniform(shape: Sequence[int], per_pixel: int, key: Tensor, counter: Tensor) -> Tensor:
    return backend.uniform([*shape, per_pixel], key, counter, 1e-7, 1 - 1e-7)

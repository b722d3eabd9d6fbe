"""What the models share. A model says how to `score` a batch, and its backend makes the steps of that."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import keras
from keras import ops

from .backends import Tensor, backend
from .keras_internals import PrebuiltModel
from .stored_model import StoredModel, Weights

Batch = dict[str, Tensor]  # "weight" is 1 for an example and 0 for one that only fills the batch
Logs = dict[str, Tensor]
Weighted = tuple[Tensor, Tensor]  # values, and how much each counts in their mean


class Scores(NamedTuple):
    """Of one batch. Training lowers the weighted mean of the losses, over all devices."""

    losses: Tensor
    weights: Tensor
    metrics: dict[str, Weighted]

    def by_name(self) -> dict[str, Weighted]:
        return self.metrics | {"loss": (self.losses, self.weights)}

    def mean_loss(self) -> Tensor:
        return ops.sum(self.losses * self.weights) / ops.maximum(ops.sum(self.weights), 1e-9)


def inference(*dynamic_axes: int) -> Callable[[Callable], Any]:
    """Compiles a model's method. It then takes arrays too, and finds no gradients.

    Args:
        dynamic_axes: The axes of its arguments whose sizes vary. TensorFlow traces it once for all of those.
    """
    return lambda method: functools.cached_property(
        lambda model: backend.compile_for_inference(model, method.__get__(model), dynamic_axes)
    )


class BaseModel(StoredModel, PrebuiltModel):
    """A model that builds itself when it is made, and reports the weighted means named in `metric_names`."""

    compilable: ClassVar[bool] = True  # whether TensorFlow's XLA can compile the whole training step
    compiles_well_on: tuple[str, ...] = ()  # the kinds of device on which that is faster, and so the default
    suits_mixed_precision: ClassVar[bool] = True  # whether it is the default on a GPU with tensor cores
    allows_tf32: ClassVar[bool] = True  # whether a GPU may round the factors of float32 products to 10 bits
    read_file: Callable[[Path], Any] | None = None  # from a path to what its methods take; `reprise.load` sets it

    def __init__(self, metric_names: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.means = [keras.metrics.Mean(name=name) for name in ("loss", *metric_names)]
        # TensorFlow keeps an int32 variable on the host, and JAX has no int64 unless it is switched on.
        dtype = "int64" if keras.config.backend() == "tensorflow" else "int32"
        self.trained_steps = self.add_weight((), "zeros", dtype, trainable=False, name="trained_steps")

    @property
    def metrics(self) -> list[keras.Metric]:
        return list(self.means)

    def stored_weights(self) -> Weights:
        """A model adds its own to these."""
        return {"trained_steps": self.trained_steps}

    def outer_layers(self) -> list[keras.Layer]:
        """The layers that touch raw input or give the output. Their kernels are trained by Adam, not by Muon."""
        raise NotImplementedError

    def check_built(self) -> None:
        """Raises for a new model that still lacks some of its weights."""

    def pretrained_weights(self) -> list[keras.Variable]:
        """Those of a published network that training goes on with, in small steps."""
        return []

    def take_weights(self, other: "BaseModel") -> None:
        """Starts from another model's weights, wherever it has the same ones."""
        self.set_weights(other.get_weights())

    def score(self, batch: Batch, training: bool) -> Scores:
        raise NotImplementedError

    def test_step(self, *arguments: Any) -> Any:
        return backend.test_step(self, *arguments)

    def report(self, scores: Scores) -> Logs:
        """Adds a batch to the epoch's means, and returns them."""
        weighted = scores.by_name()
        for mean in self.means:
            mean.update_state(*weighted[mean.name])
        return self.get_metrics_result()

    def mean_scores(self, batches: Iterable[Batch]) -> dict[str, float]:
        """The loss and the metrics as `evaluate` would report them, for a model that is not compiled."""
        means = {mean.name: keras.metrics.Mean() for mean in self.means}
        for weighted in map(self._weighted_scores, batches):
            for name, mean in means.items():
                mean.update_state(*weighted[name])
        return {name: float(mean.result()) if mean.count.numpy() else math.nan for name, mean in means.items()}

    @inference()
    def _weighted_scores(self, batch: Batch) -> dict[str, Weighted]:
        return self.score(batch, training=False).by_name()

    def make_train_function(self, force: bool = False) -> None:
        if keras.config.backend() != "tensorflow":
            super().make_train_function(force)
        elif force or self.train_function is None:  # type: ignore[has-type]
            self.train_function = backend.on_every_replica(self, self.train_step)

    def make_test_function(self, force: bool = False) -> None:
        if keras.config.backend() != "tensorflow":
            super().make_test_function(force)
        elif force or self.test_function is None:  # type: ignore[has-type]
            self.test_function = backend.on_every_replica(self, self.test_step)

"""What every model's `train_step` and `test_step` share: gradients, loss scaling, replicas and metrics."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import keras
import tensorflow as tf

from .keras_internals import PrebuiltModel, call_options, quick_optimization
from .stored_model import StoredModel, Weights

Batch = dict[str, tf.Tensor]  # "weight" is 1 for an example and 0 for one that only fills the batch
Logs = dict[str, tf.Tensor]
Weighted = tuple[tf.Tensor, tf.Tensor]  # values, and how much each counts in their mean


class BaseModel(StoredModel, PrebuiltModel):
    """A model that builds itself when it is made, and reports the weighted means named in `metric_names`."""

    compilable: ClassVar[bool] = True  # whether XLA can compile the whole training step
    compiles_well_on: tuple[str, ...] = ()  # the kinds of device on which that is faster, and so the default
    suits_mixed_precision: ClassVar[bool] = True  # whether it is the default on a GPU with tensor cores
    allows_tf32: ClassVar[bool] = True  # whether a GPU may round the factors of float32 products to 10 bits

    def __init__(self, metric_names: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.means = [keras.metrics.Mean(name=name) for name in ("loss", *metric_names)]
        self.trained_steps = self.add_weight(
            shape=(), initializer="zeros", dtype="int64", trainable=False, name="trained_steps"
        )

    @property
    def metrics(self) -> list[keras.Metric]:
        return list(self.means)

    def stored_weights(self) -> Weights:
        """A model adds its own to these."""
        return {"trained_steps": self.trained_steps}

    def outer_layers(self) -> list[keras.Layer]:
        """The layers that touch raw input or give the output. Their kernels are trained by Adam, not by Muon."""
        raise NotImplementedError

    def take_weights(self, other: "BaseModel") -> None:
        """Starts from another model's weights, wherever it has the same ones."""
        self.set_weights(other.get_weights())

    def apply_gradients(
        self, tape: tf.GradientTape, losses: tf.Tensor, weights: tf.Tensor, **metrics: Weighted
    ) -> Logs:
        """Takes an optimizer step on the weighted mean of `losses` over all replicas, and then calls `report`."""
        replicas = tf.distribute.get_replica_context()
        loss_weights = weights / tf.maximum(replicas.all_reduce("sum", tf.reduce_sum(weights)), 1e-9)
        gradients = tape.gradient(
            losses, self.trainable_weights, output_gradients=self.optimizer.scale_loss(loss_weights)
        )
        self.optimizer.apply(replicas.all_reduce("sum", gradients), self.trainable_weights)
        self.trained_steps.assign(self.trained_steps + 1)
        return self.report(losses, weights, **metrics)

    def report(self, losses: tf.Tensor, weights: tf.Tensor, **metrics: Weighted) -> Logs:
        """Adds a batch to the epoch's means, and returns them."""
        metrics["loss"] = losses, weights
        for mean in self.means:
            mean.update_state(*metrics[mean.name])
        return self.get_metrics_result()

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:  # type: ignore[has-type]
            self.train_function = self._on_every_replica(self.train_step)

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:  # type: ignore[has-type]
            self.test_function = self._on_every_replica(self.test_step)

    def _on_every_replica(self, step: Callable[[Batch], Logs]) -> Callable[[Iterator[Batch]], Logs]:
        """Stands in for Keras's function around a step, with one trace for each kind of batch.

        Keras's own cannot reduce logs over workers, and picks its trace by the shapes that it has met so far, which
        differ after a resume.
        """
        traces: dict[str, Callable[[Batch], Logs]] = {}
        options = quick_optimization()

        @tf.function(jit_compile=self.jit_compile, autograph=False)
        def one_step_on_data(batch: Batch) -> Logs:
            self.distribute_strategy.run(tf.autograph.experimental.do_not_convert(step), args=(batch,))
            return self.get_metrics_result()

        def run(batches: Any) -> Logs:
            spec = batches.element_spec
            if repr(spec) not in traces:
                traces[repr(spec)] = one_step_on_data.get_concrete_function(spec)
            batch = next(batches)
            with call_options(options):
                return traces[repr(spec)](batch)

        return run

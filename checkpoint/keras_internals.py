"""What the callbacks use of Keras's private parts, apart from each backend's own, which are in backends/.

`RunningFit` checks that they are there when `fit` begins, and tests/checkpoint/test_keras_internals.py fails when
their meaning changes.
"""

import collections
import dis
import functools
import inspect
import itertools
import math
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras.src.backend.common import global_state
from keras.src.random import seed_generator

from ..core.errors import UserError, listing
from . import values
from .state import IteratorCounts

NEWEST_TESTED = "3.16"
_VERSION = tuple(map(int, re.findall(r"\d+", keras.__version__)[:2]))
IS_TESTED = tuple(map(int, NEWEST_TESTED.split("."))) >= _VERSION
GLOBAL_SEED_GENERATOR = "global_seed_generator"
PRIVATE_CALLBACK_STATE = {
    keras.callbacks.ModelCheckpoint: ("_batches_seen_since_last_saving", "_last_batch_seen"),
    keras.callbacks.SwapEMAWeights: ("_ema_weights_in_model",),
}
# Attributes of Keras's and TensorFlow's objects that lead to no state, or to copies of it under unstable names.
BOOKKEEPING_ATTRIBUTES = re.compile(
    r"(_self_.*|_(in|out)bound_nodes|_nodes.*|_operations.*|_tracker|_tracked|_torch_params|_jax_state|_losses.*"
    r"|_distribut.*strategy|_eval_epoch_iterator|(train|test|predict)_function|evaluate|_should_eval|_compiled_trainable_state"
    r"|_variant_.*|_graph_attr|_options_attr|_iterators|_abc_impl)$"
)
FIT_LOCALS = [
    "callbacks",
    "x",
    "y",
    "sample_weight",
    "class_weight",
    "batch_size",
    "steps_per_epoch",
    "initial_epoch",
    "validation_data",
    "validation_batch_size",
    "validation_steps",
    "validation_freq",
]
RELIED_ON = {
    "self": ("_initial_epoch", "_should_eval", "_flatten_layers", "_eval_epoch_iterator", "train_function"),
    "callbacks": ("callbacks", "_async_train", "_async_test"),
    "epoch_iterator": ("_enumerate_iterator", "_get_iterator", "_current_iterator", "_steps_seen", "_num_batches"),
}


class RunningFit:
    """The call of `fit` that a callback is being called from.

    Keras tells a callback nothing of the other callbacks or of the input, so they are read from the call stack.

    Attributes:
        x: The input as it was given: an array, a `tf.data.Dataset`, a `PyDataset` and so on.
        validation: The same for validation, as `x`, `y` and `sample_weight`, or None.
        is_task: It trains one of Reprise's own models.
        is_positioned: Its `Resume` was told that the input starts at the right step by itself.
    """

    def __init__(self) -> None:
        frame = _frame_of_fit()
        if frame is None:
            raise UserError(
                f"Reprise's callbacks work only in `keras.Model.fit`, as Keras up to {NEWEST_TESTED} has it. "
                "Pass them as its `callbacks`."
            )
        names = dict(frame.f_locals)
        _check_internals(names)
        self.model: keras.Model = names["self"]
        self.callback_list: keras.callbacks.CallbackList = names["callbacks"]
        self.params: dict[str, Any] = self.callback_list.params
        self._beginning = self.callback_list.callbacks
        self.x = names["x"]
        self.arrays = [names["x"], names["y"], names["sample_weight"]]
        self.steps_per_epoch: int | None = names["steps_per_epoch"]
        self.initial_epoch: int = names["initial_epoch"]
        self.epochs = EpochIterator(names["epoch_iterator"])
        self.validation: dict[str, Any] | None = None
        if names["validation_data"] is not None:
            self.validation = {name: names[f"val_{name}"] for name in ("x", "y", "sample_weight")}
        self.class_weight = names["class_weight"]
        self.is_task = values.inherits_from(self.model, "reprise.models")
        self.is_positioned = any(getattr(callback, "is_positioned", False) for callback in self._beginning)
        self._validation_options = {
            "batch_size": names["validation_batch_size"] or names["batch_size"],
            "steps_per_epoch": names["validation_steps"],
        }
        self._validation_freq = names["validation_freq"]
        # These identify the call without keeping its frame alive.
        self.is_running = functools.partial(_is_running, id(frame), id(names["epoch_iterator"]))

    @property
    def validates(self) -> bool:
        return self.validation is not None

    def validates_after(self, epoch: int) -> bool:
        return self.validates and type(self.model)._should_eval(self.model, epoch, self._validation_freq)

    def validation_epochs(self) -> "EpochIterator":
        """The validation input's iterator, made as `fit` makes it and left where `fit` looks for it."""
        if self.model._eval_epoch_iterator is None:
            options = {**(self.validation or {}), **self._validation_options}
            self.model._eval_epoch_iterator = self.epochs.new_like(options)
        return EpochIterator(self.model._eval_epoch_iterator)

    def shorten_epochs(self, steps: int) -> None:
        """As if `fit` had been given this `steps_per_epoch`. Call it before the input is read."""
        self.steps_per_epoch = self.params["steps"] = self.epochs.inner.steps_per_epoch = steps

    def shorten_validation(self, steps: int) -> None:
        if self.validates and (self.validation_epochs().inner.num_batches or math.inf) > steps:
            self._validation_options["steps_per_epoch"] = steps
        self.model._eval_epoch_iterator = None

    def first_epoch(self) -> int:
        """`BackupAndRestore` may have overridden `initial_epoch`."""
        return int(self.model._initial_epoch or self.initial_epoch)

    def start_at_epoch(self, epoch: int | None) -> None:
        """Overrides `initial_epoch`. Keras never clears this, so set it back to None once it has been read."""
        self.model._initial_epoch = None if epoch is None else _TruthyInt(epoch)

    def use_callbacks(self, callbacks: list[keras.callbacks.Callback]) -> None:
        """Replaces the fit's callbacks. `on_train_begin` still goes on through the old list."""
        self.callback_list.callbacks = callbacks
        # Keras may hand the end of a batch to other threads, while the next one runs.
        self.callback_list._async_train = False
        self.callback_list._async_test = False

    def after_on_train_begin(self, action: Callable[[], None]) -> None:
        """Calls `action` once every callback's `on_train_begin` has returned."""
        self._beginning.append(keras.callbacks.LambdaCallback(on_train_begin=lambda logs: action()))


class EpochIterator:
    """Keras's iterator over the steps of each epoch. Each item is the step's number and the input's iterator."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.adapter = inner.data_adapter

    @property
    def kind(self) -> str:
        """The kind of input: Array, TFDataset, PyDataset, TorchDataLoader or Generator."""
        return re.sub("(Data)?Adapter$", "", type(self.adapter).__name__)

    @property
    def has_workers(self) -> bool:
        return getattr(self.adapter, "enqueuer", None) is not None

    @property
    def num_workers(self) -> int:
        """Of a `PyDataset`."""
        return self.adapter.py_dataset.workers if self.has_workers else 0

    @property
    def loaded_ahead(self) -> list[Any]:
        """Batches that a `PyDataset`'s workers had loaded when they were stopped. The next pass begins with them."""
        return list(self.adapter.enqueuer.ready_queue.queue) if self.has_workers else []

    @loaded_ahead.setter
    def loaded_ahead(self, batches: list[Any]) -> None:
        if self.has_workers:
            self.adapter.enqueuer.ready_queue.queue = collections.deque(batches)

    @property
    def kept_iterator(self) -> Any:
        """The input's iterator, where the next epoch will go on with it."""
        return self.inner._current_iterator if self.inner.steps_per_epoch else None

    @property
    def counts(self) -> IteratorCounts:
        return IteratorCounts(int(getattr(self.adapter, "_epoch", 0)), self.inner._steps_seen, self.inner._num_batches)

    @counts.setter
    def counts(self, counts: IteratorCounts) -> None:
        if hasattr(self.adapter, "_epoch"):
            self.adapter._epoch = counts.epoch
        self.inner._steps_seen = counts.steps_seen
        self.inner._num_batches = counts.length

    def batch_size(self) -> int | None:
        """The global batch size, where the input states one."""
        dataset = getattr(self.inner, "_distributed_dataset", None)
        if dataset is None or self.kind != "TFDataset":
            return self.adapter.batch_size
        spec = keras.tree.flatten(dataset.element_spec)[0]
        shape = getattr(spec, "_value_specs", [spec])[0].shape  # of one replica's part
        return shape[0] * self.inner._distribute_strategy.num_replicas_in_sync if shape.rank and shape[0] else None

    def new_like(self, options: dict[str, Any]) -> Any:
        if hasattr(self.inner, "_distribute_strategy"):
            options = options | {"distribute_strategy": self.inner._distribute_strategy}
        return type(self.inner)(**options, shuffle=False, steps_per_execution=self.inner.steps_per_execution)

    def change_dataset(self, change: Callable[[Any], Any]) -> None:
        """Has `fit` read another `tf.data.Dataset`, made from the one that it was going to read."""
        before = self.adapter._dataset
        self.adapter._dataset = change(before)
        if getattr(self.inner, "_distributed_dataset", None) is before:
            self.inner._distributed_dataset = self.adapter._dataset

    def begin_epoch(self) -> None:
        iter(self.inner)

    def next_step(self, read: Callable[[Any], Any]) -> Any:
        """Goes through a step as `fit` does, with `read` in place of the step function. None at the epoch's end."""
        item = next(self.inner, None)
        if item is not None:
            with self.inner.catch_stop_iteration():
                return read(item[-1])
        return None

    def skip_step(self) -> None:
        """Counts a step without reading it."""
        next(self.inner._epoch_iterator, None)

    def begin_pass(self) -> Any:
        self.inner._current_iterator = iter(self.inner._get_iterator())
        self.inner._steps_seen = 0
        return self.inner._current_iterator

    def drop_iterator(self) -> None:
        """Stops the input's threads now. TensorFlow can take a minute over that when the garbage collector does it."""
        self.inner._epoch_iterator = None
        self.inner._current_iterator = None

    def abandon_epoch(self) -> None:
        """Also drops what the input's workers had loaded ahead."""
        self.drop_iterator()
        if self.has_workers:
            self.adapter.enqueuer.stop()
            self.loaded_ahead = []
        if hasattr(self.adapter, "_within_epoch"):
            self.adapter._within_epoch = False

    def before_each_pass(self, action: Callable[[], None]) -> None:
        make_iterator = self.inner._get_iterator

        def get_iterator() -> Any:
            action()
            return make_iterator()

        self.inner._get_iterator = get_iterator

    def insert_empty_step(self) -> None:
        """Makes `fit` go on with the epoch that was begun here, after one step that has nothing to train on.

        `fit` takes an epoch's logs from its last step, so it needs one even where the epoch has no more.
        """
        numbers = [0] * (1 if _VERSION < (3, 11) else 2)  # later versions give a step's first and last number
        self._next_epoch_gives(itertools.chain([(*numbers, itertools.repeat(None))], self.inner._epoch_iterator))

    def replace_next_input(self, replacement: Any, within_epoch: bool) -> None:
        """Makes the next real step, in whichever epoch it comes, read `replacement` instead of the input."""

        def steps(items: Iterator[Any]) -> Iterator[Any]:
            for *numbers, _ in items:
                yield *numbers, iter(replacement)
                yield from items
                return
            self.replace_next_input(replacement, within_epoch=False)

        if within_epoch:
            self.inner._epoch_iterator = steps(self.inner._epoch_iterator)
        else:
            self._next_epoch_gives(steps(type(self.inner)._enumerate_iterator(self.inner)))

    def _next_epoch_gives(self, steps: Iterator[Any]) -> None:
        def enumerate_iterator() -> Iterator[Any]:
            del self.inner._enumerate_iterator
            return steps

        self.inner._enumerate_iterator = enumerate_iterator


class _TruthyInt(int):
    """`fit` takes `_initial_epoch or initial_epoch`, which would pass over a zero."""

    def __bool__(self) -> bool:
        return True


def given_callbacks() -> list[keras.callbacks.Callback] | None:
    """The callbacks that were passed to `fit`, while it is still making its `CallbackList`. Otherwise None."""
    frame = _frame_of_fit()
    given = None if frame is None else frame.f_locals.get("callbacks")
    return None if given is None or isinstance(given, keras.callbacks.CallbackList) else keras.tree.flatten(given)


def _frame_of_fit() -> types.FrameType | None:
    frames = (frame for frame in _stack(inspect.currentframe()) if frame.f_code.co_name == "fit")
    return next((frame for frame in frames if "epoch_iterator" in frame.f_locals), None)


def _is_running(frame_id: int, iterator_id: int) -> bool:
    frames = (frame for top in sys._current_frames().values() for frame in _stack(top))
    return any(id(frame) == frame_id and id(frame.f_locals.get("epoch_iterator")) == iterator_id for frame in frames)


def _stack(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _check_internals(names: dict[str, Any]) -> None:
    missing = [f"`{name}` in `fit`" for name in FIT_LOCALS if name not in names]
    for owner, attributes in RELIED_ON.items():
        missing += [f"`{owner}.{name}`" for name in attributes if not hasattr(names.get(owner), name)]
    if missing:
        raise UserError(
            f"Keras {keras.__version__} no longer has {listing(missing)}, which Reprise's callbacks rely on. "
            f"Upgrade Reprise, or install a Keras that it was tested with: pip install 'keras=={NEWEST_TESTED}.*'"
        )


@functools.cache
def attributes_of_keras(kind: type) -> frozenset[str]:
    """The attributes that the Keras classes behind a user's class set for themselves."""
    ours = (base for base in kind.__mro__ if str(base.__module__).startswith("keras."))
    methods = (member for base in ours for member in vars(base).values() if inspect.isfunction(member))
    instructions = (one for method in methods for one in dis.get_instructions(inspect.unwrap(method)))
    return frozenset(one.argval for one in instructions if one.opname == "STORE_ATTR")


def all_layers(model: keras.Model) -> list[keras.Layer]:
    return model._flatten_layers()


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    return layer.layers if isinstance(layer, keras.Model) else layer._flatten_layers(False, recursive=False)


def wiring(layer: keras.Layer) -> list[Any]:
    """For each call in a functional model, what it is given: other operations, by their places, and constants."""
    places = {id(operation): place for place, operation in enumerate(getattr(layer, "operations", ()))}

    def source(argument: Any) -> Any:
        if isinstance(argument, keras.KerasTensor):
            return places.get(id(argument._keras_history.operation))
        return [argument] if type(argument) in values.ATOMS else None

    nodes = (node for _, level in sorted(getattr(layer, "_nodes_by_depth", {}).items()) for node in level)
    return [list(map(source, keras.tree.flatten([node.arguments.args, node.arguments.kwargs]))) for node in nodes]


def loss_weights(model: keras.Model) -> Any:
    return getattr(model._compile_loss, "_user_loss_weights", None)


def random_seed() -> int | None:
    """What `keras.utils.set_random_seed` was last given, where Keras keeps that."""
    return global_state.get_global_attribute("global_random_seed")


def global_seed_state(create: bool = False) -> keras.Variable | None:
    """The state behind unseeded `keras.random` calls. Creating it draws from Python's generator."""
    if create:
        return seed_generator.global_seed_generator().state
    generator = global_state.get_global_attribute(GLOBAL_SEED_GENERATOR)
    return None if generator is None else generator.state


def learning_rate_of(optimizer: keras.Optimizer) -> Any:
    """A variable, a schedule or a function. The public property would call the last two."""
    return getattr(optimizer, "inner_optimizer", optimizer)._learning_rate


def metric_direction(metric: keras.Metric) -> str | None:
    """Whether Keras holds that a metric is best at its "max" or its "min"."""
    return {"up": "max", "down": "min"}.get(getattr(metric, "_direction", ""))


def each_metric(owner: Any) -> Iterator[keras.Metric]:
    """A model's metrics, with those given to `compile` unpacked."""
    for metric in owner.metrics:
        yield from each_metric(metric) if metric.name == "compile_metrics" else [metric]

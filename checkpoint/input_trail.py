"""What a run notes of its input, so that a later launch can read up to the same place and tell that it is the same."""

import hashlib
import random
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

Step = Callable[[Any], Any]  # `model.train_function` or `model.test_function`: takes an iterator, gives logs


def intercept(model: keras.Model, function: str, stand_in: Callable[[Step, Any], Any]) -> None:
    """Sends the next call of a step function, and no other, to `stand_in`. So no error can leave the model altered."""
    original = getattr(model, function)

    def once(iterator: Any) -> Any:
        setattr(model, function, original)
        return stand_in(original, iterator)

    setattr(model, function, once)


class Batches:
    """The batches of one call of a step function, taken out of the input so that they can be looked at."""

    def __init__(self, iterator: Any, model: keras.Model) -> None:
        self.element_spec = iterator.element_spec
        self._looped = model.steps_per_execution > 1 and isinstance(iterator, tf.data.Iterator)
        self._batches: list[Any] = []
        while len(self._batches) < model.steps_per_execution and (batch := iterator.get_next_as_optional()).has_value():
            self._batches.append(batch.get_value())
        if not self._batches:
            raise StopIteration  # which is how a step function tells `fit` that the input has run out

    def feed(self, step: Step) -> Any:
        if self._looped:  # only a real iterator runs the very graph that the other calls run
            return step(iter(tf.data.Dataset.from_generator(lambda: self._batches, output_signature=self.element_spec)))
        self._unread = iter(self._batches)
        return step(self)

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> Any:
        return next(self._unread)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for tensor in tf.nest.flatten(self._batches, expand_composites=True):
            if tensor is not None and tensor.dtype != tf.variant:
                digest.update(tf.io.serialize_tensor(tensor).numpy())
        return digest.hexdigest()[:16]


def generator_states() -> dict[str, Any]:
    """The states of Python's and NumPy's global generators, in a form that `==` compares."""
    version, words, gauss = random.getstate()
    name, keys, *rest = np.random.get_state()
    return {"python": (version, _hex(words), gauss), "numpy": (name, _hex(keys), *rest)}


def set_generator_states(states: dict[str, Any]) -> None:
    if "python" in states:
        version, words, gauss = states["python"]
        random.setstate((version, tuple(_words(words).tolist()), gauss))
    if "numpy" in states:
        name, keys, position, has_gauss, gauss = states["numpy"]
        np.random.set_state((name, _words(keys), position, has_gauss, gauss))


def _hex(words: Any) -> str:
    return np.asarray(words, "<u4").tobytes().hex()


def _words(text: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(text), "<u4")


class InputTrail:
    """For each epoch: its first batch's digest, its length, and the global generators where they have moved."""

    def __init__(self, epochs: list[dict[str, Any]] | None = None) -> None:
        self.epochs = epochs or []
        self._generators: dict[str, Any] | None = None

    def begin_epoch(self) -> None:
        states = generator_states()
        self.epochs.append({"digest": None, "batches": 0, "generators": {} if states == self._generators else states})
        self._generators = states

    def note_first_batches(self, step: Step, batches: Batches) -> Any:
        self.epochs[-1]["digest"] = batches.digest()
        return batches.feed(step)

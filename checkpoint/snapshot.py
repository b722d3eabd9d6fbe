"""Takes the whole state of a running `fit`, and puts one back. Each part has a module of its own."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras

from ..core.errors import listing
from . import callback_state, generators, keras_internals, learning_rates, values, variables
from .backends.base import Backend
from .extra_state import ExtraState
from .hooks import InternalCallback
from .input_position import InputPosition
from .keras_internals import RunningFit
from .state import InputState, Logs, Position, SavedInput, TrainingState

EXTRA_STATE = "reprise.extra_state"  # its place among the callbacks' states


class Snapshots:
    """
    Args:
        callbacks: All of the fit's, in their order.
        inputs: None for an input that positions itself.
        warn: Takes the reason why the results will differ.
    """

    def __init__(
        self,
        fit: RunningFit,
        backend: Backend,
        callbacks: list[keras.callbacks.Callback],
        extra: ExtraState,
        inputs: InputPosition | None,
        warn: Callable[[str], None],
    ) -> None:
        self._model = fit.model
        self._epochs = fit.params["epochs"]
        self._backend = backend
        self._callbacks = callbacks
        self._extra = extra
        self._inputs = inputs
        self._warn = warn
        self._optimizers = self.find().optimizers

    def find(self) -> variables.Found:
        self._backend.sync_variables()
        roots: dict[str, Any] = {"model": self._model}
        roots |= {f"extra_state.{name}": thing for name, thing in self._extra.things.items()}
        users = (callback for callback in self._callbacks if not isinstance(callback, InternalCallback))
        roots |= dict(callback_state.by_stored_name(list(users)))
        return variables.find(self._backend, roots, self._inputs.identities if self._inputs else ())

    def compiled_rates(self) -> dict[str, float]:
        return learning_rates.compiled_rates(self._backend, self._optimizers)

    def capture(self, position: Position, first_epoch: int, logs: Logs, step_logs: Logs, launch: str) -> TrainingState:
        """Every worker must call it. What it returns shares nothing with the running fit."""
        found = self.find()
        self._optimizers = found.optimizers
        callbacks = callback_state.capture(self._callbacks, self._epochs)
        if self._extra.things:
            callbacks[EXTRA_STATE] = self._extra.capture()
        return TrainingState(
            **dataclasses.asdict(position),
            first_epoch=first_epoch,
            stopped=bool(self._model.stop_training),
            logs=values.copy_of(logs),
            step_logs=values.copy_of(step_logs),
            launch=launch,
            variables=variables.capture(self._backend, found, self.compiled_rates()),
            callbacks=callbacks,
            input=self._inputs.capture(position.epoch_ended) if self._inputs else _global_generators_alone(),
        )

    def restore(self, saved: TrainingState, source: object, is_final: bool, announce: bool) -> None:
        """Puts back all but the input.

        Args:
            is_final: No callback will make further variables before training goes on.
            announce: Logs a learning rate that has changed.
        """
        found = self.find()
        self._optimizers = found.optimizers
        lost = variables.restore(self._backend, found, saved.variables, source)
        if is_final and lost:
            self._warn(f"The checkpoint has state for which there is no place now: {listing(lost)}.")
        learning_rates.apply_new_rates(self._backend, self._optimizers, saved.variables.compiled_rates, announce)
        callback_state.restore(self._callbacks, saved.callbacks, self._epochs)
        if EXTRA_STATE in saved.callbacks:
            self._extra.restore(saved.callbacks[EXTRA_STATE])
        if self._inputs is None:
            for name, generator in generators.global_generators().items():
                if name in saved.input.current.generators:
                    generators.set_state(generator, saved.input.current.generators[name])

    def prepare(self, saved: TrainingState) -> bool:
        """Makes what can be made without a step. Returns whether a step is needed for the rest."""
        self._backend.set_random_state(saved.variables.random_ops)
        if saved.variables.global_seed:
            keras_internals.global_seed_state(create=True)
        return variables.lacks_variables(self.find(), saved.variables)

    def note_end(self) -> None:
        """Notes what this fit has changed, so that the next one on the same objects can tell the user's edits."""
        learning_rates.note_final_rates(self._backend, self._optimizers)
        callback_state.note_changes(self._callbacks)
        self._extra.note_changes()
        if self._inputs is not None:
            self._inputs.note_changes()

    def find_nondeterminism(self) -> str | None:
        """What is known, after a step, to make a resumed run differ."""
        step = self._backend.traced_step()
        if step.random_ops:
            return (
                f"The step draws from `tf.random` ({listing(step.random_ops)}) in a way whose state TensorFlow does "
                "not give out. Use `keras.random` with a `keras.random.SeedGenerator`."
            )
        if (unsavable := self.find().unsavable + step.other_state) and not self._extra.things:
            return (
                f"The step uses state that cannot be saved: {listing(unsavable)}. If training changes it, pass "
                "`extra_state` an object whose `get_state` and `set_state` keep it."
            )
        return self._inputs.find_nondeterminism() if self._inputs else None


def _global_generators_alone() -> SavedInput:
    states = {name: generators.get_state(one) for name, one in generators.global_generators().items()}
    return SavedInput([], True, None, InputState(states), None, None, None, None)

"""Tells a new fit from a rerun where several share one folder, and gives each its own checkpoints.

The first fit's lie in the folder itself, the second's in `fit-2/`, and so on. `fits.json` lists what each was like.
"""

import dataclasses
import json
import weakref
from dataclasses import dataclass
from typing import Any

import keras

from ..core.errors import UserError
from ..core.log import log
from . import keras_internals, learning_rates, values
from .backends.base import Backend
from .keras_internals import RunningFit
from .store import CheckpointStore

NOTE = "fits.json"
NAME_HINT = "If this is a new fit, give it its own checkpoints with `Resume(..., name=...)`."


@dataclass(frozen=True)
class Signature:
    """What a fit is like when it begins. The names of these fields are the names in `fits.json`.

    Attributes:
        shapes, weights: Digests, or None for a model that is not yet built.
        training: A digest of which layers are frozen, and of the kinds of optimizer and loss.
        data: The input's fingerprint, and its batch size.
        rate: The learning rate as the user set it, or None for a schedule.
        follows: For a model that an earlier fit has trained, that fit's number and last step.
    """

    shapes: str | None
    weights: str | None
    training: str
    data: str
    initial_epoch: int
    rate: float | None
    follows: list[int] | None = None

    def has_shapes_of(self, other: "Signature") -> bool:
        return self.shapes == other.shapes or None in (self.shapes, other.shapes)

    def trains_like(self, other: "Signature") -> bool:
        return self.has_shapes_of(other) and self.training == other.training

    def matches(self, other: "Signature") -> bool:
        return self.trains_like(other) and (self.data, self.initial_epoch) == (other.data, other.initial_epoch)


@dataclass(frozen=True)
class Choice:
    """
    Attributes:
        first_step: Where its steps are counted from, if it has no checkpoint.
        same_data: Whether the input is known to be the one that its checkpoints were trained on.
        doubt: A warning to give if this fit turns out to have nothing to train.
        lacks_earlier_fit: It goes on from another fit's model, and that fit was not run in this process.
    """

    number: int
    first_step: int = 0
    same_data: bool = True
    doubt: str | None = None
    lacks_earlier_fit: bool = False


@dataclass
class _LastFit:
    """The fit that this process last began in a folder."""

    number: int
    signature: Signature
    epochs: int
    layers: "list[weakref.ref[keras.Layer]]"
    call_stacks: dict[int, list[Any]]  # of each fit there, by number
    last_step: int | None = None  # None unless it came to its end


_last_fits: dict[Any, _LastFit] = {}  # by the folder's key


class Fits:
    def __init__(self, store: CheckpointStore) -> None:
        self._store = store
        self._signatures = _read_note(store)

    def store_of(self, number: int) -> CheckpointStore:
        return self._store if number == 0 else self._store.substore(f"fit-{number + 1}")

    def newest_store(self) -> CheckpointStore:
        """That of the last fit which has a checkpoint."""
        stores = (self.store_of(number) for number in reversed(range(1, len(self._signatures))))
        return next((store for store in stores if store.paths()), self._store)

    def begin(self, fit: RunningFit, backend: Backend, fingerprint: str) -> Choice:
        """Decides which fit this is, and notes it."""
        now = _signature_of(fit, backend, fingerprint)
        last = _last_fits.get(self._store.key) if self._signatures else None
        if last is not None and last.number >= len(self._signatures):  # the folder has been replaced since
            last = None
        if not self._signatures:
            choice = Choice(0)
        elif last is None or last.last_step is None:
            choice = self._first_of_a_script(now, last)
        else:
            if _goes_on_from(last, fit.model):
                now = dataclasses.replace(now, follows=[last.number, last.last_step])
            choice = self._after(last, now, fit)
        if choice.number == len(self._signatures):
            self._signatures.append(now)
            if backend.is_chief:
                self._write_note()
        layers = [weakref.ref(layer) for layer in keras_internals.all_layers(fit.model)]
        call_stacks = (last.call_stacks if last else {}) | {choice.number: fit.call_stack}
        _last_fits[self._store.key] = _LastFit(choice.number, now, fit.params["epochs"], layers, call_stacks)
        return choice

    def end(self, step: int) -> None:
        if last := _last_fits.get(self._store.key):
            last.last_step = step

    def _first_of_a_script(self, now: Signature, last: _LastFit | None) -> Choice:
        """A new process, or a cell that is run again after an error. Neither adds a fit."""
        numbers = range(len(self._signatures))
        interrupted = last.number if last else 0
        if matches := [number for number in numbers if self._signatures[number].matches(now)]:
            number = self._closest(matches, now, interrupted)
            is_later_part = self._signatures[number].follows is not None and last is None
            if not is_later_part or self.store_of(number).paths():
                return self._rerun(number, now)
        # Such as with the `initial_epoch` that the last launch had reached.
        alike = [
            one for one in numbers if self._signatures[one].trains_like(now) and self._signatures[one].data == now.data
        ]
        if saved := [number for number in alike if self.store_of(number).paths()]:
            return self._rerun(saved[-1], now)
        if matches:
            return dataclasses.replace(self._rerun(number, now), lacks_earlier_fit=True)
        return self._rerun(interrupted, now)

    def _after(self, last: _LastFit, now: Signature, fit: RunningFit) -> Choice:
        """The fit before this one came to its end in this process."""
        in_a_loop = _is_same_call(last.call_stacks[last.number], fit.call_stack)
        if not _is_new(last, now, fit.params["epochs"], in_a_loop):
            is_certain = now.follows is None and now.weights is not None and now.weights == last.signature.weights
            doubt = None if is_certain else f"`Resume` takes this fit for a rerun of the one before it. {NAME_HINT}"
            return dataclasses.replace(self._rerun(last.number, now), doubt=doubt)
        later = range(last.number + 1, len(self._signatures))
        expected = [number for number in later if self._signatures[number].follows == now.follows]
        if matches := [number for number in expected if self._signatures[number].matches(now)]:
            return self._rerun(self._closest(matches, now, matches[0]), now)
        if (earlier := self._earlier_fit_run_again(last, now, fit)) is not None:
            return earlier
        if expected and self._signatures[expected[0]].trains_like(now):  # as with folds that were drawn anew
            return self._rerun(expected[0], now)
        number = len(self._signatures)
        log.info(f"This is a new fit, so it has its own checkpoints, in {self.store_of(number).folder}")
        return Choice(number, first_step=now.follows[1] if now.follows else 0)

    def _earlier_fit_run_again(self, last: _LastFit, now: Signature, fit: RunningFit) -> Choice | None:
        """A script or cell of several fits that starts over, as opposed to a loop that comes back to the same call."""
        earlier = [number for number in range(last.number) if self._signatures[number].matches(now)]
        if now.follows is not None:
            went_back = now.initial_epoch < last.signature.initial_epoch
            stacks = [last.call_stacks.get(number, []) for number in earlier]
            if not went_back and any(_is_same_call(stack, fit.call_stack) for stack in stacks):
                return None
            doubt = None if went_back else f"`Resume` takes this fit for a rerun of an earlier one. {NAME_HINT}"
        else:
            doubt = None
            if _is_same_call(last.call_stacks[last.number], fit.call_stack):  # a loop over seeds or rates
                start = (now.weights, now.rate)
                earlier = [
                    one for one in earlier if (self._signatures[one].weights, self._signatures[one].rate) == start
                ]
        return dataclasses.replace(self._rerun(self._closest(earlier, now, 0), now), doubt=doubt) if earlier else None

    def _closest(self, numbers: list[int], now: Signature, preferred: int) -> int:
        def likeness(number: int) -> tuple[bool, bool, bool]:
            other = self._signatures[number]
            return other.rate == now.rate, other.weights == now.weights, number == preferred

        return max(numbers, key=likeness)

    def _rerun(self, number: int, now: Signature) -> Choice:
        stored = self._signatures[number]
        same_data = stored.data == now.data
        doubt = None if same_data else f"Its checkpoint was trained on other data. {NAME_HINT}"
        return Choice(number, stored.follows[1] if stored.follows else 0, same_data, doubt)

    def _write_note(self) -> None:
        content = {"format_version": 1, "fits": [dataclasses.asdict(one) for one in self._signatures]}
        self._store.write_note(NOTE, json.dumps(content, indent=1).encode())


def _is_new(last: _LastFit, now: Signature, epochs: int, in_a_loop: bool) -> bool:
    before = last.signature
    if now.follows is not None:
        return not now.matches(before) or now.rate != before.rate
    if not now.has_shapes_of(before):
        return in_a_loop  # else it is refused as another model, which is the likelier mistake
    if now.training != before.training or now.data != before.data:
        return True
    asks_for_more = epochs > last.epochs
    return not asks_for_more and (now.rate != before.rate or (in_a_loop and now.weights != before.weights))


def _goes_on_from(last: _LastFit, model: keras.Model) -> bool:
    """Whether the model is the last fit's, or has a trained layer of it."""
    layers = {id(layer) for layer in keras_internals.all_layers(model) if layer is model or layer.weights}
    return any(id(reference()) in layers for reference in last.layers)


def _is_same_call(one: list[Any], other: list[Any]) -> bool:
    """A notebook compiles a cell anew each time that it is run, so only a loop comes back through the same code."""
    return [(id(code), line) for code, line in one] == [(id(code), line) for code, line in other]


def _signature_of(fit: RunningFit, backend: Backend, fingerprint: str) -> Signature:
    model = fit.model
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    losses = [getattr(loss, "__name__", type(loss).__name__) for loss in keras.tree.flatten(model.loss)]
    losses += [loss for loss in keras.tree.flatten(model.loss) if isinstance(loss, str)]
    weights = model.weights if all(layer.built for layer in keras_internals.sublayers(model)) else []
    return Signature(
        shapes=values.digest([tuple(weight.shape) for weight in weights]) if weights else None,
        weights=values.digest([values.digest(backend.peek(weight)) for weight in weights[-8:]]) if weights else None,
        training=values.digest([_frozen_layers(model), type(optimizer).__name__, losses]),
        data=values.digest([fingerprint, fit.epochs.batch_size()]),
        initial_epoch=fit.initial_epoch,
        rate=learning_rates.note_compiled(backend, optimizer) if isinstance(optimizer, keras.Optimizer) else None,
    )


def _frozen_layers(layer: keras.Layer, place: str = "") -> list[str]:
    """The places of the outermost ones, which stay the same when the model is built."""
    if not layer.trainable and not any(one.trainable for one in keras_internals.all_layers(layer)):
        return [place]
    sublayers = enumerate(keras_internals.sublayers(layer))
    return [found for index, sublayer in sublayers for found in _frozen_layers(sublayer, f"{place}/{index}")]


def _read_note(store: CheckpointStore) -> list[Signature]:
    content = store.read_note(NOTE)
    try:
        return [] if content is None else [Signature(**entry) for entry in json.loads(content)["fits"]]
    except (ValueError, LookupError, TypeError):
        raise UserError(
            f"{NOTE} in {store.folder} is damaged, or is from a newer Reprise. If you delete it, the fits there are "
            "told apart by their order alone."
        ) from None

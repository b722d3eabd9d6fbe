"""Takes and puts back the state of callbacks: Keras's own, and any with `get_state` and `set_state`."""

import collections
import copy
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
from keras import callbacks as stock

from .format import State
from .keras_internals import PRIVATE_CALLBACK_STATE

PUBLIC_STATE = {
    stock.History: ("history", "epoch"),
    stock.EarlyStopping: ("wait", "stopped_epoch", "best", "best_epoch", "best_weights"),
    stock.ReduceLROnPlateau: ("wait", "cooldown_counter", "best"),
    stock.ModelCheckpoint: ("best",),
    stock.CSVLogger: ("keys",),
}


def capture(callbacks: Sequence[keras.callbacks.Callback]) -> State:
    states = {}
    for name, callback in _named(callbacks):
        state: State = {"attributes": {attribute: getattr(callback, attribute) for attribute in _attributes(callback)}}
        if isinstance(callback, stock.CSVLogger):
            state["file"] = Path(callback.filename).read_bytes().decode()
        if hasattr(callback, "get_state"):
            state["own"] = callback.get_state()
        states[name] = state
    return states


def restore(callbacks: Sequence[keras.callbacks.Callback], states: State) -> None:
    """A callback that was added since starts afresh."""
    for name, callback in _named(callbacks):
        if name not in states:
            continue
        state = copy.deepcopy(states[name])
        for attribute in _attributes(callback):
            setattr(callback, attribute, state["attributes"][attribute])
        if isinstance(callback, stock.CSVLogger):  # it has emptied its file, or would append epochs a second time
            callback.csv_file.seek(0)
            callback.csv_file.truncate()
            callback.csv_file.write(state["file"])
            callback.csv_file.flush()
            callback.append_header = not state["file"]
        if "own" in state:
            callback.set_state(state["own"])


def _named(callbacks: Sequence[keras.callbacks.Callback]) -> Iterator[tuple[str, keras.callbacks.Callback]]:
    seen: collections.Counter[str] = collections.Counter()
    for callback in callbacks:
        if _attributes(callback) or hasattr(callback, "get_state"):
            kind = type(callback).__name__
            seen[kind] += 1
            yield f"{kind} {seen[kind]}", callback


def _attributes(callback: keras.callbacks.Callback) -> list[str]:
    tables = [*PUBLIC_STATE.items(), *PRIVATE_CALLBACK_STATE.items()]
    return [name for kind, names in tables if isinstance(callback, kind) for name in names]

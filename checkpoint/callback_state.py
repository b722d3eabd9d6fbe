"""Takes and puts back the state of callbacks: Keras's own by a table, and the user's by what training changes."""

import collections
import copy
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
from keras import callbacks as stock

from . import values
from .attributes import Attributes
from .keras_internals import PRIVATE_CALLBACK_STATE
from .state import SavedCallback

Callbacks = Sequence[keras.callbacks.Callback]
# Not all that these change is state: `min_delta` flips its sign together with a function that is no plain value.
PUBLIC_STATE = {
    stock.History: ("history", "epoch"),
    stock.EarlyStopping: ("wait", "stopped_epoch", "best", "best_epoch", "best_weights"),
    stock.ReduceLROnPlateau: ("wait", "cooldown_counter", "best"),
    stock.ModelCheckpoint: ("best",),
    stock.CSVLogger: ("keys",),
}


def by_stored_name(callbacks: Callbacks) -> Iterator[tuple[str, keras.callbacks.Callback]]:
    """A callback is stored under its `stored_name`, or else its class's name, and its number among those."""
    seen: collections.Counter[str] = collections.Counter()
    for callback in callbacks:
        name = getattr(callback, "stored_name", type(callback).__name__)
        seen[name] += 1
        yield f"{name} {seen[name]}", callback


def note_settings(callbacks: Callbacks) -> None:
    for callback in filter(_has_plain_state, callbacks):
        Attributes.of(callback).note_settings(callback)


def note_start(callbacks: Callbacks) -> None:
    for callback in filter(_has_plain_state, callbacks):
        Attributes.of(callback).note_start(callback)


def note_changes(callbacks: Callbacks) -> None:
    for callback in filter(_has_plain_state, callbacks):
        Attributes.of(callback).note_changes(callback)


def capture(callbacks: Callbacks, epochs: int) -> dict[str, SavedCallback]:
    states = {}
    for name, callback in by_stored_name(callbacks):
        saved = SavedCallback({}, None, [], None)
        for attribute in _keras_attributes(callback):
            saved.keras[attribute] = values.copy_of(getattr(callback, attribute))
        if isinstance(callback, stock.CSVLogger):
            saved.file = Path(callback.filename).read_bytes().decode()
        if hasattr(callback, "get_state"):
            saved.own = [values.copy_of(callback.get_state())]
        if _has_plain_state(callback):
            saved.attributes = Attributes.of(callback).capture(callback, more_settings=epochs)
        states[name] = saved
    return states


def restore(callbacks: Callbacks, states: dict[str, SavedCallback], epochs: int) -> None:
    """A callback that was added since starts afresh."""
    for name, callback in by_stored_name(callbacks):
        if (saved := states.get(name)) is None:
            continue
        for attribute in saved.keras.keys() & set(_keras_attributes(callback)):
            setattr(callback, attribute, copy.deepcopy(saved.keras[attribute]))
        if isinstance(callback, stock.CSVLogger) and saved.file is not None:
            _rewrite_log(callback, saved.file)
        if saved.own and hasattr(callback, "set_state"):
            callback.set_state(copy.deepcopy(saved.own[0]))
        if saved.attributes is not None and _has_plain_state(callback):
            Attributes.of(callback).restore(callback, saved.attributes, more_settings=epochs)


def _rewrite_log(logger: stock.CSVLogger, text: str) -> None:
    """The logger has emptied its file, or else would append the epochs since the checkpoint a second time."""
    logger.csv_file.seek(0)
    logger.csv_file.truncate()
    logger.csv_file.write(text)
    logger.csv_file.flush()
    logger.append_header = not text


def _has_plain_state(callback: keras.callbacks.Callback) -> bool:
    return values.package_of(callback) not in ("keras", "reprise") and not hasattr(callback, "get_state")


def _keras_attributes(callback: keras.callbacks.Callback) -> list[str]:
    tables = [*PUBLIC_STATE.items(), *PRIVATE_CALLBACK_STATE.items()]
    return [name for kind, names in tables if isinstance(callback, kind) for name in names if hasattr(callback, name)]

"""What a checkpoint holds. The names of these fields are the names in the file, so changing one takes a migration."""

import dataclasses
import types
import typing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.errors import UserError
from .store import Checkpoint

Logs = dict[str, Any]
AttributePath = tuple[str | int, ...]  # attribute names, keys and indexes, from an object down to a value


@dataclass
class Position:
    """Where a run stands.

    Attributes:
        step: Training steps since the run began, over all its launches.
        batch: Steps taken in this epoch.
    """

    step: int = 0
    epoch: int = 0
    batch: int = 0
    epoch_ended: bool = False


@dataclass
class SavedVariable:
    name: str
    trainable: bool
    values: np.ndarray  # (replicas, ...), with one row where they all agree


@dataclass
class SavedVariables:
    """The first five are matched by order and kind, and the others by the way that leads to them.

    Attributes:
        loss_scale: The variables that a `LossScaleOptimizer` adds to its optimizer's.
        others: Every further variable that was found, or None from a format that did not look for any.
        objects: The states of generators, and of other objects that give theirs out.
        random_ops: The counters of `tf.random` in the training and the validation step.
        compiled_rates: Each optimizer's learning rate as the user set it, before any callback changed it.
    """

    replicas: int
    model: list[SavedVariable]
    optimizer: list[SavedVariable]
    loss_scale: list[SavedVariable]
    metrics: list[SavedVariable]
    global_seed: list[SavedVariable]
    others: list[SavedVariable] | None
    objects: dict[str, Any]
    random_ops: dict[str, Any]
    compiled_rates: dict[str, float]


@dataclass
class SavedAttributes:
    """An object's plain attributes, less its settings.

    Attributes:
        changed: Those that training has changed.
        initialized: Those that `on_train_begin` set, and that have stayed so.
        settings: A digest of the rest, from which the `initialized` ones may have been computed.
    """

    changed: dict[AttributePath, Any] = field(default_factory=dict)
    initialized: dict[AttributePath, Any] = field(default_factory=dict)
    settings: str = ""


@dataclass
class SavedCallback:
    """
    Attributes:
        keras: The attributes of one of Keras's own callbacks.
        file: The text of a `CSVLogger`'s file.
        own: What `get_state` gave, as the only item. It is empty for a callback without that method.
    """

    keras: dict[str, Any]
    file: str | None
    own: list[Any]
    attributes: SavedAttributes | None


@dataclass
class InputState:
    """All that is known to decide which batches an input gives next.

    Attributes:
        generators: The global generators and the input's own, by name.
        shuffles: How far each `tf.data` shuffle has advanced, or None where that cannot be read.
        variables: Such as the seeds of augmentation layers in a `map`.
    """

    generators: dict[str, Any] = field(default_factory=dict)
    shuffles: list[int] | None = None
    variables: dict[str, np.ndarray] = field(default_factory=dict)
    attributes: SavedAttributes = field(default_factory=SavedAttributes)


@dataclass
class IteratorCounts:
    """What Keras counts as it goes through an input.

    Attributes:
        epoch: The data adapter's own count, which seeds its shuffling.
        steps_seen: Steps since the pass began.
        length: The steps in a pass, once they are known.
    """

    epoch: int
    steps_seen: int
    length: int | None


@dataclass
class RestartPoint:
    """A place between two epochs from which the input can go on without reading what came before.

    With `steps_per_epoch` an iterator outlives its epoch, and `before_iterator` or `iterator` says how to get it back.

    Attributes:
        index: The epoch that follows, counted from the fit's first.
        before_iterator: The state in which a still unread iterator was made.
        iterator: The checkpoint of a `tf.data` iterator that is within its pass.
        loaded_ahead: Batches that a `PyDataset`'s workers carry over into the next pass.
    """

    index: int
    state: InputState
    counts: IteratorCounts
    before_iterator: InputState | None = None
    iterator: bytes | None = None
    loaded_ahead: list[Any] = field(default_factory=list)


@dataclass
class EpochRecord:
    """
    Attributes:
        digest: Of the epoch's first batches.
        generators: Their states at its start, for those that have moved since the start of the one before.
    """

    digest: str | None
    generators: dict[str, Any]
    shuffles: list[int] | None


@dataclass
class SavedInput:
    """
    Attributes:
        has_hidden_state: Some of its state cannot be saved, so only reading it all again brings it back.
        start, current: Its state before the fit's first epoch and at the checkpoint. Format 1 has no `start`.
        restart: The last restart point before the checkpoint's epoch.
        epoch_end: The restart point after it, for a checkpoint at its end.
        first_rows: Hashes of the first examples that the latest launch trained on.
    """

    epochs: list[EpochRecord]
    has_hidden_state: bool
    start: InputState | None
    current: InputState
    restart: RestartPoint | None
    epoch_end: RestartPoint | None
    validation_start: InputState | None
    validation: InputState | None
    first_rows: np.ndarray | None = None


@dataclass
class TrainingState(Position):
    """
    Attributes:
        stopped: Whether a callback had set `stop_training`.
        logs, step_logs: Those of the last epoch's end, and of the last step.
        launch: Names the launch that wrote this, and so the journal that belongs to it.
    """

    _: dataclasses.KW_ONLY
    first_epoch: int
    stopped: bool
    logs: Logs
    step_logs: Logs
    launch: str
    variables: SavedVariables
    callbacks: dict[str, SavedCallback]
    input: SavedInput

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "TrainingState":
        try:
            return from_plain(cls, checkpoint.state)
        except (LookupError, TypeError, AttributeError) as error:
            raise UserError(f"{checkpoint.path} lacks a part of a checkpoint ({error!r}). Use another.") from None


def to_plain(value: Any) -> Any:
    """Turns records into dicts. Unlike `dataclasses.asdict`, it copies no arrays."""
    if dataclasses.is_dataclass(value):
        return {one.name: to_plain(getattr(value, one.name)) for one in dataclasses.fields(value)}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    return value


def from_plain(kind: Any, value: Any) -> Any:
    """The inverse of `to_plain`, for a value of the annotated type `kind`."""
    arguments = typing.get_args(kind)
    if isinstance(kind, types.UnionType):
        return None if value is None else from_plain(arguments[0], value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{one.name: from_plain(one.type, value[one.name]) for one in dataclasses.fields(kind)})
    if typing.get_origin(kind) is list:
        return [from_plain(arguments[0], item) for item in value]
    if typing.get_origin(kind) is dict:
        return {key: from_plain(arguments[1], item) for key, item in value.items()}
    return value

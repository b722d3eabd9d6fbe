"""The precision that a run has trained in, and the one that its model is made in."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras

from ..checkpoint.store import CheckpointStore
from ..core.log import log
from ..models.base import BaseModel
from .run_folder import RunFolder


def recorded_precision(folder: RunFolder) -> str | None:
    """That of the run's last launch, or None if it has not trained yet."""
    record = folder.record
    store = CheckpointStore(folder.checkpoints)
    if record is None or not store.paths():
        return None
    if record.precision is not None:
        return record.precision
    if record.settings["precision"] != "auto":
        return record.settings["precision"]
    # Before the precision was recorded, `auto` took float16 on a GPU and else float32. Only float16 has a loss scale.
    checkpoint = store.newest()
    return "mixed_float16" if checkpoint and checkpoint.state["variables"]["loss_scale"] else "float32"


def warn_of_change(recorded: str | None, precision: str, was_asked_for: bool) -> None:
    if recorded not in (None, precision):
        cause = "as --precision asks" if was_asked_for else f"since this machine lacks {recorded} in hardware"
        log.warning(
            f"The run goes from {recorded} to {precision}, {cause}. From here on, the results differ in rounding "
            f"from an uninterrupted run's. --precision={recorded} would keep it."
        )


@contextlib.contextmanager
def dtype_policy(name: str) -> Iterator[None]:
    """Layers keep the policy under which they were made."""
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


def in_float32(model: BaseModel) -> BaseModel:
    """The model as its file would give it back. Its weights are float32 in every precision, so nothing is rounded."""
    if model.compute_dtype == "float32":
        return model
    with dtype_policy("float32"):
        twin = model.from_config(model.get_config())
    stored: dict[str, Any] = {}  # the weights, and what was chosen after training
    model.save_own_variables(stored)
    twin.load_own_variables(stored)
    return twin

"""How long a run is, and whether it has anything left to train."""

import dataclasses
import math

from ..checkpoint.store import Checkpoint, CheckpointStore
from ..configs.base import Config
from ..core.errors import UserError
from ..core.log import log
from .run_folder import RunFolder

# An epoch is reported before it is saved, and its save may take until the next one has ended.
MAX_EPOCHS_BEFORE_FIRST_SAVE = 2


@dataclasses.dataclass(frozen=True)
class Length:
    """Of the whole run, over all its launches."""

    steps_per_epoch: int
    epochs: int
    total_steps: int
    steps_done: int  # before this launch


def plan_length(config: Config, examples: int, checkpoint: Checkpoint | None) -> Length:
    """Counts on from the checkpoint, as the epochs before it may have had another length."""
    steps = config.steps_per_epoch or math.ceil(examples / config.batch_size)
    at = checkpoint.state if checkpoint else {"step": 0, "epoch": 0, "batch": 0, "epoch_ended": False}
    epochs_begun = at["epoch"] + 1
    end_of_epoch = at["step"] + (0 if at["epoch_ended"] else max(steps - at["batch"], 0))
    if config.max_steps:
        epochs = epochs_begun + math.ceil(max(config.max_steps - end_of_epoch, 0) / steps)
        return Length(steps, epochs, config.max_steps, at["step"])
    epochs = config.epochs_for(steps)
    return Length(steps, epochs, end_of_epoch + (epochs - epochs_begun) * steps, at["step"])


def log_length(length: Length, folder: RunFolder) -> None:
    before = folder.record.total_steps if folder.record else 0
    now = length.total_steps
    if length.steps_done and before not in (0, now):
        log.info(f"The run's length goes from {before} steps to {now}; the learning rate's schedule is recomputed.")
    epochs = f"epoch {length.epochs}, at {length.steps_per_epoch} steps an epoch"
    log.info(f"Training to step {now} ({epochs}) in {folder.path}")


def is_finished(folder: RunFolder, length: Length, has_checkpoints: bool = True) -> bool:
    """Whether `model.keras` is as far on as the command asks. If only the last checkpoint is lost, it is made anew."""
    finished_at = folder.record.finished_at if folder.record else None
    if finished_at is None or not folder.final.exists():
        return False
    if length.total_steps == finished_at and has_checkpoints:
        return length.steps_done >= finished_at
    return length.total_steps <= finished_at


def has_lost_checkpoints(folder: RunFolder) -> bool:
    """Whether the run once had checkpoints and now has none, as opposed to having been stopped before its first."""
    if folder.record is None or CheckpointStore(folder.checkpoints).paths():
        return False
    if folder.final.exists() or folder.record.finished_at is not None:
        return True
    epochs = len(folder.read_epochs())
    if not epochs and not folder.best.exists():
        return False
    if epochs > MAX_EPOCHS_BEFORE_FIRST_SAVE or not folder.checkpoints.exists():
        return True
    log.warning(f"{folder.checkpoints} holds no checkpoint, so the run begins again from its first step.")
    return False


def refuse_unless_finished(folder: RunFolder, length: Length) -> None:
    """A run that has lost its checkpoints cannot go on, and training it anew would overwrite its models."""
    if is_finished(folder, length, has_checkpoints=False):
        return
    ways_out = ["Bring them back from a copy", "start over with --fresh, which renames this run"]
    if models := [path for path in (folder.final, folder.best) if path.exists()]:
        ways_out.append(f"start from its weights with a new --run_dir and --checkpoint={models[0]}")
    raise UserError(
        f"The run in {folder.path} has trained before, but its checkpoints are gone from {folder.checkpoints}, so it "
        f"cannot go on. {'; or '.join(ways_out)}."
    )

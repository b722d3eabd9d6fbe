"""The last stage of training, in which a task chooses on validation what is then stored with its models."""

import dataclasses

from ..callbacks.best_checkpoint import save_model
from ..checkpoint.best_record import read_record
from ..core.log import log
from ..core.storage import local_file
from ..data.splits import Splits
from ..models.base import BaseModel
from ..tasks.task import Task
from .run_folder import RunFolder
from .run_record import RunRecord
from .weights import load_model


def take_last_as_best(folder: RunFolder, final: BaseModel) -> None:
    """With a handful of errors to count, the lowest is chance. The last epoch has had the learning rate's decay."""
    path = folder.original(folder.best)
    if not path.exists():
        return
    with local_file(path) as file:
        record = read_record(file)
    last = folder.read_epochs()[-1]
    if record and record.step != last["step"] and None not in (last[record.monitor], last["val_loss"]):
        log.info("The validation part is too small to tell the best epoch, so the last is kept.")
        scores = {"step": last["step"], "value": last[record.monitor], "loss": last["val_loss"]}
        save_model(final, path, dataclasses.replace(record, **scores))


def tune_models(task: Task, folder: RunFolder, final: BaseModel, splits: Splits) -> None:
    """Changes `final` in memory, and `best.keras` in its place. After a kill, doing it again gives the same."""
    path = folder.original(folder.best)
    if not path.exists():
        task.tune(final, final, splits)
        return
    with local_file(path) as file:
        best = load_model(task.model_class, file)
        record = read_record(file)
    if task.tune(best, final, splits):
        save_model(best, path, record)


def asks_for_other_tuning(task: Task, earlier: RunRecord | None) -> bool:
    """Whether the command changes a setting of this stage, which a finished run then goes through again."""
    return earlier is not None and any(
        value != earlier.settings[name] for name, value in task.settings(*task.tuning_settings).items()
    )

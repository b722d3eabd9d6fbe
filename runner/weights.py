"""Finds and loads the weights that `--checkpoint` names."""

import contextlib
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import keras

from ..checkpoint.store import Checkpoint, CheckpointStore, read_checkpoint
from ..checkpoint.weights import restore_model
from ..configs.base import Config
from ..configs.settings import show
from ..core.errors import UserError
from ..core.log import log
from ..core.storage import Place, local_file, locate
from ..models.base import BaseModel
from ..tasks.task import Task
from .recorded_model import recorded_model
from .run_folder import RunFolder
from .stored_paths import is_same_path

ModelT = TypeVar("ModelT", bound=BaseModel)


def load_model(model_class: type[ModelT], path: Place) -> ModelT:
    """Makes only our own class, whatever the file asks for, so that opening it can run no one else's code."""
    with local_file(path) as file:
        return _load_model_file(model_class, file, path)


def _load_model_file(model_class: type[ModelT], file: Path, path: Place) -> ModelT:
    saved = saved_config(file, path)
    if saved["registered_name"] != keras.saving.get_registered_name(model_class):
        raise UserError(f"{path} holds a {saved['class_name']}, and this task needs a {model_class.stored_name}.")
    with _report_as_damaged(path):
        model = model_class.from_config(saved["config"])
        model.load_weights(file)
    return model


def saved_config(file: Path, path: Place) -> dict[str, Any]:
    """What a `.keras` file says of its model. Messages call the file `path`."""
    with _report_as_damaged(path), zipfile.ZipFile(file) as archive:
        saved = json.loads(archive.read("config.json"))
        return {name: saved[name] for name in ("registered_name", "class_name", "config")}


@contextlib.contextmanager
def _report_as_damaged(path: Place) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, OSError):
        raise UserError(f"{path} is damaged, or is no Keras model. Name another with --checkpoint.") from None


def trained_model(model_class: type[ModelT], config: Config, folder: RunFolder) -> ModelT:
    """The model to evaluate, predict with or export."""
    source = _chosen_weights(config, folder)
    if not isinstance(source, Checkpoint):
        log.info(f"Using {source}")
        return load_model(model_class, source)
    log.info(f"Using {source.path}")
    model = recorded_model(model_class, folder)
    restore_model(model, source)
    return model


def _chosen_weights(config: Config, folder: RunFolder) -> Place | Checkpoint:
    """A `.keras` file or a checkpoint."""
    choice = config.checkpoint or "best"
    if choice not in ("best", "latest"):
        path = _existing_file(choice)
        return path if _is_keras_file(path) else read_checkpoint(path)
    if choice == "best":
        if folder.best.exists():
            return folder.best
        if folder.final.exists() and folder.record is not None and folder.record.finished_at is not None:
            return folder.final  # unlike the checkpoint, it has what is stored beside the weights
        log.warning(f"{folder.path} has no best.keras yet, so this uses the latest weights.")
    if (checkpoint := CheckpointStore(folder.checkpoints).newest()) is not None:
        return checkpoint
    if folder.final.exists():
        return folder.final
    raise UserError(f"{folder.path} has no checkpoint yet. Train first.")


def starting_point(config: Config, folder: RunFolder) -> str | None:
    """The file that this run starts from, or once did."""
    recorded = folder.record.started_from if folder.record else None
    if config.checkpoint in (None, "latest"):
        return recorded
    if config.checkpoint == "best":
        raise UserError(f"Training from the best model takes a new --run_dir, with --checkpoint={folder.best}.")
    path = locate(config.checkpoint)
    if isinstance(path, Path):
        path = path.resolve()
    elif str(path) != path.full_address:
        raise UserError(f"--checkpoint={path} is stored with the run. Give the credentials in the environment instead.")
    if folder.record is not None and not is_same_path(str(path), recorded):
        raise UserError(f"{folder.path} holds a run already. Training from --checkpoint={path} takes a new --run_dir.")
    return str(path)


def load_starting_point(task: Task, model: BaseModel, started_from: str | None, folder: RunFolder) -> Checkpoint | None:
    """Gives a run with no checkpoint of its own a `.keras` file's weights, or returns the checkpoint to go on from."""
    if started_from is None or (folder.record is not None and CheckpointStore(folder.checkpoints).paths()):
        return None
    path = _existing_file(started_from)
    if _is_keras_file(path):
        _transfer_weights(task, path, model)
        log.info(f"Starting from the weights of {path}")
        return None
    checkpoint = read_checkpoint(path)
    restore_model(model, checkpoint)  # refuses another model before the run is made
    log.info(f"Starting from step {checkpoint.step} of {path}")
    return checkpoint


def _transfer_weights(task: Task, path: Place, model: BaseModel) -> None:
    pretrained = load_model(type(model), path)
    try:
        model.take_weights(pretrained)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except ValueError:
        ours = task.shape_of(model)
        flags = [f"--{name}={show(value)}" for name, value in task.shape_of(pretrained).items() if value != ours[name]]
        if flags:
            raise UserError(f"{path} has another shape. To start from it, add {' '.join(flags)}") from None
        raise UserError(f"{path} was made for data of another shape. Leave out --checkpoint.") from None
    model.trained_steps.assign(0)


def _is_keras_file(path: Place) -> bool:
    return path.suffix.lower() == ".keras"


def _existing_file(name: str) -> Place:
    path = locate(name)
    if not path.is_file():
        raise UserError(f"--checkpoint={path} is no file. Give latest, best, a .keras file or a .ckpt file.")
    return path

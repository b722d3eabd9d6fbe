"""Finds and loads the weights that `--checkpoint` names."""

import json
import zipfile
from pathlib import Path
from typing import TypeVar

import keras

from ..checkpoint import model_state
from ..checkpoint.store import Checkpoint, CheckpointStore, read_checkpoint
from ..configs.base import Config
from ..core.errors import UserError
from ..core.log import log
from ..models.base import BaseModel
from .run_folder import RunFolder

ModelT = TypeVar("ModelT", bound=BaseModel)


def load_model(model_class: type[ModelT], path: Path) -> ModelT:
    """Makes only our own class, whatever the file asks for, so that opening it can run no one else's code."""
    try:
        with zipfile.ZipFile(path) as archive:
            saved = json.loads(archive.read("config.json"))
        if saved["registered_name"] == keras.saving.get_registered_name(model_class):
            model = model_class.from_config(saved["config"])
            model.load_weights(path)
            return model
        found = saved["class_name"]
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, OSError):
        raise UserError(f"{path} is damaged, or is no Keras model. Name another with --checkpoint.") from None
    raise UserError(f"{path} holds a {found}, and this task needs a {model_class.stored_name}.")


def trained_model(model_class: type[ModelT], config: Config, folder: RunFolder) -> ModelT:
    """The model to evaluate, predict with or export."""
    choice = config.checkpoint or "best"
    if choice == "best" and not folder.best.exists():
        log.warning(f"{folder.path} has no best.keras yet, so this uses the latest checkpoint.")
        choice = "latest"
    if choice == "latest":
        checkpoint = CheckpointStore(folder.checkpoints).newest()
        if checkpoint is None:
            raise UserError(f"{folder.path} has no checkpoint yet. Train first.")
    elif (path := folder.best if choice == "best" else _existing_file(choice)).suffix.lower() == ".keras":
        log.info(f"Using {path}")
        return load_model(model_class, path)
    else:
        checkpoint = read_checkpoint(path)
    log.info(f"Using {checkpoint.path}")
    assert folder.record is not None
    model = model_class(**folder.record.model)
    model_state.restore(model, checkpoint, groups=("model",))
    return model


def starting_point(config: Config, folder: RunFolder) -> str | None:
    """The file that this run starts from, or once did."""
    earlier = folder.record.started_from if folder.record else None
    if config.checkpoint in (None, "latest"):
        return earlier
    if config.checkpoint == "best":
        raise UserError(f"Training from the best model takes a new --run_dir, with --checkpoint={folder.best}.")
    path = Path(config.checkpoint).expanduser().resolve()
    if folder.record is not None and str(path) != earlier:
        raise UserError(f"{folder.path} holds a run already. Training from --checkpoint={path} takes a new --run_dir.")
    return str(path)


def take_start(model: BaseModel, started_from: str | None, folder: RunFolder) -> Checkpoint | None:
    """Gives a run with no checkpoint of its own a `.keras` file's weights, or returns the checkpoint to go on from."""
    if started_from is None or (folder.record is not None and CheckpointStore(folder.checkpoints).paths()):
        return None
    path = _existing_file(started_from)
    if path.suffix.lower() != ".keras":
        checkpoint = read_checkpoint(path)
        model_state.restore(model, checkpoint, groups=("model",))  # refuses another model before the run is made
        log.info(f"Starting from step {checkpoint.step} of {path}")
        return checkpoint
    earlier = load_model(type(model), path)
    try:
        model.take_weights(earlier)
    except ValueError:
        theirs, ours = earlier.get_config(), model.get_config()
        differing = [name for name in ours if json.dumps(ours[name]) != json.dumps(theirs[name])]
        sizes = "; ".join(
            f"{name} is {str(theirs[name])[:60]} there and {str(ours[name])[:60]} here" for name in differing
        )
        raise UserError(f"{path} has another shape: {sizes}. Pass the flags that it was trained with.") from None
    model.trained_steps.assign(0)
    log.info(f"Starting from the weights of {path}")
    return None


def _existing_file(name: str) -> Path:
    if not (path := Path(name).expanduser()).is_file():
        raise UserError(f"--checkpoint={name} is no file. Give latest, best, a .keras file or a .ckpt file.")
    return path

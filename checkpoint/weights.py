"""Opens a checkpoint's weights without a `fit`."""

import keras

from ..core.errors import UserError, listing
from ..core.storage import PlaceName, locate
from . import variables
from .backends import backend_of
from .fits import newest_store
from .state import TrainingState
from .store import Checkpoint, CheckpointStore, read_checkpoint


def load_weights(model: keras.Model, path: PlaceName) -> int:
    if not model.built and not model.variables:
        raise UserError("The model has no weights yet. Build it first, as by calling it on a batch.")
    checkpoint = read_checkpoint(path) if locate(path).name.endswith(".ckpt") else _newest_in(CheckpointStore(path))
    restore_model(model, checkpoint)
    return checkpoint.step


def restore_model(model: keras.Model, checkpoint: Checkpoint) -> None:
    """Another model's checkpoint is refused, and changes nothing."""
    backend = backend_of(model)
    backend.sync_variables()
    variables.restore_model(backend, TrainingState.of(checkpoint).variables, checkpoint.path)


def _newest_in(store: CheckpointStore) -> Checkpoint:
    """Also looks one folder down: in a run's `checkpoints/`, or in that of a fit with a name."""
    if (checkpoint := newest_store(store).newest()) is not None:
        return checkpoint
    folders = [store.substore(name) for name in store.substore_names()]
    folders = [folder for folder in folders if folder.paths()]
    if len(folders) > 1:
        raise UserError(f"{store.folder} holds several runs. Name one: {listing(one.folder for one in folders)}.")
    if not folders:
        raise UserError(f"There is no checkpoint in {store.folder}. Give `Resume`'s folder, or a .ckpt file.")
    return _newest_in(folders[0])

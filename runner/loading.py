"""Opens a trained model for Python code."""

import dataclasses
import os

import keras

from ..configs import CONFIGS, OWN_TASKS, CifarConfig
from ..configs.command_line import Command
from ..core.errors import UserError
from ..core.storage import Place, local_file, locate
from ..models.base import BaseModel
from ..tasks.task import Task, task_of
from . import weights
from .locate import locate_run
from .working_copy import working_copy


def load(run_or_file: str | os.PathLike[str]) -> BaseModel:
    path = locate(os.fspath(run_or_file))
    task, model = _load_file(path) if path.suffix.lower() == ".keras" else _load_run(os.fspath(run_or_file))
    model.read_file = task.file_reader(model)
    return model


def _load_run(run_dir: str) -> tuple[Task, BaseModel]:
    with working_copy(Command(None, {"run_dir": run_dir, "mode": "predict"})) as (command, copy):
        config, folder = locate_run(command)
        task = task_of(config)
        return task, weights.trained_model(task.model_class, config, dataclasses.replace(folder, copy=copy))


def _load_file(path: Place) -> tuple[Task, BaseModel]:
    """Its task has the default settings."""
    if not path.is_file():
        raise UserError(f"{path} is no file. Give a run's folder, or one of its .keras files.")
    with local_file(path) as file:
        name = weights.saved_config(file, path)["registered_name"]
        config_classes = [*CONFIGS.values(), *(task_class.config_class for task_class in OWN_TASKS.values())]
        for config in (*(config_class() for config_class in config_classes), CifarConfig(preset="photos")):
            task = task_of(config)
            if keras.saving.get_registered_name(task.model_class) == name:
                return task, weights.load_model(task.model_class, file)
    raise UserError(f"{path} holds no model of a task that is imported. Open it with keras.saving.load_model.")

"""Imports the class that `--task=package.module:Class` names. Only that flag does so, and never a run's files."""

import importlib
import os
import sys
from pathlib import Path

from ..configs import OWN_TASKS
from ..configs.base import Config
from ..core.errors import UserError
from .startup import choose_backend, load_backend


def import_task(task_flag: str, backend: str | None) -> type[Config]:
    """The module may also be the path of a `.py` file. An error within it keeps its traceback."""
    module_name, _, class_name = task_flag.rpartition(":")
    folder = Path()
    if module_name.endswith(".py"):
        file = Path(module_name).expanduser()
        if not file.is_file():
            raise UserError(f"--task={task_flag}: there is no file {file}.")
        folder, module_name = file.parent, file.stem
    elif not all(map(str.isidentifier, module_name.split("."))):
        raise UserError(f"--task={task_flag} is neither package.module:Class nor file.py:Class.")
    load_backend(choose_backend(backend, None))  # before the module imports Keras
    from ..tasks.task import Task

    sys.path.insert(0, os.path.abspath(folder))  # as `python -m` and `python file.py` do
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise UserError(f"--task={task_flag}: {error.name} is neither installed nor in the working folder.") from None
    task_class = getattr(module, class_name, None)
    if not (isinstance(task_class, type) and issubclass(task_class, Task) and hasattr(task_class, "config_class")):
        raise UserError(f"{module.__file__} has no {class_name!r} that is a reprise.tasks.Task with a `config_class`.")
    task_class.task_flag = task_flag
    OWN_TASKS[task_class.config_class.task] = task_class  # several classes may share a config
    return task_class.config_class

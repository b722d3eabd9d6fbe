"""Makes the model that a run's `config.json` describes."""

import contextlib
import inspect
import typing
from collections.abc import Iterator
from typing import Any, TypeVar

from ..configs import CONFIGS
from ..core.errors import UserError
from ..models import migrations
from ..models.base import BaseModel
from .json_types import check_entries
from .run_folder import RunFolder
from .run_record import RunRecord, damaged

ModelT = TypeVar("ModelT", bound=BaseModel)


def recorded_model(model_class: type[ModelT], folder: RunFolder) -> ModelT:
    """The run's model, with new weights."""
    arguments = recorded_arguments(model_class, folder)
    with blame_record(folder):
        return model_class.from_config(arguments | {migrations.VERSION_KEY: migrations.newest_version()})


def recorded_arguments(model_class: type[BaseModel], folder: RunFolder) -> dict[str, Any]:
    """Those of the run's model, migrated and checked."""
    record = folder.record
    assert record is not None
    try:
        arguments = migrations.upgrade_arguments(model_class.stored_name, record.model_arguments, record.model_version)
    except UserError as error:
        raise UserError(f"{folder.config}: {error}") from None
    if record.task in CONFIGS:
        with blame_record(folder):
            _check_arguments(model_class, arguments, record)
    return arguments


@contextlib.contextmanager
def blame_record(folder: RunFolder) -> Iterator[None]:
    """For steps that worked when the run began, and that nothing but changed arguments of the model can break."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        if folder.record and folder.record.task not in CONFIGS:  # a user's own code may have changed since
            raise
        cause = str(error).strip().partition("\n")[0]
        raise damaged(folder.config, f"its model cannot be made: {cause:.300}") from None


def _check_arguments(model_class: type[BaseModel], arguments: dict[str, Any], record: RunRecord) -> None:
    """Against the constructor's annotations, and against the bounds of the settings that they come from."""
    annotations = typing.get_type_hints(model_class.__init__)
    expected = {
        name: annotations[name]
        for name, parameter in inspect.signature(model_class.__init__).parameters.items()
        if name in annotations
        and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        and (name in arguments or parameter.default is parameter.empty)
    }
    check_entries(arguments, expected, "model.")
    for name, declared in CONFIGS[record.task].settings().items():
        if name in expected and declared.minimum is not None:
            is_by_class = declared.annotation is int and isinstance(arguments[name], list)
            for value in arguments[name] if is_by_class else [arguments[name]]:
                declared.read(value)

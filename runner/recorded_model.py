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
    record = folder.record
    assert record is not None
    try:
        arguments = migrations.upgrade_arguments(model_class.stored_name, record.model_arguments, record.model_version)
    except UserError as error:
        raise UserError(f"{folder.config}: {error}") from None
    with blame_record(folder):
        _check_arguments(model_class, arguments, record)
        return model_class.from_config(arguments | {migrations.VERSION_KEY: migrations.newest_version()})


@contextlib.contextmanager
def blame_record(folder: RunFolder) -> Iterator[None]:
    """For steps that worked when the run began, and that nothing but changed arguments of the model can break."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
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
    for name, (annotation, declared) in CONFIGS[record.task].settings().items():
        if name in expected and declared.minimum is not None:
            is_by_class = annotation is int and isinstance(arguments[name], list)
            for value in arguments[name] if is_by_class else [arguments[name]]:
                declared.read(name, annotation, value)

"""Gives a new run the shape of the model that it starts from, where today's defaults would make another."""

import json
import zipfile
from typing import Any

from ..configs.base import Config, Values
from ..configs.setting import show
from ..core.log import log
from ..core.storage import Place, local_file, locate
from .run_record import RunRecord


def shape_of_starting_point(config_class: type[Config], given: Values) -> Values:
    """The `shape_settings` of `--checkpoint` that the command leaves open. A preset leaves none."""
    if "preset" in given or given.get("checkpoint") in (None, "best", "latest"):
        return {}
    arguments = _model_arguments(locate(given["checkpoint"]))
    if arguments is None:
        return {}
    usual = config_class.defaults("default", given.get("dataset", "auto"))
    shape = {}
    for name in set(config_class.shape_settings) - given.keys():
        annotation, declared = config_class.settings()[name]
        value = arguments.get(name, declared.in_old_runs)
        if isinstance(value, list) and annotation is int:  # a count for each class, of which the flag is the limit
            value = usual[name] if value else 0
        if isinstance(value, int | str | list) and (value := declared.read(name, annotation, value)) != usual[name]:
            shape[name] = value
    if shape:
        log.info(f"Taking from --checkpoint: {' '.join(f'--{name}={show(shape[name])}' for name in sorted(shape))}")
    return shape


def _model_arguments(path: Place) -> dict[str, Any] | None:
    """None where they cannot be told. Loading the file then says what is wrong with it."""
    try:
        if path.suffix.lower() != ".keras":
            record = RunRecord.read(path.parent.parent)
            return record.model_arguments if record else None
        with local_file(path) as file, zipfile.ZipFile(file) as archive:
            return dict(json.loads(archive.read("config.json"))["config"])
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, OSError):
        return None

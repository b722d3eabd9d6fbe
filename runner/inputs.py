"""Lists the files that a command reads, so that none of its outputs replaces one."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ..configs.base import Config
from ..core.errors import UserError
from ..core.output_guard import Input, guard_outputs
from ..data.files import walk
from .run_folder import RunFolder, is_inside


def protect_inputs(
    config: Config, folder: RunFolder, flag_files: Sequence[Path], listed_files: Callable[[], Iterable[Path]]
) -> contextlib.AbstractContextManager[None]:
    """Only training follows links out of the run: its owner may keep `checkpoints/` on another disk."""
    list_inputs = functools.partial(_list_inputs, config, folder, flag_files, listed_files)
    return guard_outputs(list_inputs, None if config.trains else folder.path)


def _list_inputs(
    config: Config, folder: RunFolder, flag_files: Sequence[Path], listed_files: Callable[[], Iterable[Path]]
) -> Iterator[Input]:
    """Where a file has several roles, messages give the last."""
    if not config.trains:
        for path in (folder.config, folder.best, folder.final, folder.metrics, *folder.path.glob("checkpoints/*")):
            yield Input(path, "part of the run")
        yield Input(folder.examples, "part of the run")
    if config.output is not None:  # other outputs stay in the run, and this reads every label
        with contextlib.suppress(UserError, OSError):  # as in `_files_of`
            for path in listed_files():
                yield Input(path, "listed in a label file")
    shares_folder_with_data = config.data_dir is not None and is_inside(config.data_dir, folder.path)
    if not (config.trains and shares_folder_with_data):  # runs of format 1 may, and must still write their own files
        yield from _files_of("data_dir", config.data_dir)
    yield from _files_of("labels", config.labels)
    yield from _files_of("path", getattr(config, "path", None))
    if config.checkpoint not in ("best", "latest"):
        yield from _files_of("checkpoint", config.checkpoint)
    for names in config.input:
        for name in {names, *names.split(",")}:
            yield from _files_of("input", name)
    for path in flag_files:
        yield Input(path, "a --flagfile")


def _files_of(flag: str, name: str | None) -> Iterator[Input]:
    if name:
        with contextlib.suppress(UserError, OSError):  # the reader reports these, if this mode reads it at all
            for path in walk(Path(name).expanduser()):
                yield Input(path, f"read through --{flag}")

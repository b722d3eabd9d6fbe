"""Keeps a command's outputs off its inputs, and inside its run folder.

The runner declares the inputs, and `atomic_write` checks every write against them.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .errors import UserError

FileId = tuple[int, int]  # device and inode, which all of a file's names, links and spellings share


@dataclass(frozen=True)
class Input:
    path: Path
    role: str  # for messages, as in "a file of --data_dir"


@dataclass
class _Guard:
    list_inputs: Callable[[], Iterable[Input]]
    run_dir: Path | None
    approved: set[Path] = field(default_factory=set)  # what a command has written itself, it may write again

    @functools.cached_property
    def inputs(self) -> dict[FileId, Input]:
        """Listed only when an output would replace something, as the data may be a million files."""
        return {file_id: one for one in self.list_inputs() if (file_id := _file_id(one.path))}

    def check(self, path: Path) -> None:
        if path.absolute() in self.approved:
            return
        if self.run_dir is not None:
            _check_stays_inside(path, self.run_dir)
        file_id = _file_id(path)
        if file_id is not None and file_id in self.inputs:
            replaced = self.inputs[file_id]
            raise UserError(
                f"Writing {path} would replace {replaced.path}, which is {replaced.role}. Choose another --output."
            )
        self.approved.add(path.absolute())


_guards: list[_Guard] = []  # not a context variable, as other threads write too


@contextlib.contextmanager
def guard_outputs(list_inputs: Callable[[], Iterable[Input]], run_dir: Path | None = None) -> Iterator[None]:
    """Within this, no write may replace an input, or be led out of `run_dir` by a link there."""
    _guards.append(_Guard(list_inputs, run_dir))
    try:
        yield
    finally:
        _guards.pop()


def check_outputs(*paths: Path) -> None:
    """Raises `UserError` if one of these files may not be written. Call it before long work, or several writes."""
    for path in paths:
        for guard in _guards:
            guard.check(path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise UserError(f"Cannot write the file {path}: a folder or a device has that name. Choose another name.")


def names_folder(output: str) -> bool:
    """Whether `--output` is a folder, or reads like one. `page.pdf` does not; `page.pdf/` and `rate-0.5` do."""
    path = Path(output).expanduser()
    if path.exists():
        return path.is_dir()
    return output.endswith(("/", os.sep)) or not any(map(str.isalpha, path.suffix))


def _check_stays_inside(path: Path, run_dir: Path) -> None:
    top = run_dir.absolute()
    for folder in path.absolute().parents:
        if top in folder.parents and folder.is_symlink():
            target = Path(os.path.realpath(folder))
            if not target.is_relative_to(os.path.realpath(top)):
                raise UserError(
                    f"{folder} is a link that leads out of the run, to {target}. "
                    "Remove it, or say where to write with --output."
                )


def _file_id(path: Path) -> FileId | None:
    try:
        status = os.stat(os.path.realpath(path))  # "new/../input" exists once "new" has been made
    except OSError:
        return None
    return status.st_dev, status.st_ino

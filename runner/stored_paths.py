"""How a run refers to files outside it. Runs are shared, so none holds an absolute path.

`config.json` has a path as `<run>/../photos`, or as `<elsewhere>/photos` where the way from the run would lead through
the root and so spell the whole path. The absolute paths stay on this machine, under a key that `config.json` holds.
"""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import platformdirs

from ..data.examples import fingerprint

PATH_NAMES = ("data_dir", "labels", "language_model", "backbone", "started_from")
RUN = "<run>/"
ELSEWHERE = "<elsewhere>/"


def without_absolute_paths(values: Mapping[str, Any], run_dir: Path) -> dict[str, Any]:
    """Settings or entries of `config.json`, as a run may store them."""
    run = run_dir.resolve()
    return {**values, **{name: _relative_to_run(Path(path), run) for name, path in _absolute_paths(values).items()}}


def with_absolute_paths(values: Mapping[str, Any], run_dir: Path, key: str | None) -> dict[str, Any]:
    """The reverse. What lies beside the run comes first, since the two may have been moved or copied together."""
    restored = dict(values)
    remembered = _read_remembered_paths(key)
    for name in PATH_NAMES:
        value = values.get(name)
        if isinstance(value, str) and value.startswith(RUN):
            beside = os.path.normpath(run_dir.resolve() / value.removeprefix(RUN))
            restored[name] = beside if os.path.exists(beside) else remembered.get(name, beside)
        elif isinstance(value, str) and value.startswith(ELSEWHERE):
            restored[name] = remembered.get(name, value)
    return restored


def remember_paths(values: Mapping[str, Any]) -> str:
    """Notes the absolute paths among `values` on this machine, and returns their key."""
    paths = _absolute_paths(values)
    key = fingerprint(paths)
    if _read_remembered_paths(key) != paths:
        with contextlib.suppress(OSError):  # with a read-only home folder, a later command has to name them
            _notes_file(key).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _notes_file(key).write_text(json.dumps(paths))
    return key


def is_same_path(given: str | None, own: str | None) -> bool:
    """Whether a command names what the run did. Of a file that is no longer there, the name must do."""
    if given is None or own is None:
        return given == own
    if os.path.exists(own):
        return Path(given).resolve() == Path(own).resolve()
    is_path = os.path.isabs(own) or own.startswith(ELSEWHERE)  # and no word, URL or name on the hub
    return PurePath(given).name == PurePath(own).name if is_path else given == own


def _absolute_paths(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: values[name] for name in PATH_NAMES if os.path.isabs(values.get(name) or "")}


def _relative_to_run(path: Path, run: Path) -> str:
    if any(path.is_relative_to(folder) for folder in (run, *run.parents[:-1])):
        return RUN + Path(os.path.relpath(path, run)).as_posix()
    return ELSEWHERE + path.name


def _read_remembered_paths(key: str | None) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError):
        if key is not None and key.isalnum():
            return json.loads(_notes_file(key).read_bytes())
    return {}


def _notes_file(key: str) -> Path:
    return platformdirs.user_state_path("reprise") / f"paths-{key}.json"

"""A folder of checkpoints, one file each. docs/callbacks.md describes the format."""

import hashlib
import io
import json
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.atomic import atomic_write
from ..core.errors import UserError, listing
from ..core.log import log

FORMAT_VERSION = 1
NAME = re.compile(r"step-(\d+)(\.kept)?\.ckpt")
DIGEST_SIZE = 64  # a SHA-256 in hexadecimal, of all the bytes before it; it is the zip file's comment
State = dict[str, Any]


class DamagedCheckpoint(UserError):
    """A checkpoint that is not as it was written."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: State

    @property
    def step(self) -> int:
        return self.state["step"]


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        """Oldest first."""
        matches = filter(None, (NAME.fullmatch(path.name) for path in self.folder.glob("step-*")))
        return [self.folder / match[0] for match in sorted(matches, key=lambda match: (int(match[1]), match[0]))]

    def newest(self, set_aside: bool = False) -> Checkpoint | None:
        """The newest whole checkpoint, or None for a run that has saved none."""
        damaged = []
        for path in reversed(self.paths()):
            try:
                checkpoint = read_checkpoint(path)
            except DamagedCheckpoint:
                damaged.append(path)
                continue
            for broken in damaged if set_aside else []:
                log.warning(f"{broken} is damaged. It is set aside as {_set_aside(broken).name}; using {path.name}.")
            return checkpoint
        if damaged := damaged or sorted(self.folder.glob("step-*.damaged*")):
            raise UserError(
                f"No checkpoint in {self.folder} is whole; damaged: {listing(path.name for path in damaged)}. "
                "Bring one back from a copy, or move the folder away to start over."
            )
        return None

    def save(self, state: State, keep: bool = False) -> Path:
        """Writes a checkpoint in place of any other of its step. `keep` exempts it from `prune`."""
        passing, kept = (self.folder / f"step-{state['step']:08d}{mark}.ckpt" for mark in ("", ".kept"))
        try:
            write_checkpoint(kept if keep else passing, state)
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot save step {state['step']} ({error.strerror}); earlier ones are whole",
                str(self.folder),
            ) from None
        if keep:
            passing.unlink(missing_ok=True)
        return kept if keep else passing

    def prune(self, max_to_keep: int) -> None:
        for path in self.paths()[:-max_to_keep]:
            if ".kept" not in path.name:
                path.unlink()
        for draft in self.folder.glob(".draft-*"):
            draft.unlink()


def write_checkpoint(path: Path, state: State) -> None:
    arrays: list[np.ndarray] = []
    manifest = json.dumps({"format_version": FORMAT_VERSION, "state": _encode(state, arrays)})
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.comment = bytes(DIGEST_SIZE)
        archive.writestr("manifest.json", manifest)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    with content.getbuffer() as view, atomic_write(path) as draft:
        view[-DIGEST_SIZE:] = _digest(view)
        draft.write_bytes(view)


def read_checkpoint(path: Path) -> Checkpoint:
    content = path.read_bytes()
    if _digest(memoryview(content)) != content[-DIGEST_SIZE:]:
        raise DamagedCheckpoint(f"{path} is damaged, or is no checkpoint: its checksum is wrong. Use another.")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > len(content):
            raise DamagedCheckpoint(f"{path} is compressed, which no checkpoint is. Use another.")
        manifest = json.loads(archive.read("manifest.json"))
        if manifest["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {manifest['format_version']}, and this Reprise reads up to "
                f"{FORMAT_VERSION}. Upgrade Reprise."
            )
        return Checkpoint(path, _decode(manifest["state"], archive))


def _digest(content: memoryview) -> bytes:
    return hashlib.sha256(content[:-DIGEST_SIZE]).hexdigest().encode()


def _set_aside(path: Path) -> Path:
    earlier = len(list(path.parent.glob(f"{path.name}.damaged*")))
    return path.rename(f"{path}.damaged{earlier or ''}")


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """To JSON, in which every object is a tag for what JSON would otherwise change or cannot hold."""
    if hasattr(value, "__array__"):
        arrays.append(np.asarray(value))
        return {"scalar" if isinstance(value, np.generic) else "array": [len(arrays) - 1, arrays[-1].dtype.name]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": _encode([list(pair) for pair in value.items()], arrays)}
    raise TypeError(
        "A callback's state may hold None, numbers, text, arrays, lists, tuples and dicts. "
        f"Received a {type(value).__name__}."
    )


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in ("tuple", "dict"):
        return {"tuple": tuple, "dict": dict}[tag](_decode(content, archive))
    number, dtype = content
    array = np.load(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)
    if array.dtype.kind == "V":  # bfloat16, which .npy has no name for
        array = array.view(dtype)
    return array[()] if tag == "scalar" else array

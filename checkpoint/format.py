"""A checkpoint's container: a zip file of a manifest and arrays, with a checksum. docs/storage.md describes it.

Arrays pass through in small chunks, so that neither writing nor reading makes a second copy of them.
"""

import contextlib
import hashlib
import json
import math
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

from ..core.errors import UserError

DIGEST_SIZE = 64  # a SHA-256 in hexadecimal, of all the bytes before it; it is the zip file's comment
CHUNK_SIZE = 2**20
State = dict[str, Any]


class DamagedCheckpoint(UserError):
    """A checkpoint that is not as it was written."""


def write(path: Path, version: int, state: State) -> None:
    arrays: list[np.ndarray] = []
    manifest = json.dumps({"format_version": version, "state": _encode(state, arrays)})
    with path.open("w+b") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = bytes(DIGEST_SIZE)
            archive.writestr("manifest.json", manifest)
            for number, array in enumerate(arrays):
                with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                    _write_array(member, array)
        file.write(_digest(file))


class Reader:
    """An open checkpoint whose checksum is right. Its arrays are read only by `state`.

    Args:
        file: The checkpoint.
        source: What messages call it.
    """

    def __init__(self, file: IO[bytes], source: object) -> None:
        self._source = source
        if _digest(file) != file.read():
            raise DamagedCheckpoint(f"{source} is damaged, or is no checkpoint: its checksum is wrong. Use another.")
        size = file.tell()
        with self._expect_well_formed():
            self._archive = zipfile.ZipFile(file)
            members = self._archive.infolist()
            if any(member.compress_type for member in members) or sum(member.file_size for member in members) > size:
                raise DamagedCheckpoint(f"{source} is compressed, which no checkpoint is. Use another.")
            self._manifest = json.loads(self._archive.read("manifest.json"))
            self.version = _count(self._manifest["format_version"], "format version", minimum=1)

    def step(self) -> int:
        with self._expect_well_formed():
            steps = [value for name, value in self._manifest["state"]["dict"] if name == "step"]
            return _count(steps[-1] if steps else None, "step", minimum=0)

    def state(self) -> State:
        self.step()
        with self._expect_well_formed():
            return self._decode(self._manifest["state"], unread=set(self._archive.namelist()))

    def _decode(self, value: Any, unread: set[str]) -> Any:
        if isinstance(value, list):
            return [self._decode(item, unread) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag in ("tuple", "set", "dict"):
            return {"tuple": tuple, "set": set, "dict": dict}[tag](self._decode(content, unread))
        if tag not in ("array", "scalar", "bytes"):
            raise ValueError(f"unknown tag {tag!r}")
        number, dtype = content
        unread.remove(f"{number}.npy")  # each is used once, so the state is no larger than the file
        array = self._read_array(f"{number}.npy", dtype)
        if tag == "bytes":
            return array.tobytes()
        return array[()] if tag == "scalar" else array

    def _read_array(self, name: str, dtype_name: str) -> np.ndarray:
        with self._archive.open(name) as member:
            short_header = np.lib.format.read_magic(member) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if short_header else np.lib.format.read_array_header_2_0
            shape, _, dtype = read_header(member)
            if math.prod(shape) * dtype.itemsize > self._archive.getinfo(name).file_size:
                raise ValueError(f"{name} is too short for its shape")
        with self._archive.open(name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
        if array.dtype.kind == "V" and array.dtype.name != dtype_name:
            return array.view(getattr(ml_dtypes, dtype_name))
        return array

    @contextlib.contextmanager
    def _expect_well_formed(self) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError, MemoryError):  # the last two are this machine's trouble, not the file's
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"[:200]
            raise DamagedCheckpoint(f"{self._source} is not laid out as a checkpoint ({cause}). Use another.") from None


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """To JSON, in which every object is a tag for what JSON would otherwise change or cannot hold."""
    if hasattr(value, "__array__"):
        tag = "scalar" if isinstance(value, np.generic) else "array"
        return {tag: _add_array(np.asarray(value), arrays)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"bytes": _add_array(np.frombuffer(value, np.uint8), arrays)}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, set):
        return {"set": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": _encode([list(pair) for pair in value.items()], arrays)}
    raise _unsupported(f"a {type(value).__name__}")


def _add_array(array: np.ndarray, arrays: list[np.ndarray]) -> list[int | str]:
    if array.dtype.hasobject:
        raise _unsupported("an array of Python objects")
    arrays.append(array)
    return [len(arrays) - 1, array.dtype.name]


def _unsupported(what: str) -> TypeError:
    return TypeError(
        f"A state may hold None, numbers, text, bytes, arrays, lists, tuples, sets and dicts. Received {what}."
    )


def _write_array(member: IO[bytes], array: np.ndarray) -> None:
    if array.dtype.type.__module__.startswith("ml_dtypes"):  # .npy has no names for bfloat16 and its kin
        array = array.view(f"V{array.itemsize}")
    if array.nbytes <= CHUNK_SIZE or array.dtype.names:
        np.save(member, array, allow_pickle=False)
        return
    # `np.save` would copy 16 MB at a time, which is much beside a small model.
    header = {"descr": np.lib.format.dtype_to_descr(array.dtype), "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(member, header)
    items = array.reshape(-1) if array.flags.c_contiguous else array.flat
    chunk_length = max(CHUNK_SIZE // array.itemsize, 1)
    for start in range(0, array.size, chunk_length):
        member.write(items[start : start + chunk_length].view(np.uint8).data)


def _digest(file: IO[bytes]) -> bytes:
    """Of all but the last `DIGEST_SIZE` bytes, where it leaves the file's position."""
    remaining = file.seek(0, os.SEEK_END) - DIGEST_SIZE
    file.seek(0)
    digest = hashlib.sha256()
    while remaining > 0 and (chunk := file.read(min(remaining, CHUNK_SIZE))):
        digest.update(chunk)
        remaining -= len(chunk)
    return digest.hexdigest().encode()


def _count(value: Any, name: str, minimum: int) -> int:
    if type(value) is not int or value < minimum:
        raise ValueError(f"its {name} is {value!r}")
    return value

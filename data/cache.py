"""Decoded data, converted once and then memory-mapped, so that it may be larger than memory.

An entry is two files: `<source>-<state>-<settings>.bytes` holds the arrays end to end, and the `.json` beside it is
their index. Files are replaced or unlinked and never written in place, so a process that has mapped one keeps its data.
"""

import contextlib
import json
import math
import os
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import platformdirs
from tqdm import tqdm

from ..core.atomic import atomic_write, write_text
from ..core.errors import UserError
from ..core.lock import wait_for_lock
from ..core.log import log
from ..core.storage import is_writable, scratch_folder
from .examples import fingerprint
from .files import unreadable

CACHE_VERSION = 3
BLOCK_BYTES = 2**20  # each block has a checksum
SAMPLED_BLOCKS = 256  # how many are checked in a file that nothing has touched since its last full check

# Yields a uint8 array in pieces along its first axis and returns its metadata, or raises `UserError`.
Decoding = Generator[np.ndarray, None, dict[str, Any]]


@dataclass(frozen=True)
class CacheKey:
    """What a cache entry was made from.

    Attributes:
        kind: Which reader made it.
        source: The data set's folder, file or name.
        files: The files that were decoded. When these change, the source's older entries are dropped.
        settings: Whatever else decides the arrays, such as their size, in a form that JSON can hold.
    """

    kind: str
    source: Path | str
    files: Sequence[Path]
    settings: Any = None


@dataclass(frozen=True)
class Entry:
    """One decoded array with its metadata, or the reason why there is none."""

    array: np.ndarray
    facts: dict[str, Any]
    problem: str | None


@dataclass(frozen=True)
class _Record:
    """An `Entry` as the index lists it."""

    shape: list[int]
    facts: dict[str, Any]
    problem: str | None = None


def cache_folder(cache_dir: str | None) -> Path:
    return Path(cache_dir).expanduser() if cache_dir else platformdirs.user_cache_path("reprise")


def file_signatures(paths: Iterable[Path]) -> list[Any]:
    """Each file's path, size and times, which show a change without reading the file."""
    stats = ((path, path.stat() if path.exists() else path.lstat()) for path in paths)
    return [(str(path.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]


def cached_arrays(
    cache_dir: str | None, key: CacheKey, count: int, decode: Callable[[], Iterable[Decoding]]
) -> list[Entry]:
    """The `count` arrays that `decode` gives. It runs only if the cache has no intact entry for `key`."""
    folder = cache_folder(cache_dir)
    source = fingerprint(key.kind, os.path.abspath(key.source) if isinstance(key.source, Path) else key.source)
    state = fingerprint(CACHE_VERSION, file_signatures(key.files))
    path = folder / f"{source}-{state}-{fingerprint(key.settings)}.bytes"
    if not is_writable(folder):
        if (records := _load(path)) is not None:
            return _map(path, records)
        log.info(f"The cache {folder} is read-only, so the data is converted for this command alone.")
        with scratch_folder() as scratch:
            return cached_arrays(str(scratch), key, count, decode)
    try:
        with wait_for_lock(folder / f"{source}.lock"):
            _drop_outdated(folder, source, state)
            records = _load(path)
            if records is None:
                decodings = tqdm(decode(), "Converting", count, leave=False, disable=None, delay=1, file=sys.stderr)
                records = _build(path, decodings, key)
            return _map(path, records)
    except OSError as error:
        raise UserError(
            f"Cannot write the cache file {path}: {error.strerror or error}. Make room, or choose another --cache_dir."
        ) from None


def _map(path: Path, records: Sequence[_Record]) -> list[Entry]:
    content = np.asarray(np.memmap(path, np.uint8, "r")) if path.stat().st_size else np.zeros(0, np.uint8)
    log.info(f"Cache: {content.size / 1e6:,.1f} MB in {path}")
    entries = []
    start = 0
    for record in records:
        end = start + math.prod(record.shape)
        entries.append(Entry(content[start:end].reshape(record.shape), record.facts, record.problem))
        start = end
    return entries


def _drop_outdated(folder: Path, source: str, state: str) -> None:
    """Removes what was made from the source's earlier files, and the drafts of conversions that were killed."""
    for path in folder.glob(f"*{source}-*"):
        if not path.name.startswith(f"{source}-{state}-"):
            with contextlib.suppress(OSError):  # Windows refuses while another process has it mapped
                path.unlink()


def _load(path: Path) -> list[_Record] | None:
    """The records of an intact entry, or None."""
    if not os.path.exists(path.with_suffix(".json")):
        return None
    try:
        digest, index = json.loads(path.with_suffix(".json").read_bytes())
        if digest == fingerprint(path.name, index):
            records = [_Record(**record) for record in index["records"]]
            untouched = index["signature"] == fingerprint(file_signatures([path]))
            if _is_intact(path, records, index["checksums"], sample=untouched):
                if not untouched and is_writable(path.parent):
                    _write_index(path, records, index["checksums"])
                return records
    except (OSError, ValueError, TypeError, RecursionError):
        pass
    log.warning(f"The cache file {path} or its index is damaged, so the data is converted again.")
    return None


def _is_intact(path: Path, records: Sequence[_Record], checksums: Sequence[int], sample: bool) -> bool:
    if path.stat().st_size != sum(math.prod(record.shape) for record in records):
        return False
    count = min(len(checksums), SAMPLED_BLOCKS) if sample else len(checksums)
    blocks = np.linspace(0, len(checksums) - 1, count).round().astype(int).tolist()
    return _checksums(path, blocks) == [checksums[block] for block in blocks]


def _checksums(path: Path, blocks: Iterable[int]) -> list[int]:
    checksums = []
    with path.open("rb") as file:
        for block in blocks:
            file.seek(block * BLOCK_BYTES)
            checksums.append(zlib.crc32(file.read(BLOCK_BYTES)))
    return checksums


def _write_index(path: Path, records: Sequence[_Record], checksums: Sequence[int]) -> None:
    index = {
        "records": [vars(record) for record in records],
        "checksums": checksums,
        "signature": fingerprint(file_signatures([path])),
    }
    write_text(path.with_suffix(".json"), json.dumps([fingerprint(path.name, index), index]))


def _build(path: Path, decodings: Iterable[Decoding], key: CacheKey) -> list[_Record]:
    path.with_suffix(".json").unlink(missing_ok=True)
    path.unlink(missing_ok=True)
    read_errors: list[OSError] = []
    with atomic_write(path) as draft, draft.open("wb") as file:
        records = [_append(file, decoding, key, read_errors) for decoding in decodings]
    # A failed read may succeed next time, so it is not remembered. A change of permissions shows in the key.
    if all(isinstance(error, PermissionError | FileNotFoundError) for error in read_errors):
        blocks = range(math.ceil(path.stat().st_size / BLOCK_BYTES))
        _write_index(path, records, _checksums(path, blocks))
    return records


def _append(file: BinaryIO, decoding: Decoding, key: CacheKey, read_errors: list[OSError]) -> _Record:
    """Writes one array, or nothing if it cannot be decoded to its end."""
    start = file.tell()
    shape = [0]
    while True:
        try:
            piece = next(decoding)
        except StopIteration as end:
            return _Record(shape, end.value)
        except UserError as error:
            problem = str(error)
            break
        except OSError as error:
            read_errors.append(error)
            problem = unreadable(error.filename or key.source, error)
            break
        file.write(np.ascontiguousarray(piece, np.uint8).data)
        shape = [shape[0] + len(piece), *piece.shape[1:]]
    file.seek(start)
    file.truncate()
    return _Record([0], {}, problem)

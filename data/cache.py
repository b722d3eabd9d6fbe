"""Decoded data, converted once and then memory-mapped, so that it may be larger than memory."""

import json
import math
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs
from tqdm import tqdm

from ..core.atomic import atomic_write, write_text
from ..core.errors import UserError
from ..core.log import log
from .splits import fingerprint

CACHE_VERSION = 1
# Yields an array's bytes in pieces along its first axis, and returns facts about it, or raises `UserError`.
Decoding = Generator[np.ndarray, None, dict[str, Any]]


@dataclass(frozen=True)
class Entry:
    """One array, or the reason why there is none."""

    array: np.ndarray
    facts: dict[str, Any]
    problem: str | None


def cache_folder(cache_dir: str | None) -> Path:
    return Path(cache_dir) if cache_dir else platformdirs.user_cache_path("reprise")


def file_signatures(paths: Iterable[Path]) -> list[Any]:
    """What tells, without reading them, that files have changed."""
    stats = ((path, path.stat() if path.exists() else path.lstat()) for path in paths)
    return [(str(path.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]


def cached_arrays(cache_dir: str | None, key: Any, count: int, decode: Callable[[], Iterable[Decoding]]) -> list[Entry]:
    """The `count` uint8 arrays that `decode` gives. It runs only if nothing is cached under `key`."""
    stem = cache_folder(cache_dir) / fingerprint(CACHE_VERSION, key)
    content, index = stem.with_suffix(".bytes"), stem.with_suffix(".json")
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(stem.with_suffix(".lock")):  # one worker converts, and the others wait for it
            records = _read_index(index, content)
            if records is None:
                decodings = tqdm(decode(), "Converting", count, leave=False, disable=None, delay=1, file=sys.stderr)
                records = list(_write_arrays(decodings, content))
                write_text(index, json.dumps(records))
    except OSError as error:
        raise UserError(f"Cannot fill the cache in {stem.parent}: {error}. Choose another --cache_dir.") from None
    size = content.stat().st_size
    log.info(f"Cache: {size / 1e6:,.1f} MB in {content}")
    mapped = np.asarray(np.memmap(content, np.uint8, "r")) if size else np.zeros(0, np.uint8)
    ends = np.cumsum([math.prod(shape) for shape, _, _ in records]).tolist()
    return [
        Entry(mapped[end - math.prod(shape) : end].reshape(shape), facts, problem)
        for end, (shape, facts, problem) in zip(ends, records, strict=True)
    ]


def _read_index(index: Path, content: Path) -> list[Any] | None:
    try:
        records = json.loads(index.read_bytes())
        return records if content.stat().st_size == sum(math.prod(shape) for shape, _, _ in records) else None
    except (FileNotFoundError, ValueError):
        return None


def _write_arrays(decodings: Iterable[Decoding], content: Path) -> Iterator[list[Any]]:
    with atomic_write(content) as draft, draft.open("wb") as file:
        for decoding in decodings:
            start, shape = file.tell(), [0]
            try:
                while True:
                    piece = next(decoding)
                    file.write(np.ascontiguousarray(piece, np.uint8).data)
                    shape = [shape[0] + len(piece), *piece.shape[1:]]
            except StopIteration as end:
                yield [shape, end.value, None]
            except UserError as error:
                file.truncate(file.seek(start))
                yield [[0], {}, str(error)]

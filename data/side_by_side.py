"""Decodes several files at once for the cache, which gets them in their order and just as if decoded in turn."""

import collections
import concurrent.futures
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import UserError
from .cache import Decoding

MAX_WORKERS = 8
READ_AHEAD_BYTES = 2**24  # of each file's array; the rest is decoded when its turn comes
BYTES_WORTH_A_PROCESS = 2**23  # parsing this much text takes as long as starting one
MAX_BYTES_FOR_A_PROCESS = 2**24  # a process hands back a whole array, so a larger file is decoded in its turn
IDLE_SECONDS = 10  # after which a process ends, as it must when the command has been killed


@dataclass
class _Prefetched:
    """What a decoding has given so far. With `facts` or an `error`, it has ended."""

    pieces: list[np.ndarray] = field(default_factory=list)
    facts: dict[str, Any] | None = None
    error: Exception | None = None


Job = tuple["concurrent.futures.Future[_Prefetched] | None", Decoding]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(decodings: Iterable[Decoding]) -> Iterator[Decoding]:
    """For decoders that spend their time outside Python, as FFmpeg does."""
    workers = min(usable_cores(), MAX_WORKERS)
    stop = threading.Event()
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        try:
            jobs = ((pool.submit(_prefetch, decoding, READ_AHEAD_BYTES, stop), decoding) for decoding in decodings)
            yield from _in_order(jobs, ahead=workers - 1)
        finally:
            stop.set()


def in_processes(decode: Callable[[Path], Decoding], paths: Sequence[Path]) -> Iterator[Decoding]:
    """For decoders that hold Python's lock. Each process imports `decode`'s module, so keep that light."""
    sizes = {path: path.stat().st_size for path in paths if os.path.isfile(path)}
    small = {path for path, size in sizes.items() if size <= MAX_BYTES_FOR_A_PROCESS}
    workers = min(usable_cores(), MAX_WORKERS, sum(sizes[path] for path in small) // BYTES_WORTH_A_PROCESS)
    if workers < 2 or multiprocessing.current_process().daemon:  # a daemon may start no processes
        yield from map(decode, paths)
        return
    import loky  # unlike `multiprocessing`, it neither forks TensorFlow nor runs the user's script again

    with loky.ProcessPoolExecutor(workers, timeout=IDLE_SECONDS) as pool:
        jobs = ((pool.submit(_decode_whole, decode, path) if path in small else None, decode(path)) for path in paths)
        yield from _in_order(jobs, ahead=2 * workers)


def _in_order(jobs: Iterable[Job], ahead: int) -> Iterator[Decoding]:
    """Starts no more than `ahead` jobs beyond the one whose turn it is, which bounds the memory."""
    started: collections.deque[Decoding] = collections.deque()
    for future, rest in jobs:
        started.append(rest if future is None else _finish_decoding(future, rest))
        if len(started) > ahead:
            yield started.popleft()
    yield from started


def _decode_whole(decode: Callable[[Path], Decoding], path: Path) -> _Prefetched:
    return _prefetch(decode(path), np.inf, threading.Event())


def _prefetch(decoding: Decoding, max_bytes: float, stop: threading.Event) -> _Prefetched:
    prefetched = _Prefetched()
    size = 0
    try:
        while size < max_bytes and not stop.is_set():
            prefetched.pieces.append(next(decoding))
            size += prefetched.pieces[-1].nbytes
    except StopIteration as end:
        prefetched.facts = end.value
    except (UserError, OSError) as error:
        prefetched.error = error
    return prefetched


def _finish_decoding(future: "concurrent.futures.Future[_Prefetched]", rest: Decoding) -> Decoding:
    prefetched = future.result()
    if prefetched.error is not None:
        raise prefetched.error
    yield from prefetched.pieces
    return (yield from rest) if prefetched.facts is None else prefetched.facts

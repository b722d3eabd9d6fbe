import threading
from pathlib import Path

import numpy as np
import pytest
from samples import write, write_motions

from reprise.core.errors import UserError
from reprise.data import side_by_side
from reprise.data.cache import CacheKey, cached_arrays
from reprise.data.motion.decoding import decode_clip


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(side_by_side, "usable_cores", lambda: 3)


def entries(cache_dir, count, decodings):
    found = cached_arrays(cache_dir, CacheKey("test", "set", []), count, lambda: decodings)
    return [(entry.array.tolist(), entry.facts, entry.problem) for entry in found]


def counting(number):
    yield from (np.full((1, 2), piece, np.uint8) for piece in range(number))
    if number % 4 == 3:
        raise UserError(f"{number} is cut off.")
    return {"number": number}


def test_threads_give_what_decoding_in_turn_gives(monkeypatch):
    monkeypatch.setattr(side_by_side, "READ_AHEAD_BYTES", 9)  # five pieces
    threaded = entries("a", 9, side_by_side.in_threads(map(counting, range(9))))
    assert threaded == entries("b", 9, map(counting, range(9)))


def test_threads_work_at_once_and_read_only_so_far_ahead(monkeypatch):
    monkeypatch.setattr(side_by_side, "READ_AHEAD_BYTES", 5)
    together = threading.Barrier(3, timeout=60)
    decoded = []

    def endless(number):
        together.wait()
        while True:
            decoded.append(number)
            yield np.zeros(1, np.uint8)

    decodings = side_by_side.in_threads(map(endless, range(100)))
    next(next(decodings))
    decodings.close()
    assert set(decoded) <= {0, 1, 2}
    assert 5 <= len(decoded) <= 15


@pytest.mark.process
def test_processes_give_what_decoding_in_turn_gives(monkeypatch):
    write_motions("data")
    write("data/run/cut.bvh", "HIERARCHY\n")
    paths = [*sorted(Path("data").rglob("*.bvh")), Path("data/missing.bvh")]
    sizes = [path.stat().st_size for path in paths[:-1]]
    monkeypatch.setattr(side_by_side, "MAX_BYTES_FOR_A_PROCESS", max(sizes) - 1)
    monkeypatch.setattr(side_by_side, "BYTES_WORTH_A_PROCESS", sum(sizes) // 3)
    expected = entries("a", len(paths), map(decode_clip, paths))
    here = []
    monkeypatch.setattr("reprise.data.motion.decoding.begins_with_rest_pose", lambda *_: here.append(1) or False)
    assert entries("b", len(paths), side_by_side.in_processes(decode_clip, paths)) == expected
    assert len(here) == 1  # the largest file

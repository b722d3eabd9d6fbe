import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest
from samples import write

from reprise.core import atomic
from reprise.core.errors import UserError
from reprise.data import cache
from reprise.data.cache import CacheKey, cached_arrays

CONTENT = bytes(range(1, 201))


class Source:
    """A file that decodes to its own bytes, and counts how often it does."""

    def __init__(self, name="data.bin"):
        self.path = write(name, CONTENT)
        self.decodings = 0
        self.error = None

    def decode(self):
        self.decodings += 1
        yield np.frombuffer(self.path.read_bytes(), np.uint8)
        if self.error:
            raise self.error
        return {"label": "cat"}

    def read(self, settings=None):
        return cached_arrays("cache", CacheKey("bytes", self.path, [self.path], settings), 1, lambda: [self.decode()])[
            0
        ]


def cached(suffix):
    return sorted(Path("cache").glob(f"*{suffix}"))


def test_data_is_decoded_once_even_if_the_cache_is_touched():
    source = Source()
    source.read()
    os.utime(cached(".bytes")[0], (0, 0))
    assert source.read().array.tobytes() == CONTENT
    assert source.decodings == 1


DAMAGE = {
    "zeroed": (".bytes", lambda content: bytes(len(content))),
    "one byte": (".bytes", lambda content: content[:77] + b"\0" + content[78:]),
    "cut": (".bytes", lambda content: content[:-1]),
    "cut index": (".json", lambda content: content[:30]),
    "other label": (".json", lambda content: content.replace(b"cat", b"dog")),
    "other shape": (".json", lambda content: content.replace(b"[200]", b"[2, 100]")),
    "number": (".json", lambda content: b"7"),
    "other form": (".json", lambda content: json.dumps([[1], {"a": 2}]).encode()),
}


@pytest.mark.parametrize(("suffix", "damage"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_rebuilt(suffix, damage, monkeypatch, capsys):
    monkeypatch.setattr(cache, "BLOCK_BYTES", 10)
    monkeypatch.setattr(cache, "SAMPLED_BLOCKS", 2)
    source = Source()
    source.read()
    (path,) = cached(suffix)
    path.write_bytes(damage(path.read_bytes()))
    os.utime(path, (1, 1))  # the file system's clock may not have ticked since the entry was written
    entry = source.read()
    assert (entry.array.shape, entry.array.tobytes(), entry.facts) == ((200,), CONTENT, {"label": "cat"})
    assert "is damaged" in capsys.readouterr().err


def test_damage_that_leaves_the_times_alone_is_noticed_too(monkeypatch):
    monkeypatch.setattr(cache, "file_signatures", lambda paths: [])
    source = Source()
    source.read()
    cached(".bytes")[0].write_bytes(bytes(200))
    assert source.read().array.tobytes() == CONTENT


def test_outdated_entries_are_dropped_and_stay_readable_where_they_are_open():
    source = Source()
    other = Source("other.bin")
    old = source.read()
    source.read(settings="large")
    other.read()
    assert len(cached(".bytes")) == 3
    source.path.write_bytes(b"new")
    assert source.read().array.tobytes() == b"new"
    assert len(cached(".bytes")) == len(cached(".json")) == 2
    assert old.array.tobytes() == CONTENT
    other.read()
    assert other.decodings == 1


def test_a_failed_read_is_blamed_on_the_data_and_tried_again():
    source = Source()
    source.error = OSError(errno.EIO, "Input/output error")
    assert source.read().problem.startswith("data.bin: it cannot be read (Input/output error)")
    source.error = None
    assert source.read().array.tobytes() == CONTENT


def test_a_full_disk_is_reported_with_the_file(monkeypatch):
    def sync_file(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(atomic, "sync_file", sync_file)
    with pytest.raises(UserError, match=r"cache/\S+\.bytes: No space left on device.*--cache_dir"):
        Source().read()


def test_links_in_the_cache_are_not_written_through():
    source = Source()
    source.read()
    precious = write("precious.txt", "mine")
    names = [path.name for path in cached("")]
    for name in [*names, *(f".draft-{name}" for name in names)]:
        Path("cache", name).unlink(missing_ok=True)
        Path("cache", name).symlink_to(precious.absolute())
    assert source.read().array.tobytes() == CONTENT
    assert precious.read_text() == "mine"

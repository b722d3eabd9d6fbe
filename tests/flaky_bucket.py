"""`flaky://`: fsspec's memory file system, with writes that fail on demand and leave a part behind."""

import secrets
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from reprise.core import storage, uploads


class FlakyFileSystem(MemoryFileSystem):
    protocol = "flaky"
    failing = None  # writes to paths with this text in them fail

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("flaky://"))

    def put_file(self, source, path, **options):
        if Path(source).is_file():
            self.pipe_file(path, Path(source).read_bytes())

    def pipe_file(self, path, value, **options):
        if self.failing is not None and self.failing in path:
            super().pipe_file(path, value[: len(value) // 2])
            raise ConnectionError("the network is down")
        super().pipe_file(path, value)


class Bucket:
    def __init__(self):
        self.url = f"flaky://bucket-{secrets.token_hex(4)}"
        self.fs = FlakyFileSystem()

    def fail(self, text=""):
        FlakyFileSystem.failing = text

    def recover(self):
        FlakyFileSystem.failing = None

    def names(self, folder):
        """What another machine would see now, hidden files aside."""
        names = (path.rpartition("/")[2] for path in self.fs.find(f"{self.url}/{folder}"))
        return sorted(name for name in names if not name.startswith("."))


@pytest.fixture
def bucket(monkeypatch):
    fsspec.register_implementation("flaky", FlakyFileSystem, clobber=True)
    monkeypatch.setattr(storage, "RETRY_PAUSES", ())
    monkeypatch.setattr(uploads, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(uploads, "PATIENCE", 0.2)
    bucket = Bucket()
    yield bucket
    bucket.recover()
    uploads.uploader.finish(bucket.url)


def move_to_another_machine(monkeypatch, tmp_path):
    """Leaves this process none of the local files that it kept for URLs."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"cache-{secrets.token_hex(4)}"))

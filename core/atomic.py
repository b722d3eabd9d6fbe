"""Writes that a kill or a full disk cannot leave half done."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from .output_guard import check_outputs as check_outputs


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields an empty draft beside `path` to write to. Once it is on the disk, it takes the place of `path`.

    A link at either name is replaced, never followed. The draft's name is fixed, so that kills leave at most one
    behind; hence only one thread or process may write to a path at a time.

    Raises:
        UserError: `check_outputs` refuses `path`.
        OSError: The write failed. Its `filename` is `path`, which is as it was.
    """
    check_outputs(path)
    draft = path.with_name(f".draft-{path.name}")
    with _errors_naming(path, draft):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        draft.touch(exist_ok=False)
        try:
            yield draft
            sync_file(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_text(path: Path, text: str) -> None:
    """As UTF-8. The bytes of a file's name that are no text are spelt out."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(content)


def write_together(files: Mapping[Path, bytes]) -> None:
    """Writes files that belong together. None is replaced until all are on the disk."""
    check_outputs(*files)
    with contextlib.ExitStack() as drafts:
        for path, content in files.items():
            draft = drafts.enter_context(atomic_write(path))
            draft.write_bytes(content)
            sync_file(draft)  # some file systems report a full disk only here


@contextlib.contextmanager
def _errors_naming(path: Path, draft: Path) -> Iterator[None]:
    """Makes an `OSError` that names the draft, or no file as a full disk's does, name `path`."""
    try:
        yield
    except OSError as error:
        is_about_draft = error.filename is None or str(error.filename) == str(draft)
        if error.errno is None or not is_about_draft:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from None


def sync_file(path: Path) -> None:
    _sync(path, os.O_RDWR)


def sync_folder(path: Path) -> None:
    """Makes a rename last through a power cut, where that can be done: Windows and some network file systems refuse."""
    with contextlib.suppress(OSError):
        _sync(path, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

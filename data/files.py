"""Finds and opens a user's files."""

import functools
import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from natsort import natsort_keygen, ns

from ..core.errors import UserError, listing
from ..core.log import log
from ..core.text import valid_unicode

# Hidden files, and what operating systems and editors leave in folders.
IGNORED = re.compile(r"\..*|__macosx|__pycache__|@eadir|thumbs\.db|desktop\.ini|icon\r|~\$.*", re.I | re.DOTALL)
IMAGE_SUFFIXES = frozenset(
    f".{name}"
    for name in "png jpg jpeg jpe jfif jp2 bmp gif tif tiff webp ppm pgm pbm pnm avif tga heic heif".split()  # noqa: SIM905
)
RUN_FOLDER_FILES = {"config.json", ".lock"}
MAX_FOLDER_DEPTH = 40
MAX_TEXT_BYTES = 2**30
MAX_PIXELS = 80_000_000  # in one image or frame
natural_key = natsort_keygen(alg=ns.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    cache_dir: str | None = None
    skip_bad_files: bool = False


def walk(root: Path) -> list[Path]:
    """The files under `root` in natural order, without hidden files, system files and run folders.

    Links are followed, and each real folder is entered once, so a loop of links ends.
    """
    files: list[Path] = []
    visited = set()

    def visit(folder: Path, depth: int) -> None:
        if depth > MAX_FOLDER_DEPTH:
            raise UserError(f"{folder} is over {MAX_FOLDER_DEPTH} folders deep. Move the data nearer the top.")
        visited.add(os.path.realpath(folder))
        try:
            names = _in_natural_order(tuple(os.listdir(folder)))
        except OSError as error:
            raise UserError(unreadable(folder, error)) from None
        if depth and RUN_FOLDER_FILES.issubset(names):
            return
        for name in names:
            path = folder / name
            if IGNORED.fullmatch(name):
                continue
            if not os.path.isdir(path):
                files.append(path)
            elif os.path.realpath(path) not in visited and not _links_upwards(path, root):
                visit(path, depth + 1)

    if not root.exists():
        raise UserError(f"{root} does not exist. Check the path.")
    if not root.is_dir():
        return [root]
    visit(root, 0)
    return files


@functools.lru_cache(maxsize=16)  # a start walks the data several times, and sorting is most of a walk
def _in_natural_order(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(names, key=lambda name: (natural_key(name), name)))


def _links_upwards(folder: Path, root: Path) -> bool:
    """A link to a folder above itself would bring in everything there, under the wrong class."""
    if not folder.is_symlink():
        return False
    target = folder.resolve()
    return folder.parent.resolve().is_relative_to(target) or root.resolve().is_relative_to(target)


def with_suffix(files: Iterable[Path], suffixes: Collection[str]) -> list[Path]:
    return [path for path in files if path.suffix.lower() in suffixes]


def note_unused(files: Iterable[Path], used: Iterable[Path], kind: str) -> None:
    if unused := sorted(set(files) - set(used)):
        log.info(f"Not read, as they are no {kind}: {listing((path.name for path in unused), 5)}")


def named_inputs(inputs: Sequence[str], suffixes: Collection[str], kind: str) -> list[Path]:
    """The files that `--input` names, and the files with these suffixes in the folders that it names."""
    if not inputs:
        raise UserError(f"--mode=predict needs --input=<{kind}, or a folder of them>.")
    files = []
    for given in inputs:
        for name in [given] if os.path.exists(given) else given.split(","):
            path = Path(name).expanduser()
            found = with_suffix(walk(path), suffixes) if path.is_dir() else walk(path)
            if not found:
                raise UserError(f"--input={name} holds no {kind} ({listing(sorted(suffixes))}). Check the path.")
            files += found
    return files


def normalize_name(name: str) -> str:
    """The class that a folder's or file's name stands for: the same on every system, and always valid text."""
    return unicodedata.normalize("NFC", valid_unicode(name))


def check_is_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"{path}: it is a broken link, or no ordinary file.")


def read_text(path: Path) -> str:
    """For files that `--encoding` is not meant for."""
    text = decode_text(path)
    check_decoded(path, text, way_out="Save it as that.")
    return text


def read_encoded(path: Path, encoding: str | None) -> str:
    text = decode_text(path, encoding)
    check_decoded(path, text, encoding)
    return text


def decode_text(path: Path, encoding: str | None = None) -> str:
    """UTF-8, UTF-16 and UTF-32 show themselves, and `encoding` is for the rest. What fits none becomes surrogates."""
    check_is_file(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{path}: it is over the limit of {MAX_TEXT_BYTES >> 20:,} MiB. Split it.")
    try:
        with path.open("rb") as file:
            marked = json.detect_encoding(file.read(4))
        return path.read_text(encoding if encoding and marked == "utf-8" else marked, "surrogateescape")
    except UnicodeError:
        raise UserError(f"{path}: it is cut off, or is no text. Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(unreadable(path, error)) from None


def check_decoded(path: Path, text: str, encoding: str | None = None, way_out: str = "") -> None:
    if wrong := re.search("[\0\ud800-\udfff]", text):
        line = text.count("\n", 0, wrong.start()) + 1
        way_out = way_out or ("Try another encoding." if encoding else "Name its encoding, as in --encoding=cp1252")
        raise UserError(f"{path}, line {line}: it is not {encoding or 'UTF-8'} text. {way_out}")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines of a text, counted from 1, without a list of them all in memory."""
    return enumerate((match[0] for match in re.finditer("^.*", text, re.MULTILINE)), 1)


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def digest_bytes(content: bytes) -> str:
    """The same as `digest_file` gives for a file with this content."""
    return hashlib.sha256(content).hexdigest()[:16]


def unreadable(place: Path | str, error: OSError) -> str:
    """The message for data that the system would not read."""
    return f"{place}: it cannot be read ({error.strerror or error}). Check its permissions and its disk."


def check_pixels(place: Path | str, pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise UserError(f"{place}: a picture in it is over the limit of {MAX_PIXELS:,} pixels. Scale it down.")

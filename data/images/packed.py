"""Decodes files that hold many images: CIFAR's binary version, and MNIST's IDX."""

import gzip
import math
import re
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import UserError, listing
from ..files import part_named

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar")
MAX_UNPACKED_BYTES = 2**31
MAX_MEMBERS = 10_000
CIFAR_PIXELS = 3 * 32 * 32
CIFAR_FILE = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin|batches\.meta\.txt|fine_label_names\.txt", re.I)
PICKLED_CIFAR = re.compile(r"data_batch_\d+|batches\.meta|cifar-10+-python.*", re.IGNORECASE)
IDX_IMAGES = re.compile(r"(.*)images([-._]idx)3(-ubyte(\.gz)?)", re.IGNORECASE)


@dataclass(frozen=True)
class Pack:
    part: str
    images: np.ndarray  # (count, height, width, channels)
    labels: np.ndarray


def cifar_files(files: Sequence[Path]) -> list[Path]:
    """CIFAR's unpacked files, or else its archive, or nothing."""
    unpacked = [path for path in files if CIFAR_FILE.fullmatch(path.name)]
    if any(path.suffix.lower() == ".bin" for path in unpacked):
        return unpacked
    archives = [path for path in files if path.name.lower().endswith(ARCHIVE_SUFFIXES)]
    archives = [path for path in archives if len(files) == 1 or re.search("cifar.*bin", path.name, re.IGNORECASE)]
    if not archives:
        pickled_100 = {"meta", "train", "test"} <= {path.name for path in files}
        _refuse_pickles([str(path) for path in files if PICKLED_CIFAR.fullmatch(path.name) or pickled_100])
    if len(archives) > 1:
        raise UserError(f"There are several archives: {listing(archives)}. Point --data_dir at one.")
    return archives


def read_cifar(paths: Sequence[Path]) -> tuple[list[Pack], list[str]]:
    """The images and the class names of CIFAR-10 or CIFAR-100."""
    contents: dict[str, tuple[str, bytes | memoryview]] = {}
    for place, content in _cifar_contents(paths):
        if (first := contents.setdefault(Path(place).name.lower(), (place, content))[0]) != place:
            raise UserError(f"There are two copies of CIFAR: {first} and {place}. Point --data_dir at one.")
    hundred = "train.bin" in contents or "test.bin" in contents
    if hundred and any("batch" in name for name in contents):
        raise UserError(f"{paths[0].parent} mixes CIFAR-10 and CIFAR-100. Point --data_dir at one.")
    _, listed = contents.get("fine_label_names.txt" if hundred else "batches.meta.txt", ("", b""))
    names = [line.strip() for line in bytes(listed).decode("utf-8-sig", "replace").splitlines() if line.strip()]
    names = names or [str(label) for label in range(100 if hundred else 10)]
    size, packs = CIFAR_PIXELS + 1 + hundred, []
    for name, (place, content) in sorted(contents.items()):
        if name.endswith(".bin"):
            if len(content) % size or not content:
                raise UserError(
                    f"{place} is cut off: {len(content):,} bytes are no whole number of {size:,}-byte images. "
                    "Download it again."
                )
            rows = np.frombuffer(content, np.uint8).reshape(-1, size)
            if (labels := rows[:, int(hundred)]).max() >= len(names):
                raise UserError(
                    f"{place} has the label {labels.max()}, but there are {len(names)} classes. Download it again."
                )
            images = rows[:, -CIFAR_PIXELS:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            packs.append(Pack("test" if "test" in name else "train", images, labels))
    if not packs:
        raise UserError(f"{paths[0]} holds no CIFAR files. If it holds image folders, unpack it first.")
    batches = {place: len(content) for name, (place, content) in contents.items() if name.startswith("data_batch")}
    if len(set(batches.values())) > 1:
        shortest = min(batches, key=batches.__getitem__)
        raise UserError(f"{shortest} is cut off: it is shorter than the other batches. Download it again.")
    return packs, names


def _cifar_contents(paths: Sequence[Path]) -> Iterator[tuple[str, bytes | memoryview]]:
    """An archive is read in memory and never unpacked, so no name in it can write anywhere."""
    for path in paths:
        if not path.name.lower().endswith(ARCHIVE_SUFFIXES):
            yield str(path), np.memmap(path, np.uint8, "r").data if path.stat().st_size else b""
            continue
        try:
            with tarfile.open(path) as archive:
                total = 0
                for count, member in enumerate(archive):
                    _check_size(path, total := total + member.size)
                    if count > MAX_MEMBERS:
                        raise UserError(
                            f"{path} holds over {MAX_MEMBERS:,} files, so it is not CIFAR. Unpack it first."
                        )
                    name = Path(member.name).name
                    _refuse_pickles([str(path)] if PICKLED_CIFAR.fullmatch(name) else [])
                    if member.isfile() and CIFAR_FILE.fullmatch(name) and (file := archive.extractfile(member)):
                        yield f"{path}/{member.name}", file.read()
        except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
            raise UserError(f"{path} is cut off or damaged. Download it again.") from None


def _refuse_pickles(places: Sequence[str]) -> None:
    if places:
        raise UserError(
            f"{places[0]} is CIFAR's Python version, whose pickles can run code when read. Download the binary version "
            "(cifar-10-binary.tar.gz or cifar-100-binary.tar.gz) from https://www.cs.toronto.edu/~kriz/cifar.html"
        )


def idx_files(files: Sequence[Path]) -> list[Path]:
    """IDX files of images, each once: people keep the .gz beside what they unpacked."""
    found = sorted((path for path in files if IDX_IMAGES.fullmatch(path.name)), key=lambda path: -len(str(path)))
    return sorted({re.sub(r"\W|gz$", "", path.name.lower()): path for path in found}.values())


def idx_part(path: Path) -> str:
    return "test" if "t10k" in path.name.lower() else part_named(path.name, exactly=False) or "train"


def idx_labels_of(images: Path, files: Sequence[Path]) -> Path:
    stem = re.escape(IDX_IMAGES.sub(r"\1", images.name))
    found = [path for path in files if re.fullmatch(stem + r"labels[-._]idx1-ubyte(\.gz)?", path.name, re.IGNORECASE)]
    if not found:
        expected = IDX_IMAGES.sub(r"\1labels\g<2>1\3", images.name)
        raise UserError(f"{images} has no labels. Put {expected} beside it.")
    return min(found, key=lambda path: (path.parent != images.parent, len(path.name)))


def read_idx(path: Path, rank: int) -> np.ndarray:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            header = file.read(4 + 4 * rank)
            if header[:4] != bytes([0, 0, 8, rank]) or len(header) < 4 + 4 * rank:
                raise UserError(f"{path} is no IDX file of bytes with {rank} axes. Download it again.")
            shape = np.frombuffer(header[4:], ">u4").tolist()
            _check_size(path, math.prod(shape))
            content = file.read(math.prod(shape) + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError(f"{path} is cut off or damaged. Download it again.") from None
    if len(content) != math.prod(shape) or not content:
        raise UserError(
            f"{path} is cut off or damaged: it does not hold the {shape} bytes that it declares. Download it again."
        )
    return np.frombuffer(content, np.uint8).reshape(shape)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise UserError(f"{path} unpacks to over the limit of {MAX_UNPACKED_BYTES >> 30} GiB. Use a folder of images.")

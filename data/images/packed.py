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
from ..files import check_pixels
from ..labels.parts import PartNames

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar")
MAX_UNPACKED_BYTES = 2**31  # in one file or archive
MAX_ARCHIVE_MEMBERS = 10_000
MAX_IDX_IMAGES = 3_000_000  # 2 GiB hold 2.7 million of MNIST's digits, but far more of tiny ones, each to be scaled up
MAX_CLASS_LIST_BYTES = 2**20
CIFAR_IMAGE_BYTES = 3 * 32 * 32
CIFAR_FILE = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin|batches\.meta\.txt|fine_label_names\.txt", re.I)
PICKLED_CIFAR = re.compile(r"data_batch_\d+|batches\.meta|cifar-10+-python.*", re.IGNORECASE)
IDX_IMAGES = re.compile(r"(.*)images([-._]idx)3(-ubyte(\.gz)?)", re.IGNORECASE)


@dataclass(frozen=True)
class Pack:
    """Images of one size and one part, with their class indexes."""

    file: str  # its name
    part: str
    images: np.ndarray  # (count, height, width, channels)
    labels: np.ndarray


@dataclass(frozen=True)
class _CifarFile:
    place: str  # its path, which may lead into an archive
    content: bytes | memoryview


def cifar_files(files: Sequence[Path]) -> list[Path]:
    """CIFAR's unpacked files, or else its archive, or nothing."""
    unpacked = [path for path in files if CIFAR_FILE.fullmatch(path.name)]
    if any(path.suffix.lower() == ".bin" for path in unpacked):
        return unpacked
    archives = [path for path in files if path.name.lower().endswith(ARCHIVE_SUFFIXES)]
    archives = [path for path in archives if len(files) == 1 or re.search("cifar.*bin", path.name, re.IGNORECASE)]
    if len(archives) > 1:
        raise UserError(f"There are several archives: {listing(archives)}. Point --data_dir at one.")
    if not archives:
        is_pickled_cifar_100 = {"meta", "train", "test"} <= {path.name for path in files}
        for path in files:
            if is_pickled_cifar_100 or PICKLED_CIFAR.fullmatch(path.name):
                raise _pickle_error(path)
    return archives


def read_cifar(paths: Sequence[Path]) -> tuple[list[Pack], list[str]]:
    """The images and the class names of CIFAR-10 or CIFAR-100."""
    files: dict[str, _CifarFile] = {}
    for path in paths:
        for file in _read_archive(path) if path.name.lower().endswith(ARCHIVE_SUFFIXES) else [_map_file(path)]:
            first = files.setdefault(Path(file.place).name.lower(), file)
            if first.place != file.place:
                raise UserError(
                    f"There are two copies of CIFAR: {first.place} and {file.place}. Point --data_dir at one."
                )
    is_cifar_100 = "train.bin" in files or "test.bin" in files
    if is_cifar_100 and any("batch" in name for name in files):
        raise UserError(f"{paths[0].parent} mixes CIFAR-10 and CIFAR-100. Point --data_dir at one.")
    class_names = _cifar_class_names(files, is_cifar_100)
    packs = [
        _cifar_pack(files[name], "test" if "test" in name else "train", is_cifar_100, len(class_names))
        for name in sorted(files)
        if name.endswith(".bin")
    ]
    if not packs:
        raise UserError(f"{paths[0]} holds no CIFAR files. If it holds image folders, unpack it first.")
    batch_sizes = {file.place: len(file.content) for name, file in files.items() if name.startswith("data_batch")}
    if len(set(batch_sizes.values())) > 1:
        shortest = min(batch_sizes, key=lambda place: batch_sizes[place])
        raise UserError(f"{shortest} is cut off: it is shorter than the other batches. Download it again.")
    return packs, class_names


def _cifar_class_names(files: dict[str, _CifarFile], is_cifar_100: bool) -> list[str]:
    """The names that come with the set, or else the labels' numbers."""
    file = files.get("fine_label_names.txt" if is_cifar_100 else "batches.meta.txt")
    if file and len(file.content) > MAX_CLASS_LIST_BYTES:
        raise UserError(f"{file.place} is too large for a list of class names. Download it again.")
    lines = bytes(file.content).decode("utf-8-sig", "replace").splitlines() if file else []
    names = [line.strip() for line in lines if line.strip()]
    return names or [str(label) for label in range(100 if is_cifar_100 else 10)]


def _cifar_pack(file: _CifarFile, part: str, is_cifar_100: bool, num_classes: int) -> Pack:
    label_bytes = 2 if is_cifar_100 else 1  # CIFAR-100 has a coarse label, and then the fine one
    record_bytes = label_bytes + CIFAR_IMAGE_BYTES
    if len(file.content) % record_bytes or not file.content:
        raise UserError(
            f"{file.place} is cut off: {len(file.content):,} bytes are no whole number of {record_bytes:,}-byte "
            "images. Download it again."
        )
    records = np.frombuffer(file.content, np.uint8).reshape(-1, record_bytes)
    labels = records[:, label_bytes - 1]
    if labels.max() >= num_classes:
        raise UserError(
            f"{file.place} has the label {labels.max()}, but there are {num_classes} classes. Download it again."
        )
    images = records[:, label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Pack(Path(file.place).name, part, images, labels)


def _map_file(path: Path) -> _CifarFile:
    size = path.stat().st_size
    _check_size(path, size)
    return _CifarFile(str(path), np.memmap(path, np.uint8, "r").data if size else b"")


def _read_archive(path: Path) -> Iterator[_CifarFile]:
    """Reads it in memory and never unpacks it, so no name in it can write anywhere."""
    try:
        with tarfile.open(path) as archive:
            unpacked_bytes = 0
            for count, member in enumerate(archive):
                unpacked_bytes += member.size
                _check_size(path, unpacked_bytes)
                if count > MAX_ARCHIVE_MEMBERS:
                    raise UserError(
                        f"{path} holds over {MAX_ARCHIVE_MEMBERS:,} files, so it is not CIFAR. Unpack it first."
                    )
                name = Path(member.name).name
                if PICKLED_CIFAR.fullmatch(name):
                    raise _pickle_error(path)
                if member.isfile() and CIFAR_FILE.fullmatch(name) and (file := archive.extractfile(member)):
                    yield _CifarFile(f"{path}/{member.name}", file.read())
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError(f"{path} is cut off or damaged. Download it again.") from None


def _pickle_error(path: Path) -> UserError:
    return UserError(
        f"{path} is CIFAR's Python version, whose pickles can run code when read. Download the binary version "
        "(cifar-10-binary.tar.gz or cifar-100-binary.tar.gz) from https://www.cs.toronto.edu/~kriz/cifar.html"
    )


def idx_files(files: Sequence[Path]) -> list[Path]:
    """IDX files of images, each once: people keep the .gz beside what they unpacked, and the shortest path wins."""
    found = sorted((path for path in files if IDX_IMAGES.fullmatch(path.name)), key=lambda path: -len(str(path)))
    return sorted({re.sub(r"\W|gz$", "", path.name.lower()): path for path in found}.values())


def idx_part(path: Path) -> str:
    return "test" if "t10k" in path.name.lower() else PartNames().by_word(path.name) or "train"


def idx_labels_of(images: Path, files: Sequence[Path]) -> Path:
    stem = re.escape(IDX_IMAGES.sub(r"\1", images.name))
    found = [path for path in files if re.fullmatch(stem + r"labels[-._]idx1-ubyte(\.gz)?", path.name, re.IGNORECASE)]
    if not found:
        expected = IDX_IMAGES.sub(r"\1labels\g<2>1\3", images.name)
        raise UserError(f"{images} has no labels. Put {expected} beside it.")
    return min(found, key=lambda path: (path.parent != images.parent, len(path.name)))


def read_idx(path: Path, rank: int) -> np.ndarray:
    """An IDX file of bytes: labels have rank 1, and images rank 3. The limits are checked on its header."""
    header_bytes = 4 + 4 * rank
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            header = file.read(header_bytes)
            if header[:4] != bytes([0, 0, 8, rank]) or len(header) < header_bytes:
                raise UserError(f"{path} is no IDX file of bytes with {rank} axes. Download it again.")
            shape = np.frombuffer(header[4:], ">u4").tolist()
            check_pixels(path, math.prod(shape[1:]))
            _check_size(path, math.prod(shape))
            if shape[0] > MAX_IDX_IMAGES:
                raise UserError(f"{path} is over the limit of {MAX_IDX_IMAGES:,} images. Use a part of it.")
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

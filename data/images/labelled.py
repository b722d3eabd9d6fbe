"""Reads images with classes, from image files, CIFAR's files, IDX files or TFDS, scaled to one size."""

import collections
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import UserError, listing
from ...core.log import log
from ..cache import CacheKey, Decoding, cached_arrays
from ..copies import Signatures, halves, thumbnails
from ..corpus import Corpus, Decoded, join
from ..examples import SPLITS, Row, fingerprint
from ..files import IMAGE_SUFFIXES, ReadOptions, natural_key
from ..labels.listing import DataFolder, Listing, list_examples
from ..labels.options import NO_FLAGS, Kind, LabelOptions
from ..labels.parts import PartNames
from ..problems import report_problems
from ..public_sets import prepared_builder
from . import packed
from .decoding import image_files
from .packed import Pack
from .squares import SquareFormat, cached_squares

IMAGES = Kind("image", IMAGE_SUFFIXES, "class")
PACKS = Kind("file of images", frozenset({".bin"}))
MAX_COPY_DISTANCE = 0.6  # neighbouring slices of a stack may differ much
CHUNK_IMAGES = 256  # packed images are scaled this many at a time, or fewer if they hold over CHUNK_BYTES
CHUNK_BYTES = 2**22


@dataclass(frozen=True, slots=True)
class LabelledImage:
    pixels: np.ndarray  # (size, size, 3)
    class_name: str
    name: str  # its file, or its place among packed images


Images = Corpus[LabelledImage]


def read_labelled_images(
    path: Path, square_format: SquareFormat, options: ReadOptions, label_options: LabelOptions = NO_FLAGS
) -> Images:
    """`path` is a folder, a table of classes, or an archive of CIFAR."""
    folder = DataFolder.open(path, IMAGES, label_options)
    files = [] if folder.only_listed else folder.files
    if cifar_files := packed.cifar_files(files):
        key = CacheKey("CIFAR's binary files", path, cifar_files, square_format.cache_key)
        return _read_packs(key, lambda: packed.read_cifar(cifar_files), folder, square_format, options)
    if idx_files := packed.idx_files(files):
        pairs = [(images, packed.idx_labels_of(images, files)) for images in idx_files]
        key = CacheKey("IDX files", path, list(itertools.chain(*pairs)), square_format.cache_key)
        return _read_packs(key, lambda: _read_idx(pairs), folder, square_format, options)

    images = image_files(folder.files)
    if not images or (path.is_file() and folder.table is None):
        raise UserError(f"{path} holds no folders of images, CIFAR files or IDX files. Expected <class>/<image>.")
    found = list_examples(folder, images, IMAGES)
    entries, value_range = cached_squares(folder.root, found.files, square_format, options)
    decoded = {
        file: entry.problem or [(Row(file, digest=entry.facts["digest"]), entry.array)]
        for file, entry in zip(found.files, entries, strict=True)
    }
    layout = f"{found.origin or 'one class'}, scaled to {square_format.size}x{square_format.size}"
    return _corpus(layout, found, decoded, options, {"value_range": value_range})


def read_tfds_images(name: str, square_format: SquareFormat, options: ReadOptions) -> Images:
    import tensorflow as tf  # here, since only TFDS needs it

    builder = prepared_builder(name)
    image_key, label_key = builder.info.supervised_keys or ("image", "label")
    try:
        class_names = builder.info.features[label_key].names
        height, width, _ = builder.info.features[image_key].shape
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(f"TFDS's {name} is no set of images with one label each. Choose another --dataset.") from None
    batch_size = CHUNK_IMAGES if height and width else 1  # images of different sizes cannot share a batch

    def as_rgb(image: tf.Tensor) -> tf.Tensor:
        image = tf.image.convert_image_dtype(image, tf.uint8)
        return tf.cond(tf.shape(image)[-1] < 3, lambda: tf.tile(image[..., :1], [1, 1, 3]), lambda: image[..., :3])

    def packs() -> Iterator[Pack]:
        for split in sorted(builder.info.splits):
            part = PartNames().exact(split)
            if part not in SPLITS:
                log.info(f"Not read: the split {split!r} of {name}")
                continue
            examples = builder.as_dataset(split, shuffle_files=False).filter(lambda example: example[label_key] >= 0)
            examples = examples.map(lambda example: (as_rgb(example[image_key]), example[label_key]), tf.data.AUTOTUNE)
            for images, labels in examples.batch(batch_size).as_numpy_iterator():
                yield Pack(split, part, square_format.squares(images), labels)

    folder = Path(builder.data_dir)
    key = CacheKey(f"TFDS's {builder.info.full_name}", folder, [folder / "dataset_info.json"], square_format.cache_key)
    return _read_packs(key, lambda: (packs(), class_names), DataFolder(Path(), [], NO_FLAGS), square_format, options)


def _read_packs(
    key: CacheKey,
    read: Callable[[], tuple[Iterable[Pack], list[str]]],
    folder: DataFolder,
    square_format: SquareFormat,
    options: ReadOptions,
) -> Images:
    """`read` gives the packs and the class names. The key's `kind` names the layout."""

    def decoding() -> Decoding:
        packs, class_names = read()
        digest = hashlib.sha256()
        files: dict[str, dict[str, Any]] = {}
        for pack in packs:
            count = min(CHUNK_IMAGES, CHUNK_BYTES // pack.images[0].size + 1)
            for start in range(0, len(pack.labels), count):
                images = np.ascontiguousarray(pack.images[start : start + count])
                digest.update(images.data)
                yield square_format.squares(images)
            files.setdefault(pack.file, {"part": pack.part, "labels": []})["labels"] += pack.labels.tolist()
        return {"files": files, "class_names": class_names, "digest": digest.hexdigest()}

    (entry,) = cached_arrays(options.cache_dir, key, 1, lambda: [decoding()])
    if entry.problem:
        raise UserError(entry.problem)
    facts = entry.facts
    paths = {path.name: path for path in key.files}
    images = iter(entry.array)
    decoded = {}
    for index, (name, pack) in enumerate(facts["files"].items()):
        file = paths.get(name, folder.root / name)
        digest = fingerprint(facts["digest"], index)
        decoded[file] = [
            (Row(file, facts["class_names"][label], pack["part"], item=str(number), digest=digest), next(images))
            for number, label in enumerate(pack["labels"], 1)
        ]
    found = list_examples(folder, [*decoded], PACKS) if folder.table else Listing(folder.root, [*map(Row, decoded)])
    return _corpus(f"{key.kind}, at {square_format.size}x{square_format.size}", found, decoded, options, facts)


def _corpus(layout: str, found: Listing, decoded: Decoded, options: ReadOptions, facts: dict[str, Any]) -> Images:
    def labelled(row: Row, pixels: np.ndarray) -> LabelledImage:
        return LabelledImage(pixels, row.label, f"{row.file}, image {row.item}" if row.item else str(row.file))

    def signatures() -> Signatures:
        starts = range(0, len(items), CHUNK_IMAGES)
        chunks = (np.stack([image.pixels for image in items[start : start + CHUNK_IMAGES]]) for start in starts)
        return Signatures.of_pictures((halves(thumbnails(chunk, 16, 16)) for chunk in chunks), MAX_COPY_DISTANCE)

    rows, items = join(found, decoded, labelled)
    report_problems(found.problems, len(items), "images", found.root, options)
    _warn_of_copies(rows)
    names = sorted({row.label for row in rows}, key=lambda name: (natural_key(name), name))
    class_names = list(dict.fromkeys([*facts.get("class_names", ()), *names]))
    return Corpus(layout, rows, items, found.root, True, signatures, facts | {"class_names": class_names})


def _read_idx(pairs: Sequence[tuple[Path, Path]]) -> tuple[list[Pack], list[str]]:
    """The classes are the label values that occur."""
    packs = []
    for image_file, label_file in pairs:
        images = packed.read_idx(image_file, 3)
        labels = packed.read_idx(label_file, 1)
        if len(images) != len(labels):
            raise UserError(f"{image_file} has {len(images):,} images, but {label_file} has {len(labels):,} labels.")
        packs.append(Pack(image_file.name, packed.idx_part(image_file), images[..., None], labels))
    values = np.unique(np.concatenate([pack.labels for pack in packs]))
    return [replace(pack, labels=values.searchsorted(pack.labels)) for pack in packs], [str(value) for value in values]


def _warn_of_copies(rows: Sequence[Row]) -> None:
    copies: dict[tuple[str, str], dict[str, Path]] = collections.defaultdict(dict)
    for row in rows:
        copies[row.content][row.label] = row.file
    if torn := [files for files in copies.values() if len(files) > 1]:
        log.warning(
            f"{len(torn):,} of the images have copies in several classes, such as {listing(torn[0].values(), 3)}. This "
            "task gives each image one class, so it gets one of the copies wrong. Keep one of each."
        )

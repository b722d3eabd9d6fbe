"""Reads images with classes, from folders, CIFAR's files, IDX files or TFDS, scaled to one size."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from ...core.errors import UserError, listing
from ...core.log import log
from ..cache import CacheKey, Decoding, cached_arrays
from ..files import ReadOptions, natural_key, note_unused, part_named, parts_and_classes, walk, with_suffix
from ..problems import report_problems
from ..public_sets import prepared_builder
from ..splits import Corpus, fingerprint
from . import packed
from .decoding import IMAGE_SUFFIXES, cached_images, read_image
from .packed import Pack

JPEG_OVERSAMPLING = 8  # a JPEG is decoded to at least this many times the size wanted, which scales to the same pixels
CHUNK_IMAGES = 256  # packed images are scaled this many at a time, or fewer if they hold over CHUNK_BYTES
CHUNK_BYTES = 2**22

# Scales a uint8 array of (count, height, width, channels) to squares of the given side.
Resize = Callable[[np.ndarray, int], np.ndarray]


@dataclass(frozen=True, slots=True)
class LabelledImage:
    pixels: np.ndarray  # (size, size, 3)
    class_name: str
    name: str  # its file, or its place among packed images


Images = Corpus[LabelledImage]


def read_labelled_images(root: Path, size: int, resize: Resize, options: ReadOptions) -> Images:
    files = walk(root)
    if cifar_files := packed.cifar_files(files):
        key = CacheKey("CIFAR's binary files", root, cifar_files, size)
        return _read_packs(key, lambda: packed.read_cifar(cifar_files), size, resize, options)
    if idx_files := packed.idx_files(files):
        pairs = [(path, packed.idx_labels_of(path, files)) for path in idx_files]
        key = CacheKey("IDX files", root, list(itertools.chain(*pairs)), size)
        return _read_packs(key, lambda: _read_idx(pairs), size, resize, options)
    return _read_folders(root, files, size, resize, options)


def read_photo(path: Path, size: int, resize: Resize) -> np.ndarray:
    image = np.atleast_3d(read_image(path, None, JPEG_OVERSAMPLING * size))
    return _to_rgb_squares(image[None], size, resize)[0]


def read_tfds_images(name: str, size: int, resize: Resize, options: ReadOptions) -> Images:
    builder = prepared_builder(name)
    image_key, label_key = builder.info.supervised_keys or ("image", "label")
    try:
        class_names = builder.info.features[label_key].names
        height, width, _ = builder.info.features[image_key].shape
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(f"TFDS's {name} is no set of images with one label each. Choose another --dataset.") from None
    batch_size = CHUNK_IMAGES if height and width else 1  # images of different sizes cannot share a batch

    def packs() -> Iterator[Pack]:
        for split in sorted(builder.info.splits):
            part = part_named(split)
            if part is None:
                log.info(f"Not read: the split {split!r} of {name}")
                continue
            examples = builder.as_dataset(split, shuffle_files=False).filter(lambda example: example[label_key] >= 0)
            examples = examples.map(lambda example: (_as_rgb(example[image_key]), example[label_key]), tf.data.AUTOTUNE)
            for images, labels in examples.batch(batch_size).as_numpy_iterator():
                yield Pack(part, _to_rgb_squares(images, size, resize), labels)

    folder = Path(builder.data_dir)
    key = CacheKey(f"TFDS's {builder.info.full_name}", folder, [folder / "dataset_info.json"], size)
    return _read_packs(key, lambda: (packs(), class_names), size, resize, options)


def packed_corpus(
    layout: str, pixels: np.ndarray, labels: list[int], parts: list[str], class_names: list[str], digest: str
) -> Images:
    """The corpus of images that come as one array. `digest` is a hash of their pixels."""
    classes = [class_names[label] for label in labels]
    counters = {part: itertools.count(1) for part in set(parts)}
    items = [
        LabelledImage(image, class_name, f"{part} image {next(counters[part])}")
        for image, class_name, part in zip(pixels, classes, parts, strict=True)
    ]
    identity = fingerprint(digest, labels, class_names, parts)
    return Corpus(layout, identity, items, parts, range(len(items)), classes, {"class_names": class_names})


def _read_packs(
    key: CacheKey, read: Callable[[], tuple[Iterable[Pack], list[str]]], size: int, resize: Resize, options: ReadOptions
) -> Images:
    """`read` gives the packs and the class names. The key's `kind` names the layout."""

    def decoding() -> Decoding:
        packs, class_names = read()
        digest = hashlib.sha256()
        labels = []
        parts = []
        for pack in packs:
            count = min(CHUNK_IMAGES, CHUNK_BYTES // pack.images[0].size + 1)
            for start in range(0, len(pack.labels), count):
                images = np.ascontiguousarray(pack.images[start : start + count])
                digest.update(images.data)
                yield _to_rgb_squares(images, size, resize)
            labels += pack.labels.tolist()
            parts += [pack.part] * len(pack.labels)
        return {"labels": labels, "parts": parts, "class_names": class_names, "digest": digest.hexdigest()}

    (entry,) = cached_arrays(options.cache_dir, key, 1, lambda: [decoding()])
    if entry.problem:
        raise UserError(entry.problem)
    return packed_corpus(f"{key.kind}, at {size}x{size}", entry.array, **entry.facts)


def _read_idx(pairs: Sequence[tuple[Path, Path]]) -> tuple[list[Pack], list[str]]:
    """The classes are the label values that occur."""
    packs = []
    for image_file, label_file in pairs:
        images = packed.read_idx(image_file, 3)
        labels = packed.read_idx(label_file, 1)
        if len(images) != len(labels):
            raise UserError(f"{image_file} has {len(images):,} images, but {label_file} has {len(labels):,} labels.")
        packs.append(Pack(packed.idx_part(image_file), images[..., None], labels))
    values = np.unique(np.concatenate([pack.labels for pack in packs]))
    return [replace(pack, labels=values.searchsorted(pack.labels)) for pack in packs], [str(value) for value in values]


def _read_folders(root: Path, files: list[Path], size: int, resize: Resize, options: ReadOptions) -> Images:
    paths = with_suffix(files, IMAGE_SUFFIXES)
    if not paths or root.is_file():
        raise UserError(f"{root} holds no folders of images, CIFAR files or IDX files. Expected <class>/<image>.")
    note_unused(files, paths, "images")
    places = parts_and_classes(root, paths)
    entries = cached_images(CacheKey("photos", root, paths, size), lambda path: read_photo(path, size, resize), options)
    items = []
    parts = []
    digests = []
    problems = []
    for path, (part, class_name), entry in zip(paths, places, entries, strict=True):
        if entry.problem or class_name is None:
            problems.append(entry.problem or f"{path}: it is in no class's folder.")
        else:
            items.append(LabelledImage(entry.array, class_name, str(path)))
            parts.append(part)
            digests.append(entry.facts["digest"])
    report_problems(problems, len(items), "images", root, options)
    classes = [image.class_name for image in items]
    _check_parts_agree(root, parts, classes)
    facts = {"class_names": sorted(set(classes), key=lambda name: (natural_key(name), name))}
    layout = f"{'parts with ' if any(parts) else ''}a folder for each class, scaled to {size}x{size}"
    return Corpus(layout, fingerprint(parts, digests, classes), items, parts, digests, classes, facts)


def _check_parts_agree(root: Path, parts: Sequence[str | None], classes: Sequence[str]) -> None:
    for part in sorted(filter(None, set(parts))):
        present = {name for name, its_part in zip(classes, parts, strict=True) if its_part == part}
        if missing := set(classes) - present:
            raise UserError(
                f"The parts of {root} differ in their classes: {part} lacks {listing(sorted(missing))}. "
                "Give each part the same class folders."
            )


def _as_rgb(image: tf.Tensor) -> tf.Tensor:
    image = tf.image.convert_image_dtype(image, tf.uint8)
    return tf.cond(tf.shape(image)[-1] < 3, lambda: tf.tile(image[..., :1], [1, 1, 3]), lambda: image[..., :3])


def _to_rgb_squares(images: np.ndarray, size: int, resize: Resize) -> np.ndarray:
    if images.shape[1:3] != (size, size):
        images = resize(images, size)
    return np.broadcast_to(images, (len(images), size, size, 3))

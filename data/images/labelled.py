"""Reads images with classes, from folders, CIFAR's files, IDX files or TFDS, scaled to one size."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ...core.errors import UserError, listing
from ...core.log import log
from ...models.layers.scaling import to_square
from ..cache import Decoding, cached_arrays, file_signatures
from ..files import ReadOptions, natural_key, note_unused, part_named, parts_and_classes, settle, walk, with_suffix
from ..public_sets import prepared_builder
from ..splits import Corpus, fingerprint
from . import packed
from .decoding import IMAGE_SUFFIXES, cached_images, read_image
from .packed import Pack

JPEG_OVERSAMPLING = 8  # a JPEG is decoded to at least this many times the size wanted, which scales to the same pixels


class LabelledImage(NamedTuple):
    pixels: np.ndarray  # (size, size, 3)
    class_name: str


Images = Corpus[LabelledImage]


def read_labelled_images(root: Path, size: int, options: ReadOptions) -> Images:
    files = walk(root)
    if cifar := packed.cifar_files(files):
        return _packed("CIFAR's binary files", file_signatures(cifar), lambda: packed.read_cifar(cifar), size, options)
    if idx := packed.idx_files(files):
        pairs = [(path, packed.idx_labels_of(path, files)) for path in idx]
        return _packed("IDX files", file_signatures(itertools.chain(*pairs)), lambda: _read_idx(pairs), size, options)
    return _read_folders(root, files, size, options)


def read_photo(path: Path, size: int) -> np.ndarray:
    return _scale(read_image(path, "RGB", JPEG_OVERSAMPLING * size)[None], size)[0]


def read_tfds_images(name: str, size: int, options: ReadOptions) -> Images:
    builder = prepared_builder(name)
    features = builder.info.features
    image_key, label_key = builder.info.supervised_keys or ("image", "label")
    try:
        names, _ = features[label_key].names, features[image_key].shape[2]
    except (AttributeError, IndexError, KeyError, TypeError):
        raise UserError(f"TFDS's {name} is no set of images with one label each. Choose another --dataset.") from None

    def packs() -> Iterator[Pack]:
        for split in sorted(builder.info.splits):
            if (part := part_named(split)) is None:
                log.info(f"Not read: the split {split!r} of {name}")
                continue
            examples = builder.as_dataset(split, shuffle_files=False).filter(lambda example: example[label_key] >= 0)
            scaled = examples.map(
                lambda example: (to_square(_as_rgb(example[image_key]), size), example[label_key]), tf.data.AUTOTUNE
            )
            yield from (Pack(part, *batch) for batch in scaled.batch(256).as_numpy_iterator())

    key = [
        builder.info.full_name,
        str(builder.data_dir),
        file_signatures([Path(builder.data_dir, "dataset_info.json")]),
    ]
    return _packed(f"TFDS's {builder.info.full_name}", key, lambda: (packs(), names), size, options)


def from_packs(layout: str, pixels: np.ndarray, facts: dict[str, Any]) -> Images:
    """`facts` has each image's "labels" and "parts", the class "names", and a "digest" of the images."""
    labels, names = facts["labels"], facts["names"]
    items = [LabelledImage(image, names[label]) for image, label in zip(pixels, labels, strict=True)]
    identity = fingerprint(facts["digest"], labels, names, facts["parts"])
    return Corpus(layout, identity, items, facts["parts"], range(len(items)), labels, {"class_names": names})


def _packed(
    layout: str, key: Any, read: Callable[[], tuple[Iterable[Pack], list[str]]], size: int, options: ReadOptions
) -> Images:
    def decoding() -> Decoding:
        packs, names = read()
        digest, labels, parts = hashlib.sha256(), [], []
        for pack in packs:
            for start in range(0, len(pack.labels), 256):
                images = np.ascontiguousarray(pack.images[start : start + 256])
                digest.update(images.data)
                yield _scale(images, size)
            labels += pack.labels.tolist()
            parts += [pack.part] * len(pack.labels)
        return {"labels": labels, "parts": parts, "names": names, "digest": digest.hexdigest()}

    (entry,) = cached_arrays(options.cache_dir, [key, size], 1, lambda: [decoding()])
    if entry.problem:
        raise UserError(entry.problem)
    return from_packs(f"{layout}, at {size}x{size}", entry.array, entry.facts)


def _read_idx(pairs: Sequence[tuple[Path, Path]]) -> tuple[list[Pack], list[str]]:
    packs = []
    for image_file, label_file in pairs:
        images, labels = packed.read_idx(image_file, 3), packed.read_idx(label_file, 1)
        if len(images) != len(labels):
            raise UserError(f"{image_file} has {len(images):,} images, but {label_file} has {len(labels):,} labels.")
        packs.append(Pack(packed.idx_part(image_file), images[..., None], labels))
    values = np.unique(np.concatenate([pack.labels for pack in packs]))
    return [Pack(pack.part, pack.images, values.searchsorted(pack.labels)) for pack in packs], [*map(str, values)]


def _read_folders(root: Path, files: list[Path], size: int, options: ReadOptions) -> Images:
    paths = with_suffix(files, IMAGE_SUFFIXES)
    if not paths or root.is_file():
        raise UserError(f"{root} holds no folders of images, CIFAR files or IDX files. Expected <class>/<image>.")
    note_unused(files, paths, "images")
    places = parts_and_classes(root, paths)
    entries = cached_images(paths, lambda path: read_photo(path, size), ["photo", size], options.cache_dir)
    problems, rows = [], []
    for path, (part, name), entry in zip(paths, places, entries, strict=True):
        if entry.problem or name is None:
            problems.append(entry.problem or f"{path}: it is in no class's folder.")
        else:
            rows.append((LabelledImage(entry.array, name), part, entry.facts["digest"], name))
    settle(problems, len(rows), "images", options.skip_bad_files)
    items, parts, digests, classes = map(list, zip(*rows, strict=True))
    names = sorted(set(classes), key=lambda name: (natural_key(name), name))
    for part in sorted(set(parts) - {None}):
        if lacking := set(names) - {name for name, its_part in zip(classes, parts, strict=True) if its_part == part}:
            raise UserError(
                f"The parts of {root} differ in their classes: {part} lacks {listing(sorted(lacking))}. "
                "Give each part the same class folders."
            )
    layout = f"{'parts with ' * any(parts)}a folder for each class, scaled to {size}x{size}"
    return Corpus(layout, fingerprint(parts, digests, classes), items, parts, digests, classes, {"class_names": names})


def _as_rgb(image: tf.Tensor) -> tf.Tensor:
    image = tf.image.convert_image_dtype(image, tf.uint8)
    return tf.cond(tf.shape(image)[-1] < 3, lambda: tf.tile(image[..., :1], [1, 1, 3]), lambda: image[..., :3])


def _scale(images: np.ndarray, size: int) -> np.ndarray:
    if images.shape[1:3] != (size, size):
        images = _to_square(images, float(size)).numpy()
    return np.broadcast_to(images, (len(images), size, size, 3))


_to_square = tf.function(
    to_square, input_signature=[tf.TensorSpec([None] * 4, tf.uint8), tf.TensorSpec([], tf.float32)]
)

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
from ..files import ReadOptions, natural_key, note_unused, part_named, walk, with_suffix
from ..problems import report_problems
from ..public_sets import prepared_builder
from ..side_by_side import usable_cores
from ..splits import Corpus, fingerprint
from ..tables import TABLE_SUFFIXES
from . import packed
from .decoding import IMAGE_SUFFIXES
from .layouts import BY_FOLDER, ClassOptions, label_images
from .packed import Pack
from .squares import SquareFormat, cached_old_squares, cached_squares

CHUNK_IMAGES = 256  # packed images are scaled this many at a time, or fewer if they hold over CHUNK_BYTES
CHUNK_BYTES = 2**22


@dataclass(frozen=True, slots=True)
class LabelledImage:
    pixels: np.ndarray  # (size, size, 3)
    class_name: str
    name: str  # its file, or its place among packed images


Images = Corpus[LabelledImage]


def read_labelled_images(
    root: Path, square_format: SquareFormat, options: ReadOptions, class_options: ClassOptions | None = None
) -> Images:
    """`root` is a folder, a table of classes, or an archive of CIFAR."""
    class_options = class_options or ClassOptions()
    if root.is_file() and root.suffix.lower() in TABLE_SUFFIXES:
        class_options = replace(class_options, labels=root.name)
        return _read_files(root.parent, walk(root.parent), square_format, options, class_options, only_listed=True)
    files = walk(root)
    if cifar_files := packed.cifar_files(files):
        key = CacheKey("CIFAR's binary files", root, cifar_files, square_format.cache_key)
        return _read_packs(key, lambda: packed.read_cifar(cifar_files), square_format, options)
    if idx_files := packed.idx_files(files):
        pairs = [(path, packed.idx_labels_of(path, files)) for path in idx_files]
        key = CacheKey("IDX files", root, list(itertools.chain(*pairs)), square_format.cache_key)
        return _read_packs(key, lambda: _read_idx(pairs), square_format, options)
    return _read_files(root, files, square_format, options, class_options)


def read_tfds_images(name: str, square_format: SquareFormat, options: ReadOptions) -> Images:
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
            examples = examples.map(lambda example: (_as_rgb(example[image_key]), example[label_key]), usable_cores())
            for images, labels in examples.batch(batch_size).as_numpy_iterator():
                yield Pack(part, square_format.squares(images), labels)

    folder = Path(builder.data_dir)
    key = CacheKey(f"TFDS's {builder.info.full_name}", folder, [folder / "dataset_info.json"], square_format.cache_key)
    return _read_packs(key, lambda: (packs(), class_names), square_format, options)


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
    key: CacheKey,
    read: Callable[[], tuple[Iterable[Pack], list[str]]],
    square_format: SquareFormat,
    options: ReadOptions,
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
                yield square_format.squares(images)
            labels += pack.labels.tolist()
            parts += [pack.part] * len(pack.labels)
        return {"labels": labels, "parts": parts, "class_names": class_names, "digest": digest.hexdigest()}

    (entry,) = cached_arrays(options.cache_dir, key, 1, lambda: [decoding()])
    if entry.problem:
        raise UserError(entry.problem)
    size = square_format.size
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


def _read_files(
    root: Path,
    files: list[Path],
    square_format: SquareFormat,
    options: ReadOptions,
    class_options: ClassOptions,
    only_listed: bool = False,
) -> Images:
    paths = with_suffix(files, IMAGE_SUFFIXES)
    if not paths or root.is_file():
        raise UserError(f"{root} holds no folders of images, CIFAR files or IDX files. Expected <class>/<image>.")
    labelling = label_images(root, files, paths, class_options)
    problems = list(labelling.problems)
    if not only_listed:
        note_unused(files, [*paths, *labelling.tables], "images or tables in use")
        problems += [f"{path}: {labelling.lack}" for path, one in labelling.images.items() if one.class_name is None]
    paths = [path for path, one in labelling.images.items() if one.class_name is not None]
    if class_options.old_reader:
        entries = cached_old_squares(root, paths, square_format, options)
        value_range = None
    else:
        entries, value_range = cached_squares(root, paths, square_format, options)
    problems += [entry.problem for entry in entries if entry.problem]
    usable = {path: entry for path, entry in zip(paths, entries, strict=True) if not entry.problem}
    report_problems(problems, len(usable), "images", root, options)

    parts = [labelling.images[path].part for path in usable]
    classes = [str(labelling.images[path].class_name) for path in usable]
    digests = [entry.facts["digest"] for entry in usable.values()]
    items = [LabelledImage(usable[path].array, name, str(path)) for path, name in zip(usable, classes, strict=True)]
    if labelling.layout == BY_FOLDER and not labelling.tables:
        _check_parts_agree(root, parts, classes)
    _warn_of_copies(items, digests)
    class_names = sorted(set(classes), key=lambda name: (natural_key(name), name))
    size = square_format.size
    layout = f"{'parts with ' if any(parts) else ''}{labelling.layout}, scaled to {size}x{size}"
    facts = {"class_names": class_names, "value_range": value_range}
    return Corpus(layout, fingerprint(parts, digests, classes), items, parts, digests, classes, facts)


def _warn_of_copies(images: Sequence[LabelledImage], digests: Sequence[str]) -> None:
    copies: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for image, digest in zip(images, digests, strict=True):
        copies[digest][image.class_name] = image.name
    if torn := [files for files in copies.values() if len(files) > 1]:
        log.warning(
            f"{len(torn):,} of the images have copies in several classes, such as {listing(torn[0].values(), 3)}. This "
            "task gives each image one class, so it gets one of the copies wrong. Keep one of each."
        )


def _check_parts_agree(root: Path, parts: Sequence[str | None], classes: Sequence[str]) -> None:
    for part in sorted(filter(None, set(parts))):
        present = {name for name, its_part in zip(classes, parts, strict=True) if its_part == part}
        if missing := set(classes) - present:
            raise UserError(
                f"The parts of {root} differ in their classes: {part} lacks {listing(sorted(missing))}. "
                "Give each part the same class folders."
            )


def _as_rgb(image: Any) -> Any:
    import tensorflow as tf

    image = tf.image.convert_image_dtype(image, tf.uint8)
    return tf.cond(tf.shape(image)[-1] < 3, lambda: tf.tile(image[..., :1], [1, 1, 3]), lambda: image[..., :3])

"""Reads line images with their texts, scaled to one height, and checks that each can be learnt."""

import collections
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import UserError
from ..cache import CacheKey, Decoding, cached_arrays
from ..copies import Signatures, halves, thumbnails
from ..corpus import Corpus, Decoded, join
from ..examples import Row
from ..files import IMAGE_SUFFIXES, ReadOptions, digest_bytes, with_suffix
from ..images.decoding import cached_images, decode_image, image_files, read_image
from ..labels.listing import DataFolder, Listing, list_examples
from ..labels.names import texts_in_names
from ..labels.options import NO_FLAGS, Kind, LabelOptions
from ..labels.parquet import embedded_images
from ..labels.table_rows import PARQUET_SUFFIXES
from ..labels.text_files import line_id
from ..labels.usable import FOR_PAGES, NoLabels
from ..problems import report_problems

LINES = Kind("image", IMAGE_SUFFIXES, "text", texts_in_names)
MAX_COPY_DISTANCE = 0.2
MIN_PAGE_HEIGHT = 300  # pixels
MAX_ASPECT_RATIO = 500  # a line's width over its height
MAX_CHARACTERS = 2000


@dataclass(frozen=True, slots=True)
class TextLine:
    images: tuple[np.ndarray, ...]  # (height, width); several where a line comes binarised as well as grey
    text: str
    name: str


@dataclass(frozen=True)
class LineFormat:
    """The lines that a model takes.

    Attributes:
        resize: Scales a grey uint8 line to the given height.
        frames_in: The number of CTC frames in a scaled line of the given width.
    """

    height: int
    resize: Callable[[np.ndarray, int], np.ndarray]
    frames_in: Callable[[int], int]


def read_text_lines(
    path: Path, line_format: LineFormat, options: ReadOptions, label_options: LabelOptions = NO_FLAGS
) -> Corpus[TextLine]:
    """`path` is a folder, or a table. The images of one line, such as X.bin.png and X.nrm.png, are one example."""
    folder = DataFolder.open(path, LINES, label_options)
    images = image_files(folder.files)
    if not images and folder.table is None and not with_suffix(folder.files, PARQUET_SUFFIXES):
        raise UserError(f"{path} holds no images. Point --data_dir at the folder of line images and their texts.")
    try:
        listing = list_examples(folder, images, LINES)
    except NoLabels:
        if images and _looks_like_page(images[0]):
            raise UserError(
                f"{path} has no texts, and {images[0].name} is too high to be one line. {FOR_PAGES}"
            ) from None
        raise
    versions = _merge_versions(listing, images if folder.table else [])
    decoded = {
        **_read_files(listing.root, versions, line_format, options),
        **_read_embedded(listing, line_format, options),
    }

    def text_line(row: Row, pictures: tuple[np.ndarray, ...] | str) -> TextLine:
        if isinstance(pictures, str):  # what is wrong with an image inside a Parquet file
            raise UserError(pictures)
        _check_text(row, min(line_format.frames_in(picture.shape[1]) for picture in pictures))
        return TextLine(pictures, row.label, f"{row.file}, {row.item}" if row.item else str(row.file))

    def signatures() -> Signatures:
        """A copy has the same text, so only lines whose text repeats are compared."""
        counts = collections.Counter(line.text for line in items)
        pictures = (
            thumbnails(line.images[0][None], 8, 32) if counts[line.text] > 1 else np.zeros((1, 8, 32)) for line in items
        )
        return Signatures.of_pictures(map(halves, pictures), MAX_COPY_DISTANCE)

    rows, items = join(listing, decoded, text_line)
    report_problems(listing.problems, len(items), "lines", listing.root, options)
    return Corpus(f"{listing.origin}, at height {line_format.height}", rows, items, listing.root, False, signatures)


def read_line(path: Path, line_format: LineFormat) -> np.ndarray:
    return scale_line(read_image(path, "L"), path, line_format)


def scale_line(image: np.ndarray, place: Path | str, line_format: LineFormat) -> np.ndarray:
    height, width = image.shape
    if width > MAX_ASPECT_RATIO * height:
        raise UserError(
            f"{place}: it is over {MAX_ASPECT_RATIO} times as wide as it is high, which is the limit. Split it."
        )
    return line_format.resize(image, line_format.height)


def _looks_like_page(path: Path) -> bool:
    try:
        height, width = read_image(path, "L").shape
    except (UserError, OSError):
        return False
    return height >= MIN_PAGE_HEIGHT and width < 2 * height


def _merge_versions(listing: Listing, unlisted: Sequence[Path]) -> dict[Path, list[Path]]:
    """Leaves the listing one row for each line, and returns that row's file with all the images of its line."""
    lines: dict[object, list[Row]] = collections.defaultdict(list)
    for row in sorted(listing.rows, key=lambda row: row.file):
        lines[row if row.item else (line_id(row.file), row.label, row.split)].append(row)
    listing.rows, listed = [rows[0] for rows in lines.values()], set(listing.files)
    others = collections.defaultdict(list)  # `examples.csv` names only a line's first image
    for path in unlisted:
        if path not in listed:
            others[line_id(path)].append(path)
    return {
        rows[0].file: sorted([*(row.file for row in rows), *others[line_id(rows[0].file)]])
        for rows in lines.values()
        if not rows[0].item
    }


def _read_files(root: Path, versions: dict[Path, list[Path]], line_format: LineFormat, options: ReadOptions) -> Decoded:
    paths = sorted({path for images in versions.values() for path in images})
    key = CacheKey("lines", root, paths, line_format.height)
    cached = cached_images(key, lambda path: read_line(path, line_format), options) if paths else []
    entries = dict(zip(paths, cached, strict=True))
    decoded: dict[Path, Any] = {}
    for file, images in versions.items():
        own = [entries[path] for path in images]
        digest = " ".join(entry.facts.get("digest", "") for entry in own)
        problem = next(filter(None, (entry.problem for entry in own)), None)
        decoded[file] = problem or [(Row(file, digest=digest), tuple(entry.array for entry in own))]
    return decoded


def _read_embedded(listing: Listing, line_format: LineFormat, options: ReadOptions) -> Decoded:
    """The images that lie inside Parquet files, a column at a time."""

    def decodings(file: Path, column: str, items: Sequence[str]) -> Iterator[Decoding]:
        images = embedded_images(file, column)
        for item in items:
            yield decoding(next((content for name, content in images if name == item), b""), f"{file}, {item}")

    def decoding(content: bytes, place: str) -> Decoding:
        yield scale_line(decode_image(io.BytesIO(content), place, "L"), place, line_format)
        return {"digest": digest_bytes(content)}

    columns = collections.defaultdict(set)
    for row in filter(lambda row: row.item, listing.rows):
        columns[row.file, row.item.rpartition(" ")[0]].add(row.item)
    decoded: dict[Path, list[Any]] = collections.defaultdict(list)
    for (file, column), names in columns.items():
        items = sorted(names, key=lambda item: (len(item), item))
        key = CacheKey("embedded lines", file, [file], [line_format.height, items])
        entries = cached_arrays(options.cache_dir, key, len(items), functools.partial(decodings, file, column, items))
        for item, entry in zip(items, entries, strict=True):
            decoded[file].append(
                (Row(file, item=item, digest=entry.facts.get("digest", "")), entry.problem or (entry.array,))
            )
    return decoded


def frames_needed(text: str) -> int:
    """CTC needs a frame for each character, and a blank between two equal ones."""
    return len(text) + sum(left == right for left, right in itertools.pairwise(text))


def _check_text(row: Row, frames: int) -> None:
    text = row.label
    place = row.place or row.file
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{place}: the text is over the limit of {MAX_CHARACTERS:,} characters.")
    if len(text.splitlines()) > 1:
        raise UserError(f"{place}: the text has several lines, and an image must show one. {FOR_PAGES}")
    if re.search("[\0\ud800-\udfff]", text):
        raise UserError(f"{place}: the text holds something that is no character.")
    if (needed := frames_needed(text)) > frames:
        advice = "Check it, crop the image closer, or raise --line_height."
        if needed > 4 * frames:  # raising the height of a page would make its text fit, and train on it as one line
            advice = f"It must show one line. {FOR_PAGES}"
        raise UserError(
            f'{place}: the text needs {needed} frames, repeats counted, and "{row.item or row.file.name}" is wide '
            f"enough for {frames}. {advice}"
        )

"""Reads line images with their texts, scaled to one height, and checks that each can be learnt."""

import collections
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import UserError
from ...core.log import log
from ..cache import CacheKey, Decoding, Entry, cached_arrays
from ..files import ReadOptions, digest_bytes
from ..images.decoding import cached_images, decode_image, read_image
from ..parquet import ParquetTable
from ..problems import report_problems
from ..splits import SPLITS, Corpus, fingerprint
from .labels import LabelOptions
from .layouts import FOR_PAGES, Pair, normalize_text, pair_lines
from .text_files import line_id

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
    root: Path,
    labels: str | None,
    line_format: LineFormat,
    options: ReadOptions,
    label_options: LabelOptions | None = None,
) -> Corpus[TextLine]:
    pairing = pair_lines(root, labels, label_options)
    pairs = _without_repeats(pairing.pairs)
    kind = f"lines labelled by {labels}"
    entries = _read_files(kind, root, [pair for pair in pairs if not pair.embedded], line_format, options)
    entries |= _read_embedded(f"embedded {kind}", root, [pair for pair in pairs if pair.embedded], line_format, options)

    problems = list(pairing.problems)
    lines = collections.defaultdict(list)  # the pairs of each line, one for each image of it
    for pair in pairs:
        entry = entries[pair.source]
        if problem := entry.problem or _text_problem(pair, line_format.frames_in(entry.array.shape[1])):
            problems.append(problem)
        else:
            line = pair.source if pair.embedded else line_id(pair.image)
            lines[line, normalize_text(pair.text), pair.part].append(pair)
    report_problems(problems, len(lines), "lines", root, options)

    items = []
    digests = []
    firsts = [versions[0] for versions in lines.values()]
    for first, versions in zip(firsts, lines.values(), strict=True):
        images = tuple(entries[pair.source].array for pair in versions)
        items.append(TextLine(images, normalize_text(first.text), first.place if first.embedded else str(first.image)))
        digests.append([entries[pair.source].facts["digest"] for pair in versions])
    parts = [first.part for first in firsts]
    groups = _groups(firsts)
    layout = f"{' and '.join(pairing.layouts)}, at height {line_format.height}"
    identity = fingerprint(digests, parts, [line.text for line in items], *([groups] if any(groups) else []))
    keys = [group or min(of_line) for group, of_line in zip(groups, digests, strict=True)]
    return Corpus(layout, identity, items, parts, keys)


def read_line(path: Path, line_format: LineFormat) -> np.ndarray:
    return scale_line(read_image(path, "L"), path, line_format)


def scale_line(image: np.ndarray, place: Path | str, line_format: LineFormat) -> np.ndarray:
    height, width = image.shape
    if width > MAX_ASPECT_RATIO * height:
        raise UserError(
            f"{place}: it is over {MAX_ASPECT_RATIO} times as wide as it is high, which is the limit. Split it."
        )
    return line_format.resize(image, line_format.height)


def _read_files(
    kind: str, root: Path, pairs: Sequence[Pair], line_format: LineFormat, options: ReadOptions
) -> dict[tuple[Path, int], Entry]:
    sources = sorted({pair.source for pair in pairs})
    key = CacheKey(kind, root, [path for path, _ in sources], line_format.height)
    entries = cached_images(key, lambda path: read_line(path, line_format), options) if sources else []
    return dict(zip(sources, entries, strict=True))


def _read_embedded(
    kind: str, root: Path, pairs: Sequence[Pair], line_format: LineFormat, options: ReadOptions
) -> dict[tuple[Path, int], Entry]:
    """`pairs` are all the rows of their Parquet files that hold an image, in order."""
    columns = {pair.image: pair.embedded.column for pair in pairs if pair.embedded}

    def decoding(content: bytes, place: str) -> Decoding:
        yield scale_line(decode_image(io.BytesIO(content), place, "L"), place, line_format)
        return {"digest": digest_bytes(content)}

    def decode() -> Iterator[Decoding]:
        images = (image for path, column in columns.items() for image in ParquetTable(path).images(column))
        yield from map(
            decoding, (image for image in images if isinstance(image, bytes)), (pair.place for pair in pairs)
        )

    key = CacheKey(kind, root, list(columns), [line_format.height, list(columns.values())])
    entries = cached_arrays(options.cache_dir, key, len(pairs), decode) if pairs else []
    return dict(zip((pair.source for pair in pairs), entries, strict=True))


def _groups(pairs: Sequence[Pair]) -> list[str | None]:
    """What keeps each line in one split with others. The data's own parts may still divide a group."""
    in_training = {pair.group for pair in pairs if pair.group and pair.part in (None, "train")}
    if 0 < len(in_training) < len(SPLITS):
        log.warning(
            f"Too few forms to hold one out ({len(in_training)}), so their lines are split one by one. "
            "The scores will be better than on another hand."
        )
        return [None] * len(pairs)
    return [pair.group and f"{pair.group} {pair.part or 'train'}" for pair in pairs]


def frames_needed(text: str) -> int:
    """CTC needs a frame for each character, and a blank between two equal ones."""
    return len(text) + sum(left == right for left, right in itertools.pairwise(text))


def _without_repeats(pairs: Sequence[Pair]) -> list[Pair]:
    """Each image once in each of its parts, sorted. A listing that gives it a part overrules one that does not."""
    in_a_part = {pair.source for pair in pairs if pair.part}
    first: dict[tuple[tuple[Path, int], str], Pair] = {}
    for pair in pairs:
        if pair.part or pair.source not in in_a_part:
            first.setdefault((pair.source, pair.part or ""), pair)
    return [first[key] for key in sorted(first)]


def _text_problem(pair: Pair, frames: int) -> str | None:
    text = normalize_text(pair.text)
    image = "its image" if pair.embedded else f'"{pair.image.name}"'
    if not text:
        return f"{pair.place}: the text of {image} is empty."
    if len(text) > MAX_CHARACTERS:
        return f"{pair.place}: the text is over the limit of {MAX_CHARACTERS:,} characters."
    if len(text.splitlines()) > 1:
        return f"{pair.place}: the text has several lines, and an image must show one. {FOR_PAGES}"
    if re.search("[\0\ud800-\udfff]", text):
        return f"{pair.place}: the text is not UTF-8, or holds something that is no character."
    if frames_needed(text) > frames:
        # Raising the height of a page would make its text fit, and train on it as one line.
        may_be_page = frames_needed(text) > 4 * frames
        advice = (
            f"It must show one line. {FOR_PAGES}"
            if may_be_page
            else "Check it, crop the image closer, or raise --line_height."
        )
        return (
            f"{pair.place}: the text needs {frames_needed(text)} frames, repeats counted, and {image} is wide enough "
            f"for {frames}. {advice}"
        )
    return None

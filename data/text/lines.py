"""Reads line images with their texts, scaled to one height, and checks that each can be learnt."""

import collections
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import UserError
from ..cache import CacheKey
from ..files import ReadOptions
from ..images.decoding import cached_images, read_image
from ..problems import report_problems
from ..splits import Corpus, fingerprint
from .layouts import Pair, line_name, normalize_text, pair_lines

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


def read_text_lines(root: Path, labels: str | None, line_format: LineFormat, options: ReadOptions) -> Corpus[TextLine]:
    pairing = pair_lines(root, labels)
    pairs = _without_repeats(pairing.pairs)
    paths = sorted({pair.image for pair in pairs})
    key = CacheKey(f"lines labelled by {labels}", root, paths, line_format.height)
    entries = dict(zip(paths, cached_images(key, lambda path: read_line(path, line_format), options), strict=True))

    problems = list(pairing.problems)
    lines = collections.defaultdict(list)  # the pairs of each line, one for each image of it
    for pair in pairs:
        entry = entries[pair.image]
        if problem := entry.problem or _text_problem(pair, line_format.frames_in(entry.array.shape[1])):
            problems.append(problem)
        else:
            lines[pair.image.parent, line_name(pair.image), normalize_text(pair.text), pair.part].append(pair)
    report_problems(problems, len(lines), "lines", root, options)

    items = []
    parts = []
    digests = []
    for versions in lines.values():
        first = versions[0]
        images = tuple(entries[pair.image].array for pair in versions)
        items.append(TextLine(images, normalize_text(first.text), str(first.image)))
        parts.append(first.part)
        digests.append([entries[pair.image].facts["digest"] for pair in versions])
    layout = f"{' and '.join(pairing.layouts)}, at height {line_format.height}"
    identity = fingerprint(digests, parts, [line.text for line in items])
    return Corpus(layout, identity, items, parts, keys=[min(of_line) for of_line in digests])


def read_line(path: Path, line_format: LineFormat) -> np.ndarray:
    image = read_image(path, "L")
    height, width = image.shape
    if width > MAX_ASPECT_RATIO * height:
        raise UserError(
            f"{path}: it is over {MAX_ASPECT_RATIO} times as wide as it is high, which is the limit. Split it."
        )
    return line_format.resize(image, line_format.height)


def frames_needed(text: str) -> int:
    """CTC needs a frame for each character, and a blank between two equal ones."""
    return len(text) + sum(left == right for left, right in itertools.pairwise(text))


def _without_repeats(pairs: Sequence[Pair]) -> list[Pair]:
    """Each image once in each of its parts, sorted. A listing that gives it a part overrules one that does not."""
    in_a_part = {pair.image for pair in pairs if pair.part}
    first: dict[tuple[Path, str], Pair] = {}
    for pair in pairs:
        if pair.part or pair.image not in in_a_part:
            first.setdefault((pair.image, pair.part or ""), pair)
    return [first[key] for key in sorted(first)]


def _text_problem(pair: Pair, frames: int) -> str | None:
    text = normalize_text(pair.text)
    if not text:
        return f'{pair.place}: the text of "{pair.image.name}" is empty.'
    if len(text) > MAX_CHARACTERS:
        return f"{pair.place}: the text is over the limit of {MAX_CHARACTERS:,} characters."
    if len(text.splitlines()) > 1:
        return f"{pair.place}: the text has several lines, and an image must show one."
    if re.search("[\0\ud800-\udfff]", text):
        return f"{pair.place}: the text is not UTF-8, or holds something that is no character."
    if frames_needed(text) > frames:
        return (
            f'{pair.place}: the text needs {frames_needed(text)} frames, repeats counted, and "{pair.image.name}" is '
            f"wide enough for {frames}. Check it, crop the image closer, or raise --line_height."
        )
    return None

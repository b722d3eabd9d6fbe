"""Reads line images with their texts, scaled to one height, and checks that each can be learnt."""

import collections
import functools
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ...core.errors import UserError
from ...models.layers.scaling import to_line
from ..files import ReadOptions, settle
from ..images.decoding import cached_images, read_image
from ..splits import Corpus, fingerprint
from .layouts import Pair, clean, line_name, pair_lines

MAX_ASPECT = 500  # a line's width over its height
MAX_CHARACTERS = 2000


class TextLine(NamedTuple):
    images: tuple[np.ndarray, ...]  # (height, width); several where a line comes binarised as well as grey
    text: str
    name: str


def read_text_lines(
    root: Path, labels: str | None, height: int, frames_in: Callable[[int], int], options: ReadOptions
) -> Corpus[TextLine]:
    """`frames_in` says how many CTC frames a line of some width has."""
    pairing = pair_lines(root, labels)
    in_a_part = {pair.image for pair in pairing.pairs if pair.part}
    pairs = {
        (pair.image, pair.part): pair for pair in reversed(pairing.pairs) if pair.part or pair.image not in in_a_part
    }
    paths = sorted({image for image, _ in pairs})
    scaled = cached_images(paths, lambda path: read_line(path, height), ["line", height], options.cache_dir)
    entries, problems = dict(zip(paths, scaled, strict=True)), pairing.problems
    lines = collections.defaultdict(list)
    for pair in sorted(pairs.values(), key=lambda pair: (pair.image, pair.part or "")):
        entry = entries[pair.image]
        if problem := entry.problem or _check_text(pair, frames_in(entry.array.shape[1])):
            problems.append(problem)
        else:
            lines[pair.image.parent, line_name(pair.image), clean(pair.text), pair.part].append(pair.image)
    settle(problems, len(lines), "lines", options.skip_bad_files)
    items = [
        TextLine(tuple(entries[path].array for path in group), text, str(group[0]))
        for (_, _, text, _), group in lines.items()
    ]
    parts = [part for *_, part in lines]
    digests = [[entries[path].facts["digest"] for path in group] for group in lines.values()]
    identity = fingerprint(digests, parts, [line.text for line in items])
    return Corpus(f"{' and '.join(pairing.layouts)}, at height {height}", identity, items, parts, [*map(min, digests)])


def read_line(path: Path, height: int) -> np.ndarray:
    image = read_image(path, "L")
    if image.shape[1] > MAX_ASPECT * image.shape[0]:
        raise UserError(f"{path}: it is over {MAX_ASPECT} times as wide as it is high, which is the limit. Split it.")
    return scale_line(image, height)


def scale_line(image: np.ndarray, height: int) -> np.ndarray:
    return _scaler(height)(image).numpy()


def frames_needed(text: str) -> int:
    """CTC needs a blank between two like characters."""
    return len(text) + sum(left == right for left, right in itertools.pairwise(text))


def _check_text(pair: Pair, frames: int) -> str | None:
    text = clean(pair.text)
    if not text:
        return f"{pair.place}: the text of {pair.image.name} is empty."
    if len(text) > MAX_CHARACTERS:
        return f"{pair.place}: the text is over the limit of {MAX_CHARACTERS:,} characters."
    if len(text.splitlines()) > 1:
        return f"{pair.place}: the text has several lines, and an image must show one."
    if re.search("[\0\ud800-\udfff]", text):
        return f"{pair.place}: the text holds something that is no character."
    if frames_needed(text) > frames:
        return (
            f"{pair.place}: the text needs {frames_needed(text)} frames, repeats counted, and {pair.image.name} is "
            f"wide enough for {frames}. Check it, crop the image closer, or raise --line_height."
        )
    return None


@functools.cache
def _scaler(height: int) -> Callable[[np.ndarray], tf.Tensor]:
    return tf.function(
        lambda image: to_line(image, height), input_signature=[tf.TensorSpec([None, None], tf.uint8)], autograph=False
    )

"""Reads texts from the images' names: `2b827.png`, TRDG's `two words_7.jpg`, MJSynth's `182_slinking_71711.jpg`."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.errors import UserError
from ..images.decoding import IMAGE_SUFFIXES
from .artefacts import is_counter
from .labels import Certainty, Label, LabelOptions, Reading, reading_of
from .notations import MIN_EVIDENCE, MJSYNTH_NAME

SERIAL_LAST = re.compile(r"(?P<text>.+)_(?P<number>\d+)")
SERIAL_FIRST = re.compile(r"(?P<number>\d+)_(?P<text>.+)")
WHOLE_NAME = "If the numbers belong to the texts, pass --name_pattern='(.+)'."
BEFORE = "before their serial numbers"
AFTER = "after their serial numbers"


@dataclass(frozen=True)
class _Numbered:
    """Names that all have a number in one place."""

    labels: list[Label]  # without the numbers
    is_unique: bool
    counts: bool


def line_name(path: Path) -> str:
    """What X.png, X.bin.png, X.nrm.png, X.gt.txt and X.png.txt have in common."""
    stem = Path(path.stem).stem if Path(path.stem).suffix.lower() in IMAGE_SUFFIXES else path.stem
    return unicodedata.normalize("NFC", re.sub(r"(?i)\.(bin|nrm|dew|raw|gt)$", "", stem))


def read_name_labels(images: Sequence[Path], options: LabelOptions) -> Reading:
    """A label for each image, in their order. Its text is empty where the name does not fit `--name_pattern`."""
    if options.name_pattern is not None:
        reading = _by_pattern(images, options.name_pattern)
    else:
        names = [re.sub(r" \(\d+\)$", "", line_name(path)) for path in images]  # a browser's mark on a second download
        reading = _without_serials(images, names, options.plain) or Reading(_labels(images, names))
    return reading if options.plain else _with_spaces(reading)


def names_look_like_texts(images: Sequence[Path], reading: Reading) -> bool:
    """Whole names are judged too, since `1_front` and `1_back` look like words once their numbers are gone."""
    as_they_stand = read_name_labels(images, LabelOptions(label_format="plain"))
    return all(_look_like_texts([label.text for label in one.labels]) for one in (as_they_stand, reading))


def _look_like_texts(names: Sequence[str]) -> bool:
    """False for counters, which differ only in their digits or share a prefix, and for hashes."""
    patterns = {re.sub(r"\d+", "0", name) for name in names}
    hashes = sum(bool(re.search(r"[0-9a-f-]{16}", name, re.IGNORECASE)) for name in names)
    varied = len(patterns) > min(len(set(names)) / 2, 300)
    prefixed = len({name[:3] for name in names}) == 1 and len(names[0]) >= 3
    return varied and not prefixed and 2 * hashes < len(names)


def _labels(images: Sequence[Path], texts: Sequence[str]) -> list[Label]:
    return [Label(str(path), path.name, text) for path, text in zip(images, texts, strict=True)]


def _by_pattern(images: Sequence[Path], name_pattern: str) -> Reading:
    pattern = re.compile(name_pattern)
    group: str | int = "text" if "text" in pattern.groupindex else 1
    names = [(line_name(path), unicodedata.normalize("NFC", path.name)) for path in images]
    matches = [pattern.fullmatch(stem) or pattern.fullmatch(name) for stem, name in names]
    if not any(matches):
        raise UserError(
            f"--name_pattern={name_pattern} fits no image's name, such as {images[0].name}. It must match all of it."
        )
    return Reading(_labels(images, [(match and match[group]) or "" for match in matches]), "by their pattern")


def _without_serials(images: Sequence[Path], names: Sequence[str], plain: bool) -> Reading | None:
    """Numbers are serial if they count up and none comes twice in a folder; one of the two makes it likely."""
    last, first = (_numbered(images, names, form) for form in (SERIAL_LAST, SERIAL_FIRST))
    if plain:
        return Reading(last.labels, BEFORE) if last and last.is_unique else None
    if last and (middle := _numbered(images, names, MJSYNTH_NAME)):
        return _likely(middle.labels, "between two numbers")
    for found, layout in ((last, BEFORE), (first, AFTER)):
        if found and found.is_unique and found.counts:
            return Reading(found.labels, layout)
    if last and (last.is_unique or last.counts):
        return _likely(last.labels, BEFORE)
    if first and first.counts:
        return _likely(first.labels, AFTER)
    if found := last or first:
        pattern = r"(.+)_\d+" if last else r"\d+_(.+)"
        doubt = (
            f"each has a number, as in {images[0].name!r}. To drop it, pass --name_pattern='{pattern}'. {WHOLE_NAME}"
        )
        return Reading(found.labels, "", Certainty.UNSURE, doubt)
    return None


def _numbered(images: Sequence[Path], names: Sequence[str], form: re.Pattern[str]) -> _Numbered | None:
    matches = [match for name in names if (match := form.fullmatch(name))]
    if len(matches) < len(names):
        return None
    numbers = [match["number"] for match in matches]
    in_folders = {(path.parent, number) for path, number in zip(images, numbers, strict=True)}
    labels = _labels(images, [match["text"] for match in matches])
    return _Numbered(labels, is_unique=len(in_folders) == len(images), counts=is_counter(numbers))


def _likely(labels: list[Label], layout: str) -> Reading:
    return reading_of(
        labels, layout, f"numbers are dropped, so {labels[0].image!r} gives {labels[0].text!r}. {WHOLE_NAME}"
    )


def _with_spaces(reading: Reading) -> Reading:
    """An underscore stands for a space if no name has a space, and many have an underscore between words."""
    texts = [label.text for label in reading.labels]
    joined = [text for text in texts if re.search(r"[^_]_[^_]", text)]
    if len(joined) < max(len(texts) / 5, min(MIN_EVIDENCE, len(texts))) or any(" " in text for text in texts):
        return reading
    labels = [replace(label, text=label.text.replace("_", " ")) for label in reading.labels]
    note = f"each underscore is taken for a space, as in {joined[0]!r}. To keep them, pass --label_format=plain."
    doubt = " Also, ".join(filter(None, (reading.doubt, note)))
    return Reading(labels, reading.layout, min(reading.certainty, Certainty.LIKELY), doubt)

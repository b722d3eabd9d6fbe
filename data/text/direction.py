"""Right-to-left text: the order in which it stands in an image, and the order that a data set's texts are in.

Logical order is the order of typing and reading. Visual order is from left to right, which is what CTC learns.
"""

import collections
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from bidi import get_display
from bidi.mirror import MIRRORED
from PIL import Image

from ..splits import evenly_spaced
from .lines import TextLine

DIRECTION_MARKS = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
MIRRORABLE = f"[{re.escape(''.join(MIRRORED))}]"
PROBE = "\U000e01ef"  # a combining mark that no text uses
# Hebrew's final forms, and Arabic's teh marbuta, which only ends words.
FINAL_LETTERS = "[\u05da\u05dd\u05df\u05e3\u05e5\u0629]"
MIN_EXAMINED_LINES = 10
MAX_EXAMINED_LINES = 1000
MIN_Z_SCORE = 3.0
END_SIZE = 12  # pixels a side, of the picture of a line's end


@dataclass(frozen=True)
class TextOrder:
    name: str  # "logical" or "visual"
    evidence: str  # what showed it


def has_right_to_left(text: str) -> bool:
    return any(_letter_direction(character) == "rtl" for character in set(DIRECTION_MARKS.sub("", text)))


def prevailing_direction(texts: Iterable[str]) -> str | None:
    """That of most letters, "ltr" or "rtl". None if no letter is written from right to left."""
    letters = collections.Counter[str | None]()
    for character, count in collections.Counter(DIRECTION_MARKS.sub("", "".join(texts))).items():
        letters[_letter_direction(character)] += count
    if not letters["rtl"]:
        return None
    return "rtl" if letters["rtl"] >= letters["ltr"] else "ltr"


def without_direction_marks(text: str) -> str:
    """They steer the order, but no image shows them."""
    return unicodedata.normalize("NFC", DIRECTION_MARKS.sub("", text)).strip()


def line_direction(text: str, prevailing: str) -> str:
    """That of a line's first and last letter, or the prevailing one where they differ. It is the same in any order."""
    letters = [direction for direction in map(_letter_direction, text) if direction]
    return letters[0] if letters and letters[0] == letters[-1] else prevailing


def to_visual(text: str, direction: str | None) -> str:
    """A line's characters from left to right, by Unicode's bidirectional algorithm, with brackets as they look.

    Args:
        direction: The one that prevails in the data. None says that the text is in visual order already.
    """
    if direction is None:
        return text
    # The library does not mirror. A mark put after a bracket comes out before it exactly where it is to be mirrored.
    probed = re.sub(MIRRORABLE, rf"\g<0>{PROBE}", text)
    visual = str(get_display(probed, base_dir="R" if line_direction(text, direction) == "rtl" else "L"))
    visual = re.sub(f"{PROBE}({MIRRORABLE})|({MIRRORABLE}){PROBE}", lambda m: m[2] or MIRRORED[m[1]], visual)
    return DIRECTION_MARKS.sub("", visual).strip()


def detect_order(lines: Sequence[TextLine], direction: str) -> TextOrder | None:
    """Which order the lines' texts are in, if anything shows it."""
    lines = evenly_spaced([line for line in lines if has_right_to_left(line.text)], MAX_EXAMINED_LINES)
    texts = [line.text for line in lines]
    images = [line.images[0] for line in lines]
    for z_score, evidence in (
        (_evidence_of_images(images, texts, direction), "the letters at the ends of the images"),
        (_evidence_of_spelling(texts), "the final letters of words"),
    ):
        if abs(z_score) >= MIN_Z_SCORE:
            return TextOrder("logical" if z_score > 0 else "visual", evidence)
    return None


def _letter_direction(character: str) -> str | None:
    return {"L": "ltr", "R": "rtl", "AL": "rtl"}.get(unicodedata.bidirectional(character))


def _evidence_of_spelling(texts: Sequence[str]) -> float:
    """A z-score that is positive if final letters end words, and negative if they begin them."""
    text = unicodedata.normalize("NFKC", "\n".join(texts))
    text = "".join(character for character in text if not unicodedata.combining(character))
    at_end = len(re.findall(rf"\B{FINAL_LETTERS}\b", text))
    at_start = len(re.findall(rf"\b{FINAL_LETTERS}\B", text))
    return (at_end - at_start) / math.sqrt(max(at_end + at_start, 1))


def _evidence_of_images(images: Sequence[np.ndarray], texts: Sequence[str], direction: str) -> float:
    """A z-score that is positive if the texts, once reordered, tell better what the ends of their images look like."""
    if len(texts) < MIN_EXAMINED_LINES:
        return 0.0
    ends = np.array([_line_ends(image) for image in images])  # (lines, left and right, pixels)
    reordered = [to_visual(text, direction) for text in texts]
    gains = np.zeros(len(texts))
    for side in (0, -1):
        gains += _errors_by_character(ends[:, side], [_outer_character(text, side) for text in texts])
        gains -= _errors_by_character(ends[:, side], [_outer_character(text, side) for text in reordered])
    return float(gains.mean() * math.sqrt(len(gains)) / (gains.std(ddof=1) + 1e-6))


def _outer_character(text: str, side: int) -> str:
    spacing = [character for character in text if unicodedata.category(character) not in ("Mn", "Cf")]
    return spacing[side] if spacing else ""


def _line_ends(image: np.ndarray) -> list[np.ndarray]:
    """The ink in the leftmost and rightmost half square of a line's writing, each as a vector of length 1."""
    ink = np.abs(image - np.median(image)).astype(np.float32)
    columns = np.flatnonzero(ink.max(axis=0) >= ink.max() / 2)
    ink = ink[:, columns[0] : columns[-1] + 1]
    width = len(ink) // 2
    ends = (Image.fromarray(end).resize((END_SIZE, END_SIZE)) for end in (ink[:, :width], ink[:, -width:]))
    return [np.ravel(end) / (np.linalg.norm(np.ravel(end)) + 1e-6) for end in map(np.asarray, ends)]


def _errors_by_character(pictures: np.ndarray, characters: Sequence[str]) -> np.ndarray:
    """Each picture's squared distance from the mean of the others that are said to show the same character."""
    _, groups, counts = np.unique(characters, return_inverse=True, return_counts=True)
    centred = pictures - pictures.mean(axis=0)
    sums = np.zeros((len(counts), pictures.shape[1]))
    np.add.at(sums, groups, centred)
    # Dividing by more than the count draws the mean of a rare character towards that of all.
    means = (sums[groups] - centred) / (counts[groups, None] + 2)
    return np.square(centred - means).sum(axis=1)

"""Finds signs that labels are not what the images show, in notations that Reprise cannot undo."""

import re
from collections.abc import Sequence

from .labels import IF_MEANT, Certainty, Label, Reading, nearly_all
from .notations import MIN_EVIDENCE, stem_of, texts_of

MIN_COUNT = 5  # different texts; the numbers of fewer may lie close together by chance
OTHER_COLUMN = "Choose another column with --text_column, or mend the texts."
# What nearly every text starts with, what that is, and the way out.
FORMS = (
    (
        r"(-?\d+(\.\d+)?[, ] ?){4,}[^\W\d]|(-?\d+, ?){8}",
        "starts with coordinates",
        "Cut the lines out of their images.",
    ),
    (r"[\[{] ?[\[{\"'].*[\]}]$|b(['\"]).*\1$", "is a program's list, object or bytes", OTHER_COLUMN),
    (r"(ok|err) \d+ \d+ ", "starts with IAM's fields", OTHER_COLUMN),
)
SERIALS = (
    re.compile(r"(?P<rest>.+)(?P<gap>[-_ .#\t])(?P<number>\d+)"),
    re.compile(r"(?P<number>\d+)(?P<gap>[-_ .\t])(?P<rest>.+)"),
    re.compile(r"(?P<rest>.*[^\W\d_])(?P<gap>)(?P<number>\d+)"),
)
WORD = re.compile(r"(?<![^\W_])(?![a-f]+(?![^\W_]))[^\W\d_]{3,}(?![^\W_])", re.IGNORECASE)  # not a piece of a hash


def find_artefact(labels: list[Label], in_names: bool) -> Reading | None:
    """The labels as they are, with the doubt about them. `in_names` says that they were taken from files' names."""
    texts = texts_of(labels)
    if len(texts) < MIN_EVIDENCE:
        return None
    example = repr(texts[0][:80])
    for form, what, way_out in FORMS:
        if nearly_all(re.compile(form).match, texts):
            return Reading(labels, "", Certainty.UNSURE, f"each text {what}, as in {example}. {way_out} {IF_MEANT}")
    if serials := _serials(texts):
        way_out = "Say where the text is with --name_pattern." if in_names else OTHER_COLUMN
        # A line may well start or end with a number, such as that of a verse, and a licence plate does.
        gap = serials[0]["gap"]
        is_evident = gap in ("_", "\t") or (in_names and gap and is_counter(_numbers(serials), density=0.95))
        certainty = Certainty.UNSURE if is_evident else Certainty.LIKELY
        return Reading(labels, "", certainty, f"each text has a serial number, as in {example}. {way_out} {IF_MEANT}")
    if not in_names and _has_words_in_names(labels, texts):
        doubt = (
            f"each text is a number, and each image has a word in its name, as in {labels[0].image[-80:]!r} with "
            f"{labels[0].text.strip()[:80]!r}. If the words are the texts, pass --name_pattern or --labels=filenames."
        )
        return Reading(labels, "", Certainty.UNSURE, f"{doubt} {IF_MEANT}")
    if nearly_all(re.compile(r"\d{1,4}( \d{1,4}){4,}").fullmatch, texts):
        doubt = f"each text is a row of numbers, as in {example}. If they stand for characters, give the characters."
        return Reading(labels, "", Certainty.LIKELY, f"{doubt} {IF_MEANT}")
    return None


def is_counter(numbers: Sequence[str], density: float = 0.5) -> bool:
    """Whether numbers count something: of those from the lowest to the highest, this share is there."""
    values = {int(number[-18:]) for number in numbers}
    return len(values) > 1 and len(values) >= density * (max(values) - min(values) + 1)


def _serials(texts: Sequence[str]) -> list[re.Match[str]]:
    """The texts' serial numbers, if they have any. In `Room 1`, `Room 2`, the numbers are what is to be read."""
    for serial in SERIALS:
        if nearly_all(serial.fullmatch, texts):
            matches = [match for text in texts if (match := serial.fullmatch(text))]
            rests = {match["rest"] for match in matches if re.search(r"[^\W\d]", match["rest"])}
            if len(rests) >= MIN_COUNT and is_counter(_numbers(matches)):
                return matches
    return []


def _numbers(serials: Sequence[re.Match[str]]) -> list[str]:
    return [match["number"] for match in serials]


def _has_words_in_names(labels: Sequence[Label], texts: Sequence[str]) -> bool:
    """Whether the texts are numbers, and there are about as many words in the names, as with a lexicon's lines."""
    if not nearly_all(str.isdecimal, texts):
        return False
    words = [" ".join(WORD.findall(stem_of(label.image))).casefold() for label in labels]
    return nearly_all(bool, words) and len(set(words)) >= max(MIN_EVIDENCE, len(set(texts)) / 2)

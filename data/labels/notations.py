"""Undoes the ways in which data sets write a text down, and refuses texts that are not what their images show."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import PureWindowsPath

from ...core.errors import UserError
from ...core.log import log
from .delimited import QUOTED, unquote

MIN_EVIDENCE = 3  # texts; fewer may share a form by chance
MIN_SERIALS = 5  # the numbers of fewer may lie close together by chance
SAMPLE_TEXTS = 2000
MAX_LENGTH = 20_000  # a longer text is over the limit in any notation, and is reported as it stands
IF_MEANT = "If the texts are meant as they stand, pass --label_format=plain."
OTHER_COLUMN = "Choose another column with --text_column, or mend the texts."

MJSYNTH_NAME = re.compile(r"\d+_(?P<text>.+)_(?P<number>\d+)")
SPACE_TOKEN = re.compile(r"[<{\[](space|sp|spc)[>}\]]", re.IGNORECASE)
SPACE_SIGNS = "▁␣@|_"  # what stands for a space among tokens, where no `<space>` does
NAMED_TOKEN = re.compile(r"<\w+>|\{\w+\}")
WORD = re.compile(r"(?<![^\W_])(?![a-f]+(?![^\W_]))[^\W\d_]{3,}(?![^\W_])", re.IGNORECASE)  # not a piece of a hash
SERIALS = (
    re.compile(r"(?P<rest>.+)(?P<gap>[-_ .#\t])(?P<number>\d+)"),
    re.compile(r"(?P<number>\d+)(?P<gap>[-_ .\t])(?P<rest>.+)"),
    re.compile(r"(?P<rest>.*[^\W\d_])(?P<gap>)(?P<number>\d+)"),
)
# What no image shows, by how it starts.
ARTEFACTS = {
    r"(-?\d+(\.\d+)?[, ] ?){4,}[^\W\d]|(-?\d+, ?){8}": "starts with coordinates",
    r"[\[{] ?[\[{\"'].*[\]}]$|b(['\"]).*\1$": "is a program's list, object or bytes",
    r"(ok|err) \d+ \d+ ": "starts with IAM's fields",
    r".*\s(train|val|validation|test)$": "ends in the name of a split",
}


def plain_texts(texts: list[str], names: Sequence[str], source: str, label_format: str, expected: str) -> list[str]:
    """The texts as their images show them.

    Args:
        names: Of the images.
        source: Where the texts are from, for messages.
        expected: The notation that the data itself suggests, `quoted` or `tokens`, or nothing.
    """
    sample = _sample(texts)
    if label_format == "plain" or not sample:
        return texts
    if nearly_all(str.isdecimal, sample):
        return _words_for_numbers(texts, names, source)
    if change := _notation(sample, source, label_format, expected):
        texts = [change(text) if len(text) <= MAX_LENGTH else text for text in texts]
        sample = _sample(texts)
    if len(sample) >= MIN_EVIDENCE:
        for form, what in ARTEFACTS.items():
            if nearly_all(re.compile(form).match, sample):
                raise UserError(f"{source}: each text {what}, as in {sample[0][:80]!r}. {OTHER_COLUMN} {IF_MEANT}")
        if nearly_all(re.compile(r"\d{1,4}( \d{1,4}){4,}").fullmatch, sample):
            log.warning(f"{source}: each text is a row of numbers. If they stand for characters, give the characters.")
    check_serials(texts, source, OTHER_COLUMN)
    return texts


def nearly_all(test: Callable[[str], object], texts: Sequence[str]) -> bool:
    """Texts that share a form may have one damaged row in ten among them."""
    return bool(texts) and sum(not test(text) for text in texts) <= len(texts) // 10


def is_counter(numbers: Sequence[str], density: float = 0.5) -> bool:
    """Whether numbers count something: of those from the lowest to the highest, this share is there."""
    values = {int(number[-18:]) for number in numbers}
    return len(values) > 1 and len(values) >= density * (max(values) - min(values) + 1)


def check_serials(texts: Sequence[str], source: str, way_out: str, in_names: bool = False) -> None:
    """In `Room 1`, `Room 2`, the numbers are what is to be read. A verse or a licence plate may have one too."""
    sample = _sample(texts)
    for serial in filter(lambda serial: nearly_all(serial.fullmatch, sample), SERIALS):
        matches = [match for text in texts if len(text) <= MAX_LENGTH and (match := serial.fullmatch(text.strip()))]
        numbers = [match["number"] for match in matches]
        rests = {match["rest"] for match in matches if re.search(r"[^\W\d]", match["rest"])}
        if len(rests) >= MIN_SERIALS and is_counter(numbers):
            message = f"{source}: each text has a serial number, as in {sample[0][:80]!r}. {way_out} {IF_MEANT}"
            gap = matches[0]["gap"]
            if gap in ("_", "\t") or (in_names and gap and is_counter(numbers, density=0.95)):
                raise UserError(message)
            log.warning(message)
            return


def _sample(texts: Sequence[str]) -> list[str]:
    filled = [text.strip() for text in texts if len(text) <= MAX_LENGTH and text.strip()]
    return filled[:: len(filled) // SAMPLE_TEXTS + 1]


def _notation(texts: Sequence[str], source: str, label_format: str, expected: str) -> Callable[[str], str] | None:
    example = repr(texts[0][:80])
    is_enough = len(texts) >= MIN_EVIDENCE
    tokens = [token for text in texts for token in text.split()]
    with_spaces = sum(any(map(SPACE_TOKEN.fullmatch, text.split())) for text in texts)
    expects_tokens = bool(with_spaces) or "tokens" in (label_format, expected)
    is_spelled_out = nearly_all(_is_symbol, tokens) and len(tokens) > (len(texts) if expects_tokens else 2 * len(texts))
    if 2 * with_spaces > len(texts) or (is_spelled_out and expects_tokens):
        sign = None if with_spaces else next((one for one in SPACE_SIGNS if 2 * tokens.count(one) > len(texts)), None)
        if sign:
            log.warning(f"{source}: the token {sign!r} is taken for a space. If it is none, give plain texts.")
        if named := [token for token in tokens if NAMED_TOKEN.fullmatch(token) and not SPACE_TOKEN.fullmatch(token)]:
            log.warning(f"{source}: tokens such as {named[0]!r} are learnt letter for letter. Give one character.")
        return lambda text: _join_tokens(text, sign)
    if is_spelled_out and is_enough:
        way_out = "Pass --label_format=tokens to join them."
        raise UserError(f"{source}: its texts are spelled out, as in {example}. {way_out} {IF_MEANT}")

    with_bars = sum(bool(re.search(r"[^\W\d_]\|[^\W\d_]", text)) for text in texts)
    if is_enough and 2 * with_bars > len(texts) and nearly_all(lambda text: " " not in text, texts):
        log.warning(f"{source}: each | is taken for a space, as in {example}. {IF_MEANT}")
        return lambda text: text.replace("|", " ")

    if label_format == "quoted":
        return unquote
    if nearly_all(QUOTED.fullmatch, texts) and expected == "quoted":
        log.warning(f"{source}: the quotes around its texts are dropped. {IF_MEANT}")
        return unquote
    if nearly_all(QUOTED.fullmatch, texts) and is_enough:
        way_out = "Pass --label_format=quoted to drop them."
        raise UserError(f"{source}: each text has quotes around it, as in {example}. {way_out} {IF_MEANT}")
    return None


def _is_symbol(token: str) -> bool:
    is_one_letter = all(unicodedata.category(character).startswith("M") for character in token[1:])
    return is_one_letter or bool(NAMED_TOKEN.fullmatch(token) or SPACE_TOKEN.fullmatch(token))


def _join_tokens(text: str, space_sign: str | None) -> str:
    """PyLaia's and Kaldi's tokens: `a b <space> c`."""
    tokens = text.split()
    if 2 * sum(map(_is_symbol, tokens)) < len(tokens) and not SPACE_TOKEN.search(text):
        return text  # a row that was added by hand
    return "".join(" " if token == space_sign or SPACE_TOKEN.fullmatch(token) else token for token in tokens)


def _words_for_numbers(numbers: list[str], names: Sequence[str], source: str) -> list[str]:
    """In MJSynth's `182_slinking_71711.jpg 71711`, the number is the word's line in a lexicon.

    In `12_meter_4711.jpg 4711`, the one word goes with many numbers, and they are the texts.
    """
    stems = [PureWindowsPath(name).stem for name in names]
    matches = list(map(MJSYNTH_NAME.fullmatch, stems))
    fitting = [one for one, number in zip(matches, numbers, strict=True) if one and one["number"] == number.strip()]
    words = {match["text"].casefold() for match in fitting}
    if 2 * len(fitting) > len(numbers) and 2 * len(words) > len({match["number"] for match in fitting}):
        return [match["text"] if match else "" for match in matches]
    in_names = [" ".join(WORD.findall(stem)).casefold() for stem in stems]
    if nearly_all(bool, in_names) and len(set(in_names)) >= max(MIN_EVIDENCE, len(set(numbers)) / 2):
        raise UserError(
            f"{source}: each text is a number, and each image has a word in its name, as in {stems[0][-80:]!r} with "
            f"{numbers[0].strip()[:80]!r}. If the words are the texts, pass --labels=filenames. {IF_MEANT}"
        )
    return numbers

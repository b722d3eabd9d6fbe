"""Undoes the ways in which data sets write a text down, whatever file it stands in.

Each function takes labels, and gives a reading of them, or None if they are not in its notation.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..splits import evenly_spaced
from .labels import IF_MEANT, Certainty, Label, Reading, nearly_all, reading_of

MIN_EVIDENCE = 3  # labels; fewer may share a form by chance
SAMPLE_TEXTS = 2000
MAX_LENGTH = 20_000  # a longer text is over the limit in any notation, and is reported as it stands
TOKENS = "PyLaia's tokens"
MJSYNTH_NAME = re.compile(r"\d+_(?P<text>.+)_(?P<number>\d+)")
QUOTED = re.compile(r'".*"|\'.*\'', re.DOTALL)
SPACE_TOKEN = re.compile(r"[<{\[](space|sp|spc)[>}\]]", re.IGNORECASE)
SPACE_SIGNS = "▁␣@|_"  # what stands for a space among tokens, where no `<space>` does
NAMED_TOKEN = re.compile(r"<\w+>|\{\w+\}")


def read_quoted(labels: list[Label], expected: bool) -> Reading | None:
    """Quotes around each text, where the file's own format does not account for them."""
    texts = texts_of(labels)
    if not expected and not (len(texts) >= MIN_EVIDENCE and nearly_all(QUOTED.fullmatch, texts)):
        return None
    reading = Reading(_with_texts(labels, unquote), "in quotes")
    if expected:
        return reading
    doubt = f"each text has quotes around it, as in {texts[0][:80]!r}. Pass --label_format=quoted to drop them."
    return replace(reading, certainty=Certainty.UNSURE, doubt=f"{doubt} {IF_MEANT}")


def unquote(text: str) -> str:
    r"""Within the quotes, a quote may be written `\"`, as ICDAR does, or doubled, as CSV does."""
    if not QUOTED.fullmatch(text.strip()):
        return text
    quote = text.strip()[0]
    inner = text.strip()[1:-1]
    if f"\\{quote}" not in inner and quote not in inner.replace(2 * quote, ""):
        inner = inner.replace(2 * quote, quote)
    return re.sub(rf"\\([\\{quote}])", r"\1", inner)


def read_tokens(labels: list[Label], expected: bool) -> Reading | None:
    """PyLaia's and Kaldi's tokens: `a b <space> c`. They are `expected` beside a table of symbols."""
    texts = evenly_spaced(texts_of(labels), SAMPLE_TEXTS)
    with_spaces = sum(any(map(SPACE_TOKEN.fullmatch, text.split())) for text in texts)
    tokens = [token for text in texts for token in text.split()]
    min_tokens = len(texts) + 1 if with_spaces or expected else 2 * len(texts)
    is_spelled_out = len(tokens) >= min_tokens and nearly_all(_is_symbol, tokens)
    if not is_spelled_out and 2 * with_spaces <= len(texts):
        return None
    if not (with_spaces or expected) and len(texts) < MIN_EVIDENCE:
        return None
    sign = None if with_spaces else next((one for one in SPACE_SIGNS if 2 * tokens.count(one) > len(texts)), None)

    def join(text: str) -> str:
        own = text.split()
        if 2 * sum(map(_is_symbol, own)) < len(own) and not SPACE_TOKEN.search(text):
            return text  # a row that was added by hand
        return "".join(" " if token == sign or SPACE_TOKEN.fullmatch(token) else token for token in own)

    joined = _with_texts(labels, join)
    if not (with_spaces or expected):
        doubt = f"its texts are spelled out, as in {texts[0][:80]!r}. Pass --label_format=tokens to join them."
        return Reading(joined, TOKENS, Certainty.UNSURE, f"{doubt} {IF_MEANT}")
    doubts = [f"the token {sign!r} is taken for a space. If it is none, give the texts untokenised."] if sign else []
    if named := sorted(
        {token for token in tokens if NAMED_TOKEN.fullmatch(token) and not SPACE_TOKEN.fullmatch(token)}
    ):
        doubts.append(f"tokens such as {named[0]!r} are learnt letter for letter. Put one character in their place.")
    return reading_of(joined, TOKENS, " Also, ".join(doubts))


def _is_symbol(token: str) -> bool:
    is_one_letter = all(unicodedata.category(character).startswith("M") for character in token[1:])
    return is_one_letter or bool(NAMED_TOKEN.fullmatch(token) or SPACE_TOKEN.fullmatch(token))


def read_lexicon_numbers(labels: list[Label]) -> Reading | None:
    """MJSynth: in `./3000/7/182_slinking_71711.jpg 71711`, the number is the word's line in lexicon.txt."""
    if not nearly_all(str.isdecimal, texts_of(labels)):
        return None
    names = [MJSYNTH_NAME.fullmatch(stem_of(label.image)) for label in labels]
    fitting = [name for name, label in zip(names, labels, strict=True) if name and name["number"] == label.text.strip()]
    words = {name["text"].casefold() for name in fitting}
    numbers = {name["number"] for name in fitting}
    # In `12_meter_4711.jpg 4711`, the one word goes with many numbers, and they are the texts.
    if 2 * len(fitting) <= len(labels) or 2 * len(words) <= len(numbers):
        return None
    texts = [name["text"] if name else "" for name in names]
    return Reading([replace(label, text=text) for label, text in zip(labels, texts, strict=True)], "MJSynth")


def read_bars(labels: list[Label]) -> Reading | None:
    """IAM's `A|MOVE|to|stop`, in a table that was made from its lists."""
    texts = texts_of(labels)
    with_bars = [text for text in texts if re.search(r"[^\W\d_]\|[^\W\d_]", text)]
    if len(texts) < MIN_EVIDENCE or 2 * len(with_bars) <= len(texts) or not nearly_all(lambda t: " " not in t, texts):
        return None
    doubt = f"each | is taken for a space, as in {with_bars[0][:80]!r}. {IF_MEANT}"
    return reading_of(_with_texts(labels, lambda text: text.replace("|", " ")), "with | for spaces", doubt)


def texts_of(labels: Sequence[Label]) -> list[str]:
    return [text for label in labels if len(label.text) <= MAX_LENGTH and (text := label.text.strip())]


def stem_of(image: str) -> str:
    name = re.split(r"[\\/]", image)[-1]
    return name.rpartition(".")[0] or name


def _with_texts(labels: Sequence[Label], change: Callable[[str], str]) -> list[Label]:
    return [replace(label, text=change(label.text)) if len(label.text) <= MAX_LENGTH else label for label in labels]

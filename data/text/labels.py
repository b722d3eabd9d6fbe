"""What all readers of labels have in common: what they are given, and what they give."""

import enum
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import UserError
from ..files import read_text
from ..tables import NameTest, column_called, describe_columns, find_column, sample_lines

# In order of preference, as a table may have both a `text` and some other `label`.
TEXT_FIELDS = "text transcription transcript groundtruth gt words word label labels caption".split()  # noqa: SIM905
ONE_EXCEPTION_IN = 10  # labels that share a form may have that many damaged rows among them
IF_MEANT = "If the texts are meant as they stand, pass --label_format=plain."


@dataclass(frozen=True)
class LabelOptions:
    """The flags of the same names. With `label_format` "plain", no notation is undone and no text is doubted."""

    image_column: str | None = None
    text_column: str | None = None
    name_pattern: str | None = None
    label_format: str = "auto"

    @property
    def plain(self) -> bool:
        return self.label_format == "plain"


@dataclass(frozen=True, slots=True)
class Embedded:
    """Where an image lies in a Parquet file. Both count from 0."""

    column: int
    row: int


@dataclass(frozen=True, slots=True)
class Label:
    """One text. `image` is as the label file spells it. It and `text` are empty where a row lacks them.

    Attributes:
        group: Lines of one group, such as a page, stay in one split.
        embedded: Set where the label file holds the image itself.
    """

    place: str
    image: str
    text: str
    part: str | None = None
    group: str | None = None
    embedded: Embedded | None = None


class Certainty(enum.IntEnum):
    UNSURE = enum.auto()  # refused, with the flags that settle it
    LIKELY = enum.auto()  # used, with a warning
    CERTAIN = enum.auto()


@dataclass(frozen=True)
class Reading:
    """What a reader makes of some labels, and how sure it is.

    Attributes:
        layout: In a few words, for the log. It is empty for a plain list.
        doubt: Unless it is certain: why not, and the way out.
    """

    labels: list[Label]
    layout: str = ""
    certainty: Certainty = Certainty.CERTAIN
    doubt: str = ""


@dataclass(frozen=True)
class LabelFile:
    """A file that may list images. `is_image_name` knows the images' names, with or without their suffix."""

    path: Path
    is_image_name: NameTest
    options: LabelOptions

    @functools.cached_property
    def text(self) -> str:
        return read_text(self.path)

    @functools.cached_property
    def sample(self) -> list[str]:
        """The first lines that hold anything."""
        return sample_lines(self.text)


Reader = Callable[[LabelFile], Reading | None]  # gives None for a file that is not in its layout


def nearly_all(test: Callable[[str], object], texts: Sequence[str]) -> bool:
    exceptions = (text for text in texts if not test(text))
    return bool(texts) and next(itertools.islice(exceptions, len(texts) // ONE_EXCEPTION_IN, None), None) is None


def choose_text_column(file: LabelFile, names: Sequence[str], samples: dict[int, list[str]]) -> tuple[int, str]:
    """The column of the texts, and any doubt about it. `samples` has the first values of each candidate."""
    if file.options.text_column is not None:
        return find_column(file.path, "text_column", file.options.text_column, names), ""
    way_out = f"Choose with --text_column from: {describe_columns(names)}."
    column = next(iter(samples)) if len(samples) == 1 else column_called(TEXT_FIELDS, names)
    if column is None:
        count = "several columns" if samples else "no column"
        raise UserError(f"{file.path} has {count} that could be the text. {way_out}")
    has_words = any(nearly_all(re.compile(r"[^\W\d_]{2} \w").search, values) for values in samples.values())
    if has_words and nearly_all(str.isdecimal, samples.get(column, [])):
        return column, f"its column {names[column]!r} is taken for the text, but has numbers beside words. {way_out}"
    return column, ""


def reading_of(labels: list[Label], layout: str, doubt: str) -> Reading:
    """A reading that is likely if there is a doubt, and otherwise certain."""
    return Reading(labels, layout, Certainty.LIKELY if doubt else Certainty.CERTAIN, doubt)

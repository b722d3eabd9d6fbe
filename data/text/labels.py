"""What all label files have in common: a row, and the names that columns and keys go by."""

import re
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import UserError
from ..images.decoding import IMAGE_SUFFIXES

IMAGE_FIELD = re.compile(r"(img|image|file)?(s|name|path|file|filename|id)?", re.IGNORECASE)
# In order of preference, as a table may have both a `text` and some other `label`.
TEXT_FIELDS = "text transcription transcript groundtruth gt words word label labels caption".split()  # noqa: SIM905
PART_FIELDS = ("split", "part", "subset", "set")
MAX_ROW_LENGTH = 1_000_000  # characters; cutting a row into cells takes some twenty times its size


@dataclass(frozen=True, slots=True)
class Label:
    """One row of a label file. `image` is as the file spells it. It and `text` are empty where the row lacks them."""

    place: str
    image: str
    text: str
    part: str | None = None


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def field_name(name: str) -> str:
    """A column's or key's name without case or punctuation: `Ground_Truth` is `groundtruth`."""
    return re.sub(r"[\W_]", "", name).lower()


def check_row_length(path: Path, number: int, row: str) -> None:
    if len(row) > MAX_ROW_LENGTH:
        raise UserError(
            f"{path}, line {number}: it is over the limit of {MAX_ROW_LENGTH:,} characters. List one image a line."
        )

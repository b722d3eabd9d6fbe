"""The list of examples that every task's data becomes, and that a run keeps as `examples.csv`."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

SPLITS = ("train", "validation", "test")


class Row(NamedTuple):
    """One example. A field that does not apply, or that nothing has said yet, is empty.

    Attributes:
        label: The class or the text.
        split: One of `SPLITS`.
        group: Examples of one group stay in one split.
        item: Which of a file's examples it is: a page's line, an array's clip, a packed image.
        frames: The piece of a recording that is cut by time, as in `0..70`, which no spreadsheet takes for a time.
        digest: Of the content, so that a file may move or be renamed. It has a word for each file that was read.
        place: Where the label was read, for messages. It is not stored.
        label_file: The file of that place.
    """

    file: Path
    label: str = ""
    split: str = ""
    group: str = ""
    item: str = ""
    frames: str = ""
    digest: str = ""
    place: str = ""
    label_file: str = ""

    @property
    def content(self) -> tuple[str, str]:
        """What exact copies share."""
        return self.digest, self.item


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def rows_fingerprint(rows: Iterable[Row]) -> str:
    """Of all that the rows say but their files' names and their order."""
    return fingerprint(sorted((row.digest, row.item, row.frames, row.label, row.split, row.group) for row in rows))

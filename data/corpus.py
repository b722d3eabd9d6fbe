"""A data set as read: its list of examples, joined with what the decoders made of their files."""

import collections
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..core.errors import UserError
from ..core.text import valid_unicode
from .copies import Signatures
from .examples import Row, rows_fingerprint
from .labels.listing import Listing

Item = TypeVar("Item")
Content = TypeVar("Content")
# Each file's examples as its decoder found them, or else what is wrong with it. A decoder gives each row its `digest`,
# and any `item`. Where the file itself says so, it gives a `label`, `split` or `group` too.
Decoded = Mapping[Path, Sequence[tuple[Row, Content]] | str]


@dataclass(frozen=True)
class Corpus(Generic[Item]):
    """`rows` and `items` are parallel. A row's `split` is the one that the data's owner gave it, if any.

    Attributes:
        layout: How the data was laid out and read, in words.
        root: The folder that `examples.csv` names the files from.
        has_classes: Whether the labels are classes, each of which is split by itself.
        signatures: Makes what near-copies are told by. Generated data has none.
        facts: What holds for all items, such as the order of the classes.
    """

    layout: str
    rows: Sequence[Row]
    items: Sequence[Item]
    root: Path = Path()
    has_classes: bool = False
    signatures: Callable[[], Signatures] | None = None
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def fingerprint(self) -> str:
        """A hash of the content, so that a run's data may move but not change."""
        return rows_fingerprint(self.rows)

    def file_of(self, row: Row) -> str:
        """As `examples.csv` spells it."""
        return valid_unicode(Path(os.path.relpath(row.file, self.root)).as_posix())

    def name_of(self, row: Row) -> str:
        return f"{self.file_of(row)} ({row.item})" if row.item else self.file_of(row)

    def part(self, name: str) -> list[Item]:
        return [item for item, row in zip(self.items, self.rows, strict=True) if (row.split or "train") == name]


def generated_rows(name: str, parts: Sequence[str], labels: Sequence[str] = (), digest: str = "demo") -> list[Row]:
    """For examples that have no files."""
    file = Path(name)
    numbered = enumerate(zip(parts, labels or [""] * len(parts), strict=True), 1)
    return [Row(file, label, part, item=str(number), digest=digest) for number, (part, label) in numbered]


def join(listing: Listing, decoded: Decoded, make: Callable[[Row, Any], Item]) -> tuple[list[Row], list[Item]]:
    """Each example's whole row, and the item that `make` makes of it. What fails joins the listing's `problems`."""
    listing.problems += [problem for problem in decoded.values() if isinstance(problem, str)]
    by_item: dict[Path, dict[str, list[tuple[Row, Any]]]] = collections.defaultdict(dict)
    rows = []
    items = []
    for listed in listing.rows:
        examples = decoded[listed.file]
        if isinstance(examples, str):
            continue
        if listed.item:
            index = by_item[listed.file] = by_item[listed.file] or {one[0].item: [one] for one in examples}
            examples = index.get(listed.item, [])
            if not examples:
                listing.problems.append(f'{listed.place}: {listed.file.name} has no item "{listed.item[:80]}".')
        for own, content in examples:
            row = Row(listed.file, *(said or found for said, found in zip(listed[1:], own[1:], strict=True)))
            try:
                items.append(make(row, content))
                rows.append(row)
            except UserError as error:
                listing.problems.append(str(error))
    return rows, items

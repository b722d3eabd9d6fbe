"""A data set as read: its list of examples, joined with what the decoders made of their files."""

import collections
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from ..core.errors import UserError
from ..core.text import valid_unicode
from .copies import Signatures
from .examples import SPLITS, Row, fingerprint, rows_fingerprint
from .files import ReadOptions, check_is_file, digest_bytes, digest_file, with_suffix
from .labels.listing import DataFolder, Listing, list_examples
from .labels.options import Kind, LabelOptions
from .problems import report_problems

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


def corpus_of(items: Sequence[Item], classes: Sequence[str] = (), splits: Sequence[str] = ()) -> Corpus[Item]:
    """Of data in memory. Splits that none of the items is in are cut from the rest, by class if there are classes.

    Args:
        items: Arrays, numbers or texts, or tuples, lists or dicts of those. A run knows them by their content.
        splits: For each item "train", "validation" or "test".
    """
    if unknown := set(splits) - set(SPLITS):
        raise UserError(f"Expected each of `splits` to be one of {SPLITS}; received {unknown.pop()!r}.")
    labels, parts = (map(str, given) if len(given) else [""] * len(items) for given in (classes, splits))
    rows = [
        Row(Path(f"item-{index}"), label, part, digest=_digest_item(item))
        for index, (item, label, part) in enumerate(zip(items, labels, parts, strict=True))
    ]
    return Corpus("in memory", rows, items, has_classes=len(classes) > 0)


def _digest_item(item: Any) -> str:
    if isinstance(item, tuple | list | dict):
        return fingerprint([*map(_digest_item, item.items() if isinstance(item, dict) else item)])
    array = np.asarray(item)
    if array.dtype == object:  # whose bytes are an address
        raise UserError(f"Expected items to be made of arrays, numbers and texts; received a {type(item).__name__}.")
    return digest_bytes(f"{array.dtype}{array.shape}".encode() + array.tobytes())


def read_files(
    path: Path, kind: Kind, decode: Callable[[Row], Item], options: ReadOptions, label_options: LabelOptions
) -> Corpus[Item]:
    """Of files that are one example each, and that are decoded anew at each launch."""
    folder = DataFolder.open(path, kind, label_options)
    if not (files := with_suffix(folder.files, kind.suffixes)):
        raise UserError(f"{path} holds no {kind.noun} ({', '.join(sorted(kind.suffixes))}). Check the path.")
    listing = list_examples(folder, files, kind)
    rows, items = [], []
    for row in listing.rows:
        try:
            check_is_file(row.file)
            digest = digest_file(row.file)
            items.append(decode(row))
            rows.append(row._replace(digest=digest))
        except UserError as error:
            listing.problems.append(str(error))
        except Exception as error:  # someone else's decoder may raise anything
            listing.problems.append(f"{row.file}: {type(error).__name__}: {error}")
    report_problems(listing.problems, len(items), f"{kind.noun}s", path, options)
    return Corpus(listing.origin or f"{kind.noun}s", rows, items, folder.root, kind.label == "class")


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

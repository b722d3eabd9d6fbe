"""A data set as read, and its division into training, validation and test parts."""

import collections
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from ..core.log import log

Item = TypeVar("Item")
Splits = dict[str, list[Item]]
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Corpus(Generic[Item]):
    """
    Attributes:
        fingerprint: Of the content, so that the data may move but not change.
        parts: The split that the data itself puts each item in, or None.
        keys: Names each item for good. Items with one key, such as copies of a file, stay in one split.
        strata: Each of these, such as a class, is cut by itself.
        facts: What holds for all items, such as the class names.
    """

    layout: str
    fingerprint: str
    items: list[Item]
    parts: Sequence[str | None]
    keys: Sequence[Any]
    strata: Sequence[Any] | None = None
    facts: dict[str, Any] = field(default_factory=dict)

    def part(self, name: str) -> list[Item]:
        return [item for item, part in zip(self.items, self.parts, strict=True) if (part or "train") == name]


def fingerprint(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def split_corpus(corpus: Corpus[Item], val_fraction: float, test_fraction: float, seed: int) -> Splits[Item]:
    """Keeps the data's own parts, and cuts those it lacks from its training part."""
    homes: dict[Any, str] = {}
    for key, part in zip(corpus.keys, corpus.parts, strict=True):  # an item that is in two parts counts in the later
        homes[key] = max(part or "train", homes.get(key, "train"), key=SPLITS.index)
    stays = [(part or "train") == homes[key] for key, part in zip(corpus.keys, corpus.parts, strict=True)]
    if not all(stays):
        log.warning(
            f"{stays.count(False):,} items are in two parts of the data. Each is used in the held-out one alone."
        )
    pools = collections.defaultdict(list)
    for key, stratum in dict(zip(corpus.keys, corpus.strata or [None] * len(corpus.keys), strict=True)).items():
        if homes[key] == "train":
            pools[stratum].append(key)
    wanted = {"validation": val_fraction, "test": test_fraction}
    wanted = {name: share for name, share in wanted.items() if share and name not in corpus.parts}
    for pool in pools.values():
        # A hash orders them, as NumPy may change its shuffles and a stored run must keep its test part.
        pool.sort(key=lambda key: hashlib.blake2b(f"{seed} {key}".encode(errors="replace"), digest_size=8).digest())
        for name, count in {name: max(round(share * len(pool)), 1) for name, share in wanted.items()}.items():
            for _ in range(min(count, len(pool) - 1)):
                homes[pool.pop()] = name
    splits: Splits[Item] = {name: [] for name in SPLITS}
    for item, key, used in zip(corpus.items, corpus.keys, stays, strict=True):
        if used:
            splits[homes[key]].append(item)
    return splits


def split_recordings(
    corpus: Corpus[Any], stretch: Callable[[Any, int], int | None], val_fraction: float, test_fraction: float, seed: int
) -> Splits[Any]:
    """As `split_corpus`, but where recordings are too few to hold out whole, it cuts their `frames` by time.

    `stretch` is given a recording and the number in its stratum. It returns the fewest frames that a piece may have,
    or None to keep the recording whole.
    """
    rows = list(zip(corpus.items, corpus.parts, corpus.keys, corpus.strata or [None] * len(corpus.items), strict=True))
    held_out = {key for _, part, key, _ in rows if part not in (None, "train")}
    counts = collections.Counter({key: stratum for _, _, key, stratum in rows if key not in held_out}.values())
    leasts = [None if key in held_out else stretch(item, counts[stratum]) for item, _, key, stratum in rows]
    whole = [row for row, least in zip(rows, leasts, strict=True) if least is None]
    items, parts, keys, strata = ([row[column] for row in whole] for column in range(4))
    splits = split_corpus(
        replace(corpus, items=items, parts=parts, keys=keys, strata=strata), val_fraction, test_fraction, seed
    )
    shares = val_fraction * ("validation" not in parts), test_fraction * ("test" not in parts)
    for item, least in zip(corpus.items, leasts, strict=True):
        for name, piece in ({} if least is None else _split_by_time(len(item.frames), least, *shares)).items():
            splits[name].append(item._replace(frames=item.frames[piece]))
    return splits


def _split_by_time(length: int, least: int, val_fraction: float, test_fraction: float) -> dict[str, slice]:
    """Cuts one long recording into stretches of at least `least` frames. Held-out ones that do not fit are left out."""
    lengths, rest = {}, length
    for name, share in (("validation", val_fraction), ("test", test_fraction)):
        wanted = max(round(share * length), least)
        if share and rest - wanted >= least:
            lengths[name], rest = wanted, rest - wanted
    stretches = {"train": slice(0, rest)}
    for name, wanted in lengths.items():
        stretches[name], rest = slice(rest, rest + wanted), rest + wanted
    return stretches

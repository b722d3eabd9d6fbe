"""A data set as read, and its division into training, validation and test splits."""

import collections
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from ..core.errors import listing
from ..core.log import log

Item = TypeVar("Item")
Splits = dict[str, list[Item]]
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Corpus(Generic[Item]):
    """A whole data set. `items`, `parts`, `keys` and `strata` are parallel lists.

    Attributes:
        layout: How the data was laid out and read, in words.
        fingerprint: A hash of the content, so that a run's data may move but not change.
        parts: The split that the data itself puts each item in, or None.
        keys: A lasting identity for each item. Items with one key, such as copies of a file, stay in one split.
        strata: Each item's class name, if it has one. Each class is split by itself.
        facts: What holds for all items, such as the order of the classes.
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

    def stratum(self, index: int) -> Any:
        return self.strata[index] if self.strata else None


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def evenly_spaced(items: Sequence[Item], count: int) -> list[Item]:
    """Up to `count` items from all over the sequence."""
    count = min(count, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def split_corpus(corpus: Corpus[Item], val_fraction: float, test_fraction: float, seed: int) -> Splits[Item]:
    """Keeps the data's own parts, and cuts those that it lacks from its training part."""
    indexes = _split_indexes(corpus, {"validation": val_fraction, "test": test_fraction}, seed)
    _warn_of_gaps(corpus, indexes, val_fraction)
    return {name: [corpus.items[index] for index in indexes[name]] for name in SPLITS}


def split_recordings(
    corpus: Corpus[Any],
    min_piece_length: Callable[[Any, int], int | None],
    val_fraction: float,
    test_fraction: float,
    seed: int,
) -> Splits[Any]:
    """Like `split_corpus`, but where recordings are too few to hold out whole, it cuts their `frames` by time.

    `min_piece_length` is given a recording and the number of recordings in its class. It returns the fewest frames
    that a piece may have, or None to keep the recording whole.
    """
    held_out = {key for key, part in zip(corpus.keys, corpus.parts, strict=True) if part not in (None, "train")}
    classes = {key: corpus.stratum(index) for index, key in enumerate(corpus.keys) if key not in held_out}
    class_sizes = collections.Counter(classes.values())
    min_lengths = [
        None if key in held_out else min_piece_length(corpus.items[index], class_sizes[corpus.stratum(index)])
        for index, key in enumerate(corpus.keys)
    ]
    whole = [index for index, min_length in enumerate(min_lengths) if min_length is None]
    uncut = replace(
        corpus,
        items=whole,
        parts=[corpus.parts[index] for index in whole],
        keys=[corpus.keys[index] for index in whole],
        strata=[corpus.stratum(index) for index in whole],
    )
    fractions = {"validation": val_fraction, "test": test_fraction}
    indexes = {name: [whole[i] for i in chosen] for name, chosen in _split_indexes(uncut, fractions, seed).items()}
    splits = {name: [corpus.items[index] for index in indexes[name]] for name in SPLITS}
    for index, (recording, min_length) in enumerate(zip(corpus.items, min_lengths, strict=True)):
        if min_length is not None:
            for name, piece in _split_by_time(len(recording.frames), min_length, _to_cut(uncut, fractions)).items():
                splits[name].append(_with_frames(recording, recording.frames[piece]))
                indexes[name].append(index)
    _warn_of_gaps(corpus, indexes, val_fraction)
    return splits


def _with_frames(recording: Any, frames: Any) -> Any:
    return recording._replace(frames=frames) if hasattr(recording, "_replace") else replace(recording, frames=frames)


def _to_cut(corpus: Corpus[Any], fractions: dict[str, float]) -> dict[str, float]:
    """The held-out splits that are asked for and that the data does not bring itself."""
    return {name: fraction for name, fraction in fractions.items() if fraction and name not in corpus.parts}


def _split_indexes(corpus: Corpus[Any], fractions: dict[str, float], seed: int) -> Splits[int]:
    parts = [part or "train" for part in corpus.parts]
    split_of: dict[Any, str] = {}
    for key, part in zip(corpus.keys, parts, strict=True):  # an item that is in two parts counts in the later one
        split_of[key] = max(part, split_of.get(key, "train"), key=SPLITS.index)
    used = [index for index, key in enumerate(corpus.keys) if parts[index] == split_of[key]]
    if repeated := len(parts) - len(used):
        log.warning(f"{repeated:,} items are in two parts of the data. Each is used in the held-out one alone.")

    pools = collections.defaultdict(list)
    for key, stratum in {key: corpus.stratum(index) for index, key in enumerate(corpus.keys)}.items():
        if split_of[key] == "train":
            pools[stratum].append(key)
    fractions = _to_cut(corpus, fractions)
    for pool in pools.values():
        # Ordered by a hash, because NumPy may change its shuffles and a stored run must keep its test split.
        pool.sort(key=lambda key: hashlib.blake2b(f"{seed} {key}".encode(errors="replace"), digest_size=8).digest())
        counts = {name: max(round(fraction * len(pool)), 1) for name, fraction in fractions.items()}
        for name, count in counts.items():
            for _ in range(min(count, len(pool) - 1)):  # one always stays for training
                split_of[pool.pop()] = name
    return {name: [index for index in used if split_of[corpus.keys[index]] == name] for name in SPLITS}


def _split_by_time(length: int, min_length: int, fractions: dict[str, float]) -> dict[str, slice]:
    """Cuts one recording into pieces of `min_length` frames or more. A held-out piece that does not fit is left out."""
    held_out = {}
    training_length = length
    for name, fraction in fractions.items():
        wanted = max(round(fraction * length), min_length)
        if training_length - wanted >= min_length:
            held_out[name] = wanted
            training_length -= wanted
    pieces = {"train": slice(0, training_length)}
    start = training_length
    for name, wanted in held_out.items():
        pieces[name] = slice(start, start + wanted)
        start += wanted
    return pieces


def _warn_of_gaps(corpus: Corpus[Any], indexes: Splits[int], val_fraction: float) -> None:
    """Says which splits lack a class, and whether there is nothing to validate on."""
    classes = dict.fromkeys(corpus.strata or ())
    for name, chosen in indexes.items():
        present = {corpus.stratum(index) for index in chosen}
        missing = [class_name for class_name in classes if class_name not in present]
        if chosen and missing:
            effect = "the model cannot learn them" if name == "train" else "its scores say nothing about them"
            log.warning(
                f"The {name} part lacks {len(missing):,} of the {len(classes):,} classes, so {effect}: "
                f"{listing(missing)}. Add examples of those."
            )
    if indexes["train"] and not indexes["validation"]:
        cause = "There is too little data to hold any out" if val_fraction else "--val_fraction is 0"
        log.warning(f"{cause}, so the validation part is empty: epochs are not scored, and no best model is chosen.")

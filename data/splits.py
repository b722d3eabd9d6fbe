"""Divides a data set into training, validation and test splits, so that nothing held out is trained on."""

import collections
import hashlib
import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ..core.errors import UserError, listing
from ..core.log import log
from .copies import near_copies
from .corpus import Corpus
from .examples import SPLITS, Row
from .files import natural_key

Item = TypeVar("Item")
Splits = dict[str, list[Item]]
Assignment = list[tuple[Row, Any]]  # the rows of `examples.csv`, each with its whole item
# Given a recording and the number of groups in its class: the fewest frames that a piece may have, or None not to cut.
PieceLength = Callable[[Any, int], int | None]

# A chain of near-copies with over this share of a class, and over this many examples, is of things that are only alike.
MAX_CHAIN_SHARE = 0.75
MAX_CHAIN_LENGTH = 8


def evenly_spaced(items: Sequence[Item], count: int) -> list[Item]:
    """Up to `count` items from all over the sequence."""
    count = min(count, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def from_each_class(items: Sequence[Item], class_of: Callable[[Item], str], count: int) -> list[Item]:
    """Up to `count` items from all over the sequence, of as many classes as there is room for."""
    by_class = collections.defaultdict(list)
    for item in items:
        by_class[class_of(item)].append(item)
    candidates = [
        evenly_spaced(by_class[name], count) for name in evenly_spaced(sorted(by_class, key=natural_key), count)
    ]
    return [item for turn in itertools.zip_longest(*candidates) for item in turn if item is not None][:count]


def assign_splits(
    corpus: Corpus[Any], fractions: dict[str, float], seed: int, piece_length: PieceLength | None = None
) -> Assignment:
    """Keeps the owner's parts, and cuts those that are lacking from the rest, a whole group at a time."""
    keys = _group_keys(corpus)
    assigned = split_by_keys(corpus, keys, fractions, seed, piece_length)
    # Copies that share a split are shown as a group, under the first one's name.
    members: dict[Hashable, list[Row]] = collections.defaultdict(list)
    for index, row in assigned:
        members[keys[index], row.split].append(row)
    assignment = []
    for index, row in assigned:
        together = members[keys[index], row.split]
        if len(together) > 1 and not row.group and not row.frames:
            row = row._replace(group=corpus.name_of(together[0]))
        assignment.append((row, corpus.items[index]))
    _warn_of_gaps([row for row, _ in assignment], corpus.has_classes, fractions["validation"])
    return assignment


def split_by_keys(
    corpus: Corpus[Any],
    keys: Sequence[str],
    fractions: dict[str, float],
    seed: int,
    piece_length: PieceLength | None,
    large_share: float = 0.25,
) -> list[tuple[int, Row]]:
    """Each example's index and its row with a split. Those that share a key stay together, unless the owner parts them.

    A group with over `large_share` of its class is the last to be held out.
    """
    rows = corpus.rows
    fractions = {name: share for name, share in fractions.items() if share and all(row.split != name for row in rows)}
    split_of = _latest_splits(rows, keys)
    held_out = {key for key, split in split_of.items() if split != "train"}
    latest = _latest_splits(rows, [(row.content, row.frames) for row in rows])
    used = [index for index, row in enumerate(rows) if (row.split or "train") == latest[row.content, row.frames]]
    if repeated := len(rows) - len(used):
        log.warning(f"{repeated:,} examples are in two parts of the data. Each is used in the held-out one alone.")

    members = collections.defaultdict(list)
    for index in used:
        members[keys[index]].append(index)
    pools = collections.defaultdict(list)
    for key in (key for key in members if key not in held_out):
        pools[rows[members[key][-1]].label if corpus.has_classes else ""].append(key)
    pieces: dict[str, dict[str, str]] = {}
    for pool in pools.values():
        for key in pool if piece_length and fractions else ():
            first = members[key][0]
            is_alone = len({rows[index].content for index in members[key]}) == 1 and not rows[first].frames
            if is_alone and piece_length and (length := piece_length(corpus.items[first], len(pool))):
                pieces[key] = _split_by_time(len(corpus.items[first].frames), length, fractions)
        whole = {key: len(members[key]) for key in pool if key not in pieces}
        split_of |= _hold_out(whole, fractions, seed, large_share)

    assigned = []
    for index in sorted(used, key=lambda index: keys[index] in pieces):
        row, key = rows[index], keys[index]
        if key in pieces:
            assigned += [(index, row._replace(split=name, frames=span, group="")) for name, span in pieces[key].items()]
        else:
            assigned.append((index, row._replace(split=(key in held_out and row.split) or split_of[key])))
    return assigned


def items_by_split(assignment: Assignment) -> Splits[Any]:
    splits: Splits[Any] = {name: [] for name in SPLITS}
    for row, item in assignment:
        if row.frames:
            span = re.fullmatch(r"([0-9]{1,9})\.\.([0-9]{1,9})", row.frames)
            frames = getattr(item, "frames", ())[int(span[1]) : int(span[2])] if span else ()
            if not len(frames):
                raise UserError(f'{row.place or row.file}: "{row.frames[:40]}" is no piece of a clip, as 0..70 is.')
            item = replace(item, frames=frames)
        splits[row.split].append(item)
    return splits


def _latest_splits(rows: Sequence[Row], keys: Sequence[Any]) -> dict[Any, str]:
    """For each key, the last of `SPLITS` that the owner has put one of its rows in."""
    latest = dict.fromkeys(keys, "train")
    for row, key in zip(rows, keys, strict=True):
        latest[key] = max(latest[key], row.split or "train", key=SPLITS.index)
    return latest


def _hold_out(sizes: dict[str, int], fractions: dict[str, float], seed: int, large_share: float) -> dict[str, str]:
    """Chooses among one class's groups. One always stays for training."""
    large = large_share * sum(sizes.values())

    def rank(key: str) -> tuple[bool, bytes]:
        """By a hash, so that a file more or less changes the split of few others."""
        digest = hashlib.blake2b(f"{seed} {key}".encode(errors="replace"), digest_size=8).digest()
        return sizes[key] <= large, digest

    pool = sorted(sizes, key=rank)
    counts = {name: max(round(fraction * len(pool)), 1) for name, fraction in fractions.items()}
    return {pool.pop(): name for name, count in counts.items() for _ in range(min(count, len(pool) - 1))}


def _split_by_time(length: int, min_length: int, fractions: dict[str, float]) -> dict[str, str]:
    """Cuts one recording into pieces of `min_length` frames or more. A held-out piece that does not fit is left out."""
    lengths = {"train": length}
    for name, fraction in fractions.items():
        wanted = max(round(fraction * length), min_length)
        if lengths["train"] - wanted >= min_length:
            lengths[name] = wanted
            lengths["train"] -= wanted
    ends = np.cumsum(list(lengths.values()))
    return {name: f"{end - lengths[name]}..{end}" for name, end in zip(lengths, ends, strict=True)}


def _group_keys(corpus: Corpus[Any]) -> list[str]:
    """A key for each example, which its copies and the rest of its group share."""
    rows = corpus.rows
    firsts: dict[Hashable, int] = {}
    given = [
        (index, firsts.setdefault(mark, index))
        for index, row in enumerate(rows)
        for mark in (row.content, row.group)
        if mark
    ]
    pairs, distances = (
        near_copies(corpus.signatures()) if corpus.signatures and rows[1:] else (np.zeros((0, 2), int), np.zeros(0))
    )
    pairs = _without_long_chains(pairs, distances, [row.label if corpus.has_classes else "" for row in rows])
    _report_copies(corpus, pairs)
    components = _components(len(rows), np.concatenate([np.reshape(given, (-1, 2)), pairs]))
    keys: dict[int, str] = {}
    for row, component in zip(rows, components.tolist(), strict=True):
        key = row.digest.partition(" ")[0] if row.group else f"{row.digest} {row.item}".strip()
        keys[component] = min(keys.get(component, key), key)
    taken = collections.Counter(keys.values())  # a file's clips may be in several groups
    return [keys[one] + (f" {one}" if taken[keys[one]] > 1 else "") for one in components.tolist()]


def _components(count: int, pairs: np.ndarray) -> np.ndarray:
    if np.array_equal(*pairs.T):  # as for most sets, and then SciPy's slow import is spared
        return np.arange(count)
    import scipy.sparse.csgraph

    graph = scipy.sparse.coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def _without_long_chains(pairs: np.ndarray, distances: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Where nearly a whole class hangs together, its longest links go until it falls apart. Exact ones stay."""
    class_of = np.unique(classes, return_inverse=True)[1]
    class_sizes = np.bincount(class_of)
    while True:
        components = _components(len(classes), pairs)
        (chains, chain_classes), sizes = np.unique([components, class_of], axis=1, return_counts=True)
        is_long = (sizes > MAX_CHAIN_SHARE * class_sizes[chain_classes]) & (sizes > MAX_CHAIN_LENGTH)
        doubtful = np.isin(components[pairs[:, 0]], chains[is_long]) & (distances > 0)
        if not doubtful.any():
            return pairs
        kept = ~doubtful | (distances < 0.7 * distances[doubtful].max())
        pairs, distances = pairs[kept], distances[kept]


def _report_copies(corpus: Corpus[Any], pairs: np.ndarray) -> None:
    rows = corpus.rows
    near = [(one, other) for one, other in pairs.tolist() if rows[one].content != rows[other].content]
    partners = dict([*near, *(pair[::-1] for pair in near)])
    shared = {
        held: trained
        for pair in near
        for held, trained in (pair, pair[::-1])
        if rows[held].split in SPLITS[1:] and rows[trained].split == "train"
    }

    def example(found: dict[int, int]) -> str:
        return " and ".join(corpus.name_of(rows[index]) for index in next(iter(found.items())))

    if partners:
        log.info(f"{len(partners):,} examples have near-copies, such as {example(partners)}.")
    if shared:
        log.warning(
            f"{len(shared):,} of the data's own validation and test examples have near-copies in its training part, "
            f"such as {example(shared)}. The parts stay as they are, so those are scored too well."
        )


def _warn_of_gaps(rows: Sequence[Row], has_classes: bool, val_fraction: float) -> None:
    """Says which splits lack a class, and whether there is nothing to validate on."""
    labels = {name: {row.label for row in rows if row.split == name} for name in SPLITS}
    classes = dict.fromkeys(row.label for row in rows) if has_classes else {}
    for name, present in labels.items():
        if present and (missing := [class_name for class_name in classes if class_name not in present]):
            effect = "the model cannot learn them" if name == "train" else "its scores say nothing about them"
            log.warning(
                f"The {name} part lacks {len(missing):,} of the {len(classes):,} classes, so {effect}: "
                f"{listing(missing)}. Add examples of those."
            )
    if labels["train"] and not labels["validation"]:
        cause = "There is too little data to hold any out" if val_fraction else "--val_fraction is 0"
        if val_fraction and any(row.group for row in rows):
            cause += ", as examples.csv shows: groups and near-copies stay together"
        log.warning(f"{cause}, so the validation part is empty: epochs are not scored, and no best model is chosen.")

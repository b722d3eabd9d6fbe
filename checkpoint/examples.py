"""Digests of examples that do not depend on their order, so that other data can be told from shuffled data."""

import hashlib
import inspect
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np

from . import values

CHUNK_BYTES = 2**22
MAPPED_BYTES = 2**26  # of a memory-mapped array, which may be far larger than memory, only so much is read
MAX_COLUMNS = 8  # a longer list is one of examples, and not of arrays such as `(x, y)`
CHANCE = 1e-6  # below which rows are not missing by accident


def row_hashes(arrays: Sequence[Any]) -> np.ndarray:
    """A 64-bit hash of each example, over all the arrays. There is none unless they are equally long."""
    if len({len(array) if np.ndim(array) else None for array in arrays} - {None}) != 1:
        return np.zeros(0, np.uint64)
    arrays = [array for array in arrays if np.ndim(array)]
    stride = max(array.nbytes // MAPPED_BYTES if isinstance(array, np.memmap) else 0 for array in arrays) + 1
    hashes = np.zeros(math.ceil(len(arrays[0]) / stride), np.uint64)
    for array in arrays:
        rows = array[::stride]
        hashes += _hash_items(rows.tolist()) if rows.dtype.kind in "OSU" else _hash_numbers(rows)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def summarize(groups: Iterable[Sequence[Any]]) -> tuple[str, str]:
    """Of groups of arrays whose rows belong together: what the examples are, and a digest of their order."""
    hashes = [row_hashes([array for part in group for array in _dense_arrays(part)]) for group in groups]
    content = hashlib.sha256(b"".join(np.sort(rows).tobytes() for rows in hashes)).hexdigest()[:12]
    order = hashlib.sha256(b"".join(rows.tobytes() for rows in hashes)).hexdigest()[:12]
    return f"{max(map(len, hashes), default=0):,} rows with the digest {content}", order


def data_in_parts(parts: list[tuple[str, Any]]) -> list[list[Any]]:
    """The data among an input's parts: arrays, tables, and lists of files, texts, arrays or indexes."""
    left_out = tuple(f"{path}.{name}" for path, part in parts for name in _paths_without_data(part))
    held = []
    for part in (part for path, part in parts if not f"{path}.".startswith(left_out)):
        if _is_array(part):
            held.append([part])
        elif isinstance(part, values.CONTAINERS) and part:
            items = list(part.values() if isinstance(part, dict) else part)
            if len(items) <= MAX_COLUMNS:  # the walk enters only a container that is not plain
                held += [[item] for item in keras.tree.flatten(items) if _is_array(item) and values.is_plain(part)]
            elif not isinstance(part, dict) and _are_examples(items):
                held.append([np.fromiter(items, object, len(items))])
    return held


def are_missing(rows: np.ndarray, first_pass: set[int], second_pass: set[int]) -> bool:
    """Whether an input no longer has these rows. Two passes show how many of its rows vary anyway, as by noise."""
    missing = len(set(rows.tolist()) - first_pass - second_pass)
    varying = len(first_pass - second_pass) / max(len(first_pass), 1)
    return bool(first_pass) and math.comb(len(rows), missing) * varying**missing < CHANCE


def _is_array(value: Any) -> bool:
    is_tensor = values.is_tensor(value) or type(value).__name__ == "EagerTensor"
    is_table = values.package_of(value) == "pandas" and hasattr(value, "iloc")
    return (is_tensor or is_table or isinstance(value, np.ndarray)) and len(value.shape) > 0


def _paths_without_data(part: Any) -> list[str]:
    """The ways within a part that lead to no examples: all of a layer, and a generator's locals, such as its batch."""
    if inspect.isgenerator(part):
        code = part.gi_code
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return [f"{name}." for name in (*code.co_varnames, *code.co_cellvars) if name not in arguments]
    return [""] if isinstance(part, keras.Layer) else []


def _are_examples(items: list[Any]) -> bool:
    """A list of floats, or of integers that repeat, may be a tally that reading adds to."""
    if all(type(item) is int for item in items):
        return len(set(items)) == len(items)
    return not isinstance(items[0], float | None)


def _dense_arrays(value: Any) -> list[np.ndarray]:
    """A sparse or ragged array has none."""
    if values.package_of(value) == "pandas":
        return [column.to_numpy() for _, column in value.items()] if value.ndim == 2 else [value.to_numpy()]
    if type(value).__name__ == "EagerTensor":
        return [] if value.dtype.name in ("resource", "variant") else [np.asarray(value)]
    if isinstance(value, np.ndarray):
        return [value]
    return [values.to_array(value)] if values.is_tensor(value) else []


def _hash_numbers(rows: np.ndarray) -> np.ndarray:
    """Each row's words, times fixed random factors."""
    row_bytes = rows[:1].nbytes
    word = np.dtype(f"u{math.gcd(row_bytes, 4)}")
    factors = np.random.PCG64(0).random_raw(row_bytes // word.itemsize)
    count = CHUNK_BYTES // max(row_bytes, 1) + 1
    hashes = np.zeros(len(rows), np.uint64)
    for start in range(0, len(rows) if row_bytes else 0, count):
        chunk = np.ascontiguousarray(rows[start : start + count])
        hashes[start : start + count] = chunk.reshape(len(chunk), -1).view(word) @ factors
    return hashes


def _hash_items(items: list[Any]) -> np.ndarray:
    """Files go by their names within the folder that holds them all, so that the data may move."""
    items = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    if items and {type(item) for item in items} in ({str}, {bytes}):
        folder = os.path.dirname(os.path.commonprefix(items))  # noqa: RUF071
        items = [item[len(folder) :] for item in items]
    return np.array([int(values.digest(item), 16) if values.is_plain(item) else 0 for item in items], np.uint64)

"""Sorts a folder's frames into films, by their names."""

import collections
import contextlib
import datetime
import decimal
import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

# A date with its time of day is one number, however it is punctuated.
DAY = r"(?:19|20)\d\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?(?:[0-2]\d|3[01])"
TIME_OF_DAY = r"[-_.T ]{0,2}[0-2]\d(?:[-_.:h]?[0-5]\d){0,2}"
DATE = rf"{DAY}(?:{TIME_OF_DAY})?(?!\d)"
NUMBER = re.compile(rf"({DATE}|\d+)")
TIME_WORD = re.compile(r"(?:^|[^a-z])(t|f|time|frame)[-_ =]?$", re.IGNORECASE)
BREAK = 10  # a gap of more than this many usual steps lies between two films
SAMPLED_PAIRS = 3
T = TypeVar("T")
Difference = Callable[[Path, Path], float]  # between two frames' pixels


@dataclass(frozen=True)
class Film:
    paths: list[Path]
    gaps: int = 0  # places where the numbers skip frames


@dataclass(frozen=True)
class _Name:
    path: Path
    words: tuple[str, ...]  # what stands before, between and after the numbers
    numbers: tuple[int, ...]


def films_of(paths: Sequence[Path], frame_number: str, difference: Difference) -> list[Film]:
    """Splits frames, given in natural order. Those of one film differ only in the number that counts time.

    Args:
        frame_number: Which number of a name that is: "first", "last" or "auto". With "none", all are one film.
    """
    stems_repeat = len({path.stem for path in paths}) < len(paths)
    names = [_parse(path, path.name if stems_repeat else path.stem) for path in paths]
    patterns = _grouped(names, lambda name: name.words)
    if frame_number == "none" or 2 * sum(len(alike) == 1 for alike in patterns) > len(names):
        return [Film(list(paths))]
    films = []
    for alike in patterns:
        varying = [place for place in range(len(alike[0].numbers)) if len({one.numbers[place] for one in alike}) > 1]
        if not varying:
            films.append(Film([name.path for name in alike]))
            continue
        time = _time_place(alike, varying, frame_number, difference)
        for film in _by_film(alike, varying, time):
            films += _cut_at_breaks(sorted(film, key=lambda name: name.numbers[time]), time)
    return films


def _parse(path: Path, text: str) -> _Name:
    if re.fullmatch(r"\d+\.\d+", text):  # seconds, as robots' cameras name their frames
        return _Name(path, ("", "."), (round(decimal.Decimal(text) * 10**9),))
    pieces = NUMBER.split(text)
    return _Name(path, tuple(word.lower() for word in pieces[::2]), tuple(map(_numeric_value, pieces[1::2])))


def _numeric_value(number: str) -> int:
    """A date counts in seconds, so that midnight is no gap."""
    digits = re.sub(r"\D", "", number)
    if re.fullmatch(DATE, number):
        with contextlib.suppress(ValueError):
            return int(datetime.datetime.strptime(f"{digits:0<14}Z", "%Y%m%d%H%M%S%z").timestamp())
    return int(digits)


def _time_place(names: Sequence[_Name], varying: Sequence[int], frame_number: str, difference: Difference) -> int:
    """A number that follows `t` or `frame`; else the last, unless neighbours by another look clearly more alike."""
    if frame_number != "auto":
        return varying[0 if frame_number == "first" else -1]
    while len(varying) > 1 and len(_group_by_numbers(names, varying[:-1])) == len(names):
        varying = varying[:-1]  # the last adds nothing, like a clock's time after a frame's number
    if named := [place for place in varying if TIME_WORD.search(names[0].words[place])]:
        return named[-1]
    if len(varying) == 1:
        return varying[0]

    def change_along(place: int) -> float:
        films = _group_by_numbers(names, [other for other in varying if other != place])
        pairs = [pair for film in films for pair in itertools.pairwise(film)]
        sample = pairs[:: max(len(pairs) // SAMPLED_PAIRS, 1)][:SAMPLED_PAIRS]
        return float(np.mean([difference(one.path, other.path) for one, other in sample])) if sample else np.inf

    changes = {place: change_along(place) for place in varying}
    smoothest = min(changes, key=changes.__getitem__)
    return smoothest if changes[smoothest] < 0.5 * changes[varying[-1]] else varying[-1]


def _by_film(names: Sequence[_Name], varying: Sequence[int], time: int) -> list[list[_Name]]:
    """Numbers after the time's tell films apart only if times repeat without them."""
    films = _group_by_numbers(names, [place for place in varying if place < time])
    if all(len({name.numbers[time] for name in film}) == len(film) for film in films):
        return films
    return _group_by_numbers(names, [place for place in varying if place != time])


def _group_by_numbers(names: Sequence[_Name], places: Sequence[int]) -> list[list[_Name]]:
    return _grouped(names, lambda name: tuple(name.numbers[place] for place in places))


def _cut_at_breaks(names: Sequence[_Name], time: int) -> list[Film]:
    steps = [later.numbers[time] - earlier.numbers[time] for earlier, later in itertools.pairwise(names)]
    usual = sorted(steps)[(len(steps) - 1) // 2] if steps else 0
    starts = [0, *(index + 1 for index, step in enumerate(steps) if step > BREAK * usual), len(names)]
    return [
        Film([name.path for name in names[start:end]], sum(2 * step > 3 * usual for step in steps[start : end - 1]))
        for start, end in itertools.pairwise(starts)
    ]


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())

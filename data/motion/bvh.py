"""Reads and writes BVH files. docs/motion_rnn.md says why no library does it."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.atomic import write_text
from ...core.errors import UserError
from ...kinematics.skeleton import Skeleton
from ..files import read_text

MAX_JOINTS, MAX_DEPTH, MAX_FRAMES = 1000, 100, 2_000_000
CHANNELS = {f"{axis}{kind}".lower(): f"{axis}{kind}" for axis in "XYZ" for kind in ("position", "rotation")}


@dataclass(frozen=True)
class Bvh:
    """
    Attributes:
        rows: (frames, channels).
        lines: Where each joint is declared.
        warning: What was odd about the file, though it could be read.
    """

    skeleton: Skeleton
    rows: np.ndarray
    fps: float
    lines: list[int]
    warning: str | None


class _Words:
    """The words of a file's head, read one at a time."""

    def __init__(self, path: Path, lines: list[str]) -> None:
        self.path, self.line, self._lines = path, 0, lines
        self._waiting: list[str] = []

    def next(self) -> str:
        while not self._waiting:
            if self.line == len(self._lines):
                raise self.error("the file ends before its frames begin, so it is cut off or is no BVH file")
            self._waiting = re.findall(r"[{}]|[^\s{}]+", self._lines[self.line])[::-1]
            self.line += 1
        return self._waiting.pop()

    def name(self) -> str:
        """The rest of the line, up to a brace: a name may hold spaces."""
        words = []
        while self._waiting and self._waiting[-1] != "{":
            words.append(self.next())
        return " ".join(words)

    def expect(self, *wanted: str) -> None:
        for word in wanted:
            found = self.next()
            found = self.next() if found == ":" else found
            label, _, rest = found.partition(":")
            self._waiting += [rest] * bool(rest)
            if label.lower() != word.lower():
                raise self.error(f"expected {word}, and found {found[:40]!r}")

    def number(self) -> float:
        word = self.next()
        word = self.next() if word == ":" else word
        if not _is_number(word):
            raise self.error(f"{word[:40]!r} is no number")
        return float(word)

    def offset(self) -> list[float]:
        self.expect("{", "OFFSET")
        return [self.number() for _ in range(3)]

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.path}, line {self.line}: {cause}.")


def read_bvh(path: Path) -> Bvh:
    lines = read_text(path).split("\n")
    words = _Words(path, lines)
    while words.next().upper() != "HIERARCHY":  # some exporters sign their work above it
        pass
    skeleton, joint_lines = _read_hierarchy(words)
    words.expect("MOTION", "Frames")
    declared = words.number()
    if not 1 <= declared <= MAX_FRAMES or declared % 1:
        raise words.error(f"a file must have from 1 to {MAX_FRAMES:,} frames, and this declares {declared:g}")
    words.expect("Frame", "Time")
    if not 1e-4 <= (seconds := words.number()) <= 1:
        raise words.error(f"a Frame Time must be from 0.0001 to 1 seconds, and this is {seconds:g}")
    body = [(number, line) for number, line in enumerate(lines[words.line :], words.line + 1) if line.strip()]
    count, width = int(declared), sum(map(len, skeleton.channels))
    if len(body) < count:
        last = body[-1][0] if body else words.line
        raise UserError(f"{path}, line {last}: the file is cut off, with {len(body):,} of its {count:,} frames.")
    rows = np.array([_read_row(path, number, line, width) for number, line in body[:count]])
    warning = f"{path} declares {count:,} frames and has {len(body):,} rows. Those after row {count:,} are not used."
    whole = round(1 / seconds)
    fps = whole if abs(whole * seconds - 1) < 2e-4 else 1 / seconds  # 0.033333 means 30
    return Bvh(skeleton, rows, fps, joint_lines, warning if len(body) > count else None)


def _read_hierarchy(words: _Words) -> tuple[Skeleton, list[int]]:
    skeleton = Skeleton([], [], [], [], [])
    lines: list[int] = []
    open_joints: list[int] = []
    while open_joints or not lines:
        word = words.next().upper()
        if word in ("ROOT", "JOINT"):
            if len(lines) == MAX_JOINTS or len(open_joints) == MAX_DEPTH:
                raise words.error(f"the skeleton is over the limit of {MAX_JOINTS:,} joints, nested {MAX_DEPTH} deep")
            skeleton.parents.append(open_joints[-1] if open_joints else -1)
            open_joints.append(len(lines))
            lines.append(words.line)
            skeleton.names.append(words.name())
            skeleton.offsets.append(words.offset())
            skeleton.channels.append([])
            skeleton.ends.append(None)
        elif open_joints and word == "CHANNELS":
            skeleton.channels[open_joints[-1]] = _read_channels(words)
        elif open_joints and word == "END":
            words.name()
            skeleton.ends[open_joints[-1]] = words.offset()
            words.expect("}")
        elif open_joints and word == "}":
            open_joints.pop()
        else:
            raise words.error(f"expected ROOT, JOINT, CHANNELS, End Site or a closing brace, and found {word[:40]!r}")
    return skeleton, lines


def _read_channels(words: _Words) -> list[str]:
    channels: list[str] = []
    for _ in range(int(words.number())):
        word = words.next()
        if (channel := CHANNELS.get(word.lower())) is None or channel in channels:
            raise words.error(f"{word[:40]!r} is no channel, or is there twice")
        channels.append(channel)
    return channels


def _read_row(path: Path, number: int, line: str, width: int) -> np.ndarray:
    cells = line.split()
    if len(cells) != width:
        raise UserError(f"{path}, line {number}: it has {len(cells)} numbers, and the skeleton has {width} channels.")
    try:
        if np.abs(row := np.array(cells, float)).max() < 1e30:
            return row
    except ValueError:
        pass
    raise UserError(
        f"{path}, line {number}: {next(cell for cell in cells if not _is_number(cell))[:40]!r} is no number."
    )


def _is_number(word: str) -> bool:
    try:
        return math.fabs(float(word)) < 1e30
    except ValueError:
        return False


def write_bvh(path: Path, skeleton: Skeleton, rows: np.ndarray, fps: float) -> None:
    head = ["HIERARCHY", *_joint_lines(skeleton, 0), "MOTION", f"Frames: {len(rows)}", f"Frame Time: {1 / fps:.8f}"]
    write_text(path, "\n".join([*head, *map(_numbers, rows.tolist())]) + "\n")


def _joint_lines(skeleton: Skeleton, joint: int) -> Iterator[str]:
    channels = skeleton.channels[joint]
    inside = [f"OFFSET {_numbers(skeleton.offsets[joint])}", " ".join(["CHANNELS", str(len(channels)), *channels])]
    for child, parent in enumerate(skeleton.parents):
        inside += _joint_lines(skeleton, child) if parent == joint else []
    if end := skeleton.ends[joint]:
        inside += ["End Site", "{", f"\tOFFSET {_numbers(end)}", "}"]
    yield from (f"{'JOINT' if joint else 'ROOT'} {skeleton.names[joint]}", "{", *(f"\t{line}" for line in inside), "}")


def _numbers(values: list[float]) -> str:
    return " ".join(f"{value:.6f}" for value in values)

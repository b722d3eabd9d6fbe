"""Reads and writes BVH files.

No library does it here, since `bvhio` and `pybvh` each refuse some exporters' files, and an error must name its line.
The tests compare the joints' positions with those of `bvhio`.
"""

import array
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.atomic import atomic_write
from ...core.errors import UserError
from ...kinematics.skeleton import Skeleton
from ..files import read_text
from .text_lines import MAX_VALUE, Line, numbered_lines

MAX_JOINTS = 1000
MAX_DEPTH = 100
MAX_FRAMES = 2_000_000
MAX_PREAMBLE_WORDS = 100_000  # some exporters sign their work above the hierarchy
CHANNELS = {f"{axis}{kind}".lower(): f"{axis}{kind}" for axis in "XYZ" for kind in ("position", "rotation")}


@dataclass(frozen=True)
class Bvh:
    """
    Attributes:
        rows: (frames, channels).
        joint_lines: Where each joint is declared.
        warning: What was odd about the file, though it could be read.
    """

    skeleton: Skeleton
    rows: np.ndarray
    fps: float
    joint_lines: list[int]
    warning: str | None


class _Tokenizer:
    """The words and braces of a file's header, read one at a time. It takes no more of `lines` than it needs."""

    def __init__(self, path: Path, lines: Iterator[Line]) -> None:
        self.path = path
        self.line = 1
        self._lines = lines
        self._rest_of_line: list[str] = []  # in reverse

    def next(self) -> str:
        if not self._rest_of_line:
            self.line, text = next(self._lines, (self.line, ""))
            if not text:
                raise self.error("the file ends before its frames begin, so it is cut off or is no BVH file")
            self._rest_of_line = re.findall(r"[{}]|[^\s{}]+", text)[::-1]
        return self._rest_of_line.pop()

    def name(self) -> str:
        """The rest of the line, up to a brace: a name may hold spaces."""
        words = []
        while self._rest_of_line and self._rest_of_line[-1] != "{":
            words.append(self.next())
        return " ".join(words)

    def expect(self, *keywords: str) -> None:
        for keyword in keywords:
            found = self._next_after_colon()
            label, _, value = found.partition(":")  # as in "Frames:60"
            if value:
                self._rest_of_line.append(value)
            if label.lower() != keyword.lower():
                raise self.error(f"expected {keyword}, and found {found[:40]!r}")

    def number(self) -> float:
        word = self._next_after_colon()
        if not _is_number(word):
            raise self.error(f"{word[:40]!r} is no number")
        return float(word)

    def offset(self) -> list[float]:
        self.expect("{", "OFFSET")
        return [self.number() for _ in range(3)]

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.path}, line {self.line}: {cause}.")

    def _next_after_colon(self) -> str:
        word = self.next()
        return self.next() if word == ":" else word


def read_bvh(path: Path) -> Bvh:
    text = read_text(path)
    lines = numbered_lines(path, text)
    tokens = _Tokenizer(path, lines)
    if not any(tokens.next().upper() == "HIERARCHY" for _ in range(MAX_PREAMBLE_WORDS)):
        raise tokens.error("there is no HIERARCHY so far, so it is no BVH file")
    skeleton, joint_lines = _read_hierarchy(tokens)
    tokens.expect("MOTION")
    declared = _read_frame_count(tokens)
    fps = _read_fps(tokens)

    # Counted first, so that a file cut within a row is called cut off.
    found = 0
    last_line = tokens.line
    for last_line, _ in numbered_lines(path, text):
        found += last_line > tokens.line
    if found < declared:
        raise UserError(f"{path}, line {last_line}: the file is cut off, with {found:,} of its {declared:,} frames.")
    rows = _read_rows(path, itertools.islice(lines, declared), skeleton.num_channels)
    warning = f"{path} declares {declared:,} frames and has {found:,} rows. Those after row {declared:,} are not used."
    return Bvh(skeleton, rows, fps, joint_lines, warning if found > declared else None)


def _read_frame_count(tokens: _Tokenizer) -> int:
    tokens.expect("Frames")
    count = tokens.number()
    if not 1 <= count <= MAX_FRAMES or count % 1:
        raise tokens.error(f"a file must have from 1 to {MAX_FRAMES:,} frames, and this declares {count:g}")
    return int(count)


def _read_fps(tokens: _Tokenizer) -> float:
    tokens.expect("Frame", "Time")
    seconds = tokens.number()
    if not 1e-4 <= seconds <= 1:
        raise tokens.error(f"a Frame Time must be from 0.0001 to 1 seconds, and this is {seconds:g}")
    rounded = round(1 / seconds)
    return rounded if abs(rounded * seconds - 1) < 2e-4 else 1 / seconds  # 0.033333 means 30


def _read_hierarchy(tokens: _Tokenizer) -> tuple[Skeleton, list[int]]:
    """The skeleton, and the line on which each joint is declared."""
    skeleton = Skeleton([], [], [], [], [])
    lines: list[int] = []
    open_joints: list[int] = []
    while open_joints or not lines:
        word = tokens.next().upper()
        if word in ("ROOT", "JOINT"):
            if len(lines) == MAX_JOINTS or len(open_joints) == MAX_DEPTH:
                raise tokens.error(f"the skeleton is over the limit of {MAX_JOINTS:,} joints, nested {MAX_DEPTH} deep")
            skeleton.parents.append(open_joints[-1] if open_joints else -1)
            open_joints.append(len(lines))
            lines.append(tokens.line)
            skeleton.names.append(tokens.name())
            skeleton.offsets.append(tokens.offset())
            skeleton.channels.append([])
            skeleton.ends.append(None)
        elif open_joints and word == "CHANNELS":
            skeleton.channels[open_joints[-1]] = _read_channels(tokens)
        elif open_joints and word == "END":
            tokens.name()
            skeleton.ends[open_joints[-1]] = tokens.offset()
            tokens.expect("}")
        elif open_joints and word == "}":
            open_joints.pop()
        else:
            raise tokens.error(f"expected ROOT, JOINT, CHANNELS, End Site or a closing brace, and found {word[:40]!r}")
    return skeleton, lines


def _read_channels(tokens: _Tokenizer) -> list[str]:
    channels: list[str] = []
    for _ in range(int(tokens.number())):
        word = tokens.next()
        if (channel := CHANNELS.get(word.lower())) is None or channel in channels:
            raise tokens.error(f"{word[:40]!r} is no channel, or is there twice")
        channels.append(channel)
    return channels


def _read_rows(path: Path, lines: Iterable[Line], width: int) -> np.ndarray:
    values = array.array("d")
    for number, line in lines:
        cells = line.split()
        if len(cells) != width:
            raise UserError(
                f"{path}, line {number}: it has {len(cells)} numbers, and the skeleton has {width} channels."
            )
        try:
            row = np.array(cells, float)
        except ValueError:
            row = np.array([np.nan])
        if not np.abs(row).max() < MAX_VALUE:
            wrong = next(cell for cell in cells if not _is_number(cell))
            raise UserError(f"{path}, line {number}: {wrong[:40]!r} is no number.")
        values.frombytes(row.tobytes())
    return np.frombuffer(values).reshape(-1, width)


def _is_number(word: str) -> bool:
    try:
        return abs(float(word)) < MAX_VALUE
    except ValueError:
        return False


def write_bvh(path: Path, skeleton: Skeleton, rows: np.ndarray, fps: float) -> None:
    header = ["HIERARCHY", *_hierarchy_lines(skeleton), "MOTION", f"Frames: {len(rows)}", f"Frame Time: {1 / fps:.8f}"]
    frames = (_format_numbers(row.tolist()) for row in rows)
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in itertools.chain(header, frames))


def _hierarchy_lines(skeleton: Skeleton, joint: int = 0) -> list[str]:
    channels = skeleton.channels[joint]
    body = [f"OFFSET {_format_numbers(skeleton.offsets[joint])}", " ".join(["CHANNELS", str(len(channels)), *channels])]
    for child in skeleton.children[joint]:
        body += _hierarchy_lines(skeleton, child)
    if end := skeleton.ends[joint]:
        body += ["End Site", "{", f"\tOFFSET {_format_numbers(end)}", "}"]
    return [f"{'JOINT' if joint else 'ROOT'} {skeleton.names[joint]}", "{", *(f"\t{line}" for line in body), "}"]


def _format_numbers(values: list[float]) -> str:
    return " ".join(f"{value:.6f}" for value in values)

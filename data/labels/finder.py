"""Finds the file that a table's row means, though its path may be from another machine or lack its suffix."""

import collections
import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...core.errors import UserError
from ..files import normalize_name
from .options import Kind
from .parts import TO_PREDICT

MAX_PATH_LENGTH = 4096
NUMBER = re.compile(r"0*([0-9]+?)(\.0+)?")  # a spreadsheet makes 7 or 7.0 of the id 007
Names = tuple[str, ...]  # a path's folders and file name, without case


class FileFinder:
    """Each search takes a few look-ups, however many files have the same name."""

    def __init__(self, root: Path, parts: Mapping[Path, str], kind: Kind) -> None:
        """`parts` has all the files, each with the part that its folder gives it."""
        self.root = root
        self.kind = kind
        self.count = len(parts)
        self._parts = parts
        self._by_path = {str(path): path for path in parts}
        self._marks: dict[Names, dict[str, set[Path]]] = {}
        self._narrowed: dict[tuple[Names, Names, Names], set[Path]] = {}

    def knows(self, name: str) -> bool:
        """Whether some file has this name, with or without its suffix."""
        return len(name) <= MAX_PATH_LENGTH and self._with_known_number(_names(name))[-1:] in self._by_ending

    def find(self, name: str, table: Path, part: str, cells: Sequence[str] = (), label: str = "") -> Path:
        """The file of a row in `table`. Where names repeat, the row's part and other `cells` may name the folder."""
        if not name or len(name) > MAX_PATH_LENGTH:
            raise UserError(f"it names no {self.kind.noun}.")
        beside, below_root = (os.path.normpath(base / name.replace("\\", "/")) for base in (table.parent, self.root))
        if exact := self._by_path.get(beside) or self._by_path.get(below_root):
            return exact
        if self.kind.label and self.kind.has_suffix(name) and os.path.isfile(beside):
            return Path(beside)  # it lies outside the data's folder
        names = self._with_known_number(_names(name))
        start = next((start for start in range(len(names)) if names[start:] in self._by_ending), 0)
        ending = names[start:]
        found = self._by_ending.get(ending, set())
        if start and len(ending) == 1 and names[start - 1] in self._folder_names:
            found = set()  # where train/1.png is missing, test/1.png is another picture
        if len(found) > 1:
            certain = (f"in {table.parent}", f"part {part}", *map(str.casefold, cells))
            found = self._best_matches(ending, certain, (re.split(r"[\\/]", name)[-1], label.casefold(), "part train"))
        if len(found) > 1:
            raise UserError(f'"{name[:200]}" could be several files ({len(found):,}). Give its folder too.')
        if not found:
            raise UserError(f'"{name[:200]}" is not in {self.root} or beside the table.')
        (path,) = found
        if part == "train" and len(ending) == 1 and self._parts[path] in ("test", TO_PREDICT):
            raise UserError(f'"{name[:200]}" is only among the test files ({path}).')
        return path

    @functools.cached_property
    def _by_ending(self) -> dict[Names, set[Path]]:
        endings = collections.defaultdict(set)
        neighbours = collections.Counter(path.parent for path in self._parts)
        for path in self._parts:
            *folders, name = _names(os.path.relpath(path, self.root))
            stem = os.path.splitext(name)[0]
            spellings = [(*folders, name), (*folders, stem), (*folders, _as_number(stem))]
            if self.kind.label is None and neighbours[path.parent] == 1:
                spellings.append(tuple(folders))  # a film goes by the folder of its frames
            for spelling in spellings:
                for start in range(len(spelling)):
                    endings[spelling[start:]].add(path)
        return dict(endings)

    @functools.cached_property
    def _folder_names(self) -> set[str]:
        return {name for ending in self._by_ending for name in ending[:-1]}

    def _with_known_number(self, names: Names) -> Names:
        return names if not names or names[-1:] in self._by_ending else (*names[:-1], _as_number(names[-1]))

    def _best_matches(self, ending: Names, certain: Names, likely: Names) -> set[Path]:
        """The files with this ending that have all the `certain` marks that any has, and as many `likely` ones."""
        if ending not in self._marks:
            self._marks[ending] = collections.defaultdict(set)
            for path in self._by_ending[ending]:
                folders = _names(os.path.relpath(path.parent, self.root))
                own = (path.name, path.stem, f"part {self._parts[path]}", *(f"in {above}" for above in path.parents))
                for mark in (*folders, *own):
                    self._marks[ending][mark].add(path)
        marks = self._marks[ending]
        certain, likely = (
            tuple(mark for mark in some if mark in marks and mark != "part ") for some in (certain, likely)
        )
        if (ending, certain, likely) not in self._narrowed:
            candidates = sorted([self._by_ending[ending], *(marks[mark] for mark in certain)], key=len)
            found = set.intersection(*candidates)
            for mark in likely:
                found = found & marks[mark] or found
            self._narrowed[ending, certain, likely] = found or self._by_ending[ending]
        return self._narrowed[ending, certain, likely]


def _names(path: str) -> Names:
    return tuple(name.strip() for name in re.split(r"[\\/]", normalize_name(path).casefold()) if name.strip(". "))


def _as_number(name: str) -> str:
    """What all spellings of a number share. It is no file's name, so `007` is 007.png before it is 7.png."""
    number = NUMBER.fullmatch(name)
    return f"/{number[1]}" if number else name

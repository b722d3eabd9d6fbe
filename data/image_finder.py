"""Finds the image that a row of a label file means, though its path may be from another machine."""

import collections
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import UserError, listing
from .files import part_of

MAX_PATH_LENGTH = 4096
Names = tuple[str, ...]  # a path's folders and file name, without case


class ImageFinder:
    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self._root = root
        self._by_path = {str(path): path for path in images}
        self._by_ending: dict[Names, list[Path]] = collections.defaultdict(list)
        self._folder_names = set()
        for path in images:
            *folders, name = _names(str(path.relative_to(root)))
            self._folder_names.update(folders)
            for spelling in {name, Path(name).stem}:
                for start in range(len(folders) + 1):
                    self._by_ending[(*folders[start:], spelling)].append(path)

    def is_image_name(self, name: str) -> bool:
        """Whether some image has this name, with or without its suffix."""
        return len(name) <= MAX_PATH_LENGTH and _names(name)[-1:] in self._by_ending

    def find(self, image: str, place: str, folder: Path, part: str | None) -> Path:
        """The `image` of the row at `place`, in a label file in `folder` that is named after the split `part`."""
        if not image or len(image) > MAX_PATH_LENGTH:
            raise UserError(f"{place}: it names no image.")
        beside_file, below_root = (os.path.normpath(base / image.replace("\\", "/")) for base in (folder, self._root))
        if exact := self._by_path.get(beside_file) or self._by_path.get(below_root):
            return exact
        found = self._with_longest_ending(_names(image), folder)
        if len(found) > 1:
            found = [path for path in found if path.is_relative_to(folder)] or found
            found = [path for path in found if part and part_of(path, self._root, exactly=False) == part] or found
            found = [path for path in found if image.endswith(path.name)] or found
        if len(found) > 1:
            raise UserError(f'{place}: "{image}" could be several images ({listing(found, 3)}). Give its folder too.')
        folder_part = part_of(folder / "any file", self._root)
        if found and folder_part in (None, part_of(found[0], self._root) or part):
            return found[0]
        if os.path.isfile(beside_file):
            return Path(beside_file)
        raise UserError(f'{place}: "{image[:200]}" is not in {self._root} or beside the label file.')

    def _with_longest_ending(self, names: Names, folder: Path) -> list[Path]:
        """The images that share the longest ending with a path, preferring those where it starts at `folder`."""
        start = next((start for start in range(len(names)) if names[start:] in self._by_ending), 0)
        ending = names[start:]
        if start and len(ending) == 1 and names[start - 1] in self._folder_names:
            return []  # where train/1.png is missing, test/1.png is another picture
        found = self._by_ending.get(ending, [])
        from_folder = self._by_ending.get((*_names(os.path.relpath(folder, self._root)), *ending), [])
        return from_folder if from_folder and found else found


def _names(path: str) -> Names:
    folded = unicodedata.normalize("NFC", path).casefold()
    return tuple(name for name in re.split(r"[\\/]", folded) if name.strip("."))

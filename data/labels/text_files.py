"""Finds the text file of each image, beside it or in a parallel folder."""

import collections
from collections.abc import Sequence
from pathlib import Path

from .names import line_name
from .parts import PartNames

LineId = tuple[Path, str]  # a folder, and a line's name in it


def find_text_files(images: Sequence[Path], texts: Sequence[Path]) -> dict[Path, Path]:
    """The text files of the images that have one."""
    text_files = _by_line(texts)
    lines = dict.fromkeys(map(line_id, images))
    image_folders = {folder for folder, _ in lines}
    found = {line: text_files[line] for line in lines if line in text_files}
    apart = _match_across_folders(
        [line for line in lines if line not in found], [key for key in text_files if key[0] not in image_folders]
    )
    found |= {line: text_files[key] for line, key in apart.items()}
    return {image: found[line] for image in images if (line := line_id(image)) in found}


def superseded_texts(texts: Sequence[Path]) -> set[Path]:
    """Those for which a line has a better one: OCRopus keeps its own reading in X.txt, beside X.gt.txt."""
    return set(texts) - set(_by_line(texts).values())


def line_id(path: Path) -> LineId:
    return path.parent, line_name(path)


def is_ground_truth(path: Path) -> bool:
    return path.name.lower().endswith(".gt.txt")


def _by_line(texts: Sequence[Path]) -> dict[LineId, Path]:
    return {line_id(path): path for path in sorted(texts, key=is_ground_truth)}


def _match_across_folders(images: Sequence[LineId], texts: Sequence[LineId]) -> dict[LineId, LineId]:
    """Gives each image its text where the match is unique.

    Paths that differ in one folder's name, such as `images/a/1` and `texts/a/1`, are matched first, then names alone.
    """
    matched: dict[LineId, LineId] = {}
    depth = max((len(folder.parts) for folder, _ in texts), default=0)
    for differing in [*range(depth), None] if texts else []:
        groups: dict[object, tuple[list[LineId], list[LineId]]] = collections.defaultdict(lambda: ([], []))
        taken = {*matched, *matched.values()}
        for side, lines in enumerate((images, texts)):
            for folder, name in (line for line in lines if line not in taken):
                rest = () if differing is None else folder.parts[:differing] + folder.parts[differing + 1 :]
                groups[rest, name][side].append((folder, name))
        for its_images, its_texts in groups.values():
            if len(its_images) == len(its_texts) == 1 and _parts_in(its_images[0]) in (_parts_in(its_texts[0]), set()):
                matched[its_images[0]] = its_texts[0]
    return matched


def _parts_in(line: LineId) -> set[str]:
    folder, _ = line
    return {PartNames().by_word(name) for name in folder.parts} - {""}

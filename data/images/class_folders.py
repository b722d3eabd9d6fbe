"""Tells images' parts and classes from the folders that they are in."""

import collections
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import UserError, listing
from ..files import class_named, part_named

TO_PREDICT = "to predict"  # stands for a part, for folders such as `seg_pred`
PREDICTION_FOLDER = re.compile(
    r"(.*[\W_])?(pred|predict|predictions?|inference|unlabell?ed)([\W_\d].*)?", re.IGNORECASE
)
NO_CLASS = re.compile(r"(to[ _-]?)?predict|unlabell?ed", re.IGNORECASE)  # even beside the classes' folders

Folders = list[str]  # those that a file is in, from the outside in


@dataclass(frozen=True, slots=True)
class Assignment:
    """What the data says of one image."""

    part: str | None
    class_name: str | None


def loose_part(name: str) -> str | None:
    """The part that one word of a name stands for, as in `seg_train`, `test1` or `trainLabels`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return part_named(words, exactly=False) or (TO_PREDICT if PREDICTION_FOLDER.fullmatch(words) else None)


def parts_by_folder(root: Path, paths: Sequence[Path]) -> list[str | None]:
    """For images whose classes are not in their folders' names. `test_tube` alone is no part, but beside `train` is."""
    folders = _folders(root, paths)
    parts = {name: loose_part(name) for name in {name for names in folders for name in names}}
    if len(set(parts.values()) - {None}) < 2:
        parts = {name: part_named(name) for name in parts}
    return [next(filter(None, map(parts.get, names)), None) for names in folders]


def assign_by_folder(root: Path, paths: Sequence[Path], has_classes: bool) -> list[Assignment]:
    """From `<class>/`, `<part>/<class>/` or `<class>/<part>/`. Folders further in count with their class.

    Args:
        has_classes: The user says that the folders name the classes.
    """
    folders = _unwrapped(_folders(root, paths))
    inner: dict[str, list[Folders]] = collections.defaultdict(list)
    for names in filter(None, folders):
        inner[names[0]].append(names[1:])
    inner = {top: _unwrapped(within, may_be_parts=False) for top, within in inner.items()}
    parts = _parts_of_top_folders(root, inner, has_classes)
    inner_parts = {} if parts else _parts_within_classes(inner)
    if not parts and not has_classes and len(inner) > 2:
        parts = {top: TO_PREDICT for top in inner if part_named(top) == "test" or NO_CLASS.fullmatch(top)}
    remaining = {top: iter(within) for top, within in inner.items()}
    assignments = []
    for names in folders:
        top = names[0] if names else None
        second = None if top is None else next(iter(next(remaining[top])), None)
        if top in parts:
            assignments.append(Assignment(parts[top], second))
        else:
            assignments.append(Assignment(inner_parts.get(second), top))
    return assignments


def shared_subfolders(paths: Sequence[Path], assignments: Sequence[Assignment]) -> list[str]:
    """The folders that every class has, if there are several: then those may be the classes that are meant."""
    subfolders = collections.defaultdict(set)
    for path, assignment in zip(paths, assignments, strict=True):
        if assignment.class_name is not None:
            subfolders[assignment.class_name].add(class_named(path.parent.name))
    shared = set.intersection(*subfolders.values()) if len(subfolders) > 1 else set()
    names = sorted(name for name in shared if not part_named(name))
    return names if len(names) > 1 else []


def _folders(root: Path, paths: Sequence[Path]) -> list[Folders]:
    parents = {path.parent for path in paths}
    names = {parent: [class_named(name) for name in parent.relative_to(root).parts] for parent in parents}
    return [names[path.parent] for path in paths]


def _unwrapped(folders: list[Folders], may_be_parts: bool = True) -> list[Folders]:
    """Without the folders that hold nothing but more folders, as `cats/cats/` does when an archive is unpacked."""
    while all(len(names) > 1 and names[0] == folders[0][0] for names in folders):
        holds_parts = any(len(names) > 2 and loose_part(names[1]) for names in folders)
        if may_be_parts and part_named(folders[0][0]) and not holds_parts:
            break
        folders = [names[1:] for names in folders]
    return folders


def _parts_within_classes(inner: dict[str, list[Folders]]) -> dict[str | None, str | None]:
    names = {next(iter(names), "") for within in inner.values() for names in within}
    return {name: part_named(name) for name in names} if all(map(part_named, names)) else {}


def _parts_of_top_folders(root: Path, inner: dict[str, list[Folders]], has_classes: bool) -> dict[str, str | None]:
    """Each top folder's part, or nothing if they are classes: `train` may be the vehicle, and `test_tube` a thing."""
    subfolders = {top: {names[0] for names in within if names} for top, within in inner.items()}
    parts = {top: loose_part(top) for top in inner}
    named = [top for top in inner if parts[top]]
    several = len({parts[top] for top in named}) > 1
    counts = collections.Counter(name for top in named for name in subfolders[top])
    holds_classes = any(part_named(top) and subfolders[top] for top in named)
    agree_on_classes = several and sum(count > 1 for count in counts.values()) > 1
    only_parts = several and len(named) == len(inner) and not (has_classes and not counts)
    if not (holds_classes or agree_on_classes or only_parts):
        return {}
    if others := sorted(inner.keys() - named):
        raise UserError(
            f"{root} has {listing(named)} beside {listing(others)}, which is no part. Move that into a part, or away."
        )
    return parts

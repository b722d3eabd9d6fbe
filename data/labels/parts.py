"""Tells the owner's parts, and classes, from the names of folders and files."""

import collections
import functools
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UserError, listing
from ..examples import SPLITS
from ..files import normalize_name

TO_PREDICT = "to predict"  # stands for a part, for folders such as `seg_pred`
USUAL_NAMES = {
    "train": "train(ing)?",
    "validation": "val(id|idation|idate)?|dev",
    "test": "test(ing)?|eval(uation)?|h[eo]ld[ _-]?out",
}
PREDICTION_FOLDER = re.compile(r"(.*[\W_])?(pred|predict|predictions?|inference|unlabell?ed)([\W_\d].*)?", re.I)
NO_CLASS = re.compile(r"(to[ _-]?)?predict|unlabell?ed", re.IGNORECASE)  # even beside the classes' folders

Folders = tuple[str, ...]  # those that a file is in, from the outside in


@dataclass(frozen=True)
class PartNames:
    """The usual names of the parts, and those that `--split_names` gives. Each method answers "" for no part."""

    given: dict[str, str] = field(default_factory=dict)

    @staticmethod
    @functools.cache
    def parse(flag: str | None) -> "PartNames":
        pairs = (pair.rpartition(":") for pair in (flag.split(",") if flag else ()))
        given = {normalize_name(name).strip().casefold(): _usual_part(part.strip(), "{}") for name, _, part in pairs}
        if "" in (*given, *given.values()):
            raise UserError(f"--split_names={flag} must pair names with {listing(SPLITS)}, as in extra:train,b:test.")
        return PartNames(given)

    def exact(self, name: str) -> str:
        """The part that a whole name means, such as `Training_set`."""
        return self.given.get(name.casefold()) or _usual_part(name, "({})([ _-]?(set|data|images))?")

    def by_word(self, name: str) -> str:
        """The part that one word of a name means, as in `seg_train`, `test1` or `trainLabels`."""
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
        part = self.exact(name) or _usual_part(words, r"(.*[\W_])?({})(set|data)?([\W_\d].*)?")
        return part or (TO_PREDICT if PREDICTION_FOLDER.fullmatch(words) else "")

    def among(self, names: Iterable[str]) -> dict[str, str]:
        """Each name's part, if all have one and they differ, as with `x_train` and `x_test`. Otherwise nothing."""
        parts = {}
        for name in names:
            parts[name] = self.by_word(name)
            if parts[name] not in SPLITS:
                return {}
        return parts if len(set(parts.values())) > 1 else {}

    def advice(self, unknown: Sequence[str]) -> str:
        """A flag that would place these names, and keeps what the user has said already."""
        pairs = self.given | ({unknown[0]: "test", "*": "train"} if unknown[1:] else {unknown[0]: "test"})
        return f"--split_names={shlex.quote(','.join(f'{name}:{part}' for name, part in pairs.items()))}"

    @property
    def others(self) -> str:
        """The part of a name that must be one, and is none of the known."""
        return self.given.get("*", "")


@functools.lru_cache(maxsize=4096)
def _usual_part(name: str, form: str) -> str:
    found = [part for part, usual in USUAL_NAMES.items() if re.fullmatch(form.format(usual), name, re.IGNORECASE)]
    return found[0] if len(found) == 1 else ""


def folders_of(root: Path, files: Sequence[Path]) -> list[Folders]:
    parents = [path.parent for path in files]
    inside = {parent for parent in set(parents) if parent.is_relative_to(root)}
    names = {parent: tuple(map(normalize_name, parent.relative_to(root).parts)) for parent in inside}
    return [names.get(parent, ()) for parent in parents]


def folder_parts(folders: Sequence[Folders], names: PartNames, may_be_classes: bool = False) -> list[str]:
    """Each file's part, from the outermost folder that names one.

    Where folders `may_be_classes`, `test_tube` alone is no part, though beside `train` it is.
    """
    parts = {name: names.by_word(name) for name in {name for some in folders for name in some}}
    if may_be_classes and len(set(parts.values()) - {""}) < 2:
        parts = {name: names.exact(name) for name in parts}
    return [next(filter(None, map(parts.get, some)), "") for some in folders]


def files_beside_parts(folders: Sequence[Folders], parts: Sequence[str], names: PartNames) -> dict[int, str]:
    """The files that have no part and lie in a folder beside a training part, each with that folder's name."""
    has_several = len(set(parts) - {""}) > 1
    beside_training = {
        some[:depth]
        for some in {some for some, part in zip(folders, parts, strict=True) if part == "train"}
        for depth, name in enumerate(some)
        if (names.by_word if has_several else names.exact)(name) == "train"
    }
    return {
        index: some[depth]
        for index, some in enumerate(folders)
        for depth in reversed(range(len(some)))
        if not parts[index] and some[:depth] in beside_training
    }


def unknown_parts(place: object, unknown: Iterable[str], names: PartNames) -> UserError:
    """For folders and tables that stand beside a training part."""
    unknown = list(dict.fromkeys(unknown))
    return UserError(
        f"{place} has {listing(unknown, 5)} beside its training part, which is none of train, validation or test. "
        f"Rename it or move it away, or say which it is, as in {names.advice(unknown)}"
    )


def class_folders(root: Path, folders: Sequence[Folders], names: PartNames, forced: bool) -> list[tuple[str, str]]:
    """Each file's part and class, from `<class>/`, `<part>/<class>/` or `<class>/<part>/`.

    Folders further in count with their class. `forced` means that the user says that the folders name the classes.
    """
    distinct = list(dict.fromkeys(folders))
    inner: dict[str, dict[Folders, Folders]] = collections.defaultdict(dict)  # by top folder, then by whole path
    for whole, some in zip(distinct, _without_wrapper_folders(distinct, names), strict=True):
        if some:
            inner[some[0]][whole] = some[1:]
    seconds = {
        top: {
            whole: "".join(rest[:1])
            for whole, rest in zip(within, _without_wrapper_folders([*within.values()]), strict=True)
        }
        for top, within in inner.items()
    }
    subfolders = {top: set(within.values()) for top, within in seconds.items()}
    parts = _top_parts(root, subfolders, names, forced)
    if not parts and not forced and len(inner) > 2:
        parts = {top: TO_PREDICT for top in inner if _usual_part(top, "{}") == "test" or NO_CLASS.fullmatch(top)}
    places = {whole: (parts[top], second) for top in parts for whole, second in seconds[top].items()}
    in_classes = {whole: (top, *rest) for top in inner if top not in parts for whole, rest in inner[top].items()}
    within = [some[1:] for some in in_classes.values()]
    inner_parts = folder_parts(within, names, may_be_classes=True)
    unknown = files_beside_parts(within, inner_parts, names) if len(set(inner_parts) - {""}) > 1 else {}
    if unknown and not names.others:
        raise unknown_parts(root, unknown.values(), names)
    for index, (whole, (top, *_)) in enumerate(in_classes.items()):
        places[whole] = (names.others if index in unknown else inner_parts[index], top)
    return [places.get(whole, ("", "")) for whole in folders]


def _without_wrapper_folders(folders: list[Folders], names: PartNames | None = None) -> list[Folders]:
    """Without folders that hold only more folders, as `cats/cats/` does in an archive. With `names`, a part stays."""
    while folders and all(len(some) > 1 and some[0] == folders[0][0] for some in folders):
        if names and names.exact(folders[0][0]) and not any(some[2:] and names.by_word(some[1]) for some in folders):
            break
        folders = [some[1:] for some in folders]
    return folders


def _top_parts(root: Path, subfolders: dict[str, set[str]], names: PartNames, forced: bool) -> dict[str, str]:
    """Each top folder's part, or nothing if they are classes: `train` may be the vehicle, and `test_tube` a thing."""
    parts = {top: part for top in subfolders if (part := names.by_word(top))}
    counts = collections.Counter(name for top in parts for name in subfolders[top] - {""})
    others = [top for top in subfolders if top not in parts]
    several = len(set(parts.values())) > 1
    holds_classes = any(names.exact(top) and any(subfolders[top]) for top in parts)
    agree_on_classes = several and sum(count > 1 for count in counts.values()) > 1
    only_parts = several and not others and (bool(counts) or not forced)
    if not (holds_classes or agree_on_classes or only_parts):
        return {}
    if others and not names.others:
        raise unknown_parts(root, others, names)
    return parts | dict.fromkeys(others, names.others)

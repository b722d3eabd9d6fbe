"""Recognises how a folder gives its line images their texts, and pairs them."""

import collections
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UserError, listing
from ..files import note_unused, part_named, part_of, read_text, walk, with_suffix
from ..images.decoding import IMAGE_SUFFIXES
from .label_files import LABEL_SUFFIXES, Label, read_label_file

NO_LABELS = re.compile(r"readme|licen[cs]e|copying|notes?\b|requirements|citation", re.IGNORECASE)


@dataclass(frozen=True)
class Pair:
    image: Path
    text: str
    part: str | None
    place: str  # where the text stands


@dataclass
class Pairing:
    layouts: list[str] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    accounted_for: set[Path] = field(default_factory=set)  # files that are used, or named in a problem


def line_name(path: Path) -> str:
    """What X.png, X.bin.png, X.nrm.png, X.gt.txt and X.png.txt have in common."""
    stem = Path(path.stem).stem if Path(path.stem).suffix.lower() in IMAGE_SUFFIXES else path.stem
    return unicodedata.normalize("NFC", re.sub(r"(?i)\.(bin|nrm|dew|raw|gt)$", "", stem))


def pair_lines(root: Path, labels: str | None) -> Pairing:
    """`root` is a folder, or a label file. `labels` names the one label file to use, or is "filenames"."""
    listed_only = root.is_file()
    if listed_only:
        root, labels = root.parent, root.name
    files = walk(root)
    images, pairing = with_suffix(files, IMAGE_SUFFIXES), Pairing()
    if not images and not listed_only:
        raise UserError(f"{root} holds no images. Point --data_dir at the folder of line images and their texts.")
    if labels is None:
        texts = with_suffix(files, LABEL_SUFFIXES)
        _pair_with_text_files(root, images, with_suffix(texts, {".txt"}), pairing)
        candidates = [path for path in texts if path not in pairing.accounted_for and not NO_LABELS.match(path.name)]
        _pair_with_label_files(root, images, candidates, pairing)
        _report_lone_texts(candidates, pairing)
    elif labels != "filenames":
        chosen = next((path for path in (root / labels, Path(labels).expanduser().absolute()) if path.is_file()), None)
        if chosen is None:
            raise UserError(f"--labels={labels} is no file. Give a label file, or `filenames`.")
        _pair_with_label_files(root, images, [chosen], pairing)
        if not pairing.layouts:
            raise UserError(f"{chosen} lists no images. Each row needs an image's name and its text.")
    if not pairing.layouts and not pairing.problems:
        _pair_with_file_names(root, images, labels is not None, pairing)
    _check_agreement(pairing.pairs)
    if not listed_only:
        pairing.problems += [f"{path}: it has no text." for path in images if path not in pairing.accounted_for]
        note_unused(files, {*images, *pairing.accounted_for}, "images or labels in use")
    return pairing


def _pair_with_text_files(root: Path, images: Sequence[Path], texts: Sequence[Path], pairing: Pairing) -> None:
    beside: dict[tuple[Path, str], Path] = {}
    for path in sorted(texts, key=_is_ground_truth):  # OCRopus keeps its own reading in X.txt, beside X.gt.txt
        if (key := (path.parent, line_name(path))) in beside:
            pairing.accounted_for.add(beside[key])
        beside[key] = path
    lines = dict.fromkeys((path.parent, line_name(path)) for path in images)
    image_folders = {folder for folder, _ in lines}
    found = {line: beside[line] for line in lines if line in beside}
    apart = _match_across_folders(
        [line for line in lines if line not in found], [key for key in beside if key[0] not in image_folders]
    )
    pairing.layouts += ["texts beside the images"] * bool(found) + ["texts in parallel folders"] * bool(apart)
    found |= {line: beside[key] for line, key in apart.items()}
    for image in images:
        if (line := (image.parent, line_name(image))) in found:
            path = found[line]
            pairing.accounted_for |= {image, path}
            try:
                pairing.pairs.append(Pair(image, read_text(path), part_of(image, root, exactly=False), str(path)))
            except UserError as error:
                pairing.problems.append(str(error))


Line = tuple[Path, str]  # a folder, and a line's name in it


def _match_across_folders(images: Sequence[Line], texts: Sequence[Line]) -> dict[Line, Line]:
    """Pairs those that have only each other: first by paths that differ in one folder's name, then by name alone."""
    matched: dict[Line, Line] = {}
    depth = max((len(folder.parts) for folder, _ in texts), default=0)
    for differing in [*range(depth), None] if texts else []:
        groups: dict[object, tuple[list[Line], list[Line]]] = collections.defaultdict(lambda: ([], []))
        taken = {*matched, *matched.values()}
        for side, lines in enumerate((images, texts)):
            for folder, name in (line for line in lines if line not in taken):
                rest = () if differing is None else folder.parts[:differing] + folder.parts[differing + 1 :]
                groups[rest, name][side].append((folder, name))
        for ours, theirs in groups.values():
            if len(ours) == len(theirs) == 1 and _parts_in(ours[0][0]) in (_parts_in(theirs[0][0]), set()):
                matched[ours[0]] = theirs[0]
    return matched


def _parts_in(folder: Path) -> set[str | None]:
    return {part_named(name, exactly=False) for name in folder.parts} - {None}


def _is_ground_truth(path: Path) -> bool:
    return path.name.lower().endswith(".gt.txt")


def _report_lone_texts(candidates: Iterable[Path], pairing: Pairing) -> None:
    text_folders = {Path(pair.place).parent for pair in pairing.pairs if Path(pair.place) in pairing.accounted_for}
    for path in with_suffix(candidates, {".txt"}):
        if path not in pairing.accounted_for and (_is_ground_truth(path) or path.parent in text_folders):
            pairing.accounted_for.add(path)
            pairing.problems.append(f"{path}: it has no image.")


def _pair_with_label_files(root: Path, images: Sequence[Path], candidates: Sequence[Path], pairing: Pairing) -> None:
    finder, used = ImageFinder(root, images), []
    for path in (path for path in candidates if not _is_ground_truth(path)):
        try:
            labels = read_label_file(path, finder.knows)
        except UserError as error:
            raise UserError(
                f"{error} If it holds no labels, move it away or name the right file with --labels."
            ) from None
        used += [path] * bool(labels)
        file_part = part_named(path.stem, exactly=False) or part_of(path, root, exactly=False)
        for label in labels:
            try:
                image = finder.find(label, path.parent, file_part)
            except UserError as error:
                pairing.problems.append(str(error))
                continue
            pairing.accounted_for.add(image)
            part = label.part or file_part or part_of(image, root, exactly=False)
            pairing.pairs.append(Pair(image, label.text, part, label.place))
    pairing.accounted_for.update(used)
    pairing.layouts += [f"labels in {listing((path.name for path in used), 5)}"] * bool(used)


class ImageFinder:
    """Finds the image that a label file means, though its path may be from another machine."""

    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self.root, self.images = root, {str(path): path for path in images}
        self.by_ending: dict[tuple[str, ...], list[Path]] = collections.defaultdict(list)
        self.folder_names = set()
        for path in images:
            *folders, name = _folded(str(path.relative_to(root)))
            self.folder_names.update(folders)
            for spelling in {name, Path(name).stem}:
                for start in range(len(folders) + 1):
                    self.by_ending[(*folders[start:], spelling)].append(path)

    def knows(self, name: str) -> bool:
        return _folded(name)[-1:] in self.by_ending

    def find(self, label: Label, folder: Path, part: str | None) -> Path:
        if not label.image:
            raise UserError(f"{label.place}: it names no image.")
        direct = [os.path.normpath(base / label.image.replace("\\", "/")) for base in (folder, self.root)]
        if exact := next((self.images[path] for path in direct if path in self.images), None):
            return exact
        names = _folded(label.image)
        start = next((start for start in range(len(names)) if names[start:] in self.by_ending), 0)
        # Where train/1.png is missing, test/1.png is another picture.
        elsewhere = start and names[start - 1] in self.folder_names and len(names) - start == 1
        found = [] if elsewhere else self.by_ending.get(names[start:], [])
        inside = self.by_ending.get((*_folded(os.path.relpath(folder, self.root)), *names[start:]), [])
        found = inside if inside and found else found
        if len(found) > 1:
            found = [path for path in found if path.is_relative_to(folder)] or found
            found = [path for path in found if part and part_of(path, self.root, exactly=False) == part] or found
            found = [path for path in found if label.image.endswith(path.name)] or found
        if len(found) > 1:
            raise UserError(f'{label.place}: "{label.image}" could be any of {listing(found, 3)}. Give its folder too.')
        if found and part_of(folder / "_", self.root) in (None, part_of(found[0], self.root) or part):
            return found[0]
        if os.path.isfile(direct[0]):
            return Path(direct[0])
        raise UserError(f'{label.place}: "{label.image[:200]}" is not in {self.root} or beside the label file.')


def _folded(path: str) -> tuple[str, ...]:
    return tuple(name for name in re.split(r"[\\/]", unicodedata.normalize("NFC", path).casefold()) if name.strip("."))


def _pair_with_file_names(root: Path, images: Sequence[Path], insisted: bool, pairing: Pairing) -> None:
    texts = [re.sub(r" \(\d+\)$", "", line_name(path)) for path in images]  # a browser's mark on a second download
    numbered = [re.fullmatch(r"(.+)_(\d+)", text) for text in texts]
    serials = {(path.parent, match[2]) for path, match in zip(images, numbered, strict=True) if match}
    serial = len(serials) == len(images)
    texts = [match[1] for match in numbered if match] if serial else texts
    if not insisted and not _look_like_texts(texts):
        raise UserError(
            f"{root} has images but no texts for them, and names such as {listing(path.name for path in images[:3])} "
            "look like numbering. Add a label file or a .gt.txt for each image, or pass --labels=filenames if the "
            "names are the texts."
        )
    pairing.layouts.append("labels in the file names" + ", before their serial numbers" * serial)
    pairing.pairs += [
        Pair(path, text, part_of(path, root, exactly=False), str(path))
        for path, text in zip(images, texts, strict=True)
    ]
    pairing.accounted_for.update(images)


def _look_like_texts(names: Sequence[str]) -> bool:
    """Counters differ only in their digits, and hashes in a long run of hexadecimal ones."""
    shapes = {re.sub(r"\d+", "0", name) for name in names}
    hashed = sum(bool(re.search(r"[0-9a-f-]{16}", name, re.IGNORECASE)) for name in names)
    varied = len(shapes) > min(len(set(names)) / 2, 300)
    prefixed = len({name[:3] for name in names}) == 1 and len(names[0]) >= 3
    return varied and not prefixed and 2 * hashed < len(names)


def normalize_text(text: str) -> str:
    """A tab or a no-break space looks like any other space."""
    return re.sub("[\t\u00a0\u202f]", " ", unicodedata.normalize("NFC", text)).strip()


def _check_agreement(pairs: Sequence[Pair]) -> None:
    first: dict[Path, Pair] = {}
    for pair in pairs:
        if normalize_text((other := first.setdefault(pair.image, pair)).text) != normalize_text(pair.text):
            raise UserError(
                f"The labels of {pair.image.name} disagree: {normalize_text(other.text)[:200]!r} in {other.place}, and "
                f"{normalize_text(pair.text)[:200]!r} in {pair.place}. Mend one, or choose a file with --labels=<file>."
            )

"""Recognises how a folder gives its line images their texts, and pairs them."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UserError, listing
from ...core.text import printable
from ..files import note_unused, part_named, part_of, read_text, walk, with_suffix
from ..images.decoding import IMAGE_SUFFIXES
from .image_finder import ImageFinder
from .label_files import LABEL_SUFFIXES, read_label_file

NEVER_LABELS = re.compile(r"readme|licen[cs]e|copying|notes?\b|requirements|citation", re.IGNORECASE)
LineId = tuple[Path, str]  # a folder, and a line's name in it


@dataclass(frozen=True, slots=True)
class Pair:
    """An image and its text."""

    image: Path
    text: str
    part: str | None
    place: str  # the text's file, and its line there


@dataclass
class Pairing:
    """What has been found so far. `layouts` says in words how the pairs were made."""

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
    root_is_label_file = root.is_file()
    if root_is_label_file:
        labels = root.name
        root = root.parent
    files = walk(root)
    images = with_suffix(files, IMAGE_SUFFIXES)
    pairing = Pairing()
    if not images and not root_is_label_file:
        raise UserError(f"{root} holds no images. Point --data_dir at the folder of line images and their texts.")
    if labels is None:
        texts = with_suffix(files, LABEL_SUFFIXES)
        _pair_with_text_files(root, images, with_suffix(texts, {".txt"}), pairing)
        candidates = [path for path in texts if path not in pairing.accounted_for and not NEVER_LABELS.match(path.name)]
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
    if not root_is_label_file:
        pairing.problems += [f"{path}: it has no text." for path in images if path not in pairing.accounted_for]
        note_unused(files, {*images, *pairing.accounted_for}, "images or labels in use")
    return pairing


def _pair_with_text_files(root: Path, images: Sequence[Path], texts: Sequence[Path], pairing: Pairing) -> None:
    text_files: dict[LineId, Path] = {}
    for path in sorted(texts, key=_is_ground_truth):  # OCRopus keeps its own reading in X.txt, beside X.gt.txt
        key = (path.parent, line_name(path))
        if key in text_files:
            pairing.accounted_for.add(text_files[key])
        text_files[key] = path
    lines = dict.fromkeys((path.parent, line_name(path)) for path in images)
    image_folders = {folder for folder, _ in lines}
    found = {line: text_files[line] for line in lines if line in text_files}
    apart = _match_across_folders(
        [line for line in lines if line not in found], [key for key in text_files if key[0] not in image_folders]
    )
    if found:
        pairing.layouts.append("texts beside the images")
    if apart:
        pairing.layouts.append("texts in parallel folders")
    found |= {line: text_files[key] for line, key in apart.items()}
    for image in images:
        line = (image.parent, line_name(image))
        if line in found:
            path = found[line]
            pairing.accounted_for |= {image, path}
            try:
                pairing.pairs.append(Pair(image, read_text(path), part_of(image, root, exactly=False), str(path)))
            except UserError as error:
                pairing.problems.append(str(error))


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


def _parts_in(line: LineId) -> set[str | None]:
    folder, _ = line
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
    finder = ImageFinder(root, images)
    used = []
    for path in (path for path in candidates if not _is_ground_truth(path)):
        try:
            labels = read_label_file(path, finder.is_image_name)
        except UserError as error:
            raise UserError(
                f"{error} If it holds no labels, move it away or name the right file with --labels."
            ) from None
        if labels:
            used.append(path)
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
    if used:
        pairing.layouts.append(f"labels in {listing((printable(path.name) for path in used), 5)}")


def _pair_with_file_names(root: Path, images: Sequence[Path], requested: bool, pairing: Pairing) -> None:
    texts = [re.sub(r" \(\d+\)$", "", line_name(path)) for path in images]  # a browser's mark on a second download
    numbered = [re.fullmatch(r"(.+)_(\d+)", text) for text in texts]
    serials = {(path.parent, match[2]) for path, match in zip(images, numbered, strict=True) if match}
    has_serials = len(serials) == len(images)
    if has_serials:
        texts = [match[1] for match in numbered if match]
    if not requested and not _look_like_texts(texts):
        raise UserError(
            f"{root} has images but no texts for them, and names such as {listing(path.name for path in images[:3])} "
            "look like numbering. Add a label file or a .gt.txt for each image, or pass --labels=filenames if the "
            "names are the texts."
        )
    pairing.layouts.append("labels in the file names" + (", before their serial numbers" if has_serials else ""))
    pairing.pairs += [
        Pair(path, text, part_of(path, root, exactly=False), str(path))
        for path, text in zip(images, texts, strict=True)
    ]
    pairing.accounted_for.update(images)


def _look_like_texts(names: Sequence[str]) -> bool:
    """False for counters, which differ only in their digits or share a prefix, and for hashes."""
    patterns = {re.sub(r"\d+", "0", name) for name in names}
    hashes = sum(bool(re.search(r"[0-9a-f-]{16}", name, re.IGNORECASE)) for name in names)
    varied = len(patterns) > min(len(set(names)) / 2, 300)
    prefixed = len({name[:3] for name in names}) == 1 and len(names[0]) >= 3
    return varied and not prefixed and 2 * hashes < len(names)


def normalize_text(text: str) -> str:
    """To NFC and without outer spaces. Tabs and no-break spaces become spaces, as they look the same in an image."""
    return re.sub("[\t\u00a0\u202f]", " ", unicodedata.normalize("NFC", text)).strip()


def _check_agreement(pairs: Sequence[Pair]) -> None:
    first: dict[Path, Pair] = {}
    for pair in pairs:
        other = first.setdefault(pair.image, pair)
        if other is not pair and normalize_text(other.text) != normalize_text(pair.text):
            raise UserError(
                f"The labels of {pair.image.name} disagree: {normalize_text(other.text)[:200]!r} in {other.place}, and "
                f"{normalize_text(pair.text)[:200]!r} in {pair.place}. Mend one, or choose a file with --labels=<file>."
            )

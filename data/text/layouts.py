"""Recognises how a folder gives its line images their texts, and pairs them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UserError, listing
from ...core.log import log
from ...core.text import printable
from ..files import note_unused, part_named, part_of, read_text, walk, with_suffix
from ..image_finder import ImageFinder
from ..images.decoding import IMAGE_SUFFIXES, read_image
from ..parquet import warn_of_missing_shards
from ..tables import NEVER_LABELS
from .iam_labels import UNITS, choose_unit, unit_of, with_listed_parts
from .label_files import LABEL_SUFFIXES, PARQUET_SUFFIXES, read_label_file, settle, settle_names
from .labels import Embedded, Label, LabelFile, LabelOptions, Reading
from .name_labels import names_look_like_texts, read_name_labels
from .notations import SPACE_TOKEN, TOKENS
from .text_files import find_text_files, is_ground_truth, overruled

SYMBOL_TABLE = re.compile(r"(.*[\W_])?sym(bol)?s([\W_].*)?", re.IGNORECASE)  # PyLaia's syms.txt
SHORT_PART_NAMES = {"tr": "train", "va": "validation", "te": "test"}  # PyLaia's; elsewhere `tr` may be Turkish
FOR_PAGES = "Whole pages need PAGE or ALTO XML, which says where their lines are."
MIN_PAGE_HEIGHT = 300  # pixels


@dataclass(frozen=True, slots=True)
class Pair:
    """An image and its text. If the image is `embedded`, `image` is the file that holds it."""

    image: Path
    text: str
    part: str | None
    place: str  # the text's file, and its line there
    group: str | None = None
    embedded: Embedded | None = None

    @property
    def source(self) -> tuple[Path, int]:
        """The image's file, and its row there."""
        return self.image, self.embedded.row if self.embedded else 0


@dataclass
class Pairing:
    """What has been found so far. `layouts` says in words how the pairs were made."""

    layouts: list[str] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    accounted_for: set[Path] = field(default_factory=set)  # files that are used, or named in a problem


def pair_lines(root: Path, labels: str | None, options: LabelOptions | None = None) -> Pairing:
    """`root` is a folder, or a label file. `labels` names the one label file to use, or is "filenames"."""
    options = options or LabelOptions()
    root_is_label_file = root.is_file()
    if root_is_label_file:
        labels = root.name
        root = root.parent
    if options.name_pattern is not None and labels not in (None, "filenames"):
        raise UserError(f"--name_pattern takes the texts from the images' names, and not from {labels}. Choose one.")
    files = walk(root)
    images = with_suffix(files, IMAGE_SUFFIXES)
    no_images = UserError(f"{root} holds no images. Point --data_dir at the folder of line images and their texts.")
    if not images and not root_is_label_file and not with_suffix(files, PARQUET_SUFFIXES):
        raise no_images
    pairing = Pairing()
    names_requested = labels == "filenames" or options.name_pattern is not None
    if labels is None and not names_requested:
        _pair_with_any_texts(root, images, files, options, pairing)
    elif labels is not None and not names_requested:
        chosen = next((path for path in (root / labels, Path(labels).expanduser().absolute()) if path.is_file()), None)
        if chosen is None:
            raise UserError(f"--labels={labels} is no file. Give a label file, or `filenames`.")
        _pair_with_label_files(root, images, files, [chosen], options, pairing)
        if not pairing.layouts:
            raise UserError(f"{chosen} lists no images. Each row needs an image's name and its text.")
    if not pairing.layouts and not pairing.problems:
        if not images:
            raise no_images
        _pair_with_file_names(root, images, names_requested, options, pairing)
    _check_agreement([pair for pair in pairing.pairs if not pair.embedded])
    if not root_is_label_file:
        if pairing.pairs and all(pair.embedded for pair in pairing.pairs):
            images = []  # those beside Parquet files are figures of the data set's description
        pairing.problems += [f"{path}: it has no text." for path in images if path not in pairing.accounted_for]
        note_unused(files, {*images, *pairing.accounted_for}, "images or labels in use")
    return pairing


def _pair_with_any_texts(
    root: Path, images: Sequence[Path], files: Sequence[Path], options: LabelOptions, pairing: Pairing
) -> None:
    texts = with_suffix(files, LABEL_SUFFIXES)
    has_columns = options.image_column is not None or options.text_column is not None
    if not has_columns:
        _pair_with_text_files(root, images, with_suffix(texts, {".txt"}), options, pairing)
    candidates = [path for path in texts if path not in pairing.accounted_for and not NEVER_LABELS.match(path.name)]
    _pair_with_label_files(root, images, files, candidates, options, pairing)
    if has_columns and not pairing.layouts:
        raise UserError(f"{root} has no label file for --image_column or --text_column to choose from. Leave them out.")
    _report_lone_texts(candidates, pairing)


def _pair_with_text_files(
    root: Path, images: Sequence[Path], texts: Sequence[Path], options: LabelOptions, pairing: Pairing
) -> None:
    found = find_text_files(images, texts)
    pairing.accounted_for |= {*found, *found.values(), *overruled(texts)}
    if any(image.parent == path.parent for image, path in found.items()):
        pairing.layouts.append("texts beside the images")
    if any(image.parent != path.parent for image, path in found.items()):
        pairing.layouts.append("texts in parallel folders")
    labels = {}
    for image, path in found.items():
        try:
            labels[image] = Label(str(path), image.name, read_text(path))
        except UserError as error:
            pairing.problems.append(str(error))
    if labels:
        reading = settle(Reading(list(labels.values())), f"The text files in {root}", options, _has_symbols(texts))
        pairing.layouts[-1] += f" ({reading.layout})" if reading.layout else ""
        pairing.pairs += _pairs_in_folders(root, list(labels), reading.labels)


def _pairs_in_folders(root: Path, images: Sequence[Path], labels: Sequence[Label]) -> list[Pair]:
    return [
        Pair(image, label.text, part_of(image, root, exactly=False), label.place)
        for image, label in zip(images, labels, strict=True)
    ]


def _has_symbols(files: Iterable[Path]) -> bool:
    return any(SYMBOL_TABLE.fullmatch(path.stem) for path in with_suffix(files, {".txt"}) if not is_ground_truth(path))


def _report_lone_texts(candidates: Iterable[Path], pairing: Pairing) -> None:
    text_folders = {Path(pair.place).parent for pair in pairing.pairs if Path(pair.place) in pairing.accounted_for}
    for path in with_suffix(candidates, {".txt"}):
        if path not in pairing.accounted_for and (is_ground_truth(path) or path.parent in text_folders):
            pairing.accounted_for.add(path)
            pairing.problems.append(f"{path}: it has no image.")


def _pair_with_label_files(
    root: Path,
    images: Sequence[Path],
    files: Sequence[Path],
    candidates: Sequence[Path],
    options: LabelOptions,
    pairing: Pairing,
) -> None:
    finder = ImageFinder(root, images)
    for in_reserve in (False, True):
        is_complete = options.plain or pairing.accounted_for.issuperset(images)
        if in_reserve and (pairing.layouts or pairing.problems) and is_complete:
            return
        unread = [path for path in candidates if path not in pairing.accounted_for and not is_ground_truth(path)]
        readings = _read_label_files(unread, finder, options, in_reserve)
        has_symbols = _has_symbols(path for path in files if path not in pairing.accounted_for) or any(
            SPACE_TOKEN.search(label.text) for reading in readings.values() for label in reading.labels
        )
        used = choose_unit(readings)
        for path, reading in used.items():
            if reading.layout in UNITS:
                reading, lists = with_listed_parts(reading, [other for other in files if other not in readings])
                pairing.accounted_for.update(lists)
            reading = used[path] = settle(reading, str(path), options, has_symbols)
            file_part = part_named(path.stem, exactly=False) or part_of(path, root, exactly=False)
            if in_reserve or TOKENS in reading.layout:
                file_part = file_part or SHORT_PART_NAMES.get(re.split(r"[\W_]", path.stem.lower())[0])
            _add_pairs(root, path, reading.labels, file_part, finder, pairing)
        if used:
            _describe_label_files(used, pairing)
        if any(reading.layout in UNITS for reading in used.values()):
            _pass_over_iam_images(images, pairing)


def _read_label_files(
    paths: Sequence[Path], finder: ImageFinder, options: LabelOptions, in_reserve: bool
) -> dict[Path, Reading]:
    readings = {}
    for path in paths:
        if in_reserve and len(paths) > 1 and SYMBOL_TABLE.fullmatch(path.stem):
            continue  # its row `7 18` is no text of 7.png
        try:
            reading = read_label_file(LabelFile(path, finder.is_image_name, options), in_reserve)
        except UserError as error:
            raise UserError(
                f"{error} If it holds no labels, move it away or name the right file with --labels."
            ) from None
        if reading and reading.labels:
            readings[path] = reading
    return readings


def _add_pairs(
    root: Path, path: Path, labels: Sequence[Label], file_part: str | None, finder: ImageFinder, pairing: Pairing
) -> None:
    pairing.accounted_for.add(path)
    for label in labels:
        try:
            image = path if label.embedded else finder.find(label.image, label.place, path.parent, file_part)
        except UserError as error:
            pairing.problems.append(str(error))
            continue
        pairing.accounted_for.add(image)
        part = label.part or file_part or part_of(image, root, exactly=False)
        pairing.pairs.append(Pair(image, label.text, part, label.place, label.group, label.embedded))


def _describe_label_files(readings: dict[Path, Reading], pairing: Pairing) -> None:
    warn_of_missing_shards(readings)
    kinds = listing(dict.fromkeys(reading.layout for reading in readings.values() if reading.layout))
    names = listing((printable(path.name) for path in readings), 5)
    pairing.layouts.append(f"labels in {names} ({kinds})" if kinds else f"labels in {names}")


def _pass_over_iam_images(images: Sequence[Path], pairing: Pairing) -> None:
    """IAM has the same handwriting as forms, sentences, lines and words. Those not in use lack no text."""
    in_use = {unit_of(pair.image.stem) for pair in pairing.pairs}
    others = [path for path in images if unit_of(path.stem) not in (None, *in_use)]
    if others:
        pairing.accounted_for.update(others)
        log.info(
            f"Not read, as they show the same forms in other pieces: {len(others):,} images such as {others[0].name}. "
            "To read IAM's words or sentences, name their list with --labels."
        )


def _pair_with_file_names(
    root: Path, images: Sequence[Path], requested: bool, options: LabelOptions, pairing: Pairing
) -> None:
    reading = read_name_labels(images, options)
    if not requested and not names_look_like_texts(images, reading):
        lack = f"{root} has images but no texts for them"
        if _looks_like_page(images[0]):
            raise UserError(f"{lack}, and {images[0].name} is too high to be one line. {FOR_PAGES}")
        raise UserError(
            f"{lack}, and names such as {listing(path.name for path in images[:3])} look like numbering. If each "
            "image shows one line, add a label file or a .gt.txt for each, or pass --labels=filenames if the names "
            f"are the texts. {FOR_PAGES}"
        )
    settle_names(reading, f"The names of the images in {root}", options)
    pairing.layouts.append(", ".join(filter(None, ("labels in the file names", reading.layout))))
    for pair in _pairs_in_folders(root, images, reading.labels):
        if pair.text or options.name_pattern is None:
            pairing.pairs.append(pair)
        else:
            pairing.problems.append(f"{pair.image}: --name_pattern finds no text in its name.")
    pairing.accounted_for.update(images)


def _looks_like_page(path: Path) -> bool:
    try:
        height, width = read_image(path, "L").shape
    except (UserError, OSError):
        return False
    return height >= MIN_PAGE_HEIGHT and width < 2 * height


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

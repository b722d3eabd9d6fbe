"""Reads labels from the files' names: `cat.12.jpg`, `walk2_subject1.bvh`, `2b827.png` or `two words_7.jpg`."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import UserError, listing
from ...core.log import log
from ..files import IMAGE_SUFFIXES, normalize_name
from .notations import MIN_EVIDENCE, MJSYNTH_NAME, check_serials, is_counter
from .options import Kind, LabelOptions

SECOND_COPY = re.compile(r" ?\(\d+\)$")  # a browser's mark on a second download
SEPARATORS = " _-.,()[]"
COUNTER = re.compile(r"(?:(?<![^\W_])(?i:take|trial|clip|subject|subj|actor|performer|s|v)[ _-]?)?\d+")
SERIAL_LAST = re.compile(r"(?P<text>.+)_(?P<number>\d+)")
SERIAL_FIRST = re.compile(r"(?P<number>\d+)_(?P<text>.+)")
WHOLE_NAME = "If the numbers belong to the texts, pass --name_pattern='(.+)'."


def line_name(path: Path) -> str:
    """What X.png, X.bin.png, X.nrm.png, X.gt.txt and X.png.txt have in common."""
    stem = Path(path.stem).stem if Path(path.stem).suffix.lower() in IMAGE_SUFFIXES else path.stem
    return normalize_name(re.sub(r"(?i)\.(bin|nrm|dew|raw|gt)$", "", stem))


def labels_in_names(files: Sequence[Path], kind: Kind, options: LabelOptions) -> list[str]:
    """It gives "" for a name that shows no label."""
    if options.name_pattern is not None:
        return labels_by_pattern(files, options.name_pattern)
    usual = texts_in_names if kind.label == "text" else classes_without_serials
    return (kind.labels_in_names or usual)(files, options)


def labels_by_pattern(files: Sequence[Path], name_pattern: str) -> list[str]:
    pattern = re.compile(name_pattern)
    group: str | int = "text" if "text" in pattern.groupindex else 1
    matches = [pattern.fullmatch(line_name(path)) or pattern.fullmatch(normalize_name(path.name)) for path in files]
    if not any(matches):
        raise UserError(
            f"--name_pattern={name_pattern} fits no name, such as {files[0].name}. It must match all of it."
        )
    return [(match and match[group]) or "" for match in matches]


def classes_without_serials(files: Sequence[Path], options: LabelOptions) -> list[str]:
    """Each name without the number at one of its ends. Either number of `3_17` may be the class, so that has none."""
    stems = [SECOND_COPY.sub("", normalize_name(path.stem)) for path in files]
    serial = max(r"(?<!\d)\d+$", r"^\d+", key=lambda form: sum(bool(re.search(form, stem)) for stem in stems))
    names = [re.sub(serial, "", stem).strip(" ._-") for stem in stems]
    return [name if any(map(str.isalpha, name)) else "" for name in names]


def classes_between_numbers(files: Sequence[Path], options: LabelOptions) -> list[str]:
    """The first stretch between a name's numbers in which the names differ: `walk` in `walk2_s1` and in `day1_walk`."""
    stretches = [[text.strip(SEPARATORS) for text in COUNTER.split(normalize_name(path.stem))] for path in files]
    stretches = [list(filter(None, texts)) for texts in stretches]
    columns = zip(*filter(None, stretches), strict=False)
    place = next((place for place, texts in enumerate(columns) if len(set(map(str.casefold, texts))) > 1), 0)
    return [texts[place] if texts else "" for texts in stretches]


def texts_in_names(files: Sequence[Path], options: LabelOptions) -> list[str]:
    """Each name without a serial number, and with spaces for underscores where it seems to have none of its own."""
    names = [SECOND_COPY.sub("", line_name(path)) for path in files]
    texts = names if options.label_format == "plain" else _without_serials(files, names)
    if not options.reads_names and not (_look_like_texts(names) and _look_like_texts(texts)):
        return [""] * len(files)
    if options.label_format == "plain":
        return texts
    check_serials(texts, f"The names in {files[0].parent}", "Say where the text is with --name_pattern.", in_names=True)
    joined = [text for text in texts if re.search(r"[^_]_[^_]", text)]
    if len(joined) < max(len(texts) / 5, min(MIN_EVIDENCE, len(texts))) or any(" " in text for text in texts):
        return texts
    log.warning(f"Each _ in a name is taken for a space, as in {joined[0]!r}. To keep them, pass --name_pattern.")
    return [text.replace("_", " ") for text in texts]


def _look_like_texts(names: Sequence[str]) -> bool:
    """False for counters, which differ only in their digits or share a prefix, and for hashes."""
    patterns = {re.sub(r"\d+", "0", name) for name in names}
    hashes = sum(bool(re.search(r"[0-9a-f-]{16}", name, re.IGNORECASE)) for name in names)
    varied = len(patterns) > min(len(set(names)) / 2, 300)
    prefixed = len({name[:3] for name in names}) == 1 and len(names[0]) >= 3
    return varied and not prefixed and 2 * hashes < len(names)


def _without_serials(files: Sequence[Path], names: list[str]) -> list[str]:
    """Numbers are serial if they count up and none comes twice in a folder. One of the two makes it likely."""
    readings = []
    for form in (MJSYNTH_NAME, SERIAL_LAST, SERIAL_FIRST):
        if len(matches := list(filter(None, map(form.fullmatch, names)))) == len(names):
            numbers = [match["number"] for match in matches]
            is_unique = len(set(zip((path.parent for path in files), numbers, strict=True))) == len(files)
            readings.append((form, is_unique + is_counter(numbers), [match["text"] for match in matches]))
    if not readings:
        return names
    form, signs, texts = max(readings, key=lambda reading: (reading[0] is MJSYNTH_NAME, reading[1]))
    if not _look_like_texts(texts):
        return texts
    if not signs and form is not MJSYNTH_NAME:
        pattern = r"(.+)_\d+" if form is SERIAL_LAST else r"\d+_(.+)"
        raise UserError(
            f"Each name has a number, as in {listing(path.name for path in files[:2])}. To drop it, pass "
            f"--name_pattern='{pattern}'. {WHOLE_NAME}"
        )
    if signs < 2 or form is MJSYNTH_NAME:
        log.warning(f"Numbers are dropped from the names, so {files[0].name!r} gives {texts[0]!r}. {WHOLE_NAME}")
    return texts

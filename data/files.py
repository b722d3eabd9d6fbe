"""Finds a user's files, and gathers what is wrong with them into one report."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from natsort import natsort_keygen, ns

from ..core.errors import UserError, listing
from ..core.log import log

STRAY = re.compile(r"\..*|__macosx|__pycache__|@eadir|thumbs\.db|desktop\.ini|icon\r|~\$.*", re.IGNORECASE | re.DOTALL)
PART_NAMES = {"train": "train(ing)?", "validation": "val(id|idation|idate)?|dev", "test": "test(ing)?"}
MAX_DEPTH = 40  # of folders
MAX_TEXT_BYTES = 2**30
MOST_LISTED = 200
natural_key = natsort_keygen(alg=ns.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    cache_dir: str | None = None
    skip_bad_files: bool = False


def walk(root: Path) -> list[Path]:
    """The files under `root`, in natural order, without hidden files, system litter and run folders.

    Links are followed, and each real folder is entered once, so a loop of links ends.
    """
    files: list[Path] = []
    entered = set()

    def enter(folder: Path, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise UserError(f"{folder} is over {MAX_DEPTH} folders deep. Move the data nearer the top.")
        entered.add(os.path.realpath(folder))
        with os.scandir(folder) as listed:
            entries = sorted(listed, key=lambda entry: (natural_key(entry.name), entry.name))
        if depth and {"config.json", ".lock"} <= {entry.name for entry in entries}:
            return
        for entry in entries:
            if STRAY.fullmatch(entry.name):
                continue
            if not os.path.isdir(entry):
                files.append(Path(entry))
            elif os.path.realpath(entry) not in entered and not (entry.is_symlink() and _leads_back(Path(entry), root)):
                enter(Path(entry), depth + 1)

    if not root.exists():
        raise UserError(f"{root} does not exist. Check the path.")
    if not root.is_dir():
        return [root]
    enter(root, 0)
    return files


def _leads_back(link: Path, root: Path) -> bool:
    """A link to a folder above itself would bring in everything there, under the wrong class."""
    return link.parent.resolve().is_relative_to(link.resolve()) or root.resolve().is_relative_to(link.resolve())


def with_suffix(files: Iterable[Path], suffixes: Collection[str]) -> list[Path]:
    return [path for path in files if path.suffix.lower() in suffixes]


def note_unused(files: Iterable[Path], used: Iterable[Path], kind: str) -> None:
    if unused := sorted(set(files) - set(used)):
        log.info(f"Not read, as they are no {kind}: {listing((path.name for path in unused), 5)}")


def named_inputs(inputs: Sequence[str], suffixes: Collection[str], kind: str) -> list[Path]:
    """The files that `--input` names, and those of these suffixes in the folders that it names."""
    if not inputs:
        raise UserError(f"--mode=predict needs --input=<{kind}, or a folder of them>.")
    files = []
    for name in (one for given in inputs for one in ([given] if os.path.exists(given) else given.split(","))):
        path = Path(name).expanduser()
        found = with_suffix(walk(path), suffixes) if path.is_dir() else walk(path)
        if not found:
            raise UserError(f"--input={name} holds no {kind} ({listing(sorted(suffixes))}). Check the path.")
        files += found
    return files


def part_named(name: str, exactly: bool = True) -> str | None:
    """The split that a folder's name means, or unless `exactly`, the one that is a word in it, as in `gt_train.txt`."""
    form = r"({})([ _-]?(set|data|images))?" if exactly else r"(.*[\W_])?({})(set|data)?([\W_\d].*)?"
    found = [part for part, pattern in PART_NAMES.items() if re.fullmatch(form.format(pattern), name, re.IGNORECASE)]
    return found[0] if len(found) == 1 else None


def part_of(path: Path, root: Path, exactly: bool = True) -> str | None:
    """The split of the outermost folder below `root` that is named after one."""
    folders = path.relative_to(root).parts[:-1] if path.is_relative_to(root) else ()
    return next(filter(None, (part_named(name, exactly) for name in folders)), None)


def parts_and_classes(root: Path, paths: Sequence[Path]) -> list[tuple[str | None, str | None]]:
    """Each file's part and class. A folder named `train` alone among other names is a class: the vehicle."""
    folders = [[unicodedata.normalize("NFC", name) for name in path.relative_to(root).parts[:-1]] for path in paths]
    while all(len(names) > 1 and names[0] == folders[0][0] and not part_named(names[0]) for names in folders):
        folders = [names[1:] for names in folders]  # the one folder that an archive unpacks to
    tops = {names[0] for names in folders if names}
    parts = {names[0] for names in folders if len(names) > 1 and part_named(names[0])}
    if not parts and (len(tops) < 2 or not all(map(part_named, tops))):
        return [(None, names[0] if names else None) for names in folders]
    if others := sorted(top for top in tops if not part_named(top)):
        raise UserError(
            f"{root} has {listing(sorted(parts))} beside {listing(others)}, which is no part. "
            "Move that into a part, or away."
        )
    return [(part_named(names[0]) if names else None, names[1] if len(names) > 1 else None) for names in folders]


def read_text(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"{path}: it is a broken link, or no ordinary file.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{path}: it is over the limit of {MAX_TEXT_BYTES >> 20:,} MiB. Split it.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: it is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise UserError(f"{path}: it is not UTF-8 text. Save it as UTF-8.")
    return text


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def settle(problems: Sequence[str], usable: int, unit: str, skip: bool) -> None:
    """Reports all of the data's problems at once, and stops unless the user has chosen to go on."""
    if not problems:
        return
    more = [f"... and {len(problems) - MOST_LISTED:,} more."] if len(problems) > MOST_LISTED else []
    report = "\n".join([*problems[:MOST_LISTED], *more])
    if not usable:
        raise UserError(f"None of the {unit} can be used:\n{report}")
    if not skip:
        count = f"{len(problems):,} problem{'s' * (len(problems) > 1)}"
        way_out = f"Mend them, or pass --skip_bad_files to go on with the other {usable:,} {unit}."
        raise UserError(f"The data has {count}:\n{report}\n{way_out}")
    log.warning("\n".join([f"Going on with {usable:,} {unit}, and without these:", *problems]))

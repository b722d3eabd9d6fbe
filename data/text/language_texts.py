"""The texts that a language model is counted from."""

from collections.abc import Sequence
from pathlib import Path

from ...core.errors import UserError
from ...core.log import log
from ..files import numbered_lines, read_text
from ..labels.usable import normalize_text
from ..splits import Splits, evenly_spaced
from .lines import TextLine

MAX_FILE_BYTES = 16 << 20
MAX_TRAINING_CHARACTERS = 4_000_000
MAX_FILE_LINES = 1_000_000


def language_texts(splits: Splits[TextLine], path: Path | None) -> list[str]:
    """The training texts, and the file's lines but for those that would give away a validation or test text."""
    texts = [line.text for line in lines_with(splits["train"], MAX_TRAINING_CHARACTERS)]
    if path is None:
        return texts
    held_out = {line.text for name in ("validation", "test") for line in splits[name]}
    lines = read_text_file(path)
    kept = [line for line in lines if line not in held_out]
    if len(kept) < len(lines):
        log.info(f"{len(lines) - len(kept):,} lines of {path} are validation or test texts, and are left out.")
    return texts + kept


def lines_with(lines: Sequence[TextLine], characters: int) -> list[TextLine]:
    """Lines from all over the sequence that have about this many characters in all, or fewer."""
    total = sum(len(line.text) for line in lines)
    return evenly_spaced(lines, max(len(lines) * characters // max(total, 1), 1))


def read_text_file(path: Path) -> list[str]:
    """The lines of `--language_model`'s file that are not empty."""
    if not path.is_file():
        raise UserError(f"--language_model={path} is no file. Give a UTF-8 text file, auto or none.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"--language_model={path} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Give a part of it.")
    text = read_text(path)
    if text.count("\n") > MAX_FILE_LINES:
        raise UserError(f"--language_model={path} is over the limit of {MAX_FILE_LINES:,} lines. Give a part of it.")
    lines = [normalized for _, line in numbered_lines(text) if (normalized := normalize_text(line))]
    if not lines:
        raise UserError(f"--language_model={path} holds no text. Give another file, auto or none.")
    return lines

"""Chooses the reader for a label file, and decides whether a reading may be used."""

import re
from dataclasses import replace

from ...core.errors import UserError
from ...core.log import log
from ...core.text import printable
from ..tables import TABLE_SUFFIXES
from .artefacts import find_artefact
from .iam_labels import is_iam_list, read_iam_labels
from .icdar_labels import read_icdar_labels
from .json_labels import read_json_labels, read_json_with_any_keys
from .labels import Certainty, LabelFile, LabelOptions, Reader, Reading
from .notations import read_bars, read_lexicon_numbers, read_quoted, read_tokens
from .parquet_labels import read_parquet_labels
from .table_labels import read_id_list, read_table_labels

JSON_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson"})
PARQUET_SUFFIXES = frozenset({".parquet", ".parq"})
LABEL_SUFFIXES = JSON_SUFFIXES | PARQUET_SUFFIXES | TABLE_SUFFIXES


def read_label_file(file: LabelFile, in_reserve: bool = False) -> Reading | None:
    """The file's labels as they are written, or None if it lists no images.

    The readers `in_reserve` take files that often lie beside a list that was made from them, or that a stray file
    could be mistaken for. They are for images that the others leave without a text.
    """
    readers: tuple[Reader, ...]
    if file.path.suffix.lower() in PARQUET_SUFFIXES:
        readers = (read_parquet_labels,) if in_reserve else ()
    elif file.path.suffix.lower() in JSON_SUFFIXES or re.match(r'\s*\{\s*"', file.text):
        readers = (read_json_with_any_keys,) if in_reserve else (read_json_labels,)
    elif is_iam_list(file) and (in_reserve or not file.options.plain):
        readers = (read_iam_labels,) if in_reserve else ()
    else:
        readers = (read_id_list,) if in_reserve else (read_icdar_labels, read_table_labels)
    return next(filter(None, (read(file) for read in readers)), None)


def settle(reading: Reading, source: str, options: LabelOptions, has_symbols: bool = False) -> Reading:
    """Undoes the labels' notation, and looks for artefacts. A doubt gives a warning or a refusal.

    Args:
        source: Where the labels are from, for messages.
        has_symbols: The data has a table of symbols, so texts that look like tokens are tokens.
    """
    _voice(reading, source)
    labels = reading.labels
    decoded = (
        read_lexicon_numbers(labels)
        or read_tokens(labels, has_symbols or options.label_format == "tokens")
        or read_bars(labels)
        or (None if reading.layout == "ICDAR" else read_quoted(labels, options.label_format == "quoted"))
    )
    if options.plain:
        _note_oddity(decoded or find_artefact(labels, in_names=False), source)
        return reading
    if decoded:
        _voice(decoded, source)
        reading = replace(decoded, layout=", ".join(filter(None, (reading.layout, decoded.layout))))
    _voice(find_artefact(reading.labels, in_names=False), source)
    return reading


def settle_names(reading: Reading, source: str, options: LabelOptions) -> None:
    """Like `settle`, for texts from files' names. Those that a pattern picks are what the user asked for."""
    _voice(reading, source)
    if options.name_pattern is None:
        artefact = find_artefact(reading.labels, in_names=True)
        if options.plain:
            _note_oddity(artefact, source)
        else:
            _voice(artefact, source)


def _voice(reading: Reading | None, source: str) -> None:
    if reading is None or reading.certainty is Certainty.CERTAIN:
        return
    message = printable(f"{source}: {reading.doubt}")
    if reading.certainty is Certainty.UNSURE:
        raise UserError(message)
    log.warning(message)


def _note_oddity(other: Reading | None, source: str) -> None:
    """A run that began before there were notations has `plain` too, and nobody chose it."""
    if other is not None:
        oddity = (
            f"they look like another notation ({other.layout})" if other.layout else other.doubt.partition(", as in")[0]
        )
        log.warning(printable(f"{source}: --label_format=plain takes the texts as they stand, though {oddity}."))

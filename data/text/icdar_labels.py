r"""Reads ICDAR's lists of cropped words: `word_1.png, "say \"when\""`."""

import re

from ..tables import checked_lines, note_heading
from .labels import IF_MEANT, Label, LabelFile, Reading, nearly_all, reading_of
from .notations import unquote
from .table_labels import ANY_IMAGE_SUFFIX

ROW = re.compile(
    rf'\s*+(?P<quote>"?)(?P<image>[^",;\t]+?(?:{ANY_IMAGE_SUFFIX}))(?P=quote)(?P<gap> *[,;]\s*|\s+|$)(?P<text>.*)',
    re.IGNORECASE,
)
NEXT_CELL = re.compile(r'(?<![\\"])"\s?[,;\t]\s?"(?!"|$)')


def read_icdar_labels(file: LabelFile) -> Reading | None:
    options = file.options
    if options.plain or options.text_column not in (None, "2") or options.image_column not in (None, "1"):
        return None
    rows = [match for match in map(ROW.fullmatch, file.sample) if match]
    if 2 * len(rows) < len(file.sample) or not nearly_all(_is_one_quoted_cell, [row["text"].strip() for row in rows]):
        return None
    gaps = {row["gap"] for row in rows}
    has_csv_quotes = gaps <= {",", ";"} or all(row["quote"] and row["gap"] == "\t" for row in rows)
    if has_csv_quotes and not re.search(r'\\"[^",;\n]|\\""$', file.text, re.MULTILINE):
        return None
    lines = checked_lines(file.path, file.text)
    matches = {number: ROW.fullmatch(line) for number, line in lines.items()}
    first = next(number for number, match in matches.items() if match)
    note_heading(file.path, lines, first)
    labels = []
    for number, match in matches.items():
        if number >= first:
            image, text = match.group("image", "text") if match else (lines[number], "")
            labels.append(Label(f"{file.path}, line {number}", image, unquote(text)))
    is_certain = options.label_format == "quoted" or all(gap.strip() for gap in gaps)
    return reading_of(labels, "ICDAR", "" if is_certain else f"the quotes around its texts are dropped. {IF_MEANT}")


def _is_one_quoted_cell(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] == '"' and not NEXT_CELL.search(text, 1)

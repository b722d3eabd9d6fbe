"""Reads label files that have a row for each image: CSV, TSV, or a name and a text with a space between them."""

import re
from dataclasses import replace

from ...core.errors import UserError
from ..images.decoding import IMAGE_SUFFIXES
from ..tables import (
    IMAGE_FIELD,
    Lines,
    Table,
    checked_lines,
    describe_columns,
    field_name,
    find_column,
    has_image_suffix,
    note_heading,
    read_table,
)
from .labels import TEXT_FIELDS, Label, LabelFile, Reading, choose_text_column, nearly_all, reading_of

ANY_IMAGE_SUFFIX = "|".join(re.escape(suffix) for suffix in IMAGE_SUFFIXES)
NAME_THEN_TEXT = re.compile(rf'"?(.+?(?:{ANY_IMAGE_SUFFIX}))"?(?:\s+(.*))?', re.IGNORECASE)
ID_THEN_TEXT = re.compile(r"(\S+)(?:\s+(.*))?")
BOX = re.compile(r"[^\s,]+([\s,]+-?\d+){4,8}\s*")  # where ICDAR cut a word from its photograph
SCRIPTS = {"Arabic", "Bangla", "Chinese", "Hindi", "Japanese", "Korean", "Latin", "Mixed", "None", "Symbols"}


def read_table_labels(file: LabelFile) -> Reading | None:
    if file.path.name.lower() == "coords.txt" and nearly_all(BOX.fullmatch, file.sample):
        return None
    space_separated = sum(bool(match and match[2]) for match in map(NAME_THEN_TEXT.fullmatch, file.sample))
    if table := _table(file, by_suffix=True, min_rows=space_separated // 2 + 1):
        return _reading(file, table)
    if space_separated:
        return _space_separated(file, NAME_THEN_TEXT)
    # In `7 on May 3, 12`, the 12 may be an image's name too.
    if table := _table(file, by_suffix=False, min_rows=1 if file.options.plain else _rows_with_ids(file) // 2 + 1):
        return _reading(file, table if file.options.plain else _by_header(file, table))
    if (choice := file.options.image_column) is not None:
        for names_image in (has_image_suffix, file.is_image_name):
            if table := read_table(file.path, file.text, names_image, TEXT_FIELDS, None, len(file.sample) // 2):
                raise UserError(
                    f"{file.path} names no images in --image_column={choice}. "
                    f"Choose from: {describe_columns(table.column_names)}."
                )
    return None


def read_id_list(file: LabelFile) -> Reading | None:
    """Kaldi's and PyLaia's table: an image's name without its suffix, a space, and the text."""
    return _space_separated(file, ID_THEN_TEXT) if 2 * _rows_with_ids(file) > len(file.sample) else None


def _rows_with_ids(file: LabelFile) -> int:
    rows = (line.strip().partition(" ") for line in file.sample)
    return sum(bool(text and text[0] not in ",;|\t" and file.is_image_name(name)) for name, _, text in rows)


def _table(file: LabelFile, by_suffix: bool, min_rows: int) -> Table | None:
    names_image = has_image_suffix if by_suffix else file.is_image_name
    return read_table(file.path, file.text, names_image, TEXT_FIELDS, file.options.image_column, min_rows)


def _by_header(file: LabelFile, table: Table) -> Table:
    """Where images are called 7.png, the rows' own numbers name images too. The header knows better."""
    named = [column for column, name in enumerate(table.header) if name and IMAGE_FIELD.fullmatch(field_name(name))]
    fitting = [column for column in named if nearly_all(file.is_image_name, table.sample(column))]
    if file.options.image_column is not None or not fitting:
        return table
    column = max(fitting, key=lambda column: field_name(table.header[column]) not in ("", "id"))
    others = sorted({*table.filled_columns, table.image_column} - {column})
    return replace(table, image_column=column, filled_columns=others)


def _reading(file: LabelFile, table: Table) -> Reading | None:
    samples = {column: table.sample(column) for column in table.filled_columns}
    if not table.header and file.options.text_column is None:
        is_number = re.compile(r"-?[\d.]+").fullmatch
        if len(samples) >= 4 and all(nearly_all(is_number, values) for values in samples.values()):
            return None  # boxes or other measurements
        if len(samples) == 2 and SCRIPTS.issuperset(samples.get(1, [""])):  # ICDAR's MLT: name, script, text
            del samples[1]
    samples = samples or {1 if table.image_column == 0 else 0: []}
    column, doubt = choose_text_column(file, table.column_names, samples)
    if column == table.image_column:
        raise UserError(f"{file.path}: --text_column chooses its images' names. Columns count from 1.")
    return reading_of([Label(row.place, row.image, row.value, row.part) for row in table.rows(column)], "", doubt)


def _space_separated(file: LabelFile, row_form: re.Pattern[str]) -> Reading:
    lines = checked_lines(file.path, file.text)
    matches = {number: row_form.fullmatch(line.strip()) for number, line in lines.items()}
    first = next(
        number for number, match in matches.items() if match and not _is_heading(file, match[1], lines[number])
    )
    note_heading(file.path, lines, first)
    rows = {
        number: match.groups("") if match else (lines[number], "")
        for number, match in matches.items()
        if number >= first
    }
    skipped = _fields_before_text(file, lines, first)
    labels = [
        Label(f"{file.path}, line {number}", image, "".join(text.split(None, skipped)[skipped:]))
        for number, (image, text) in rows.items()
    ]
    doubt = ""
    word_counts = {len(label.text.split()) for label in labels}
    if file.options.text_column is not None and len(word_counts) == 1 and word_counts != {1}:
        doubt = "a text runs to the end of its row. If more columns follow it, save the file with tabs between them."
    return reading_of(labels, "", doubt)


def _is_heading(file: LabelFile, name: str, line: str) -> bool:
    """A first row whose image is missing is still a row."""
    is_comment_or_header = line.startswith("#") or not re.search(r"\d", name)
    return is_comment_or_header and not has_image_suffix(name) and not file.is_image_name(name)


def _fields_before_text(file: LabelFile, lines: Lines, first_row: int) -> int:
    """How many words `--text_column` passes over, between the image's name and the text."""
    options = file.options
    header = next((lines[number].split() for number in reversed(lines) if number < first_row), [])
    names = header + [""] * (max(len(line.split()) for line in file.sample) - len(header))
    if options.image_column is not None and find_column(file.path, "image_column", options.image_column, names):
        raise UserError(
            f"{file.path}: its images' names are in column 1, not in --image_column={options.image_column}."
        )
    column = 1 if options.text_column is None else find_column(file.path, "text_column", options.text_column, names)
    if column == 0:
        raise UserError(f"{file.path}: --text_column chooses its images' names. Columns count from 1.")
    return column - 1

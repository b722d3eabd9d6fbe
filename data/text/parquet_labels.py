"""Reads the labels of a Parquet file. It may hold the images too."""

import itertools

from ...core.errors import UserError
from ..files import part_named
from ..parquet import ParquetTable
from ..tables import (
    IMAGE_FIELD,
    PART_FIELDS,
    SAMPLE_LINES,
    column_called,
    describe_columns,
    field_name,
    find_column,
    has_image_suffix,
)
from .labels import TEXT_FIELDS, Embedded, Label, LabelFile, Reading, choose_text_column, reading_of


def read_parquet_labels(file: LabelFile) -> Reading | None:
    table = ParquetTable(file.path)
    samples = {
        column: list(itertools.islice(table.strings(column), SAMPLE_LINES))
        for column in range(len(table.names))
        if table.holds_strings(column)
    }
    image_column = _image_column(file, table, samples)
    if image_column is None or not table.row_count:
        return None
    part_column = column_called(PART_FIELDS, table.names)
    named = column_called(TEXT_FIELDS, table.names)
    if named is not None and file.options.text_column is None:
        samples[named] = list(itertools.islice(table.strings(named), SAMPLE_LINES))
    candidates = {
        column: values
        for column, values in samples.items()
        if column not in (image_column, part_column) and not IMAGE_FIELD.fullmatch(field_name(table.names[column]))
    }
    text_column, doubt = choose_text_column(file, table.names, candidates)
    if text_column == image_column:
        raise UserError(f"{file.path}: --text_column chooses its images. Columns count from 1.")
    if named is None and file.options.text_column is None:
        doubt = f"its column {table.names[text_column]!r} is taken for the text. Confirm that with --text_column."
    parts = table.strings(part_column) if part_column in samples else itertools.repeat("")
    labels = []
    for row, (image, text, part) in enumerate(
        zip(table.images(image_column), table.strings(text_column), parts, strict=False)
    ):
        place = f"{file.path}, row {row + 1}"
        if isinstance(image, bytes):
            labels.append(Label(place, "", text, part_named(part), embedded=Embedded(image_column, row)))
        else:
            labels.append(Label(place, image.strip(), text, part_named(part)))
    return reading_of(labels, "", doubt)


def _image_column(file: LabelFile, table: ParquetTable, samples: dict[int, list[str]]) -> int | None:
    if file.options.image_column is not None:
        return find_column(file.path, "image_column", file.options.image_column, table.names)
    columns = (
        [column for column in range(len(table.names)) if table.holds_images(column)]
        or [column for column, values in samples.items() if any(map(has_image_suffix, values))]
        or [
            column
            for column, values in samples.items()
            if IMAGE_FIELD.fullmatch(field_name(table.names[column])) and any(map(file.is_image_name, values))
        ]
    )
    if len(columns) > 1:
        raise UserError(
            f"{file.path} has several columns of images. Choose with --image_column from: "
            f"{describe_columns(table.names)}."
        )
    return next(iter(columns), None)

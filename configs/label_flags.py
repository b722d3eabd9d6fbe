"""Checks the flags that say where the labels are, before any data is read."""

import re

from ..core.errors import UserError


def check_label_flags(
    labels: str | None,
    name_pattern: str | None,
    encoding: str | None,
    class_column: str | None,
    text_column: str | None,
) -> None:
    if None not in (class_column, text_column) and class_column != text_column:
        raise UserError("--class_column and --text_column both choose the labels' column, and they differ. Give one.")
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise UserError(f"--encoding={encoding} is not known. Try cp1252, shift_jis, gbk or mac_roman.") from None
    if name_pattern is not None:
        if labels not in (None, "filenames"):
            raise UserError(f"--name_pattern takes the labels from the names, not from {labels}. Choose one.")
        _check_name_pattern(name_pattern)


def _check_name_pattern(name_pattern: str) -> None:
    example = r"as in --name_pattern='(.+)_\d+'"
    try:
        pattern = re.compile(name_pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(f"--name_pattern must be a regular expression, {example}; it has an error: {error}.") from None
    if pattern.groups != 1 and "text" not in pattern.groupindex:
        raise UserError(f"--name_pattern needs one group around the label, {example}, or a group (?P<text>...).")

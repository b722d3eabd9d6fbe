"""Checks `--name_pattern`, which takes labels from the images' names."""

import re

from ..core.errors import UserError


def check_name_pattern(name_pattern: str) -> None:
    example = r"as in --name_pattern='(.+)_\d+'"
    try:
        pattern = re.compile(name_pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(f"--name_pattern must be a regular expression, {example}; it has an error: {error}.") from None
    if pattern.groups != 1 and "text" not in pattern.groupindex:
        raise UserError(f"--name_pattern needs one group around the label, {example}, or a group (?P<text>...).")

"""Parses a file that lists images with their texts: CSV, TSV, space-separated, JSON or JSON Lines."""

import re
from collections.abc import Callable
from pathlib import Path

from ..files import read_text
from .json_labels import read_json_labels
from .labels import Label
from .table_labels import read_table_labels

JSON_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson"})
LABEL_SUFFIXES = JSON_SUFFIXES | {".csv", ".tsv", ".tab", ".txt", ".lst", ".list"}


def read_label_file(path: Path, is_image_name: Callable[[str], bool]) -> list[Label]:
    """The file's rows, or none if it lists no images. `is_image_name` knows the images' names without a suffix."""
    text = read_text(path)
    if path.suffix.lower() in JSON_SUFFIXES or re.match(r'\s*\{\s*"', text):
        return read_json_labels(path, text, is_image_name)
    return read_table_labels(path, text, is_image_name)

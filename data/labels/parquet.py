"""Reads Parquet tables that hold images or name them, as Hugging Face's data sets do."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...core.errors import UserError, listing
from ...core.log import log
from ..files import MAX_TEXT_BYTES, check_is_file
from .finder import FileFinder
from .tables import MAX_ROW_LENGTH, MAX_ROWS, Table, chosen_column, describe_columns, file_column

MAX_CHUNK_BYTES = 2**31  # of one column in one row group, unpacked; a reader may have to hold that much at once
BATCH_ROWS = 64
SHARD_NAME = re.compile(r"(.*)-(\d{5})-of-(\d{5})\b.*")


class ParquetFile:
    """One file. Its columns are read one at a time, a few rows at once."""

    def __init__(self, path: Path) -> None:
        import pyarrow.parquet  # here, since it is slow to load and most data has no Parquet

        self.path = path
        check_is_file(path)
        with self._explained(), path.open("rb") as file:
            parquet = pyarrow.parquet.ParquetFile(file)
            self._schema = parquet.schema_arrow
            self._check_size(parquet.metadata)
            self.names: list[str] = self._schema.names

    def holds_images(self, column: int) -> bool:
        """Whether it has files' bytes, alone or as the `bytes` and `path` of Hugging Face's `Image`."""
        kind = self._schema.field(column).type
        return "binary" in str(kind).partition("<")[0] or (
            str(kind).startswith("struct") and any(field.name in ("bytes", "path") for field in kind)
        )

    def holds_text(self, column: int) -> bool:
        kind = str(self._schema.field(column).type)
        return bool(re.match(r"(dictionary<values=)?((large_)?string|u?int|bool|null)", kind))

    def strings(self, column: int) -> Iterator[str]:
        """A column as text. An empty cell gives "", and the number of a `ClassLabel` gives its name."""
        class_names = self._class_names(column)
        total = 0
        for value in self._values(column):
            text = "" if value is None else str(class_names.get(value, "") if class_names else value)
            total += len(text)
            if len(text) > MAX_ROW_LENGTH or total > MAX_TEXT_BYTES:
                raise UserError(
                    f"{self.path}: its column {self.names[column]!r} is over the limit of {MAX_ROW_LENGTH:,} "
                    f"characters in a cell, or of {MAX_TEXT_BYTES:,} in all. Give it one line of text a row."
                )
            yield text

    def images(self, column: int) -> Iterator[bytes | str]:
        """For each row, its image file's bytes, or else that file's path, or else ""."""
        for value in self._values(column):
            image = (value.get("bytes") or value.get("path")) if isinstance(value, dict) else value
            yield image if image and isinstance(image, bytes | str) else ""

    def _values(self, column: int) -> Iterator[Any]:
        import pyarrow.parquet

        name = self.names[column]
        if self.names.count(name) > 1:
            raise UserError(f"{self.path}: it has several columns called {name!r}. Rename one.")
        with self._explained(), self.path.open("rb") as file:
            parquet = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            for batch in parquet.iter_batches(BATCH_ROWS, columns=[name], use_threads=False):
                yield from batch.column(name).to_pylist()

    def _class_names(self, column: int) -> dict[int, str]:
        try:
            features = json.loads(self._schema.metadata[b"huggingface"])["info"]["features"]
            return dict(enumerate(features[self.names[column]]["names"]))
        except (LookupError, TypeError, ValueError):  # only a `ClassLabel` has them
            return {}

    def _check_size(self, metadata: Any) -> None:
        if metadata.num_rows > MAX_ROWS:
            raise UserError(f"{self.path}: it is over the limit of {MAX_ROWS:,} rows. Split it.")
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            if any(group.column(i).total_uncompressed_size > MAX_CHUNK_BYTES for i in range(group.num_columns)):
                raise UserError(
                    f"{self.path}: a column of one row group is over the limit of {MAX_CHUNK_BYTES >> 30} GiB. "
                    "Save it with smaller row groups."
                )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        import pyarrow

        try:
            yield
        except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
            cause = str(error).partition("\n")[0][:200]
            raise UserError(
                f"{self.path}: it cannot be read as Parquet ({cause}). Download it again; after `git clone`, "
                "that takes `git lfs pull`."
            ) from None


def read_parquet(path: Path, finder: FileFinder, choice: str | None) -> Table | None:
    """Its columns of text, and that of its images. A row that holds an image is an item of the file: `image 7`."""
    file = ParquetFile(path)
    images = [column for column in range(len(file.names)) if file.holds_images(column)]
    if images and choice is not None:
        images = [chosen_column(path, "--image_column", choice, file.names)]
    if len(images) > 1:
        choices = describe_columns(file.names)
        raise UserError(f"{path} has several columns of images. Choose with --image_column from: {choices}.")
    columns = [list(file.strings(column)) if file.holds_text(column) else [] for column in range(len(file.names))]
    items = {}
    for column in filter(file.holds_images, images):
        for row, image in enumerate(file.images(column), 1):
            columns[column].append(image if isinstance(image, str) else "")
            if isinstance(image, bytes):
                items[row] = f"{file.names[column]} {row}"
    rows = {row: list(cells) for row, cells in enumerate(itertools.zip_longest(*columns, fillvalue=""), 1)}
    named = images[0] if images else file_column(path, file.names, rows, finder, choice)
    return None if named is None or not rows else Table(path, path.stem, file.names, rows, named, "row", items=items)


def embedded_images(path: Path, name: str) -> Iterator[tuple[str, bytes]]:
    """The images in the column of this name, each with its item."""
    file = ParquetFile(path)
    for row, image in enumerate(file.images(chosen_column(path, "the item ", name, file.names)), 1):
        if isinstance(image, bytes):
            yield f"{name} {row}", image


def warn_of_missing_shards(paths: Iterable[Path]) -> None:
    """`train-00001-of-00003.parquet` says how many files belong together."""
    found: dict[tuple[Path, int], set[str]] = {}
    for path in paths:
        if match := SHARD_NAME.fullmatch(path.stem):
            found.setdefault((path.with_name(f"{match[1]}-*"), int(match[3])), set()).add(match[2])
    if gaps := [
        f"{len(shards)} of {count} for {name}" for (name, count), shards in found.items() if len(shards) < count
    ]:
        log.warning(f"Only some shards are read: {listing(gaps)}. Download the others to train on all the data.")

"""What a frozen network makes of views of images, computed once and kept in the cache."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.log import log
from ..cache import CacheKey, Decoding, cached_arrays
from .photographs import View

BATCH_VIEWS = 8  # fixed, since a batch's size can change the rounding
CHUNK_VIEWS = 512  # each chunk is an entry of the cache, so a kill loses no more than one

Views = Sequence[tuple[np.ndarray, View]]  # each with the pixels that it is a view of


@dataclass(frozen=True)
class Extractor:
    """A frozen network.

    Attributes:
        identity: Changes with whatever changes the features.
        function: From (batch, side, side, 3) bytes to (batch, width) features.
    """

    identity: str
    function: Callable[[np.ndarray], np.ndarray]


def cached_features(views: Views, extractor: Extractor, cache_dir: str | None) -> np.ndarray:
    """(views, width) in float32. Entries go by the pixels, so they hold wherever the files are moved."""
    batches = []
    for start in range(0, len(views), CHUNK_VIEWS):
        chunk = views[start : start + CHUNK_VIEWS]
        key = CacheKey("features", extractor.identity, [], _digest(chunk))
        extract = functools.partial(_extract, chunk, extractor, start, len(views))
        batches += cached_arrays(cache_dir, key, len(range(0, len(chunk), BATCH_VIEWS)), extract)
    return np.concatenate([batch.array for batch in batches]).view(np.float32)


def _digest(views: Views) -> str:
    digest = hashlib.sha256()
    for pixels, view in views:
        digest.update(np.ascontiguousarray(pixels).data)
        digest.update(repr(view).encode())
    return digest.hexdigest()


def _extract(chunk: Views, extractor: Extractor, done: int, total: int) -> Iterator[Decoding]:
    def decoding(batch: Views) -> Decoding:
        features = extractor.function(np.stack([view.of(pixels) for pixels, view in batch]))
        yield np.ascontiguousarray(features, np.float32).view(np.uint8)
        return {}

    log.info(f"Computing the backbone's features of views {done + 1:,} to {done + len(chunk):,} of {total:,}")
    for start in range(0, len(chunk), BATCH_VIEWS):
        yield decoding(chunk[start : start + BATCH_VIEWS])

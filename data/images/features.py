"""What a frozen network makes of views of images, computed once and kept in the cache.

A network has a folder there, with a `.npz` file for each chunk that it has computed. A view is known by its pixels, so
its features hold whatever its file is called, and whichever other files are beside it.
"""

import hashlib
import zipfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.atomic import atomic_write
from ...core.lock import wait_for_lock
from ...core.log import log
from ...core.storage import is_writable
from ..cache import cache_folder
from ..examples import fingerprint
from .photographs import View

BATCH_VIEWS = 8  # every batch is filled to this, since its size can change the rounding
CHUNK_VIEWS = 256  # a kill loses no more than one chunk

Views = Sequence[tuple[np.ndarray, View]]  # each with the pixels that it is a view of
Features = dict[str, np.ndarray]  # by their views' keys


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
    """(views, width) in float32."""
    folder = cache_folder(cache_dir) / f"features-{fingerprint(extractor.identity)}"
    keys = [hashlib.sha256(pixels.tobytes() + repr(view).encode()).hexdigest()[:32] for pixels, view in views]
    by_key = dict(zip(keys, views, strict=True))
    known: Features = {}
    for path in sorted(folder.glob("[!.]*.npz")):
        known |= _read_chunk(path, by_key.keys())
    missing = [key for key in by_key if key not in known]
    for start in range(0, len(missing), CHUNK_VIEWS):
        chunk = missing[start : start + CHUNK_VIEWS]
        log.info(f"Computing the backbone's features: {start:,} of {len(missing):,} new views are done")
        features = _extract([by_key[key] for key in chunk], extractor)
        known |= zip(chunk, features, strict=True)
        if is_writable(folder):
            path = folder / f"{fingerprint(chunk)}.npz"
            with wait_for_lock(folder / "write.lock"), atomic_write(path) as draft, draft.open("wb") as file:
                np.savez(file, keys=np.array(chunk), features=features)
    return np.stack([known[key] for key in keys])


def _read_chunk(path: Path, wanted: Collection[str]) -> Features:
    """Nothing of a damaged file, which its checksums show."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as chunk:
            rows = {key: row for row, key in enumerate(chunk["keys"].tolist()) if key in wanted}
            return dict(zip(rows, chunk["features"][list(rows.values())], strict=True)) if rows else {}
    except (zipfile.BadZipFile, OSError, ValueError, KeyError, EOFError):
        log.warning(f"The cache file {path} is damaged, and is not used. You can delete it.")
        return {}


def _extract(views: Views, extractor: Extractor) -> np.ndarray:
    batches = []
    for start in range(0, len(views), BATCH_VIEWS):
        images = np.stack([view.of(pixels) for pixels, view in views[start : start + BATCH_VIEWS]])
        batches.append(extractor.function(np.resize(images, (BATCH_VIEWS, *images.shape[1:]))))
    return np.concatenate(batches, dtype=np.float32)[: len(views)]

"""Clips of sprites that bounce around a frame: Moving MNIST, and the demo's shapes."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import UserError
from ..cache import CacheKey, Decoding, cached_arrays
from ..corpus import Corpus, generated_rows
from ..examples import SPLITS
from ..files import ReadOptions, walk
from ..images import packed
from ..public_sets import prepared_builder
from .clips import Clip
from .conversion import Resize, resized_batches

# Training clips are new on every visit; this many make an epoch.
COUNTS = {"train": 1000, "validation": 100, "test": 256}


@dataclass(frozen=True, eq=False)
class GeneratedClip:
    """Stands in for a `Clip` of any length."""

    sprites: np.ndarray
    size: Sequence[int]
    number: int

    def cut(self, length: int, overlapping: bool, extra: int = 0) -> list["GeneratedClip"]:
        return [self]

    def window(self, length: int, rng: np.random.Generator | None = None, extra: int = 0) -> np.ndarray:
        # NumPy never changes the numbers of a RandomState, so held-out clips stay the same for good.
        seed = self.number if rng is None else [rng.integers(2**32), rng.integers(2**32)]
        return bouncing_clip(self.sprites, length + extra, self.size, np.random.RandomState(seed))


def bouncing_shapes(size: Sequence[int]) -> Corpus[GeneratedClip]:
    sprites = shapes(side=max(min(size) // 3, 1))
    return _generated_corpus("generated bouncing shapes", "demo", dict.fromkeys(SPLITS, sprites), size)


def moving_mnist(root: Path | None, size: Sequence[int]) -> Corpus[GeneratedClip]:
    """From the IDX files under `root`, or from TFDS's MNIST. Each split has digits of its own."""
    digits = _tfds_digits() if root is None else _idx_digits(root)
    if min(size) <= max(digits["train"].shape[1:]):
        raise UserError(
            f"--frame_size must be larger than the digits, which are {digits['train'].shape[1]} pixels high."
        )
    for name in ("test", "validation"):
        if name not in digits:
            held_out = max(len(digits["train"]) // 12, 1)
            digits["train"], digits[name] = np.split(digits["train"], [-held_out])
    digest = hashlib.sha256(b"".join(digits[name].tobytes() for name in SPLITS)).hexdigest()[:16]
    source = "TFDS" if root is None else "IDX files"
    return _generated_corpus(f"generated from the digits in {source}", digest, digits, size)


def fixed_test_set(size: Sequence[int], resize: Resize, options: ReadOptions) -> list[Clip]:
    """TFDS's `moving_mnist`: the fixed clips of Srivastava et al."""
    builder = prepared_builder("moving_mnist")

    def decoding() -> Decoding:
        for example in builder.as_dataset("test").as_numpy_iterator():
            frames = iter(example["image_sequence"][..., 0])
            yield np.concatenate(list(resized_batches(frames, size, resize)))[None]
        return {}

    key = CacheKey("video", "TFDS moving_mnist", [Path(builder.data_dir, "dataset_info.json")], size)
    (entry,) = cached_arrays(options.cache_dir, key, 1, lambda: [decoding()])
    return [Clip(frames, f"clip {number}") for number, frames in enumerate(entry.array, 1)]


def _tfds_digits() -> dict[str, np.ndarray]:
    builder = prepared_builder("mnist")
    batches = {name: builder.as_dataset(name, batch_size=1000).as_numpy_iterator() for name in ("train", "test")}
    return {name: np.concatenate([batch["image"][..., 0] for batch in batches[name]]) for name in batches}


def _idx_digits(root: Path) -> dict[str, np.ndarray]:
    digits = {packed.idx_part(path): packed.read_idx(path, 3) for path in packed.idx_files(walk(root))}
    if len(digits.get("train", ())) < 3:
        raise UserError(f"{root} lacks MNIST's train-images-idx3-ubyte. For your own clips, leave out --dataset.")
    return digits


def _generated_corpus(
    layout: str, digest: str, sprites: dict[str, np.ndarray], size: Sequence[int]
) -> Corpus[GeneratedClip]:
    parts = [part for part, count in COUNTS.items() for _ in range(count)]
    items = [GeneratedClip(sprites[part], size, number) for number, part in enumerate(parts)]
    return Corpus(f"{layout}, at {size[0]}x{size[1]}", generated_rows("generated", parts, digest=digest), items)


def bouncing_clip(sprites: np.ndarray, frames: int, size: Sequence[int], rng: np.random.RandomState) -> np.ndarray:
    """Moves two of the (count, height, width) sprites as Srivastava et al. move digits (arXiv 1502.04681).

    Each starts anywhere, goes any way at a tenth of its free range a frame, and is drawn at whole pixels.
    """
    clip = np.zeros((frames, *size), np.uint8)
    free_range = np.subtract(size, sprites.shape[1:])
    for sprite in sprites[rng.randint(len(sprites), size=2)]:
        position = rng.random(2)
        angle = rng.uniform(0, 2 * np.pi)
        velocity = 0.1 * np.array([np.sin(angle), np.cos(angle)])
        for frame in clip:
            position += velocity
            velocity[(position <= 0) | (position >= 1)] *= -1
            position = position.clip(0, 1)
            top, left = (position * free_range).astype(int)
            covered = frame[top : top + sprite.shape[0], left : left + sprite.shape[1]]
            np.maximum(covered, sprite, out=covered)
    return clip


def shapes(side: int) -> np.ndarray:
    """A disc, a square, a diamond, a ring, a cross and a triangle, each in three shades."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, side)] * 2, indexing="ij")
    radius = np.hypot(x, y)
    outlines = [
        radius <= 1.05,
        np.maximum(abs(x), abs(y)) <= 0.8,
        abs(x) + abs(y) <= 1.15,
        (radius <= 1.05) & (radius >= 0.5),
        np.minimum(abs(x), abs(y)) <= 0.3,
        2 * abs(x) <= y + 1.3,
    ]
    return np.array([outline * shade for outline in outlines for shade in (160, 208, 255)], np.uint8)

"""Opens any source of clips: a video, an animation, a stack, an array, or files of a frame each."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ...core.errors import UserError
from ..array_files import MAX_CHANNELS, read_arrays
from ..files import check_is_file, check_pixels
from ..images.decoding import FORMATS, read_image
from .arrays import array_clips, without_alpha
from .raw_clip import RawClip
from .tiffs import TIFF_SUFFIXES, is_stack, tiff_clips
from .video_files import VIDEO_SUFFIXES, animation_frames, pixel_aspect, video_frames

ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
ANIMATION_SUFFIXES = frozenset({".gif", ".png", ".webp", ".avif"})
PNG_BIT_DEPTH_AT = 24  # bytes into the file
SEVERAL_ARRAYS = "Every array of frames in an .npz file is taken for clips, so keep masks and the like elsewhere"


def open_clips(paths: Sequence[Path], array_order: str, color: bool = False) -> Iterator[RawClip]:
    """The clips in one file, or the one clip in several files of a frame each."""
    path = paths[0]
    suffix = path.suffix.lower()
    if len(paths) > 1:
        frames = (next(_open_frame(frame).frames) for frame in paths)
        yield RawClip(str(path.parent), frames, no_data=_open_frame(path).no_data)
        return
    check_is_file(path)
    if suffix in ARRAY_SUFFIXES:
        yield from _clips_of_arrays(path, array_order, color)
    elif suffix in TIFF_SUFFIXES:
        yield from tiff_clips(path, array_order, color)
    else:
        times: list[float] = []
        if suffix in VIDEO_SUFFIXES:
            yield RawClip(str(path), video_frames(path, times), times, pixel_aspect=pixel_aspect(path))
        else:
            yield RawClip(str(path), animation_frames(path, times), times)


def _clips_of_arrays(path: Path, array_order: str, color: bool) -> Iterator[RawClip]:
    arrays = read_arrays(path)
    with_frames = [name for name, array in arrays.items() if array.ndim > 2]  # labels may be saved beside clips
    for name in with_frames or arrays:
        for clip in array_clips(f"{path}[{name}]" if name else str(path), arrays[name], array_order, color):
            notes = [SEVERAL_ARRAYS if len(with_frames) > 1 else None, clip.note]
            yield dataclasses.replace(clip, note=". ".join(filter(None, notes)) or None, array=name)


def holds_one_frame(path: Path) -> bool:
    """A file that cannot be opened counts as a frame if it is named like a still. Decoding reports it."""
    suffix = path.suffix.lower()
    try:
        if not path.is_file():
            raise FileNotFoundError
        if suffix in TIFF_SUFFIXES:
            return not is_stack(path)
        if suffix == ".npy":
            (array,) = read_arrays(path).values()
            return array.ndim == 2 or (array.ndim == 3 and array.shape[-1] <= MAX_CHANNELS)
        if suffix in ANIMATION_SUFFIXES:
            with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as image:
                return not getattr(image, "is_animated", False)
    except (OSError, ValueError, EOFError, SyntaxError, IndexError, Image.DecompressionBombError):
        return suffix not in (".gif", ".npy", *TIFF_SUFFIXES)
    return True


def read_frame(path: Path) -> np.ndarray:
    return next(_open_frame(path).frames)


def _open_frame(path: Path) -> RawClip:
    suffix = path.suffix.lower()
    check_is_file(path)
    if suffix in TIFF_SUFFIXES:
        (clip, frames), *others = [
            (clip, list(itertools.islice(clip.frames, 2))) for clip in tiff_clips(path, "auto", color=False)
        ]
        if len(frames) == 1 and not others:
            return dataclasses.replace(clip, frames=iter(frames))
    elif suffix == ".npy":
        (array,) = read_arrays(path).values()
        if holds_one_frame(path):
            return RawClip(str(path), iter([without_alpha(array)]))
    elif holds_one_frame(path) or suffix == ".gif":
        frames = list(itertools.islice(animation_frames(path, []), 2)) if suffix == ".gif" else [_read_still(path)]
        if len(frames) == 1:
            return RawClip(str(path), iter(frames))
    raise UserError(f"{path}: it holds a whole clip, among files of one frame each. Move it to another folder.")


def _read_still(path: Path) -> np.ndarray:
    """`read_image` gives bytes, so pictures of more bits are read apart. It reports whatever is wrong with a file."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as image:
            check_pixels(path, image.width * image.height)
            if image.mode.startswith(("I", "F")):
                return np.asarray(image)
            if image.format == "PNG" and _png_bit_depth(path) == 16:  # Pillow keeps only the high bytes of colours
                import imagecodecs

                return without_alpha(imagecodecs.png_decode(path.read_bytes()))
    except (OSError, ValueError, EOFError, SyntaxError, RuntimeError, Image.DecompressionBombError):
        pass
    return read_image(path, None)


def _png_bit_depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(PNG_BIT_DEPTH_AT + 1)[-1]

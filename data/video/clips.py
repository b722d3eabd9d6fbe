"""Reads a user's videos into a cache of frames of one size, and gives them at one rate."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import UserError, listing
from ...core.log import log
from ..cache import CacheKey, Decoding, Entry, cached_arrays
from ..copies import Signatures, halves, thumbnails, with_frame_differences
from ..corpus import Corpus, join
from ..examples import Row, fingerprint
from ..files import ReadOptions, digest_file
from ..labels.listing import DataFolder, Listing, list_examples
from ..labels.options import NO_FLAGS, Kind, LabelOptions
from ..problems import report_problems
from ..side_by_side import in_threads
from ..splits import evenly_spaced
from .conversion import ClipFacts, Resize, converted_frames, frame_size_for, resized_batches
from .decoding import open_clips
from .sources import CLIP_SUFFIXES, FRAME_OR_CLIP_SUFFIXES, Source, find_sources
from .timing import SAME_RATE, Retimed, Timing, common_rate, retime, retimed_length, timing_of

VIDEOS = Kind("clip", CLIP_SUFFIXES | FRAME_OR_CLIP_SUFFIXES)
MAX_COPY_DISTANCE = 0.3
COPY_LAG = 2  # frames
SHAPE_SOURCES = 15  # this many decide the shape of the frames
MAX_STRETCH = 100  # a clip may have this many times more frames at the chosen rate than its file holds


@dataclass(frozen=True)
class VideoOptions:
    """The settings of these names. `fps` is None to choose a rate, and 0 to take frames as they come."""

    color: bool = False
    missing_value: float | None = None
    frame_number: str = "auto"
    fps: float | None = None
    frame_stride: int = 1
    crop: bool = False


@dataclass(frozen=True, eq=False)
class Clip:
    """Frames of (time, height, width), with an axis of 3 colours last if those are kept.

    Attributes:
        frames: Bytes, or float32 in the files' own units with NaN for no data.
        facts: About the whole recording in its files, of which this may be a piece.
        fps: The rate of `frames`, if the recording has timestamps.
        white: The value that `window` turns into 255, for a model of bytes that is given other numbers.
    """

    frames: np.ndarray | Retimed
    name: str
    facts: ClipFacts = field(default_factory=ClipFacts)
    fps: float | None = None
    white: float | None = None

    def cut(self, length: int, overlapping: bool, extra: int = 0) -> list["Clip"]:
        """Into clips of `length`, each with up to `extra` frames more.

        Overlapping ones run on into the next, so that a window may start at any frame.
        """
        span = (2 * length - 1 if overlapping else length) + extra
        starts = range(0, len(self.frames) - length + 1, length)
        return [dataclasses.replace(self, frames=self.frames[start : start + span]) for start in starts]

    def window(self, length: int, rng: np.random.Generator | None = None, extra: int = 0) -> np.ndarray:
        """`length` frames from one of the first `length`, and as many of `extra` more as there are."""
        start = 0 if rng is None else rng.integers(min(len(self.frames) - length + 1, length))
        frames = np.asarray(self.frames[start : start + length + extra])
        return frames if self.white is None else np.rint(frames * (255 / self.white)).astype(np.uint8)

    def blocks(self) -> Iterator[np.ndarray]:
        """All frames as `window` gives them, some at a time."""
        count = 2**22 // math.prod(self.frames.shape[1:]) + 1
        for start in range(0, len(self.frames), count):
            yield dataclasses.replace(self, frames=self.frames[start : start + count]).window(count)


@dataclass(frozen=True)
class _Recording:
    """A clip as the cache holds it."""

    name: str
    frames: np.ndarray
    facts: ClipFacts
    timing: Timing | None
    note: str | None


def read_clips(
    path: Path,
    size: Sequence[int],
    resize: Resize,
    min_frames: int,
    array_order: str,
    options: ReadOptions,
    video: VideoOptions = VideoOptions(),
    label_options: LabelOptions | None = NO_FLAGS,
) -> Corpus[Clip]:
    """Each video, film of frames or clip of an array is one item. The fact "fps" is the rate before the stride.

    A `size` of one side takes the shape of the videos, and the fact "frame_size" has the outcome. With no
    `label_options`, as for prediction, every clip is read whatever its part.
    """
    folder = DataFolder.open(path, VIDEOS, label_options or NO_FLAGS)
    by_file = {source.paths[0]: source for source in find_sources(path, folder.files, video.frame_number)}
    frames = {file for source in by_file.values() for file in source.paths[1:]}
    others = [file for file in folder.files if file not in frames]
    found = Listing(folder.root, list(map(Row, by_file)))
    if label_options is not None:
        found = list_examples(dataclasses.replace(folder, files=others), list(by_file), VIDEOS)
    sources = [by_file[file] for file in found.files]
    if len(size) == 1:
        sample = evenly_spaced(sources, SHAPE_SOURCES)
        size = frame_size_for((open_clips(source.paths, array_order, video.color) for source in sample), size[0])
    films = fingerprint([[path.name for path in source.paths] for source in sources])
    files = sorted(itertools.chain(*(source.paths for source in sources)))
    key = CacheKey("videos", path, files, [size, array_order, video.color, video.missing_value, video.crop, films])
    decodings = (_decode(source, size, resize, array_order, video) for source in sources)
    entries = cached_arrays(options.cache_dir, key, len(sources), lambda: in_threads(decodings))
    decoded = {
        file: entry.problem or _recordings(file, entry, folder.options)
        for file, entry in zip(found.files, entries, strict=True)
    }
    rows, recordings = join(found, decoded, lambda _, recording: recording)
    fps = video.fps or None
    if video.fps is None:
        timings = [(row.split or "train", one.timing) for row, one in zip(rows, recordings, strict=True) if one.timing]
        fps = common_rate([timing for part, timing in timings if part == "train"] or [timing for _, timing in timings])
    clip_of: dict[int, Clip] = {}  # by the indexes of the usable recordings
    for index, recording in enumerate(recordings):
        try:
            clip_of[index] = _usable_clip(recording, fps, video.frame_stride, min_frames)
        except UserError as error:
            found.problems.append(str(error))
    rows, clips = [rows[index] for index in clip_of], list(clip_of.values())
    _log_rates(recordings, clips, fps)
    report_problems(found.problems, len(clips), "clips", path, options)
    _log_conversions([recordings[index] for index in clip_of], video)

    def signatures() -> Signatures:
        small = (np.concatenate([thumbnails(block, 8, 8) for block in clip.blocks()]) for clip in clips)
        return Signatures.of_clips(
            (with_frame_differences(*halves(frames), COPY_LAG) for frames in small), MAX_COPY_DISTANCE
        )

    kinds = {"folders of frames" if len(one.paths) > 1 else f"{one.paths[0].suffix.lower()} files" for one in sources}
    layout = f"{listing(sorted(kinds))}, at {size[0]}x{size[1]}"
    return Corpus(layout, rows, clips, folder.root, False, signatures, {"fps": fps, "frame_size": size})


def _decode(source: Source, size: Sequence[int], resize: Resize, array_order: str, video: VideoOptions) -> Decoding:
    """The cache holds bytes, so each clip's facts give its shape and type."""
    clips = []
    paths = source.paths
    for clip in open_clips(paths, array_order, video.color):
        clip = dataclasses.replace(clip, name=source.name or clip.name)
        facts = ClipFacts()
        length = 0
        dtype = "uint8"
        for batch in resized_batches(converted_frames(clip, video.color, video.missing_value, facts), size, resize):
            length += len(batch)
            dtype = batch.dtype.name
            yield np.ascontiguousarray(batch).reshape(-1).view(np.uint8)
        timing = timing_of(clip.times)
        shape = [length, *size, 3] if video.color else [length, *size]
        clips.append([clip.array, clip.name, shape, dtype, vars(facts), timing and vars(timing), clip.note])
    return {"clips": clips, "digest": fingerprint([digest_file(path) for path in paths], len(clips))}


def _recordings(file: Path, entry: Entry, options: LabelOptions) -> list[tuple[Row, _Recording]]:
    """The arrays of an .npz file may be parts, as `x_train` and `x_test` are."""
    clips = entry.facts["clips"]
    parts = options.part_names.among(array for array, *_ in clips)
    recordings = []
    start = 0
    for number, (array, name, shape, dtype, facts, timing, note) in enumerate(clips, 1):
        end = start + math.prod(shape) * np.dtype(dtype).itemsize
        frames = entry.array[start:end].view(dtype).reshape(shape)
        row = Row(file, split=parts.get(array, ""), item=str(number) if clips[1:] else "", digest=entry.facts["digest"])
        recordings.append((row, _Recording(name, frames, ClipFacts(**facts), timing and Timing(**timing), note)))
        start = end
    return recordings


def _usable_clip(recording: _Recording, fps: float | None, stride: int, min_frames: int) -> Clip:
    name = recording.name
    count = len(recording.frames)
    rate = fps / stride if fps and recording.timing else None
    frames: Any = recording.frames[::stride]
    if rate and recording.timing:
        if (length := retimed_length(count, recording.timing, rate)) > MAX_STRETCH * count:
            raise UserError(
                f"{name}: its {count:,} frames would be {length:,} at {rate:g} a second. "
                "Lower --fps, or pass --fps=0 to take frames as they come."
            )
        frames = retime(recording.frames, recording.timing, rate)
    if len(frames) < min_frames:
        left = f", and {len(frames)} after --fps and --frame_stride" if len(frames) != count else ""
        raise UserError(
            f"{name}: it has {count} frames{left}; --context_frames plus --truncated_steps is {min_frames}."
        )
    if recording.facts.missing == recording.facts.pixels:
        raise UserError(f"{name}: none of its pixels has data. Remove it, or check --missing_value.")
    return Clip(frames, name, recording.facts, rate)


def _log_rates(recordings: Sequence[_Recording], clips: Sequence[Clip], fps: float | None) -> None:
    timings = [recording.timing for recording in recordings if recording.timing]
    others = [timing for timing in timings if fps and (timing.times or abs(timing.fps / fps - 1) > SAME_RATE)]
    if others:
        rates = dict.fromkeys("varying" if timing.times else f"{timing.fps:.4g}" for timing in others)
        blended = sum(clip.frames.blended for clip in clips if isinstance(clip.frames, Retimed))
        log.info(
            f"{len(others):,} of {len(timings):,} videos have another frame rate ({listing(rates, 5)}), and are taken "
            f"at {fps:g} a second by their timestamps; {blended:,} frames are blends of two. --fps sets the rate."
        )


def _log_conversions(recordings: Sequence[_Recording], video: VideoOptions) -> None:
    noted = collections.defaultdict(list)
    for recording in recordings:
        if recording.note:
            noted[recording.note].append(recording.name)
    for note, names in noted.items():
        log.info(f"{note}: {listing(names, 3)}")
    coloured = sum(recording.facts.has_colour for recording in recordings)
    if coloured and not video.color:
        log.info(
            f"Colour is converted to grey, in {coloured:,} of {len(recordings):,} clips. "
            "A run that is trained with --color keeps it."
        )
    if video.color and not coloured:
        log.warning("None of the clips has colour, so --color only triples their grey.")
    if holed := [recording for recording in recordings if recording.facts.missing]:
        missing = sum(recording.facts.missing for recording in holed)
        share = missing / sum(recording.facts.pixels for recording in recordings)
        log.warning(
            f"{missing:,} pixels ({100 * share:.3g}%) have no data (NaN, infinite or the no-data value), and are left "
            f"out of the loss and the scores. They are in {listing((recording.name for recording in holed), 3)}."
        )

"""Predicting video."""

import collections
import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..callbacks import Summaries
from ..configs.video_pixel import VideoConfig
from ..core.atomic import check_outputs
from ..core.errors import UserError
from ..core.pictures import save_png
from ..data.splits import SPLITS, Corpus, Splits, split_recordings
from ..data.stream import Example, Examples, SampleContext
from ..data.video.bouncing import GeneratedClip, bouncing_shapes, fixed_test_set, moving_mnist
from ..data.video.clips import Clip, read_clips
from ..data.video.encoding import check_format, grid_shape, write_clips
from ..models.layers.pixel_outputs import Softmax
from ..models.layers.scaling import resize_frames
from ..models.video_pixel_network import VideoPixelNetwork
from ..reports.video_scores import score_clips
from .task import DataSummary, Export, Task

# The paper scores 10 frames after 10 of context.
EVAL_CONTEXT = 10
EVAL_PREDICTED = 10
EVAL_LENGTH = EVAL_CONTEXT + EVAL_PREDICTED
PREVIEW_CLIPS = 4
SHEET_CLIPS = 8
BORDER_SHADE = 96
Video = Clip | GeneratedClip


class VideoPrediction(Task[VideoConfig, VideoPixelNetwork, Video]):
    model_class = VideoPixelNetwork
    monitor = ("loss", "min")
    unit = "clips"

    @property
    def length(self) -> int:
        """The frames of a training clip."""
        return self.config.context_frames + self.config.truncated_steps

    def read(self) -> Corpus[Any]:
        config = self.config
        root = Path(config.data_dir) if config.data_dir else None
        if config.dataset == "moving_mnist":
            return moving_mnist(root, config.frame_size)
        if config.dataset == "demo":
            return bouncing_shapes(config.frame_size)
        if root is None or config.dataset != "auto":
            raise UserError(f"--dataset cannot be {config.dataset!r}. Choose moving_mnist or demo, or give --data_dir.")
        return self._read_clips(root, config.frame_size, self.length)

    def split(self, corpus: Corpus[Video]) -> Splits[Video]:
        config = self.config
        full_length = max(EVAL_LENGTH, self.length)

        def min_piece_length(video: Video, num_videos: int) -> int | None:
            """A few long videos are split by time, as holding out one of them would leave too little to train on."""
            if not isinstance(video, Clip):
                return None
            if num_videos < 3 or (num_videos < 20 and len(video.frames) >= 10 * full_length):
                return full_length if len(video.frames) >= 3 * full_length else self.length
            return None

        splits = split_recordings(corpus, min_piece_length, config.val_fraction, config.test_fraction, config.seed)
        if not config.overfitting:
            return splits
        batch = _cut(splits["train"], self.length)[: config.batch_size]
        return {name: [Clip(clip.window(self.length), "the one batch") for clip in batch] for name in SPLITS}

    def model_arguments(self, corpus: Corpus[Video], splits: Splits[Video]) -> dict[str, Any]:
        sizes = self.settings("frame_size", "channels", "dilations", "conv_lstm_filters", "decoder_blocks")
        return sizes | self.settings("pixel_output", "context_frames", "motion_range")

    def describe(self, model: VideoPixelNetwork, splits: Splits[Video]) -> str:
        return (
            f"An epoch has {len(_cut(splits['train'], self.length)):,} clips of {self.config.context_frames} frames of "
            f"context and {self.config.truncated_steps} to train on; the output is a {self.config.pixel_output}"
        )

    def summarize(self, splits: Splits[Video]) -> DataSummary:
        """Clips have no labels. What can be misread is which axis is time, and the scale of the values."""
        videos = list(itertools.chain(*splits.values()))
        recorded = [video for video in videos if isinstance(video, Clip)]
        sizes = [clip.source_size for clip in recorded if clip.source_size]
        sample = [clip.window(self.length) for clip in _spread_over(_cut(videos, self.length), 100)]
        values = {
            "frames a clip": [len(clip.frames) for clip in recorded],
            "height in the files": [height for height, _ in sizes],
            "width in the files": [width for _, width in sizes],
            f"grey levels in {len(sample)} clips": [
                int(level) for clip in sample for level in (clip.min(), clip.max())
            ],
        }
        ranges = {name: (min(found), max(found)) for name, found in values.items() if found}
        return DataSummary(ranges=ranges, examples=_example_clips(splits))

    def examples(self, model: VideoPixelNetwork, items: Sequence[Video], training: bool) -> Examples:
        clips = _cut(items, self.length, overlapping=training)
        mirror = self.config.augment_data and self.config.dataset == "auto" and not self.config.overfitting

        def load(index: int, context: SampleContext | None) -> Example:
            frames = clips[index].window(self.length, context.rng if context else None)
            if context and mirror and context.rng.random() < 0.5:
                frames = frames[..., ::-1]
            return {"clip": frames}

        return Examples(len(clips), load)

    def draw_batch(self, model: VideoPixelNetwork, batch: dict[str, np.ndarray]) -> np.ndarray:
        return _filmstrip(batch["clip"][:SHEET_CLIPS])

    def preview(self, model: VideoPixelNetwork, items: Sequence[Video], stem: Path, summaries: Summaries) -> None:
        config = self.config
        true = np.stack([clip.window(self.length) for clip in _spread_over(_cut(items, self.length), PREVIEW_CLIPS)])
        context = true[:, : config.context_frames]
        generated = np.concatenate([context, model.sample(context, config.truncated_steps, config.temperature)], axis=1)
        pairs = np.concatenate([_with_border(true), _with_border(generated)], axis=2)  # true above generated
        strip = _filmstrip(pairs)
        write_clips(Path(f"{stem}.gif"), pairs)
        save_png(Path(f"{stem}.png"), strip)
        summaries.animation("true_above_generated", np.concatenate(pairs, axis=-1))
        summaries.image("strip", strip)

    def evaluate(self, model: VideoPixelNetwork, items: Sequence[Video], stem: Path) -> dict[str, Any]:
        """A clip too short for the paper's 10 + 10 frames is scored on as many as training uses."""
        config = self.config
        source = "recorded" if config.dataset == "auto" else "generated"
        if config.test_set == "tfds":
            if (config.dataset, config.split) != ("moving_mnist", "test"):
                raise UserError("--test_set=tfds is the test split of --dataset=moving_mnist. Leave it out.")
            items = fixed_test_set(config.frame_size, resize_frames, self.read_options)
            source = "TFDS moving_mnist"
        short = _cut([item for item in items if not item.cut(EVAL_LENGTH, overlapping=False)], self.length)
        scores = score_clips(model, _cut(items, EVAL_LENGTH), EVAL_CONTEXT, EVAL_PREDICTED, config.batch_size)
        scores += score_clips(model, short, config.context_frames, config.truncated_steps, config.batch_size)
        means = {name: float(np.mean([clip[name] for clip in scores])) for name in scores[0]}
        bits = means["loss"] / math.prod(config.frame_size) / math.log(2) if model.pixel_output is Softmax else None
        return {"examples": len(scores), "short_examples": len(short), "clips": source, **means, "bits_per_pixel": bits}

    def predict(self, model: VideoPixelNetwork, samples: Path) -> None:
        config = self.config
        output = Path(config.output or samples / "continued.gif").expanduser()
        check_format(output)
        check_outputs(output)
        if not config.input:
            raise UserError("--mode=predict needs --input=<a video, a GIF, an array or a folder of frames>.")
        corpora = [self._read_clips(Path(name).expanduser(), model.frame_size, min_frames=1) for name in config.input]
        context_length = max(EVAL_CONTEXT, config.context_frames)
        contexts = [clip.frames[-context_length:] for corpus in corpora for clip in corpus.items]
        grid_shape(output, len(contexts), *model.frame_size)  # refuses too many clips before they are sampled
        write_clips(output, self._continue_clips(model, contexts))
        print(output)

    def export(self, model: VideoPixelNetwork) -> Export:
        def sample(clips: tf.Tensor, frames: tf.Tensor, temperature: tf.Tensor, seed: tf.Tensor) -> dict[str, Any]:
            state = model.encode_context(tf.ensure_shape(model.resize_frames(clips), [None, None, *model.frame_size]))
            sample_at = functools.partial(model.sample_frames, state, frames, seed=seed)
            return {"frames": tf.cond(temperature > 0, lambda: sample_at(temperature), lambda: sample_at(None))}

        inputs = [
            tf.TensorSpec([None] * 4, tf.uint8, "clips"),
            tf.TensorSpec([], tf.int32, "frames"),
            tf.TensorSpec([], tf.float32, "temperature"),
            tf.TensorSpec([], tf.int64, "seed"),
        ]
        return Export(sample, inputs, {"frame_size": model.frame_size})

    def _read_clips(self, root: Path, size: Sequence[int], min_frames: int) -> Corpus[Clip]:
        return read_clips(root, size, resize_frames, min_frames, self.config.array_order, self.read_options)

    def _continue_clips(self, model: VideoPixelNetwork, contexts: Sequence[np.ndarray]) -> np.ndarray:
        """Contexts of one length share a batch. A short batch is padded, as each new size is compiled anew."""
        config = self.config
        by_length = collections.defaultdict(list)
        for index, context in enumerate(contexts):
            by_length[len(context)].append(index)
        batch_size = min(config.batch_size, max(map(len, by_length.values())))
        continued = np.empty((len(contexts), config.frames, *model.frame_size), np.uint8)
        for indexes in by_length.values():
            for start in range(0, len(indexes), batch_size):
                chosen = indexes[start : start + batch_size]
                batch = np.stack([contexts[index] for index in np.resize(chosen, batch_size)])
                frames = model.sample_each(batch, config.frames, config.temperature, config.seed)
                continued[chosen] = frames[: len(chosen)]
        return continued


def _cut(videos: Sequence[Video], length: int, overlapping: bool = False) -> list[Video]:
    return [clip for video in videos for clip in video.cut(length, overlapping)]


def _spread_over(items: Sequence[Any], count: int) -> Sequence[Any]:
    return items[:: max(len(items) // count, 1)][:count]


def _example_clips(splits: Splits[Video]) -> list[tuple[str, str]]:
    examples = []
    for split, video in _spread_over([(name, video) for name in splits for video in splits[name]], 5):
        if isinstance(video, Clip):
            height, width = video.source_size or video.frames.shape[1:]
            examples.append((video.name, f"{len(video.frames):,} frames of {height}x{width}, in {split}"))
        else:
            examples.append((f"clip {video.number}", f"two of {len(video.sprites):,} sprites, in {split}"))
    return examples


def _with_border(clips: np.ndarray) -> np.ndarray:
    return np.pad(clips, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=BORDER_SHADE)


def _filmstrip(clips: np.ndarray) -> np.ndarray:
    """A row for each clip, with time running to the right."""
    return np.block([list(clip) for clip in _with_border(clips)])


TASK = VideoPrediction

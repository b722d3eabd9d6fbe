"""Predicting video."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..callbacks import Summaries
from ..configs.video_pixel import VideoConfig
from ..core.errors import UserError, listing
from ..core.pictures import save_png
from ..data.splits import SPLITS, Corpus, Splits, split_recordings
from ..data.stream import Example, Examples, SampleContext
from ..data.video.bouncing import bouncing_shapes, moving_mnist, papers_test_set
from ..data.video.clips import Clip, read_clips
from ..data.video.decoding import WRITTEN_SUFFIXES, write_clips
from ..models.layers.pixel_outputs import Softmax
from ..models.video_pixel_network import VideoPixelNetwork
from ..reports.video_scores import score_clips
from .task import Export, Task

CONTEXT, PREDICTED = 10, 10  # frames, as the paper evaluates
SHOWN = 4


class VideoPrediction(Task[VideoConfig, VideoPixelNetwork, Any]):
    """An item is a `Clip` or a `GeneratedClip`."""

    model_class = VideoPixelNetwork
    monitor = ("loss", "min")
    unit = "clips"

    @property
    def length(self) -> int:
        return self.config.context_frames + self.config.truncated_steps

    def read(self) -> Corpus[Any]:
        config, root = self.config, Path(self.config.data_dir) if self.config.data_dir else None
        if config.dataset == "moving_mnist":
            return moving_mnist(root, config.frame_size)
        if config.dataset == "demo":
            return bouncing_shapes(config.frame_size)
        if root is None or config.dataset != "auto":
            raise UserError(f"--dataset cannot be {config.dataset!r}. Choose moving_mnist or demo, or give --data_dir.")
        return read_clips(root, config.frame_size, self.length, config.array_order, self.read_options)

    def split(self, corpus: Corpus[Any]) -> Splits[Any]:
        config, enough = self.config, max(CONTEXT + PREDICTED, self.length)

        def stretch(video: Any, count: int) -> int | None:
            """Holding out one of a few long videos would leave too little to train on."""
            if isinstance(video, Clip) and (count < 3 or (count < 20 and len(video.frames) >= 10 * enough)):
                return enough if len(video.frames) >= 3 * enough else self.length
            return None

        splits = split_recordings(corpus, stretch, config.val_fraction, config.test_fraction, config.seed)
        if not config.overfitting:
            return splits
        clips = _cut(splits["train"], self.length)[: config.batch_size]
        return dict.fromkeys(SPLITS, [Clip(clip.window(self.length), "the one batch") for clip in clips])  # noqa: RUF024

    def model_arguments(self, corpus: Corpus[Any], splits: Splits[Any]) -> dict[str, Any]:
        sizes = self.settings("frame_size", "channels", "dilations", "conv_lstm_filters", "decoder_blocks")
        return sizes | self.settings("pixel_output", "context_frames", "motion_range")

    def describe(self, model: VideoPixelNetwork, splits: Splits[Any]) -> str:
        return (
            f"An epoch has {len(_cut(splits['train'], self.length)):,} clips of {self.config.context_frames} frames of "
            f"context and {self.config.truncated_steps} to train on; the output is a {self.config.pixel_output}"
        )

    def examples(self, model: VideoPixelNetwork, items: Sequence[Any], training: bool) -> Examples:
        clips = _cut(items, self.length, overlapping=training)
        mirror = self.config.augment_data and self.config.dataset == "auto" and not self.config.overfitting

        def load(index: int, context: SampleContext | None) -> Example:
            frames = clips[index].window(self.length, context.rng if context else None)
            return {"clip": frames[..., ::-1] if context and mirror and context.rng.random() < 0.5 else frames}

        return Examples(len(clips), load)

    def draw_batch(self, model: VideoPixelNetwork, batch: dict[str, np.ndarray]) -> np.ndarray:
        return _strip(batch["clip"][:8])

    def preview(self, model: VideoPixelNetwork, items: Sequence[Any], stem: Path, summaries: Summaries) -> None:
        config, clips = self.config, _cut(items, self.length)
        true = np.stack([clip.window(self.length) for clip in clips[:: max(len(clips) // SHOWN, 1)][:SHOWN]])
        context = true[:, : config.context_frames]
        generated = np.concatenate([context, model.sample(context, config.truncated_steps, config.temperature)], axis=1)
        pairs = np.concatenate([_framed(true), _framed(generated)], axis=2)  # each true clip above its generated one
        write_clips(Path(f"{stem}.gif"), pairs)
        save_png(Path(f"{stem}.png"), strip := _strip(pairs))
        summaries.animation("true_above_generated", np.concatenate(pairs, axis=-1))
        summaries.image("strip", strip)

    def evaluate(self, model: VideoPixelNetwork, items: Sequence[Any], stem: Path) -> dict[str, Any]:
        """A clip too short for the paper's 10 + 10 frames is judged on as many as training uses."""
        config, source = self.config, "recorded" if self.config.dataset == "auto" else "generated"
        if config.test_set == "tfds":
            if (config.dataset, config.split) != ("moving_mnist", "test"):
                raise UserError("--test_set=tfds is the test split of --dataset=moving_mnist. Leave it out.")
            items, source = papers_test_set(config.frame_size, self.read_options), "TFDS moving_mnist"
        short = _cut([item for item in items if not item.cut(CONTEXT + PREDICTED, False)], self.length)
        scores = score_clips(model, _cut(items, CONTEXT + PREDICTED), CONTEXT, PREDICTED, config.batch_size)
        scores += score_clips(model, short, config.context_frames, config.truncated_steps, config.batch_size)
        means = {name: float(np.mean([clip[name] for clip in scores])) for name in scores[0]}
        bits = means["loss"] / math.prod(config.frame_size) / math.log(2) if model.pixel_output is Softmax else None
        return {"examples": len(scores), "short_examples": len(short), "clips": source, **means, "bits_per_pixel": bits}

    def predict(self, model: VideoPixelNetwork, samples: Path) -> None:
        config = self.config
        output = Path(config.output or samples / "continued.gif").expanduser()
        if output.suffix.lower() not in WRITTEN_SUFFIXES:
            raise UserError(f"--output={output} must end in one of: {listing(WRITTEN_SUFFIXES)}.")
        if not config.input:
            raise UserError("--mode=predict needs --input=<a video, a GIF, an array or a folder of frames>.")
        takes, seen = [], max(CONTEXT, config.context_frames)
        for name in config.input:
            corpus = read_clips(Path(name).expanduser(), model.frame_size, 1, config.array_order, self.read_options)
            for clip in corpus.items:
                takes.append(model.sample(clip.frames[None, -seen:], config.frames, config.temperature, config.seed))
        write_clips(output, np.concatenate(takes))
        print(output)

    def export(self, model: VideoPixelNetwork) -> Export:
        def sample(clips: tf.Tensor, frames: tf.Tensor, temperature: tf.Tensor, seed: tf.Tensor) -> dict[str, Any]:
            state = model.state_after(tf.ensure_shape(model.fit_frames(clips), [None, None, *model.frame_size]))
            after = functools.partial(model.frames_after, state, frames, seed=seed)
            return {"frames": tf.cond(temperature > 0, lambda: after(temperature), lambda: after(None))}

        inputs = [
            tf.TensorSpec([None] * 4, tf.uint8, "clips"),
            tf.TensorSpec([], tf.int32, "frames"),
            tf.TensorSpec([], tf.float32, "temperature"),
            tf.TensorSpec([], tf.int64, "seed"),
        ]
        return Export(sample, inputs, {"frame_size": model.frame_size})


def _cut(videos: Sequence[Any], length: int, overlapping: bool = False) -> list[Any]:
    return [clip for video in videos for clip in video.cut(length, overlapping)]


def _framed(clips: np.ndarray) -> np.ndarray:
    return np.pad(clips, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=96)


def _strip(clips: np.ndarray) -> np.ndarray:
    """A row for each clip, with time running to the right."""
    return np.block([list(clip) for clip in _framed(clips)])


TASK = VideoPrediction

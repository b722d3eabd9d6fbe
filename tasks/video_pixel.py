"""Predicting video."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from keras import KerasTensor, ops

from ..callbacks import Summaries
from ..configs.video_pixel import VideoConfig
from ..core.atomic import check_outputs
from ..core.errors import UserError, listing
from ..core.log import log
from ..core.pictures import save_png
from ..data.corpus import Corpus
from ..data.examples import SPLITS
from ..data.labels.options import LabelOptions
from ..data.splits import Assignment, Splits, evenly_spaced
from ..data.stream import Example, Examples, SampleContext
from ..data.video.bouncing import GeneratedClip, bouncing_shapes, fixed_test_set, moving_mnist
from ..data.video.clips import VIDEOS, Clip, VideoOptions, read_clips
from ..data.video.encoding import VALUE_SUFFIXES, check_format, grid_shape, write_clips
from ..data.video.units import are_pictures, as_pictures, warn_of_markers, warn_of_misfit
from ..models.layers.value_scale import fit_value_scale
from ..models.video_pixel_network import VideoPixelNetwork, resize_clips, resize_images
from ..reports.video_plots import filmstrip, save_lead_time_plot, with_border
from ..reports.video_scores import Ensemble, Scorer, mean_frame
from .task import DataSummary, Export, Serve, Task

# The paper scores 10 frames after 10 of context.
EVAL_CONTEXT = 10
EVAL_PREDICTED = 10
EVAL_LENGTH = EVAL_CONTEXT + EVAL_PREDICTED
PREVIEW_CLIPS = 4
SHEET_CLIPS = 8
Video = Clip | GeneratedClip


class Shape(NamedTuple):
    """Of the frames in a file."""

    height: int
    width: int
    pixel_aspect: float


class VideoPrediction(Task[VideoConfig, VideoPixelNetwork, Video]):
    model_class = VideoPixelNetwork
    monitor = ("loss", "min")
    unit = "clips"
    kind = VIDEOS
    _training_videos: Sequence[Video] = ()  # of the last `splits_of`; evaluating other data makes none

    @property
    def length(self) -> int:
        """The frames that a training clip needs. Where it has `free_steps` more, those are trained on too."""
        return self.config.context_frames + self.config.truncated_steps

    def read(self) -> Corpus[Any]:
        return self._read(self.config.frame_size, self.config.crop, self.config.fps)

    def read_for(self, model_arguments: Mapping[str, Any]) -> Corpus[Any]:
        size, crop = tuple(model_arguments["frame_size"]), model_arguments.get("crop", False)
        return self._read(size, crop, self._file_rate(model_arguments.get("fps")))

    def _read(self, size: Sequence[int], crop: bool, fps: float | None) -> Corpus[Any]:
        config = self.config
        root = Path(config.data_dir) if config.data_dir else None
        if config.dataset == "moving_mnist":
            return moving_mnist(root, (size[0], size[-1]))
        if config.dataset == "demo":
            return bouncing_shapes((size[0], size[-1]))
        if root is None or config.dataset != "auto":
            raise UserError(f"--dataset cannot be {config.dataset!r}. Choose moving_mnist or demo, or give --data_dir.")
        return self._read_clips(root, size, crop, self.length, fps, self.label_options)

    def piece_length(self, item: Video, groups_in_class: int) -> int | None:
        """A few long videos are split by time, as holding out one of them would leave too little to train on."""
        full_length = max(EVAL_LENGTH, self.length)
        if not isinstance(item, Clip):
            return None
        if groups_in_class < 3 or (groups_in_class < 20 and len(item.frames) >= 10 * full_length):
            return full_length if len(item.frames) >= 3 * full_length else self.length
        return None

    def splits_of(self, assignment: Assignment) -> Splits[Video]:
        config = self.config
        splits = super().splits_of(assignment)
        if config.overfitting:
            batch = _cut(splits["train"], self.length)[: config.batch_size]
            fixed = [clip if isinstance(clip, Clip) else Clip(clip.window(self.length), "the batch") for clip in batch]
            splits = {name: list(fixed) for name in SPLITS}
        self._training_videos = splits["train"]
        return splits

    def model_arguments(self, corpus: Corpus[Video], splits: Splits[Video]) -> dict[str, Any]:
        config = self.config
        sizes = self.settings("channels", "dilations", "conv_lstm_filters", "decoder_blocks")
        sizes["frame_size"] = (config.frame_size[0], config.frame_size[-1])
        arguments = sizes | self.settings("pixel_output", "context_frames", "motion_range", "color")
        arguments |= self.settings("coarse_path", "free_steps", "crop")
        if config.dataset != "auto" or config.data_dir is None:
            return arguments
        arguments["frame_size"] = corpus.facts["frame_size"]
        fps = corpus.facts["fps"]
        return arguments | {"fps": fps and fps / config.frame_stride} | self._value_scale_arguments(corpus, splits)

    def describe(self, model: VideoPixelNetwork, splits: Splits[Video]) -> str:
        config = self.config
        self._for_model(model, list(itertools.chain(*splits.values())), warn=True)
        lines = [
            f"An epoch has {len(_cut(splits['train'], self.length)):,} clips of {config.context_frames} frames of "
            f"context and {config.truncated_steps} to train on; --pixel_output={config.pixel_output}"
        ]
        if model.value_scale:
            lines.append(f"The model's 256 levels stand for {model.value_scale} (--value_range, --value_scale)")
        if self._mirrors:
            lines.append("Half of the training clips are mirrored from left to right (--mirror)")
        return "\n".join(lines)

    def summarize(self, splits: Splits[Video]) -> DataSummary:
        """Clips have no labels. What can be misread is which axis is time, and the scale of the values."""
        videos = list(itertools.chain(*splits.values()))
        recorded = _recorded(videos)
        seen = [clip.facts for clip in recorded if clip.facts.pixels]
        values: dict[str, list[Any]] = {
            "frames a clip": [len(clip.frames) for clip in recorded],
            "frames a second": [clip.fps for clip in recorded if clip.fps],
            "height in the files": [facts.size[0] for facts in seen],
            "width in the files": [facts.size[1] for facts in seen],
            "values in the files": [value for facts in seen for value in (facts.minimum, facts.maximum)],
        }
        if not seen:
            sample = [clip.window(self.length) for clip in evenly_spaced(_cut(videos, self.length), 100)]
            values[f"grey levels in {len(sample)} clips"] = [int(np.min(sample)), int(np.max(sample))]
        ranges = {name: (min(found), max(found)) for name, found in values.items() if found}
        return DataSummary(ranges=ranges, examples=_example_clips(splits))

    def examples(self, model: VideoPixelNetwork, items: Sequence[Video], training: bool) -> Examples:
        clips = _cut(self._for_model(model, items), self.length, training, model.free_steps)
        mirror = self._mirrors
        dtype = np.float32 if model.value_scale else np.uint8

        def load(index: int, context: SampleContext | None) -> Example:
            frames = clips[index].window(self.length, context.rng if context else None, model.free_steps)
            if context and mirror and context.rng.random() < 0.5:
                frames = frames[:, :, ::-1]
            padded = frames[np.minimum(np.arange(self.length + model.free_steps), len(frames) - 1)]
            return {"clip": padded.astype(dtype, copy=False), "length": np.array(len(frames), np.int32)}

        return Examples(len(clips), load)

    def draw_batch(self, model: VideoPixelNetwork, batch: dict[str, np.ndarray]) -> np.ndarray:
        return filmstrip(_as_bytes(model, batch["clip"][:SHEET_CLIPS]))

    def preview(self, model: VideoPixelNetwork, items: Sequence[Video], stem: Path, summaries: Summaries) -> None:
        config = self.config
        videos = self._for_model(model, items)
        length = self.length + model.free_steps
        if not _cut(videos, length):
            length = self.length
        true = np.stack([clip.window(length) for clip in evenly_spaced(_cut(videos, length), PREVIEW_CLIPS)])
        context = true[:, : config.context_frames]
        continued = model.sample(context, length - config.context_frames, config.temperature)
        generated = np.concatenate([context, continued], axis=1)
        # True above generated.
        pairs = np.concatenate([with_border(_as_bytes(model, frames)) for frames in (true, generated)], axis=2)
        strip = filmstrip(pairs)
        write_clips(Path(f"{stem}.gif"), pairs)
        save_png(Path(f"{stem}.png"), strip)
        summaries.animation("true_above_generated", np.concatenate(pairs, axis=2))
        summaries.image("strip", strip)

    def evaluate(self, model: VideoPixelNetwork, items: Sequence[Video], stem: Path) -> dict[str, Any]:
        """A clip too short for the paper's 10 + 10 frames is scored on as many as training uses."""
        config = self.config
        source = "recorded" if config.dataset == "auto" else "generated"
        if config.test_set == "tfds":
            if (config.dataset, config.split) != ("moving_mnist", "test"):
                raise UserError("--test_set=tfds is the test split of --dataset=moving_mnist. Leave it out.")
            items = fixed_test_set(model.frame_size, resize_images, self.read_options)
            source = "TFDS moving_mnist"
        plot = Path(f"{stem}-lead-times.png")
        check_outputs(plot)
        items = self._for_model(model, items, warn=True)
        full = _cut(items, EVAL_LENGTH)
        short = _cut([item for item in items if not item.cut(EVAL_LENGTH, overlapping=False)], self.length)
        ensemble = Ensemble(config.samples, config.temperature, config.seed) if config.samples > 1 else None
        scorer = Scorer(model, self._mean_frame(model), ensemble)
        scorer.score(full, EVAL_CONTEXT, EVAL_PREDICTED, config.batch_size)
        scorer.score(short, config.context_frames, config.truncated_steps, config.batch_size)
        scores = scorer.report()
        save_lead_time_plot(plot, scores["by_lead_time"])
        log.info(f"Errors by lead time: {plot}")
        return {"examples": len(full) + len(short), "short_examples": len(short), "clips": source, **scores}

    def predict(self, model: VideoPixelNetwork, samples: Path) -> None:
        config = self.config
        output = Path(config.output or samples / "continued.gif").expanduser()
        check_format(output)
        check_outputs(*self._output_files(output, 1))
        if not config.input:
            raise UserError("--mode=predict needs --input=<a video, a GIF, an array or a folder of frames>.")
        fps = self._file_rate(model.fps)
        roots = (Path(name).expanduser() for name in config.input)
        by_shape = collections.defaultdict(list)
        for clip in (
            one for root in roots for one in self._read_clips(root, model.frame_size, model.crop, 1, fps, None).items
        ):
            height, width = model.frame_size if model.crop else clip.facts.size
            shape = Shape(height, width, 1.0 if model.crop else clip.facts.pixel_aspect)
            by_shape[shape].append(dataclasses.replace(clip, frames=clip.frames[-model.max_context :]))
        contexts = {}
        for number, (shape, ends) in enumerate(by_shape.items(), 1):  # all is checked before anything is sampled
            check_outputs(*self._output_files(output, number))
            grid_shape(output, len(ends), shape.height, shape.width)
            contexts[shape] = [clip.window(model.max_context) for clip in self._for_model(model, ends, warn=True)]
        for number, (shape, ends) in enumerate(by_shape.items(), 1):
            outputs = self._output_files(output, number)
            if len(by_shape) > 1:
                names = listing((clip.name for clip in ends), 3)
                log.info(f"A file holds frames of one shape, so {outputs[0]} gets those of {names}.")
            self._write_forecasts(model, contexts[shape], shape, outputs)

    def file_reader(self, model: VideoPixelNetwork) -> Callable[[Path], tuple[np.ndarray, Sequence[int]]]:
        """It gives the ends of a path's clips at the model's size, and the size that their forecasts are to have."""
        task = type(self)(dataclasses.replace(self.config, color=model.color))  # a bare `.keras` file has no run

        def read(path: Path) -> tuple[np.ndarray, Sequence[int]]:
            clips = task._read_clips(path, model.frame_size, model.crop, 1, task._file_rate(model.fps), None).items
            ends = [dataclasses.replace(clip, frames=clip.frames[-model.max_context :]) for clip in clips]
            if len({(len(clip.frames), tuple(clip.facts.size)) for clip in ends}) > 1:
                raise UserError(f"The clips in {path} differ in size or length. Pass them one at a time.")
            contexts = [clip.window(model.max_context) for clip in task._for_model(model, ends, warn=True)]
            return np.stack(contexts), model.frame_size if model.crop else ends[0].facts.size

        return read

    def _output_files(self, output: Path, number: int) -> list[Path]:
        """For the clips of the first, second or later shape."""
        path = output if number == 1 else output.with_stem(f"{output.stem}-{number}")
        return [path, path.with_stem(f"{path.stem}-spread")] if self.config.samples > 1 else [path]

    def _write_forecasts(
        self, model: VideoPixelNetwork, contexts: Sequence[np.ndarray], shape: Shape, outputs: Sequence[Path]
    ) -> None:
        results = self._continue_clips(model, contexts)
        if outputs[0].suffix.lower() not in VALUE_SUFFIXES:
            if model.value_scale:
                log.info(f"The picture shows {model.value_scale}. A .npy or .tif --output has the values themselves.")
                results[1:] = [model.value_scale.low + spread for spread in results[1:]]
            results = [_as_bytes(model, frames) for frames in results]
        for path, frames in zip(outputs, results, strict=True):
            write_clips(path, resize_clips(frames, (shape.height, shape.width)), model.fps, shape.pixel_aspect)
            print(path)

    def export(self, model: VideoPixelNetwork) -> Export:
        shape = [None, None, None, None, 3] if model.color else [None] * 4
        inputs = [
            KerasTensor(shape, "float32" if model.value_scale else "uint8", name="clips"),
            KerasTensor([], "int32", name="frames"),
            KerasTensor([], "float32", name="temperature"),
            KerasTensor([], "int64", name="seed"),
        ]
        notes: dict[str, Any] = {"frame_size": model.frame_size}
        if model.value_scale:
            notes["value_scale"] = vars(model.value_scale)
        if model.fps:
            notes["fps"] = model.fps
        return Export(model.serve, inputs, notes)

    def check_export(self, model: VideoPixelNetwork, serve: Serve, items: Sequence[Video]) -> dict[str, float]:
        """By the pixels of the next frame."""
        length = model.context_frames
        clips = evenly_spaced(_cut(self._for_model(model, items), length), PREVIEW_CLIPS)
        contexts = np.array([clip.window(length) for clip in clips], np.float32 if model.value_scale else np.uint8)
        served = serve(clips=contexts, frames=np.int32(1), temperature=np.float32(0), seed=np.int64(0))["frames"]
        is_same = np.isclose(served, model.sample_each(contexts, 1, 0.0, 0), equal_nan=True)
        return {"examples": len(clips), "agreement": float(is_same.mean())}

    @property
    def _mirrors(self) -> bool:
        config = self.config
        return config.mirror and config.augment_data and not config.overfitting

    def _read_clips(
        self,
        root: Path,
        size: Sequence[int],
        crop: bool,
        min_frames: int,
        fps: float | None,
        labels: LabelOptions | None,
    ) -> Corpus[Clip]:
        video = VideoOptions(
            fps=fps, crop=crop, **self.settings("color", "missing_value", "frame_number", "frame_stride")
        )
        resize = functools.partial(resize_images, crop=crop)
        return read_clips(root, size, resize, min_frames, self.config.array_order, self.read_options, video, labels)

    def _value_scale_arguments(self, corpus: Corpus[Video], splits: Splits[Video]) -> dict[str, Any]:
        config = self.config
        clips = _recorded(corpus.items)
        if not config.value_range and are_pictures(clips) and config.value_scale == "auto":
            return {}
        warn_of_markers(clips)
        blocks = (block for clip in _recorded(splits["train"]) for block in clip.blocks())
        scale = fit_value_scale(blocks, config.value_scale, config.value_range)
        if scale is None:
            raise UserError(
                f"The training part of {config.data_dir} has no two different values, so there is nothing to learn. "
                "Check the files and --missing_value."
            )
        return {"value_range": [scale.low, scale.high], "log_scale": scale.log}

    def _for_model(self, model: VideoPixelNetwork, videos: Sequence[Video], warn: bool = False) -> Sequence[Video]:
        """The videos, with values that the model takes."""
        if model.value_scale is None:
            maximum = max((clip.facts.maximum for clip in _recorded(self._training_videos)), default=255)
            return [as_pictures(video, maximum) if isinstance(video, Clip) else video for video in videos]
        if warn:
            warn_of_misfit(_recorded(videos), model.value_scale.low, model.value_scale.high)
        return videos

    def _file_rate(self, model_fps: float | None) -> float | None:
        """At which to read files, before the stride."""
        return model_fps * self.config.frame_stride if model_fps else self.config.fps

    def _mean_frame(self, model: VideoPixelNetwork) -> np.ndarray | None:
        def blocks() -> Iterator[np.ndarray]:
            for video in self._for_model(model, self._training_videos):
                yield from video.blocks() if isinstance(video, Clip) else [video.window(self.length)]

        if not self._training_videos:
            log.info("The baseline of the mean frame is left out: it takes the data that the run was trained on.")
            return None
        return mean_frame(blocks())

    def _continue_clips(self, model: VideoPixelNetwork, contexts: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The continuations, or with `--samples` their means and their spreads.

        Contexts of one length share a batch. A short batch is padded, as each new size is compiled anew.
        """
        config = self.config
        by_length = collections.defaultdict(list)
        for index, context in enumerate(contexts):
            by_length[len(context)].append(index)
        batch_size = min(config.batch_size, max(map(len, by_length.values())))
        dtype = np.float32 if model.value_scale or config.samples > 1 else np.uint8
        results = np.empty((min(config.samples, 2), len(contexts), config.frames, *contexts[0].shape[1:]), dtype)
        for indexes in by_length.values():
            for start in range(0, len(indexes), batch_size):
                chosen = indexes[start : start + batch_size]
                batch = np.stack([contexts[index] for index in np.resize(chosen, batch_size)])
                if config.samples > 1:
                    drawn = np.stack(
                        model.forecast(batch, config.frames, config.samples, config.temperature, config.seed)
                    )
                else:
                    drawn = model.sample_each(batch, config.frames, config.temperature, config.seed)[None]
                results[:, chosen] = drawn[:, : len(chosen)]
        return list(results)


def _as_bytes(model: VideoPixelNetwork, frames: np.ndarray) -> np.ndarray:
    """For pictures. Pixels with no data are black."""
    if model.value_scale:
        return ops.convert_to_numpy(model.value_scale.to_levels(frames))
    return frames if frames.dtype == np.uint8 else np.rint(frames).astype(np.uint8)


def _recorded(videos: Sequence[Video]) -> list[Clip]:
    return [video for video in videos if isinstance(video, Clip)]


def _cut(videos: Sequence[Video], length: int, overlapping: bool = False, extra: int = 0) -> list[Video]:
    return [clip for video in videos for clip in video.cut(length, overlapping, extra)]


def _example_clips(splits: Splits[Video]) -> list[tuple[str, str]]:
    examples = []
    for split, video in evenly_spaced([(name, video) for name in splits for video in splits[name]], 5):
        if isinstance(video, Clip):
            height, width = video.facts.size if video.facts.pixels else video.frames.shape[1:3]
            examples.append((video.name, f"{len(video.frames):,} frames of {height}x{width}, in {split}"))
        else:
            examples.append((f"clip {video.number}", f"two of {len(video.sprites):,} sprites, in {split}"))
    return examples


TASK = VideoPrediction

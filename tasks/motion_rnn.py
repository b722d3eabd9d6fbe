"""Generating motion by class."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..callbacks import Summaries
from ..configs.motion_rnn import MotionConfig
from ..core.atomic import write_bytes
from ..core.errors import UserError, listing
from ..core.pictures import encode_gif, save_png
from ..data.files import named_inputs, natural_key
from ..data.motion.bvh import write_bvh
from ..data.motion.clips import MOTION_SUFFIXES, MotionClip, conform, read_motion_clip, read_motion_clips
from ..data.motion.demo import demo_motion
from ..data.motion.mirroring import Mirror, find_mirror
from ..data.motion.windows import frames_of, motion_examples
from ..data.splits import Corpus, Splits, split_recordings
from ..data.stream import Examples, evaluation_stream
from ..kinematics.locomotion import from_frames
from ..kinematics.skeleton import resample
from ..models.motion_generator import MotionGenerator
from ..reports.motion_errors import horizon_errors
from ..reports.plots import draw_channels, draw_sheet
from ..reports.stick_figures import draw_motion
from ..reports.tables import write_csv
from .task import Export, Task

NOISE = 0.15  # a frame's share of the noise on what the model sees, at most, in each channel's usual change
PREVIEW_FRAMES, MOST_DRAWN_FRAMES = 90, 3000
MOST_ADAPTED_FRAMES = 200_000


class MotionGeneration(Task[MotionConfig, MotionGenerator, MotionClip]):
    model_class = MotionGenerator
    monitor = ("error", "min")
    unit = "clips"

    def read(self) -> Corpus[MotionClip]:
        if self.config.data_dir is None:
            return demo_motion(self.config.fps)
        return read_motion_clips(Path(self.config.data_dir), self.config.fps, self.read_options)

    def split(self, corpus: Corpus[MotionClip]) -> Splits[MotionClip]:
        def stretch(clip: MotionClip, in_class: int) -> int | None:
            """Room for an evaluation's context and its 400 ms horizon."""
            return None if in_class >= 3 else int(clip.step * self.config.fps * 0.8) + 2 if clip.skeleton else 20

        return split_recordings(corpus, stretch, self.config.val_fraction, self.config.test_fraction, self.config.seed)

    def model_arguments(self, corpus: Corpus[MotionClip], splits: Splits[MotionClip]) -> dict[str, Any]:
        config, first = self.config, splits["train"][0]
        return self.settings("fps", "rnn_size", "num_layers", "dropout", "free_steps") | {
            "class_names": sorted(
                {clip.class_name for clip in splits["train"]}, key=lambda name: (natural_key(name), name)
            ),
            "width": frames_of(first, first.frames[:2], 1).shape[1],
            "columns": first.header,
            "skeleton": first.skeleton and dataclasses.asdict(first.skeleton),
            "up_axis": _upward(splits["train"]) if config.up_axis == "auto" else "xyz".index(config.up_axis),
            "stochastic": config.loss == "gaussian",
        }

    def adapt(self, model: MotionGenerator, items: Sequence[MotionClip]) -> None:
        most, mirror = max(MOST_ADAPTED_FRAMES // len(items), 30), self._mirror(model)
        views = [(clip, resample(clip.frames[: int(most * clip.step)], clip.step)) for clip in items]
        views += [(clip, mirror.of_poses(rows)) for clip, rows in views] if mirror else []
        model.adapt(
            [frames_of(clip, rows, model.up_axis) for clip, rows in views], _labels(model, [clip for clip, _ in views])
        )

    def describe(self, model: MotionGenerator, splits: Splits[MotionClip]) -> str:
        shape = f"{model.width} columns"
        if model.skeleton:
            mirroring = "mirrored at random" if self._mirror(model) else "never mirrored"
            shape = f"{len(model.skeleton.names)} joints, {'xyz'[model.up_axis]} up, {mirroring}"
        return f"{shape}; {len(model.class_names)} classes: {listing(model.class_names, 100)}"

    def examples(self, model: MotionGenerator, items: Sequence[MotionClip], training: bool) -> Examples:
        lengths = self.config.seq_length, self.config.seq_length - model.free_steps
        noise = NOISE * model.pace.numpy() if self.config.augment_data else None
        return motion_examples(
            items, _labels(model, items), model.up_axis, lengths, training, self._mirror(model), noise
        )

    def draw_batch(self, model: MotionGenerator, batch: dict[str, np.ndarray]) -> np.ndarray:
        names, sequences = [model.class_names[label] for label in batch["label"][:8]], batch["frames"][:8]
        if model.skeleton is None:
            return draw_channels(list(sequences), names, model.columns)
        takes = from_frames(sequences, model.up_axis, model.skeleton.size)[:, :: max(sequences.shape[1] // 6, 1)]
        return draw_sheet(
            [np.hstack(list(draw_motion(model.skeleton, poses, model.up_axis))) for poses in takes], names, 2, (7, 1.5)
        )

    def preview(self, model: MotionGenerator, items: Sequence[MotionClip], stem: Path, summaries: Summaries) -> None:
        takes = [model.generate(name, PREVIEW_FRAMES, self.config.temperature) for name in model.class_names]
        if model.skeleton is None:
            save_png(Path(f"{stem}.png"), sheet := draw_channels(takes, model.class_names, model.columns))
            summaries.image("takes", sheet)
            return
        for number, (name, take) in enumerate(zip(model.class_names, takes, strict=True), 1):
            film = draw_motion(model.skeleton, model.skeleton.to_poses(take), model.up_axis)
            write_bytes(Path(f"{stem}-{number}-{_file_name(name)}.gif"), encode_gif(film, model.fps))
            summaries.animation(f"takes/{number}-{_file_name(name)}", film, model.fps)

    def evaluate(self, model: MotionGenerator, items: Sequence[MotionClip], stem: Path) -> dict[str, Any]:
        clips, test_step = [_conform(clip, model) for clip in items], tf.function(model.test_step, autograph=False)
        for batch in evaluation_stream(self.examples(model, clips, training=False), self.config.batch_size):
            logs = test_step(batch)
        return {"loss": float(logs["loss"]), "clips": len(clips)} | horizon_errors(model, clips)

    def predict(self, model: MotionGenerator, samples: Path) -> None:
        config, suffix = self.config, ".bvh" if model.skeleton else ".csv"
        shares = _parse_blend(config.motion, model.class_names)
        output = Path(
            config.output or samples / f"{_file_name(config.motion or 'take')}-seed{config.seed}{suffix}"
        ).expanduser()
        if output.suffix.lower() not in (suffix, ".gif" if model.skeleton else suffix):
            raise UserError(f"--output={output} must end in {suffix}.")
        take = model.generate(shares, config.frames, config.temperature, config.seed, self._context(model))
        if model.skeleton is None:
            write_csv(
                output, [*([model.columns] if model.columns else []), *([float(str(x)) for x in row] for row in take)]
            )
            print(output)
            return
        bvh, gif = (
            output if output.suffix.lower() == ending else output.with_suffix(ending) for ending in (".bvh", ".gif")
        )
        write_bvh(bvh, model.skeleton, take, model.fps)
        film = draw_motion(model.skeleton, model.skeleton.to_poses(take[:MOST_DRAWN_FRAMES]), model.up_axis)
        write_bytes(gif, encode_gif(film, model.fps))
        print(f"{bvh}\n{gif}")

    def export(self, model: MotionGenerator) -> Export:
        widths = {
            "frame": model.width,
            "classes": len(model.class_names),
            "noise": model.width,
            "state": model.state_size,
        }
        starts = model.starts.numpy() + model.class_means.numpy()[:, None]
        about = {name: model.get_config()[name] for name in ("class_names", "columns", "skeleton", "up_axis", "fps")}
        about |= {"size": model.skeleton and model.skeleton.size, "widths": widths, "starts": starts.tolist()}
        return Export(
            model.step, [tf.TensorSpec([None, width], name=name) for name, width in widths.items()], {"motion": about}
        )

    def _mirror(self, model: MotionGenerator) -> Mirror | None:
        sided = any(re.search("left|right|clockwise", name, re.IGNORECASE) for name in model.class_names)
        if sided or model.skeleton is None or not self.config.augment_data:
            return None
        return find_mirror(model.skeleton, model.up_axis)

    def _context(self, model: MotionGenerator) -> np.ndarray | None:
        """The end of the `--input` clip, on the model's skeleton and at its rate."""
        if not self.config.input:
            return None
        path, *others = named_inputs(self.config.input, MOTION_SUFFIXES, "clips")
        if others:
            raise UserError(f"--input names {len(others) + 1} clips. Name the one to continue.")
        clip = _conform(read_motion_clip(path, model.fps, self.read_options), model)
        if clip.length < 2:
            raise UserError(f"{path} gives one frame, and continuing a motion takes two or more.")
        rows = resample(clip.frames, clip.step)[-self.config.seq_length :]
        if model.skeleton is None or clip.skeleton is None:
            return rows
        rows[:, :3] *= model.skeleton.size / clip.skeleton.size
        return model.skeleton.to_rows(rows)


def _labels(model: MotionGenerator, clips: Sequence[MotionClip]) -> list[int]:
    return [int(model.blend({clip.class_name: 1}).argmax()) for clip in clips]


def _conform(clip: MotionClip, model: MotionGenerator) -> MotionClip:
    return conform(clip, model.skeleton, list(model.columns or ()), model.width, "the model")


def _upward(clips: Sequence[MotionClip]) -> int:
    """Y, unless the figures are clearly tallest along Z, as in Blender."""
    extents = [
        np.ptp(clip.skeleton.positions(clip.frames[::50]), axis=1).mean(axis=0) / clip.skeleton.size
        for clip in clips[:200]
        if clip.skeleton
    ]
    _, y, z = np.mean(extents or [[0, 1, 0]], axis=0)
    return 2 if z > 1.3 * y else 1


def _parse_blend(text: str | None, class_names: Sequence[str]) -> dict[str, float]:
    if text is None and len(class_names) > 1:
        raise UserError(
            f"Say what to generate, as in --motion={class_names[0]}. The model knows: {listing(class_names, 100)}."
        )
    if text is None or text in class_names:
        return {text or class_names[0]: 1.0}
    shares: dict[str, float] = {}
    for part in text.split(","):
        match = re.fullmatch(r"(.*):\s*(-?[0-9]*\.?[0-9]+)", part.strip())
        name, share = (match[1].strip(), float(match[2])) if match else (part.strip(), 1.0)
        shares[name] = shares.get(name, 0.0) + share
    return shares


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text).lstrip(".")[:50]


TASK = MotionGeneration

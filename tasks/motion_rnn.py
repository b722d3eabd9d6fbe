"""Generating motion by class."""

import collections
import dataclasses
import itertools
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from keras import KerasTensor

from ..callbacks import Summaries
from ..configs.motion_rnn import MotionConfig
from ..core.atomic import write_bytes
from ..core.errors import UserError, listing
from ..core.log import log
from ..core.pictures import encode_gif, save_png
from ..data.corpus import Corpus
from ..data.files import named_inputs, natural_key
from ..data.motion.clips import (
    BVH_CLIPS,
    DEFAULT_CLASS,
    MOTION_SUFFIXES,
    match_channels,
    read_motion_clip,
    read_motion_clips,
)
from ..data.motion.demo import demo_motion
from ..data.motion.mirroring import Mirror, find_mirror, has_handedness
from ..data.motion.motion_clip import ClipOptions, MotionClip
from ..data.motion.rigs import Rig, retarget, with_up_axes
from ..data.motion.windows import Augmentation, frames_of, motion_examples
from ..data.splits import Splits, from_each_class
from ..data.stream import Examples
from ..kinematics.feet import find_feet
from ..kinematics.locomotion import from_frames
from ..kinematics.skeleton import resample
from ..models.motion_generator import MotionGenerator
from ..models.motion_pace import fit_tempos
from ..reports.motion_errors import horizon_errors
from ..reports.motion_takes import compare_takes
from ..reports.plots import draw_channels, draw_sheet
from ..reports.stick_figures import draw_motion
from .motion_output import file_name, ground_of, write_take
from .task import DataSummary, Export, Serve, Task

INPUT_NOISE = 0.15  # in units of each channel's `velocity_std`
MIN_CLIPS_TO_HOLD_OUT = 3  # a class with fewer is split by time
MAX_ADAPTED_FRAMES = 200_000
MAX_ADAPTED_VALUES = 50_000_000
MAX_NOISE_RANK = 1024  # a wider frame's noise has this rank, as a full matrix grows with the square of the width
STEERED_SHARE = 0.35  # of the training sequences
FRAMES_A_KEY_POSE = 3
MAX_KEY_POSE_VALUES = 4_000_000  # key poses times their width, in all classes
PREVIEW_FRAMES = 90
MAX_PREVIEW_CLASSES = 12
SHEET_SEQUENCES = 8
EXPORT_CHECK_STEPS = 4
SHEET_POSES = 6  # of each sequence


class MotionGeneration(Task[MotionConfig, MotionGenerator, MotionClip]):
    model_class = MotionGenerator
    monitor = ("error", "min")
    unit = "clips"
    kind = BVH_CLIPS

    @property
    def clip_options(self) -> ClipOptions:
        config = self.config
        up_axis = None if config.up_axis == "auto" else "xyz".index(config.up_axis)
        columns = tuple(map(str.strip, config.columns.split(","))) if config.columns else ()
        return ClipOptions(up_axis, columns, config.encoding)

    def read(self) -> Corpus[MotionClip]:
        config = self.config
        if config.data_dir is None:
            return demo_motion(config.fps, config.cache_dir)
        root = Path(config.data_dir)
        return read_motion_clips(root, config.fps, self.read_options, self.clip_options, self.label_options)

    def piece_length(self, item: MotionClip, groups_in_class: int) -> int | None:
        """Room for evaluation's context and a horizon as long: twice 400 ms, or twice 10 frames."""
        if groups_in_class >= MIN_CLIPS_TO_HOLD_OUT:
            return None
        return int(item.step * self.config.fps * 0.8) + 2 if item.skeleton else 20

    def model_arguments(self, corpus: Corpus[MotionClip], splits: Splits[MotionClip]) -> dict[str, Any]:
        clips = splits["train"]
        first = next((clip for clip in clips if not clip.retargeted), clips[0])
        width = frames_of(first, first.frames[:2], up=1).shape[1]
        names = sorted({clip.class_name for clip in clips}, key=lambda name: (natural_key(name), name))
        up_axis = self.clip_options.up_axis or first.up or _tallest_axis(clips)
        stochastic = self.config.loss == "gaussian"
        feet = []
        if first.skeleton and stochastic and self.config.joint_inputs:
            feet = find_feet(first.skeleton, first.frames[:: max(len(first.frames) // 100, 1)], up_axis)
        return self.settings("fps", "rnn_size", "num_layers", "dropout", "free_steps", "joint_inputs") | {
            "class_names": names,
            "width": width,
            "columns": first.header,
            "skeleton": first.skeleton and dataclasses.asdict(first.skeleton),
            "up_axis": up_axis,
            "stochastic": stochastic,
            "key_poses": self._key_pose_counts(clips, names, width) if stochastic and self.config.key_poses else [],
            "feet": feet,
            "paced": bool(first.skeleton and stochastic and self.config.key_poses and self.config.joint_inputs),
            "noise_rank": MAX_NOISE_RANK if width > MAX_NOISE_RANK else None,
        }

    def shape_of(self, model: MotionGenerator) -> dict[str, Any]:
        arguments = model.get_config()
        return super().shape_of(model) | {
            "loss": "gaussian" if arguments["stochastic"] else "squared_error",
            "key_poses": MotionConfig().key_poses if arguments.get("key_poses") else 0,
        }

    def adapt(self, model: MotionGenerator, items: Sequence[MotionClip]) -> None:
        model.adapt(*self._adapted_clips(model, items))

    def can_tune(self, splits: Splits[MotionClip]) -> bool:
        return splits["train"][0].skeleton is not None

    def tune(self, best: MotionGenerator, final: MotionGenerator, splits: Splits[MotionClip]) -> bool:
        if best.tempos is None:
            return False
        earlier = best.tempos.numpy()
        fit_tempos(best, *self._adapted_clips(best, splits["train"]))
        final.tempos.assign(best.tempos.numpy())
        tempos = zip(best.class_names, best.tempos.numpy(), strict=True)
        if hurried := [f"{name} by {tempo:.2f}" for name, tempo in tempos if tempo > 1]:
            log.info(f"To keep the pace of their clips, takes of some classes are hurried: {listing(hurried)}.")
        return not np.array_equal(best.tempos.numpy(), earlier)

    def _adapted_clips(self, model: MotionGenerator, items: Sequence[MotionClip]) -> tuple[list[np.ndarray], list[int]]:
        """The beginning of each clip, and its mirror image if training will see that too."""
        frames_a_clip = max(min(MAX_ADAPTED_FRAMES, MAX_ADAPTED_VALUES // model.width) // len(items), 30)
        mirrors = self._mirrors(model)
        labels = _labels(model, items)
        originals = []
        mirrored = []
        for clip, label in zip(items, labels, strict=True):
            rows = resample(clip.frames[: int(frames_a_clip * clip.step)], clip.step)
            originals.append(frames_of(clip, rows, model.up_axis))
            if mirror := mirrors[label]:
                mirrored.append(frames_of(clip, mirror.of_poses(rows), model.up_axis))
        return originals + mirrored, labels + [label for label in labels if mirrors[label]]

    def describe(self, model: MotionGenerator, splits: Splits[MotionClip]) -> str:
        shape = f"{model.width} columns"
        if model.skeleton:
            mirrors = self._mirrors(model)
            mirroring = "mirrored at random" if any(mirrors) else "never mirrored"
            if any(mirrors) and not all(mirrors):
                kept = [name for name, mirror in zip(model.class_names, mirrors, strict=True) if not mirror]
                mirroring += f" except {listing(kept, 6)}"
            shape = f"{len(model.skeleton.names)} joints, {'xyz'[model.up_axis]} up, {mirroring}"
        elif model.columns:
            shape += f" ({listing(model.columns, 8)})"
        return f"{shape}; {len(model.class_names)} classes: {listing(model.class_names, 100)}"

    def summarize(self, splits: Splits[MotionClip]) -> DataSummary:
        clips = list(itertools.chain(*splits.values()))
        if clips[0].skeleton:
            rates = [clip.step * self.config.fps for clip in clips]
            values = {
                "seconds a clip": [len(clip.frames) / rate for clip, rate in zip(clips, rates, strict=True)],
                "frames a second in the files": rates,
                "skeleton size in the files' units": [clip.skeleton.size for clip in clips if clip.skeleton],
            }
        else:
            values = {
                "frames a clip": [len(clip.frames) for clip in clips],
                "values": [float(value) for clip in clips for value in (clip.frames.min(), clip.frames.max())],
            }
        files = list({clip.name: clip for clip in reversed(clips)}.values())  # of one that is split by time, its start
        return DataSummary(
            {name: (min(found), max(found)) for name, found in values.items()},
            [(clip.name, _describe_clip(clip)) for clip in from_each_class(files, lambda clip: clip.class_name, 5)],
        )

    def examples(self, model: MotionGenerator, items: Sequence[MotionClip], training: bool) -> Examples:
        length = self.config.seq_length
        augmentation = None
        if self.config.augment_data:
            augmentation = Augmentation(INPUT_NOISE * model.velocity_std.numpy(), self._mirrors(model))
        labels = _labels(model, items)
        context = length - model.free_steps
        steered_share = STEERED_SHARE if model.steering else 0
        return motion_examples(items, labels, model.up_axis, length, context, training, augmentation, steered_share)

    def draw_batch(self, model: MotionGenerator, batch: dict[str, np.ndarray]) -> np.ndarray:
        names = [model.class_names[label] for label in batch["label"][:SHEET_SEQUENCES]]
        sequences = batch["frames"][:SHEET_SEQUENCES]
        if model.skeleton is None:
            return draw_channels(list(sequences), names, model.columns)
        stride = max(sequences.shape[1] // SHEET_POSES, 1)
        poses = from_frames(sequences, model.up_axis, model.skeleton.size)[:, ::stride]
        strips = [np.hstack(list(draw_motion(model.skeleton, sequence, model.up_axis))) for sequence in poses]
        return draw_sheet(strips, names, 2, (7, 1.5))

    def preview(self, model: MotionGenerator, items: Sequence[MotionClip], stem: Path, summaries: Summaries) -> None:
        names = model.class_names[:MAX_PREVIEW_CLASSES]
        takes = [model.generate(name, PREVIEW_FRAMES, self.config.temperature) for name in names]
        if model.skeleton is None:
            sheet = draw_channels(takes, names, model.columns)
            save_png(Path(f"{stem}.png"), sheet)
            summaries.image("takes", sheet)
            return
        for number, (name, take) in enumerate(zip(names, takes, strict=True), 1):
            tag = f"{number}-{file_name(name)}"
            animation = draw_motion(model.skeleton, model.skeleton.to_poses(take), model.up_axis, ground_of(model))
            write_bytes(Path(f"{stem}-{tag}.gif"), encode_gif(animation, model.fps))
            summaries.animation(f"takes/{tag}", animation, model.fps)

    def evaluate(self, model: MotionGenerator, items: Sequence[MotionClip], stem: Path) -> dict[str, Any]:
        clips = self._match_model(items, model)
        loss = super().evaluate(model, clips, stem)["loss"]
        report = {"loss": loss, "clips": len(clips)} | horizon_errors(model, clips)
        if model.skeleton:
            report["takes"] = compare_takes(model, clips, self.config.temperature, self.config.pin_feet)
        return report

    def predict(self, model: MotionGenerator, samples: Path) -> None:
        print(*write_take(self.config, model, self._context(model), samples), sep="\n")

    def prediction_flags(self, model: MotionGenerator) -> str:
        return f"--motion={shlex.quote(model.class_names[0])}"

    def export(self, model: MotionGenerator) -> Export:
        widths = {
            "frame": model.width,
            "classes": len(model.class_names),
            "noise": model.width,
            "state": sum(model.state_sizes),
        }
        arguments = model.get_config()
        notes = {name: arguments[name] for name in ("class_names", "columns", "skeleton", "up_axis", "fps")}
        notes["feet"] = model.feet
        notes["size"] = model.skeleton and model.skeleton.size
        notes["widths"] = widths
        notes["starts"] = model.starts.tolist()
        inputs = [KerasTensor([None, width], name=name) for name, width in widths.items()]
        if model.skeleton:
            stick = [KerasTensor([None, 2], name="direction"), KerasTensor([None, 1], name="speed")]
            return Export(model.step, inputs + stick, {"motion": notes})

        def step(frame: Any, classes: Any, noise: Any, state: Any) -> dict[str, Any]:
            return model.step(frame, classes, noise, state)

        return Export(step, inputs, {"motion": notes})

    def check_export(self, model: MotionGenerator, serve: Serve, items: Sequence[MotionClip]) -> dict[str, float]:
        """By the values of the next frames, as the model's own step gives them after the start of each sequence."""
        examples = self.examples(model, items, training=False)
        chosen = [examples.load(index, None) for index in range(min(examples.count, SHEET_SEQUENCES))]
        if not chosen:
            return {"examples": 0}
        classes = np.eye(len(model.class_names), dtype=np.float32)[[example["label"] for example in chosen]]
        state = np.zeros((len(chosen), sum(model.state_sizes)), np.float32)
        is_same = []
        for frame in np.stack([example["frames"][:EXPORT_CHECK_STEPS] for example in chosen], axis=1):
            inputs = {"frame": frame, "classes": classes, "noise": np.zeros_like(frame), "state": state}
            served = serve(**inputs)
            is_same.append(np.isclose(served["next_frame"], model.step(**inputs)["next_frame"], rtol=1e-3, atol=1e-3))
            state = served["next_state"]
        return {"examples": len(chosen), "agreement": float(np.mean(is_same))}

    def _key_pose_counts(self, clips: Sequence[MotionClip], names: Sequence[str], width: int) -> list[int]:
        frames: collections.Counter[str] = collections.Counter()
        for clip in clips:
            frames[clip.class_name] += clip.length
        most = min(self.config.key_poses, MAX_KEY_POSE_VALUES // (width * len(names)))
        return [max(min(frames[name] // FRAMES_A_KEY_POSE, most), 1) for name in names]

    def _mirrors(self, model: MotionGenerator) -> list[Mirror | None]:
        """For each class, or None where it is not mirrored."""
        names = model.class_names
        if model.skeleton is None or not self.config.augment_data or self.config.mirror == "none":
            return [None] * len(names)
        mirror = find_mirror(model.skeleton, model.up_axis)
        return [None if has_handedness(name) else mirror for name in names]

    def _match_model(self, clips: Sequence[MotionClip], model: MotionGenerator) -> list[MotionClip]:
        if model.skeleton and all(clip.skeleton for clip in clips):
            return retarget(clips, Rig(model.skeleton, model.up_axis, "the model"))
        return [match_channels(clip, model.skeleton, model.columns, model.width, "the model") for clip in clips]

    def _context(self, model: MotionGenerator) -> np.ndarray | None:
        """The end of the `--input` clip, on the model's skeleton and at its rate."""
        if not self.config.input:
            return None
        path, *others = named_inputs(self.config.input, MOTION_SUFFIXES, "clips")
        if others:
            raise UserError(f"--input names {len(others) + 1} clips. Name the one to continue.")
        clip = read_motion_clip(path, model.fps, self.read_options, self.clip_options)
        if clip.up_scores:
            (clip,) = with_up_axes([clip], self.clip_options.up_axis, usual=model.up_axis)
        (clip,) = self._match_model([clip], model)
        if clip.length < 2:
            raise UserError(f"{path} gives one frame, and continuing a motion takes two or more.")
        rows = resample(clip.frames, clip.step)[-self.config.seq_length :]
        if model.skeleton is None or clip.skeleton is None:
            return rows
        rows[:, :3] *= model.skeleton.size / clip.skeleton.size
        return model.skeleton.to_rows(rows)


def _labels(model: MotionGenerator, clips: Sequence[MotionClip]) -> list[int]:
    label_of = {name: label for label, name in enumerate(model.class_names)}
    for clip in clips:
        if clip.class_name not in label_of:
            if clip.class_name == DEFAULT_CLASS:
                way_out = f"Label it by its folder or in a table. The model knows: {listing(label_of, 100)}"
                raise UserError(f"{clip.name}: it has no class. {way_out}.")
            raise UserError(
                f"{clip.name}: its class {clip.class_name!r} has no training clips, so the model cannot be scored on "
                f"it. Train with clips of that class, or move it away. The model knows: {listing(label_of, 100)}."
            )
    return [label_of[clip.class_name] for clip in clips]


def _describe_clip(clip: MotionClip) -> str:
    """For a table also its first numbers, which show a misread header or decimal mark."""
    if clip.skeleton:
        return clip.class_name
    return f"{clip.class_name}; first frame: {listing((f'{value:g}' for value in clip.frames[0]), 4)}"


def _tallest_axis(clips: Sequence[MotionClip]) -> int:
    """Y, unless the figures are clearly tallest along Z, as in Blender."""
    extents = [
        np.ptp(clip.skeleton.positions(clip.frames[::50]), axis=1).mean(axis=0) / clip.skeleton.size
        for clip in clips[:200]
        if clip.skeleton
    ]
    _, y, z = np.mean(extents or [[0, 1, 0]], axis=0)
    return 2 if z > 1.3 * y else 1


TASK = MotionGeneration

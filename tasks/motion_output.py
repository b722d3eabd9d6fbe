"""`--mode=predict` of `motion_rnn`: makes the take that the flags ask for, and writes its files."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..configs.motion_rnn import MotionConfig
from ..core.atomic import check_outputs, write_bytes
from ..core.errors import UserError
from ..core.log import log
from ..core.pictures import encode_gif
from ..data.motion.bvh import write_bvh
from ..data.motion.number_tables import read_table
from ..kinematics.locomotion import from_frames, ground_points, on_ground
from ..kinematics.loops import with_closing_pose
from ..kinematics.paths import distances_to, evenly_spaced
from ..models.motion_generator import MotionGenerator
from ..reports.stick_figures import draw_take, ground_height
from ..reports.tables import write_csv
from .motion_sequence import Stage, parse_sequence

MAX_GIF_FRAMES = 1800


def write_take(config: MotionConfig, model: MotionGenerator, context: np.ndarray | None, samples: Path) -> list[Path]:
    """Returns the files that it wrote."""
    if config.path and "frames" in config.given:
        raise UserError("A take lasts until the end of its --path, so leave --frames out.")
    stages = parse_sequence(
        config.motion, model.class_names, model.fps, None if config.path else config.frames, "frames" in config.given
    )
    output, *gif = _output_files(config, samples, [".bvh", ".glb", ".gif"] if model.skeleton else [".csv"])
    check_outputs(output, *gif)
    points = _read_path(Path(config.path).expanduser(), model.up_axis, config.encoding) if config.path else None
    take = model.generate(
        stages,
        sum(length for _, length in stages),
        config.temperature,
        config.seed,
        context,
        config.pin_feet,
        direction=config.direction_vector,
        speed=config.speed,
        path=points,
        loop=config.loop,
        in_place=config.in_place,
    )
    if config.loop:
        log.info(f"The loop has {len(take):,} frames.")
    if model.skeleton is None:
        # Through text, for the shortest decimals that give each float32 back.
        rows = ([float(str(value)) for value in row] for row in take)
        write_csv(output, itertools.chain([model.columns] if model.columns else [], rows))
        return [output]

    path = None if points is None else ground_points(points, model.up_axis, "a path")
    poses = model.skeleton.to_poses(take)
    if path is not None:
        _report_path(model, poses, path, stages)
    if output.suffix.lower() == ".glb":
        _write_glb(output, model, with_closing_pose(poses, model.skeleton.size) if config.loop else poses, config)
    else:
        write_bvh(output, model.skeleton, take, model.fps)
    if len(take) > MAX_GIF_FRAMES:
        log.info(f"{gif[0]} shows the first {MAX_GIF_FRAMES:,} of the {len(take):,} frames.")
    shown = poses[:MAX_GIF_FRAMES]
    animation = draw_take(model.skeleton, shown, model.up_axis, ground_of(model), _captions(stages, len(shown)), path)
    write_bytes(gif[0], encode_gif(animation, model.fps))
    return [output, *gif]


def ground_of(model: MotionGenerator) -> float:
    """The height of the real clips' ground, so that a take that floats or sinks shows it."""
    assert model.skeleton is not None
    return ground_height(model.skeleton, from_frames(model.starts, model.up_axis, model.skeleton.size), model.up_axis)


def file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text).lstrip(".")[:50]


def _output_files(config: MotionConfig, samples: Path, suffixes: Sequence[str]) -> list[Path]:
    """The take's file, and then its GIF if it has one. `--output` names one of them, and the other goes beside it."""
    default = samples / f"{file_name(config.motion or 'take')}-seed{config.seed}{suffixes[0]}"
    output = Path(config.output or default).expanduser()
    if output.suffix.lower() not in suffixes:
        raise UserError(f"--output={output} must end in {' or '.join(suffixes)}.")
    if output.suffix.lower() == ".gif":
        return [output.with_suffix(suffixes[0]), output]
    return [output, output.with_suffix(".gif")] if ".gif" in suffixes else [output]


def _read_path(file: Path, up: int, encoding: str | None) -> np.ndarray:
    if not file.is_file():
        raise UserError(f"--path={file} is no file.")
    table = read_table(file, encoding=encoding)
    points = np.concatenate(list(table.chunks()))
    ground_axes = "xyz".replace("xyz"[up], "")
    names = [name.casefold() for name in table.header or ()]
    if set(ground_axes) <= set(names):
        return points[:, [names.index(axis) for axis in ground_axes]]
    if points.shape[1] not in (2, 3):
        raise UserError(
            f"{file}: a row must be a point on the ground, as {','.join(ground_axes)} or x,y,z. "
            f"Its rows have {points.shape[1]} numbers."
        )
    return points


def _report_path(model: MotionGenerator, poses: np.ndarray, path: np.ndarray, stages: Sequence[Stage]) -> None:
    assert model.skeleton is not None
    size = model.skeleton.size
    trail = on_ground(poses, model.up_axis)
    gaps = distances_to(trail, evenly_spaced(path, size / 20), size)
    log.info(
        f"The take follows the path for {len(poses) / model.fps:.1f} s. Its bends are rounded by up to "
        f"{gaps.max():.3g} of the clips' units, and the hips pass it at {gaps.mean():.2g} on average."
    )
    if sum(length for _, length in stages[:-1]) >= len(poses):
        log.warning(f"The path ends after {len(poses):,} frames, before the last stage of --motion begins.")


def _write_glb(file: Path, model: MotionGenerator, poses: np.ndarray, config: MotionConfig) -> None:
    from ..reports.gltf import encode_glb, usual_unit  # its library is slow to import

    assert model.skeleton is not None
    unit = config.metres_per_unit or usual_unit(model.skeleton)
    if not config.metres_per_unit:
        log.info(f"BVH names no unit, so by the figure's height {file} has --metres_per_unit={unit:.4g}.")
    name = file_name(config.motion or model.class_names[0])
    write_bytes(file, encode_glb(model.skeleton, poses, model.up_axis, model.fps, unit, name))


def _captions(stages: Sequence[Stage], frames: int) -> list[str]:
    """The class or blend of each frame."""
    captions = []
    for shares, length in stages:
        blend = ", ".join(f"{name} {share / sum(shares.values()):.0%}" for name, share in shares.items())
        captions += [blend if len(shares) > 1 else next(iter(shares))] * min(length, frames)
    return (captions + captions[-1:] * frames)[:frames]

"""Makes whole takes of the motion model: free, steered, along a path, or as a loop."""

import cmath
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import UserError
from ..kinematics import feet, loops, paths
from ..kinematics.locomotion import (
    MIN_TRAVEL,
    facing,
    from_frames,
    ground_points,
    heading,
    on_ground,
    placed,
    to_frames,
)
from ..kinematics.skeleton import Skeleton
from .motion_schedule import Motion, class_schedule, class_vector

if TYPE_CHECKING:
    from .motion_generator import MotionGenerator

MAX_PATH_FRAMES = 1_000_000
PATH_MARGINS = (1.4, 3, 8)  # times the frames that a path should take, tried in turn
SURGE_SECONDS = 0.5
EASE_SECONDS = 1.0  # from the speed of a clip that is continued to the take's own
Stages = Sequence[tuple[Motion, int]]


@dataclasses.dataclass(frozen=True)
class Director:
    """The fields are arguments of `MotionGenerator.generate`. The methods return its rows."""

    model: "MotionGenerator"
    temperature: float
    seed: int
    context: np.ndarray | None
    pin_feet: bool
    direction: ArrayLike | None
    speed: ArrayLike | None

    def __post_init__(self) -> None:
        model, context = self.model, self.context
        is_steered = self.direction is not None or self.speed is not None
        channels = self.skeleton.num_channels if model.skeleton or is_steered else model.width
        if context is not None and (np.ndim(context) != 2 or len(context) < 2 or np.shape(context)[1] != channels):
            raise ValueError(f"Expected a context of (2 or more, {channels}); received {np.shape(context)}.")

    @property
    def skeleton(self) -> Skeleton:
        if self.model.skeleton is None:
            raise UserError("This model learnt number tables, which have no place, direction or speed. Train on BVH.")
        return self.model.skeleton

    def take(self, stages: Stages, frames: int) -> np.ndarray:
        if self.model.skeleton is None:
            return self._roll_out(stages, frames)[0]
        return self.skeleton.to_rows(self._with_pinned_legs(*self._poses(stages, frames)))

    def take_along(self, stages: Stages, points: ArrayLike) -> np.ndarray:
        """A straight take is bent onto the path, and its legs then take up what that makes the feet slip."""
        model, size = self.model, self.skeleton.size
        if self.direction is not None:
            raise UserError("A path sets the direction, so give only one of the two.")
        path = ground_points(points, model.up_axis, "a path")
        if not paths.path_length(path):
            raise UserError("A path needs two different points or more.")
        start = None if self.context is None else complex(on_ground(self._context_poses()[-1], model.up_axis))
        length = paths.path_length(path if start is None else np.append(start, path))
        speed = abs(self._velocity(stages[-1][0])) if self.speed is None else float(self._speeds()[-1]) * size
        needed = length / speed * model.fps if speed > MIN_TRAVEL * size / 4 else 0
        if needed > MAX_PATH_FRAMES:
            raise UserError(
                f"The path is {length:,.0f} long, which takes over the limit of {MAX_PATH_FRAMES:,} frames. "
                f"It must be in the clips' units, in which this motion goes {speed:.3g} a second."
            )
        course = self._course(stages[0][0])
        for margin in PATH_MARGINS if needed else PATH_MARGINS[:1]:
            frames = sum(length for _, length in stages[:-1]) + round(margin * (needed + model.fps))
            poses, contacts = self._poses(stages, frames, course)
            bent = paths.follow_path(poses, course, path, model.up_axis, size, model.fps, start)
            if bent is not None:
                return self.skeleton.to_rows(self._with_pinned_legs(bent, contacts[: len(bent)]))
        raise UserError(
            f"The take does not reach the end of the path, which is {length:.4g} long: its last motion hardly travels. "
            "End on a class that does, such as a walk."
        )

    def loop(self, stages: Stages, frames: int, in_place: bool) -> np.ndarray:
        """A sequence returns to its first motion, and is joined there."""
        model = self.model
        if self.context is not None:
            raise UserError("A loop follows its own end, so it cannot continue a clip.")
        if np.ndim(self.direction) > 1 or np.ndim(self.speed) > 0:  # type: ignore[arg-type]
            raise UserError("A loop takes one direction and one speed, not one for each frame.")
        starts = round(loops.SEARCH_SECONDS * model.fps)
        first, first_frames = stages[0]
        if len(stages) > 1:
            starts = min(starts, first_frames)
            stages = [*stages[:-1], (stages[-1][0], frames - sum(length for _, length in stages[:-1])), (first, 1)]
        searched = loops.frames_to_search(frames, starts, model.fps)
        if model.skeleton is None:
            rows, _ = self._roll_out(stages, searched)
            return loops.loop_of_rows(rows, rows / model.std.numpy(), frames, starts, model.fps)
        travels = max(abs(self._velocity(motion)) for motion, _ in stages) > MIN_TRAVEL * self.skeleton.size
        course = self._course(first)
        unsteered = dataclasses.replace(self, direction=None)
        poses = self._with_pinned_legs(*unsteered._poses(stages, searched, course if travels else None))
        if self.direction is not None:  # the figure is turned as a whole, since a turn at the start would not repeat
            turn = ground_points(self.direction, model.up_axis, "a direction")[0] / course
            angle = cmath.phase(turn) if turn else 0
            poses = placed(poses, on_ground(poses, model.up_axis) * cmath.rect(1, angle), angle, model.up_axis)
        return self.skeleton.to_rows(
            loops.loop_of_poses(self.skeleton, poses, frames, starts, model.up_axis, model.fps, in_place)
        )

    def _poses(self, stages: Stages, frames: int, course: complex | None = None) -> tuple[np.ndarray, np.ndarray]:
        """With their contacts. The root has taken the slip that planted feet share."""
        model = self.model
        take, contacts = self._roll_out(stages, frames, course)
        before = None if self.context is None else self._context_poses()[-1]
        poses = from_frames(take, model.up_axis, self.skeleton.size, before)
        if not (self.pin_feet and model.feet):
            return poses, contacts
        pinned = feet.pin_by_root(self.skeleton, poses, contacts, model.feet, model.up_axis, model.fps)
        if self.speed is not None:  # the root may surge with each step, but is not to fall behind
            for axis, shift in enumerate((pinned[:, :3] - poses[:, :3]).T):
                pinned[:, axis] -= paths.smooth(shift, SURGE_SECONDS * model.fps, "odd")
        return pinned, contacts

    def _with_pinned_legs(self, poses: np.ndarray, contacts: np.ndarray) -> np.ndarray:
        model = self.model
        if not (self.pin_feet and model.feet):
            return poses
        return feet.pin_by_legs(self.skeleton, poses, contacts, model.feet, model.up_axis, model.fps)

    def _roll_out(self, stages: Stages, frames: int, course: complex | None = None) -> tuple[np.ndarray, np.ndarray]:
        model = self.model
        schedule = class_schedule(model.class_names, stages, frames, model.fps)
        if self.context is None:
            context = model.seed_frames.numpy()[schedule[0].argmax()] + schedule[0] @ model.class_means.numpy()
        elif model.skeleton:
            context = to_frames(self._context_poses(), model.up_axis, self.skeleton.size)
        else:
            context = np.asarray(self.context)
        noise = self.temperature * np.random.RandomState(self.seed).standard_normal((frames, model.width))
        directions = speeds = None
        wanted = course if self.direction is None else ground_points(self.direction, model.up_axis, "a direction")
        if wanted is not None:
            relative = np.atleast_1d(wanted) * cmath.rect(1, -self._first_heading())
            directions = np.column_stack([relative.real, relative.imag])[None]
        if self.speed is not None:
            speeds = self._speeds()
        elif course is not None:  # led to its classes' mean speed, a take neither dawdles nor rushes
            usual = np.linalg.norm(schedule @ model.class_means.numpy()[:, :2], axis=1) * model.fps
            speeds = np.where(usual > MIN_TRAVEL, usual, -1)
        if speeds is not None and self.context is not None:
            speeds = _eased(speeds, float(np.linalg.norm(context[-1, :2])) * model.fps, round(EASE_SECONDS * model.fps))
        speeds = None if speeds is None else speeds[None, :, None]
        (take,), (contacts,) = model.rollout(context[None], schedule[None], noise[None], directions, speeds)
        return take, contacts

    def _speeds(self) -> np.ndarray:
        """In skeleton sizes a second."""
        speeds = np.atleast_1d(np.asarray(self.speed, float))
        if speeds.ndim > 1 or not speeds.size or not (np.isfinite(speeds) & (speeds >= 0)).all():
            raise UserError(f"Expected a speed of 0 or more, or one for each frame; received {speeds}.")
        return speeds / self.skeleton.size

    def _context_poses(self) -> np.ndarray:
        return self.skeleton.to_poses(np.asarray(self.context))

    def _first_heading(self) -> float:
        return 0 if self.context is None else float(heading(self._context_poses()[-1], self.model.up_axis))

    def _velocity(self, motion: Motion) -> complex:
        """The mean of the motion's clips, relative to their heading, in their units a second."""
        model = self.model
        step = class_vector(model.class_names, motion) @ model.class_means.numpy()[:, :2]
        return complex(*step) * self.skeleton.size * model.fps

    def _course(self, motion: Motion) -> complex:
        """The unit vector in the world along which the take sets out."""
        velocity = self._velocity(motion)
        travels = abs(velocity) > MIN_TRAVEL * self.skeleton.size
        forward = velocity if travels else complex(*facing(self.skeleton, self.model.up_axis))
        return cmath.rect(1, cmath.phase(forward) + self._first_heading())


def _eased(speeds: np.ndarray, before: float, frames: int) -> np.ndarray:
    """Negative speeds mean none, and stay as they are."""
    speeds = np.pad(speeds, (0, max(frames + 1 - len(speeds), 0)), "edge")
    shares = np.interp(np.arange(len(speeds)), [-1, frames], [1, 0])
    return np.where(speeds < 0, speeds, speeds + shares * (before - speeds))

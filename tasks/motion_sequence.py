"""Reads `--motion`: a class, a blend such as `walk:0.7,run:0.3`, or a sequence such as `walk@90,run@1.5s`."""

import collections
import re
from collections.abc import Sequence

from ..configs.motion_rnn import MAX_FRAMES
from ..core.errors import UserError, listing
from ..core.log import log
from ..data.files import normalize_name

Stage = tuple[dict[str, float], int]  # each class's share, and the frames that it lasts


def parse_sequence(
    text: str | None, class_names: Sequence[str], fps: float, frames: int | None, frames_given: bool
) -> list[Stage]:
    """The last stage fills the take to `frames`, unless it has a length of its own and `frames` is only the default.

    Without `frames`, something else ends the take, and a last stage with no length gets one frame.
    """
    if text is None:
        if len(class_names) > 1:
            known = listing(class_names, 100)
            raise UserError(f"Say what to generate, as in --motion={class_names[0]}. The model knows: {known}.")
        text = class_names[0]
    if text not in class_names:
        text = normalize_name(text)  # a shell completes it from the folder's name, in whatever form that has
    if text in class_names:
        return [({text: 1.0}, frames or 1)]
    stages, rest = _closed_stages(text, class_names, fps)
    planned = sum(length for _, length in stages)
    if planned > MAX_FRAMES:
        raise UserError(f"--motion={text} is over the limit of {MAX_FRAMES:,} frames.")
    if not rest and not frames_given:
        return stages
    needed = planned + bool(rest)
    frames = frames or needed
    if needed > frames:
        raise UserError(f"--motion={text} does not fit in --frames={frames}. Give --frames={needed} or more.")
    if rest and not stages and len(rest) > 1 and min(rest.values()) > 1:
        log.info(f"--motion={text} is a blend. For one after the other, write {text.replace(':', '@')}.")
    last, length = (rest, 0) if rest else stages.pop()
    return [*stages, (last, length + frames - planned)]


def _closed_stages(text: str, class_names: Sequence[str], fps: float) -> tuple[list[Stage], dict[str, float]]:
    """The stages that end in `@<length>`, and the shares that follow them. A class without a share counts as 1."""
    stages = []
    shares: dict[str, float] = collections.defaultdict(float)
    for part in map(str.strip, text.split(",")):
        timed = None if part in class_names else re.fullmatch(r"(.*)@\s*([-+.0-9][^@]*|)", part)
        blended = timed[1].strip() if timed else part
        if blended not in class_names and (match := re.fullmatch(r"(.*):\s*(-?[0-9]*\.?[0-9]+)", blended)):
            shares[match[1].strip()] += float(match[2])
        else:
            shares[blended] += 1
        if timed:
            stages.append((dict(shares), _frames_in(timed[2], fps, part)))
            shares.clear()
    return stages, dict(shares)


def _frames_in(length: str, fps: float, part: str) -> int:
    if re.fullmatch("[0-9]{1,18}", length) and int(length):
        return int(length)
    if (seconds := re.fullmatch(r"([0-9]{0,18}\.?[0-9]{1,18})\s*s", length)) and float(seconds[1]):
        return max(round(float(seconds[1]) * fps), 1)
    raise UserError(
        f"--motion: in {part!r}, what follows the @ must be a number of frames or seconds, as in walk@90 or walk@1.5s."
    )

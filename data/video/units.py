"""Checks that clips' values are in the units of each other, and of the model that is to take them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ...core.errors import UserError, listing
from ...core.log import log
from .clips import Clip

COMMON_NO_DATA = (-32768, -32767, -9999, -999, -99, 9999, 32767, 65535)
HUGE = 1e19  # as are the fill values of NetCDF and GDAL


def are_pictures(clips: Sequence[Clip]) -> bool:
    """Whether a model of bytes suits them: they are 8-bit, but for arrays of 0 to 1 or of 0 to 255 beside those."""
    deep = [clip for clip in clips if clip.frames.dtype != np.uint8]
    if len(deep) == len(clips):
        return False
    if not deep:
        return max(clip.facts.maximum for clip in clips) != 1  # masks of 0 and 1 would be black
    whites = {_white_level(clip) for clip in deep}
    if len(whites) > 1 or None in whites:
        shallow = next(clip for clip in clips if clip.frames.dtype == np.uint8)
        raise UserError(
            f"{shallow.name} is 8-bit, and {_with_values(max(deep, key=lambda clip: clip.facts.maximum))}, so they may "
            "be in other units. Move one kind away, or pass --value_range=LOW,HIGH if they are in the same."
        )
    return True


def as_pictures(clip: Clip, training_maximum: float = 255) -> Clip:
    """For a model of bytes. Runs of format 1 trained such models on masks of 0 and 1, and on 16-bit frames too."""
    if training_maximum == 1 or (training_maximum > 255 and clip.facts.dtype == "uint16"):
        return dataclasses.replace(clip, white=1 if training_maximum == 1 else 65535)
    if clip.frames.dtype == np.uint8:
        return clip
    if (white := _white_level(clip)) is None:
        raise UserError(
            f"{_with_values(clip)}, and the model was trained on 8-bit pictures. Scale them to 0..255 or 0..1, with "
            "no pixel missing, or train a new run on such data."
        )
    return dataclasses.replace(clip, white=white)


def warn_of_markers(clips: Sequence[Clip]) -> None:
    """A value that marks missing pixels would stretch the scale, and be learnt as if it were measured."""
    extremes = {value: clip.name for clip in clips for value in (clip.facts.minimum, clip.facts.maximum)}
    for value, name in extremes.items():
        if value in COMMON_NO_DATA or HUGE < abs(value) < np.inf:
            log.warning(
                f"{name} holds the value {value:g}. If that stands for no data, pass --missing_value={value:g}."
            )


def warn_of_misfit(clips: Sequence[Clip], low: float, high: float) -> None:
    """Says which clips have values beyond the ends of a model's scale, or look like pictures when it is for none."""
    slack = (high - low) / 512  # half a level
    beyond = {}
    for clip in clips:
        if clip.facts.minimum < low - slack or clip.facts.maximum > high + slack:
            count = sum(np.count_nonzero((block < low - slack) | (block > high + slack)) for block in clip.blocks())
            if count:
                beyond[_with_values(clip)] = count
    if beyond:
        log.warning(
            f"{sum(beyond.values()):,} values lie outside the model's {low:g} to {high:g}, and it sees them as the "
            f"nearer end: {listing(beyond, 3)}. A new run with a wider --value_range keeps them."
        )
    if (pictures := [clip.name for clip in clips if clip.facts.dtype == "uint8"]) and high > 2 * 255:
        log.warning(
            f"The model's values reach {high:g}, and these are 8-bit, taken as they are: {listing(pictures, 3)}."
        )


def _white_level(clip: Clip) -> float | None:
    if clip.facts.missing or clip.facts.minimum < 0 or clip.facts.maximum > 255:
        return None
    return 1 if clip.facts.maximum <= 1 else 255


def _with_values(clip: Clip) -> str:
    missing = " and pixels with no data" if clip.facts.missing else ""
    return f"{clip.name} has values from {clip.facts.minimum:g} to {clip.facts.maximum:g}{missing}"

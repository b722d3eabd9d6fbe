"""Pictures of lines under their texts."""

from collections.abc import Sequence

import numpy as np

from ..data.text.direction import has_right_to_left, line_direction
from .line_errors import Reading
from .plots import can_draw, draw_sheet

MAX_CAPTION_LENGTH = 110
MAX_NAME_LENGTH = 70
# Unicode's controls for a stretch of text that runs in one direction, or that is set as it is, and for its end.
EMBEDDINGS = {"ltr": "\u202a", "rtl": "\u202b"}
LEFT_TO_RIGHT_OVERRIDE = "\u202d"
END_OF_EMBEDDING = "\u202c"


def draw_labels(images: Sequence[np.ndarray], texts: Sequence[str], direction: str | None) -> np.ndarray:
    captions = [_caption(text[:MAX_CAPTION_LENGTH], direction, "(this script cannot be drawn)") for text in texts]
    return draw_sheet(images, captions, 2, (7, 0.62))


def draw_readings(readings: Sequence[Reading], direction: str | None, names: Sequence[str] = ()) -> np.ndarray:
    """Text that cannot be drawn is left to a file: `list_readings`, or with `names` the table of suspects."""
    captions = []
    for number, reading in enumerate(readings, 1):
        elsewhere = f"(number {number} in the {'.csv' if names else '.txt'} file)"
        true = _caption(reading.true, direction, elsewhere)
        read = _caption(reading.read, direction, elsewhere)
        name = f"{names[number - 1][-MAX_NAME_LENGTH:]}\n" if names else ""
        captions.append(f"{name}true: {true}\nread: {read}")
    return draw_sheet([reading.line.images[0] for reading in readings], captions, 2, (6, 1.1 if names else 0.9))


def list_readings(readings: Sequence[Reading]) -> str:
    return "\n\n".join(f"true: {reading.true}\nread: {reading.read}" for reading in readings)


def _caption(text: str, direction: str | None, fallback: str) -> str:
    """The text, set as it stands in its image."""
    if not can_draw(text):
        return fallback
    if not has_right_to_left(text):
        return text
    start = LEFT_TO_RIGHT_OVERRIDE if direction is None else EMBEDDINGS[line_direction(text, direction)]
    return start + text + END_OF_EMBEDDING

"""Says which order right-to-left texts are taken to be in, and warns where the data speaks against it."""

from collections.abc import Sequence

from ..core.errors import listing
from ..core.log import log
from ..data.splits import evenly_spaced
from ..data.text.direction import detect_order, prevailing_direction, to_visual, without_direction_marks
from ..data.text.lines import TextLine
from ..models.line_reader import LineReader
from .line_errors import Reading, error_rate

MAX_CHECKED_LINES = 500
MEANINGS = {"logical": "logical order, as typed", "visual": "visual order, from left to right"}


def describe_order(model: LineReader, lines: Sequence[TextLine], is_given: bool) -> list[str]:
    """Lines for the log, about the training data. `is_given` says that a flag or an old run fixed the order."""
    direction = prevailing_direction(line.text for line in lines)
    if direction is None:
        return []
    order, other = _orders(model.direction)
    found = detect_order(lines, direction)
    if found is None and not is_given:
        log.warning(
            f"Nothing shows which order the right-to-left texts are in, so it is taken to be {MEANINGS[order]}. "
            f"If it is {MEANINGS[other]}, start a new run with --text_order={other}."
        )
    if found is not None and found.name != order:
        log.warning(
            f"This run takes right-to-left texts in {MEANINGS[order]}, but {found.evidence} show that they are in "
            f"{MEANINGS[other]}. If so, the model cannot learn them: start a new run with --text_order={other}."
        )
    reason = f"; {found.evidence} show it" if found is not None and found.name == order else ""
    description = [f"Right-to-left texts are taken and returned in {MEANINGS[order]} (--text_order={order}){reason}."]
    checked = evenly_spaced(lines, MAX_CHECKED_LINES)
    if model.direction is not None and (
        changed := [line.name for line in checked if not _survives_round_trip(model, line)]
    ):
        description.append(
            f"Of {len(checked):,} texts checked, {len(changed):,} would be returned in another order, as their images "
            f"do not show how the numbers or brackets were typed: {listing(changed, 3)}"
        )
    return description


def check_readings(readings: Sequence[Reading], direction: str | None) -> None:
    """Warns if the texts match far better backwards, as those in the other order do."""
    readings = evenly_spaced(readings, MAX_CHECKED_LINES)
    if prevailing_direction(one.true for one in readings) is None:
        return
    forwards = error_rate([(one.true, one.read) for one in readings])
    backwards = error_rate([(one.true[::-1], one.read) for one in readings])
    if backwards < forwards / 2:
        order, other = _orders(direction)
        log.warning(
            f"This model returns right-to-left text in {MEANINGS[order]}, and these texts seem to be in "
            f"{MEANINGS[other]}: backwards, their cer is {backwards:.3f}. Give them in the model's order."
        )


def _orders(direction: str | None) -> tuple[str, str]:
    """That of a model with this `direction`, and the other."""
    return ("visual", "logical") if direction is None else ("logical", "visual")


def _survives_round_trip(model: LineReader, line: TextLine) -> bool:
    """Whether a faultless reading of the line would be its text."""
    label = model.label_of(to_visual(line.text, model.direction))
    return model.text_of(label) == without_direction_marks(line.text)

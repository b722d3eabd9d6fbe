"""Reads a length of time, as people and Slurm write it."""

import datetime
import re

UNIT_SECONDS = (86_400, 3_600, 60, 1)  # days, hours, minutes and seconds, in the order of both patterns' groups
NUMBER = r"(\d+(?:\.\d+)?)"
WITH_UNITS = re.compile(rf"(?:{NUMBER}d *)?(?:{NUMBER}h *)?(?:{NUMBER}m(?:in)? *)?(?:{NUMBER}s)?", re.IGNORECASE)
# Slurm's shorter forms are left out: it reads 1:30 as 90 seconds, where most people mean 90 minutes.
AS_A_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
FORMS = "seconds, or a time such as 23h, 90m, 1h30m or 1-12:00:00 (days-hours:minutes:seconds)"


def to_seconds(duration: object) -> float:
    """Raises `ValueError` for anything but a `timedelta` or one of the `FORMS`."""
    if isinstance(duration, datetime.timedelta):
        return duration.total_seconds()
    text = str(duration).strip()
    match = WITH_UNITS.fullmatch(text) or AS_A_CLOCK.fullmatch(text)
    if not (text and match):
        return float(text)
    return sum(float(count or 0) * seconds for count, seconds in zip(match.groups(), UNIT_SECONDS, strict=True))

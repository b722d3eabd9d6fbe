"""The errors that are shown without a traceback."""

import re
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake that the user can mend. The message names the place, the cause and the way out."""


class NonFiniteLoss(FloatingPointError):
    """Training has diverged."""


def escape(text: str, keep: str = "") -> str:
    """Spells out control characters other than those in `keep`, and the bytes of a file's name that are no text."""
    unprintable = "[\0-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(unprintable, lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Joins items for a message, cutting a long list short."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest

"""The errors that are shown without a traceback."""

from collections.abc import Iterable

from .credentials import hide_credentials_in_text


class UserError(ValueError):
    """A mistake that the user can mend. The message names the place, the cause and the way out."""

    def __str__(self) -> str:
        return hide_credentials_in_text(super().__str__())


class NonFiniteLoss(FloatingPointError):
    """Training has diverged."""


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Joins items for a message, cutting a long list short."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest

"""Brings the state of an older checkpoint up to the newest format."""

from ..core.errors import UserError
from .format import State

FORMAT_VERSION = 1


def check_version(version: int, source: object = "The checkpoint") -> None:
    """Refuses a newer format. The store asks before it decodes a file, which it might otherwise take for damaged."""
    if version > FORMAT_VERSION:
        raise UserError(
            f"{source} has format version {version}, and this Reprise reads up to {FORMAT_VERSION}. Upgrade Reprise."
        )


def migrate(state: State, version: int) -> State:
    check_version(version)
    return state

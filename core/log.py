"""The one logger. It writes to standard error, above the progress bar if there is one."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from tqdm import tqdm

from .credentials import hide_credentials_in_text
from .text import printable


def printable_lines(message: str) -> str:
    """A message may quote a file's name or a label, with terminal codes in it, or a URL with its credentials."""
    return "\n".join(map(printable, hide_credentials_in_text(message).split("\n")))


def _make_printable(record: logging.LogRecord) -> bool:
    """For every handler, a user's too: one that writes to a file would fail on a name that is not UTF-8."""
    record.msg = printable_lines(record.getMessage())
    record.args = None
    return True


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        with contextlib.suppress(OSError):  # a log that nobody reads any more is no reason to stop training
            tqdm.write(prefix + self.format(record), file=sys.stderr)


log = logging.getLogger("reprise")
log.addFilter(_make_printable)
log.addHandler(_AboveProgressBar())
log.setLevel(logging.INFO)
log.propagate = False


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """For work that is done a second time, or only tried."""

    def drop(_: logging.LogRecord) -> bool:
        return False

    log.addFilter(drop)
    try:
        yield
    finally:
        log.removeFilter(drop)

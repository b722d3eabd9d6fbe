"""The one logger. It writes to standard error, above the progress bar if there is one."""

import contextlib
import logging
import sys

from tqdm import tqdm

from .text import printable


def printable_lines(message: str) -> str:
    """A message may quote a file's name or a label, with terminal codes in it."""
    return "\n".join(map(printable, message.split("\n")))


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        message = printable_lines(self.format(record))
        with contextlib.suppress(OSError):  # a log that nobody reads any more is no reason to stop training
            tqdm.write(prefix + message, file=sys.stderr)


log = logging.getLogger("reprise")
log.addHandler(_AboveProgressBar())
log.setLevel(logging.INFO)
log.propagate = False

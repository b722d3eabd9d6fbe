"""The one logger. It writes to standard error, above the progress bar if there is one."""

import logging
import sys

from tqdm import tqdm


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


log = logging.getLogger("reprise")
log.addHandler(_AboveProgressBar())
log.setLevel(logging.INFO)
log.propagate = False

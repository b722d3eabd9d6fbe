"""The command's standard streams: results go out on one, and an error ends it with one message on the other."""

import argparse
import contextlib
import errno
import io
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn, TextIO

from .errors import NonFiniteLoss, UserError
from .log import printable_lines

STANDARD_OUTPUT = "Standard output"
ERROR_STATUS = 2
BROKEN_PIPE_STATUS = 141  # what a shell reports for a program that SIGPIPE has ended


class Parser(argparse.ArgumentParser):
    """Of the commands that take no task. A mistake is reported as any other is."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def program_name() -> str:
    """How the user starts Reprise, for the commands that messages show."""
    is_train_py = Path(sys.argv[0]).resolve() == Path(__file__).resolve().parents[1] / "train.py"
    return f"python {shlex.quote(sys.argv[0])}" if is_train_py else "reprise"


def print_result(text: str, end: str = "\n") -> None:
    """Prints at once. An error names standard output as its file."""
    try:
        print(text, end=end, flush=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, STANDARD_OUTPUT) from None


@contextlib.contextmanager
def messages_for_errors() -> Iterator[None]:
    """Turns the errors that a user can mend into a message and an exit status."""
    _prepare_streams()
    try:
        yield
        print_result("", end="")
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        sys.exit(BROKEN_PIPE_STATUS)
    except NonFiniteLoss as error:
        _fail(f"{error}\nOther settings need --fresh, or a new --run_dir with --checkpoint=<the last checkpoint>.")
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        _fail(_describe(error))
    finally:
        _flush_or_discard(sys.stdout)
        _flush_or_discard(sys.stderr)


def _prepare_streams() -> None:
    """A closed stream gets the null device, or the next file to be opened would get its number and its text."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            _point_at_null_device(number)
            setattr(sys, name, os.fdopen(number, "r+", closefd=False))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def _describe(error: OSError) -> str:
    if error.strerror is None:
        return str(error)
    place = "" if error.filename is None else f"{error.filename}: "
    way_out = " Free some space, and give the command again." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
    return f"{place}{error.strerror}.{way_out}"


def _fail(message: str) -> NoReturn:
    with contextlib.suppress(OSError):
        print("Error:", printable_lines(message), file=sys.stderr)
    sys.exit(ERROR_STATUS)


def _flush_or_discard(stream: TextIO) -> None:
    """Python flushes again as it exits, and would report that failure with a traceback."""
    try:
        stream.flush()
    except OSError:
        _point_at_null_device(stream.fileno())


def _point_at_null_device(number: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDWR), number)

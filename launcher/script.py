"""Runs a script in this process, as `python script.py` would."""

import runpy
import sys
import traceback
from pathlib import Path

from ..core.errors import UserError


def run_script(script: str, arguments: list[str]) -> None:
    """An error of the script's own ends the process with its traceback, and with Python's status for that."""
    sys.argv = [script, *arguments]
    sys.path[0] = str(Path(script).resolve().parent)
    try:
        runpy.run_path(str(Path(script).absolute()), run_name="__main__")
    except UserError:
        raise
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)

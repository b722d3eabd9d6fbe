"""The commands `reprise run` and `reprise check`."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from ..checkpoint.schedule import seconds_until
from ..configs.duration import FORMS, to_seconds
from ..core.console import Parser
from ..core.errors import UserError
from ..core.log import log
from .check import check
from .every_fit import auto_resume
from .script import run_script

PURPOSES = {
    "run": "Runs an unchanged Keras script so that it resumes. Stop it at any time; the same command goes on.",
    "check": "Trains a few steps of a script, kills it, resumes it, and compares. The status is 0 if it resumes "
    "exactly, and 1 if not. Whatever else the script does until then, such as writing files, it does twice.",
}


def main(command: str, arguments: list[str], started_at: float) -> None:
    flags = vars(parser_of(command).parse_args(arguments))
    script, script_arguments = flags.pop("script"), flags.pop("arguments")
    if not Path(script).is_file():
        raise UserError(f"There is no script {script}. Give Reprise's flags first, then the script, then its own.")
    if backend := flags.pop("backend"):
        os.environ["KERAS_BACKEND"] = backend
    if "PYTHONHASHSEED" not in os.environ:
        _start_again_with_fixed_hashes()
    if command == "check":
        sys.exit(0 if check(script, script_arguments, **flags) else 1)
    flags["run_dir"] = flags["run_dir"] or f"runs/{Path(script).stem}"
    if (flags["time_limit"] or 0) > 0:
        flags["time_limit"] = seconds_until(started_at + flags["time_limit"])
    has_fitted = auto_resume(**flags)
    run_script(script, script_arguments)
    if not has_fitted.is_set():
        log.warning(f"{script} did not call `keras.Model.fit`, so nothing of it would have resumed.")


def parser_of(command: str) -> argparse.ArgumentParser:
    parser = Parser(f"reprise {command}", description=PURPOSES[command], allow_abbrev=False)

    def flag(name: str, help: str, **rules: Any) -> None:
        parser.add_argument(f"--{name}", help=help, **rules)

    if command == "run":
        flag("run_dir", "A folder or URL for the seed and the checkpoints. By default runs/<the script's name>.")
        flag("save_every", "Steps between saves within an epoch; 0 for none.", type=int, default=500)
        flag("save_every_seconds", f"Also save after so much time: {FORMS}.", type=duration)
        flag("time_limit", "Save and exit with status 75 before this time is up.", type=duration)
        flag("max_to_keep", "How many of each fit's newest checkpoints stay.", type=int, default=3)
        flag("keep_every", "Keep the checkpoint of every so many epochs for good.", type=int)
        flag("ignore_changes", "Go on although the model, the loss or the data have changed.", action="store_true")
    else:
        flag("fit", "Which call of `fit` to try, from 1. Those before it are cut short.", type=int, default=1)
    flag("seed", "By default one is drawn, and stored with the run.", type=int)
    flag("backend", "Sets KERAS_BACKEND.", choices=("tensorflow", "jax", "torch"))
    flag("nodeterministic", "Allow faster GPU kernels that do not repeat.", action="store_false", dest="deterministic")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="The script's own.").required = False
    return parser


def duration(text: str) -> float:
    """`argparse` names this function when a value is wrong."""
    return to_seconds(text)


def _start_again_with_fixed_hashes() -> None:
    """They decide the order of a set of strings, such as a vocabulary, and Python fixes them as it starts."""
    is_this_command = sys.orig_argv[1 - len(sys.argv) :] == sys.argv[1:]  # and not a program that calls `main`
    if is_this_command and os.name == "posix":  # on Windows the shell would take the command for ended
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})

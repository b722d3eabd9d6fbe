"""Trains, evaluates, predicts and exports, or makes a script resume. `python train.py --help` lists the flags."""

import importlib.util
import signal
import sys
import time
from typing import Any


def main() -> None:
    started_at = time.monotonic()  # before the imports, which count towards --time_limit
    _check_installation()
    from reprise.core.console import messages_for_errors

    try:
        with messages_for_errors():
            _dispatch(sys.argv[1:], started_at)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # ends as Python would, without the traceback
        signal.raise_signal(signal.SIGINT)


def _dispatch(arguments: list[str], started_at: float) -> None:
    """Each import waits until it is needed, so that help and mistakes answer at once."""
    from reprise.configs.command_line import HelpWanted, parse
    from reprise.core.console import print_result

    if arguments[:1] in (["run"], ["check"]):
        from reprise.launcher import command as launcher

        launcher.main(arguments[0], arguments[1:], started_at)
    elif arguments[:1] == ["compare"]:
        from reprise.runner import compare

        compare.main(arguments[1:])
    else:
        try:
            command = parse(arguments, _import_task)
        except HelpWanted as text:
            print_result(str(text))
            return
        from reprise.runner import run

        run(command, started_at, owns_process=True)


def _import_task(task_flag: str, backend: "str | None") -> Any:
    from reprise.runner.own_task import import_task

    return import_task(task_flag, backend)


def _check_installation() -> None:
    """Runs before Reprise is imported, since that would fail with a traceback."""
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        problem = f"Reprise needs Python 3.11, 3.12 or 3.13, and this is {sys.version.split()[0]}."
    elif not all(map(importlib.util.find_spec, ("reprise", "absl", "keras"))):
        problem = "Reprise is not installed for this Python. Run: make setup && . .venv/bin/activate"
    else:
        return
    print(f"Error: {problem}", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    main()

"""Trains, evaluates, predicts and exports. `python train.py --help` lists the flags."""

import importlib.util
import os
import signal
import sys


def main() -> None:
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        _fail(f"Reprise needs Python 3.11, 3.12 or 3.13, and this is {sys.version.split()[0]}.")
    if not all(map(importlib.util.find_spec, ("reprise", "absl", "tensorflow"))):
        _fail("Reprise is not installed for this Python. Run: make setup && . .venv/bin/activate")

    from reprise.configs.command_line import HelpWanted, flag_files, parse
    from reprise.core.errors import NonFiniteLoss, UserError
    from reprise.runner import run

    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        run(parse(sys.argv[1:]), flag_files(sys.argv[1:]))
    except HelpWanted as text:
        print(text)
    except NonFiniteLoss as error:
        _fail(f"{error}\nOther settings need --fresh, or a new --run_dir with --checkpoint=<the last checkpoint>.")
    except (UserError, OSError) as error:
        _fail(str(error))
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # ends as Python would, without the traceback
        os.kill(os.getpid(), signal.SIGINT)


def _fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    main()

"""From the command line to a `Command`, through absl's flags."""

import difflib
import os
import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from absl import flags

from .. import __version__
from ..core.errors import UserError, listing
from . import CONFIGS
from .base import Config
from .help_text import full_help, short_help
from .settings import Values

QUESTIONS = ("help", "helpshort", "h", "helpfull", "version")
TASK_NAMES = {name: config for config in CONFIGS.values() for name in (config.short_name, config.task)}
THE_TASKS = listing(config.short_name for config in CONFIGS.values())
ImportTask = Callable[[str, str | None], type[Config]]  # from `--task` and `--backend`


class HelpWanted(Exception):
    """Carries the text that answers `--help` or `--version`."""


@dataclass(frozen=True)
class Command:
    """What the user asked for, before a run has added its own settings.

    Attributes:
        config_class: That of `--task`, or None where the run is to tell.
        values: The settings that were given, as text or in their types.
    """

    config_class: type[Config] | None
    values: Values
    flag_files: Sequence[Path] = ()

    def settings_of(self, config_class: type[Config]) -> Values:
        """The given settings, checked as this task's."""
        if foreign := sorted(self.values.keys() - config_class.settings().keys()):
            name = foreign[0]
            owners = [other.short_name for other in CONFIGS.values() if name in other.settings()]
            task = config_class.short_name if config_class.task in CONFIGS else config_class.task
            raise UserError(f"--{name} is a flag of {listing(owners)}, not of {task}. --helpfull lists each task's.")
        return config_class.read_values(self.values)

    def config(self) -> Config:
        """The config of a command that has `--task`, as it would be for a new run."""
        assert self.config_class is not None
        return self.config_class(**self.settings_of(self.config_class))


def parse(arguments: Sequence[str], import_task: ImportTask | None = None) -> Command:
    """The task is read first, since one of the user's own brings its flags."""
    first, _ = _read_flags(arguments, {"task": "task", "backend": "backend"}, known_only=True)
    task = first.get("task")
    config_class = TASK_NAMES.get(task) if task else None
    if import_task and ":" in (task or ""):
        config_class = import_task(first["task"], Config.read_values(first).get("backend"))
    elif task is not None and config_class is None:
        raise UserError(f"--task cannot be {task!r}. Choose from {THE_TASKS}, or name your own as module:Class.")

    values, positional = _read_flags(arguments, *_flags_of(config_class))
    values.pop("task", None)
    asked = {name for name in QUESTIONS if values.pop(name, None)}
    if asked == {"version"}:
        raise HelpWanted(f"reprise {__version__}")
    if asked:
        raise HelpWanted(full_help(config_class) if "helpfull" in asked else short_help(config_class, task))
    if positional:
        if "input" not in values:
            raise UserError(f"{positional[0]!r} is no flag. Write flags as --name=value; --help lists them.")
        values["input"] += positional  # as the shell expands --input *.png
    return Command(config_class, values, _flag_files(arguments))


def _flags_of(config_class: type[Config] | None) -> tuple[dict[str, str], set[str]]:
    """Each flag with the setting that it stands for, and the flags that need no value.

    Other tasks' flags are among them, so that a message can say whose they are.
    """
    others = [one for other in CONFIGS.values() for one in other.settings().values()]
    own = config_class.settings() if config_class else {}
    declared = [*(one for one in others if one.name not in own), *own.values()]
    names = {flag: one.name for one in declared for flag in (one.name, *one.aliases)}
    switches = {one.name for one in declared if one.annotation in (bool, bool | None)}
    return {name: name for name in ("task", *QUESTIONS)} | names, {*QUESTIONS, *switches}


def _read_flags(
    arguments: Sequence[str], setting_of_flag: dict[str, str], switches: Container[str] = (), known_only: bool = False
) -> tuple[Values, list[str]]:
    """Returns each given setting's text, and the arguments that are no flags."""
    known = flags.FlagValues()  # not absl's global set, which has flags such as `--log_dir`
    for name in setting_of_flag:
        flag_class = flags.MultiFlag if name == "input" else flags.Flag
        known[name] = flag_class(
            flags.ArgumentParser(), flags.ArgumentSerializer(), name, None, name, boolean=name in switches
        )
    try:
        _, *positional = known(["reprise", *_expand_flag_files(arguments, known)], known_only)
    except flags.UnrecognizedFlagError as error:
        name = error.flagname
        near = ["summary_dir"] if name == "log_dir" else difflib.get_close_matches(name, setting_of_flag, 1)
        hint = f"Did you mean --{near[0]}?" if near else "--helpfull lists the flags."
        raise UserError(f"There is no flag --{name}. Write flags as --name=value. {hint}") from None
    except flags.Error as error:
        raise UserError(f"{error}. Write flags as --name=value; --help lists them.") from None
    except UnicodeDecodeError:
        raise UserError("The --flagfile is not text in this locale. Save it as UTF-8, and set PYTHONUTF8=1.") from None
    values: Values = {}
    for flag, setting in setting_of_flag.items():
        if known[flag].present and values.setdefault(setting, known[flag].value) != known[flag].value:
            raise UserError(f"--{flag} is another name for --{setting}, and they differ. Give one of them.")
    return values, positional


def _expand_flag_files(arguments: Sequence[str], known: flags.FlagValues) -> Iterator[str]:
    for line in known.read_flags_from_files(list(arguments)):
        if line in arguments:
            yield line
            continue
        line = line.removeprefix("\ufeff").strip()
        if line and not line.startswith(("#", "//")):
            yield _as_argument(line)


def _as_argument(line: str) -> str:
    """absl takes a file's line as it stands. People also write `--name value`, and quote a value as for a shell."""
    match = re.fullmatch(r"""(--?\w+)(?:\s*=\s*|\s+)(["']?)(.*)\2""", line)
    if match is None:
        return line
    flag, quote, value = match.groups()
    if not quote and re.search(r"(^|\s)(--\w|#)", value):
        raise UserError(f"The --flagfile has the line {line!r}. Give each flag or comment a line of its own.")
    return f"{flag}={value}"


def _flag_files(arguments: Sequence[str]) -> list[Path]:
    """The files that `--flagfile` names, in the arguments and in those files themselves."""
    paths: list[Path] = []
    texts = ["\n".join(arguments)]
    while texts:
        for name in re.findall(r"^--?flagfile[=\n](.+)", texts.pop(), re.MULTILINE):
            path = Path(os.path.expanduser(name.strip()))
            if path.is_file() and path not in paths:
                paths.append(path)
                texts.append(path.read_text())
    return paths

"""From the command line to a `Command`, through absl's flags."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from absl import flags

from ..core.errors import UserError, listing
from . import CONFIGS
from .base import Config, Values
from .help_text import help_text

HELP_FLAGS = ("help", "helpfull", "helpshort", "h")


class HelpWanted(Exception):
    """Carries the help text."""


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
            task = config_class.task
            owners = [other for other in CONFIGS if name in CONFIGS[other].settings()]
            raise UserError(f"--{name} is a flag of {listing(owners)}, not of {task}. See --task={task} --help.")
        return config_class.read_values(self.values)

    def config(self) -> Config:
        """The config of a command that has `--task`, as it would be for a new run."""
        if self.config_class is None:
            raise UserError(f"Name a task, as in --task=cifar_crnn. The tasks: {listing(CONFIGS)}.")
        return self.config_class(**self.settings_of(self.config_class))


def parse(arguments: Sequence[str]) -> Command:
    values, positional = _read_flags(arguments)
    task = values.pop("task", None)
    if task is not None and task not in CONFIGS:
        raise UserError(f"--task cannot be {task!r}. Choose from: {listing(CONFIGS)}.")
    if any(values.pop(name, None) for name in HELP_FLAGS):
        raise HelpWanted(help_text(task))
    if positional:
        if "input" not in values:
            raise UserError(f"{positional[0]!r} is no flag. Write flags as --name=value; --help lists them.")
        values["input"] += positional  # as the shell expands --input *.png
    return Command(CONFIGS[task] if task else None, values, _flag_files(arguments))


def _read_flags(arguments: Sequence[str]) -> tuple[Values, list[str]]:
    """Returns each given setting's text, and the arguments that are no flags."""
    setting_of_flag, known = _define_flags()
    try:
        _, *positional = known(["reprise", *_expand_flag_files(arguments, known)])
    except flags.UnrecognizedFlagError as error:
        name = error.flagname
        near = ["summary_dir"] if name == "log_dir" else difflib.get_close_matches(name, setting_of_flag, 1)
        hint = f"Did you mean --{near[0]}?" if near else "--help lists the flags."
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


def _define_flags() -> tuple[dict[str, str], flags.FlagValues]:
    """Every flag of every task, as text, with the setting that it stands for.

    They go in a set of our own, because absl's global one has flags such as `--log_dir`.
    """
    setting_of_flag = {name: name for name in ("task", *HELP_FLAGS)}
    switches = set(HELP_FLAGS)
    for config_class in CONFIGS.values():
        for name, (annotation, declared) in config_class.settings().items():
            setting_of_flag |= dict.fromkeys((name, *declared.aliases), name)
            if annotation in (bool, bool | None):
                switches.add(name)
    known = flags.FlagValues()
    for name in setting_of_flag:
        flag_class = flags.MultiFlag if name == "input" else flags.Flag
        known[name] = flag_class(
            flags.ArgumentParser(), flags.ArgumentSerializer(), name, None, name, boolean=name in switches
        )
    return setting_of_flag, known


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

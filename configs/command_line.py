"""From absl flags to a config."""

import difflib
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags

from ..core.errors import UserError, listing
from . import CONFIGS
from .base import Config, Values
from .run_record import RunRecord
from .setting import Scope, show

HELP_FLAGS = ("help", "helpfull", "helpshort", "h")
LENGTH = {"epochs", "max_steps"}


class HelpWanted(Exception):
    """Carries the help text."""


def parse(arguments: Sequence[str]) -> Config:
    values, others = _read_flags(arguments)
    task = values.pop("task", None)
    if task is not None and task not in CONFIGS:
        raise UserError(f"--task cannot be {task!r}. Choose from: {listing(CONFIGS)}.")
    if any(values.pop(name, None) for name in HELP_FLAGS):
        raise HelpWanted(_help(task))
    if others and "input" not in values:
        raise UserError(f"{others[0]!r} is no flag. Write flags as --name=value; --help lists them.")
    if others:  # as the shell expands --input *.png
        values["input"] += others
    if task is None:
        task, values = _as_launched_before(values)
    config = CONFIGS[task]
    for name in values.keys() - config.settings().keys():
        owners = [other for other in CONFIGS if name in CONFIGS[other].settings()]
        raise UserError(f"--{name} is a flag of {listing(owners)}, not of {task}. See --task={task} --help.")
    return config(**values)


def flag_files(arguments: Sequence[str]) -> list[Path]:
    """The files that `--flagfile` names, in arguments that `parse` has accepted and in those files themselves."""
    paths: list[Path] = []
    texts = ["\n".join(arguments)]
    while texts:
        for name in re.findall(r"^--?flagfile[=\n](.+)", texts.pop(), re.MULTILINE):
            path = Path(name.strip()).expanduser()
            if path.is_file() and path not in paths:
                paths.append(path)
                texts.append(path.read_text())
    return paths


def _as_launched_before(values: Values) -> tuple[str, Values]:
    """A command that names a run and no task goes on as the run's last launch did."""
    if "run_dir" not in values:
        raise UserError(
            f"Name a task, as in --task=cifar_crnn, or a run with --run_dir. The tasks: {listing(CONFIGS)}."
        )
    record = RunRecord.read(Path(values["run_dir"]).expanduser())
    if record is None:
        raise UserError(f"There is no run in {values['run_dir']}: it has no config.json. To start one, add --task.")
    if values.get("mode", "train") != "train":
        return record.task, values
    scopes = {name: declared.scope for name, (_, declared) in CONFIGS[record.task].settings().items()}
    replaced = LENGTH if LENGTH & values.keys() else set()
    earlier = record.settings if values.get("fresh") == "true" else {}
    launch = {
        name: value
        for name, value in record.settings.items()
        if scopes.get(name) in (Scope.LAUNCH, Scope.UNTIL_CHANGED)
    }
    return record.task, {name: value for name, value in (earlier | launch).items() if name not in replaced} | values


def _read_flags(arguments: Sequence[str]) -> tuple[Values, list[str]]:
    """Every flag of every task is taken as text here, in a set of our own: absl's global one has its `--log_dir`."""
    known = flags.FlagValues()
    names = {"task": "task"} | {name: name for name in HELP_FLAGS}
    switches = set(HELP_FLAGS)
    for config in CONFIGS.values():
        for name, (kind, declared) in config.settings().items():
            names |= dict.fromkeys((name, *declared.aliases), name)
            switches |= {name} if kind in (bool, bool | None) else set()
    for name in names:
        flag = flags.MultiFlag if name == "input" else flags.Flag
        known[name] = flag(
            flags.ArgumentParser(), flags.ArgumentSerializer(), name, None, name, boolean=name in switches
        )
    try:
        _, *others = known(["reprise", *_expand_flag_files(arguments, known)])
    except flags.UnrecognizedFlagError as error:
        near = ["summary_dir"] if error.flagname == "log_dir" else difflib.get_close_matches(error.flagname, names, 1)
        hint = f"Did you mean --{near[0]}?" if near else "--help lists the flags."
        raise UserError(f"There is no flag --{error.flagname}. Write flags as --name=value. {hint}") from None
    except flags.Error as error:
        raise UserError(f"{error}. Write flags as --name=value; --help lists them.") from None
    except UnicodeDecodeError:
        raise UserError("The --flagfile is not text in this locale. Save it as UTF-8, and set PYTHONUTF8=1.") from None
    values: Values = {}
    for name, setting in names.items():
        if known[name].present and values.setdefault(setting, known[name].value) != known[name].value:
            raise UserError(f"--{name} is another name for --{setting}, and they differ. Give one of them.")
    return values, others


def _expand_flag_files(arguments: Sequence[str], known: flags.FlagValues) -> Iterator[str]:
    """absl takes a file's line as it stands. People also write `--name value`, and quote a value as for a shell."""
    for line in known.read_flags_from_files(list(arguments)):
        if line in arguments:
            yield line
        elif (line := line.removeprefix("\ufeff").strip()) and not line.startswith(("#", "//")):
            match = re.fullmatch(r"""(--?\w+)(?:\s*=\s*|\s+)(["']?)(.*)\2""", line)
            if match and not match[2] and re.search(r"(^|\s)(--\w|#)", match[3]):
                raise UserError(f"The --flagfile has the line {line!r}. Give each flag or comment a line of its own.")
            yield f"{match[1]}={match[3]}" if match else line


def _help(task: str | None) -> str:
    lines = ["Usage: python train.py --task=TASK [--mode=train|eval|predict|export] [--flagfile=FILE] [flags]", ""]
    lines += [f"  {name:<12} {config.summary}" for name, config in CONFIGS.items() if task in (None, name)]
    shared = Config.settings()
    lines += ["", "Flags of every task" + ("" if task else " (add --task to see its defaults)") + ":"]
    lines += [_describe(CONFIGS[task] if task else Config, name) for name in shared]
    for name, config in CONFIGS.items():
        if task in (None, name):
            lines += ["", f"Flags of {name} (presets: {listing(['default', *config.presets])}):"]
            lines += [_describe(config, flag) for flag in config.settings() if flag not in shared]
    return "\n".join(lines)


def _describe(config: type[Config], name: str) -> str:
    kind, declared = config.settings()[name]
    default = config.task_defaults.get(name, declared.default)
    varies = config is Config and any(name in other.task_defaults for other in CONFIGS.values())
    flag = f"  --{name}" + ("" if varies or default in (None, ()) else f"={show(default)}")
    notes = [declared.help]
    notes += [f"One of: {', '.join(declared.choices)}."] if declared.choices else []
    notes += [f"Also --{', --'.join(declared.aliases)}."] if declared.aliases else []
    notes += [f"Off: --no{name}."] if kind is bool and default else []
    return textwrap.fill(" ".join(notes), 118, initial_indent=f"{flag:<29} ", subsequent_indent=" " * 30)

"""What `--help` and `--helpfull` print."""

import textwrap
from collections.abc import Iterable

from ..core.console import program_name
from ..core.errors import listing
from . import CONFIGS
from .base import Config
from .settings import show

MAIN_FLAGS = (
    *("mode", "data_dir", "labels", "run_dir", "dry_run", "preset"),
    *("epochs", "batch_size", "time_limit", "fresh", "input", "output"),
)
LINE_WIDTH = 100
FLAG_COLUMN = 24
OTHER_COMMANDS = {
    "compare RUN...": "A table of runs, and their curves.",
    "run SCRIPT": "Runs your own Keras script so that it resumes; `check SCRIPT` tries that.",
}


def short_help(config_class: type[Config] | None, task_flag: str | None) -> str:
    """One screen. For one task it has that task's defaults, and its own flags too."""
    program = program_name()
    lines = [f"Usage: {program} --task=TASK [flags]    Stop it at any time; the same command goes on.", ""]
    for one in [config_class] if config_class else CONFIGS.values():
        name = one.short_name if one.task in CONFIGS else task_flag
        lines += [_row(f"--task={name}", one.summary), _row("", f"{program} --task={name} {one.example}")]
    if config_class:
        lines += ["", *_flags(config_class, MAIN_FLAGS), *_own_flags(config_class)]
    else:
        lines += [_row("--task=MODULE:CLASS", "A task of your own."), "", *_flags(Config, MAIN_FLAGS), ""]
        lines += [_row(*command) for command in OTHER_COMMANDS.items()]
    more = "" if config_class else "--task=TASK --help adds a task's own flags. "
    return "\n".join([*lines, "", f"{more}--helpfull has all. Also: --flagfile=FILE, --version."])


def full_help(config_class: type[Config] | None) -> str:
    lines = [f"Usage: {program_name()} --task=TASK [--flagfile=FILE] [flags]"]
    for group in Config.__bases__:
        names = [name for name in Config.settings() if name in vars(group)]
        lines += ["", f"{group.__doc__}:", *_flags(config_class or Config, names)]
    for one in [config_class] if config_class else CONFIGS.values():
        lines += _own_flags(one)
    return "\n".join(lines)


def _own_flags(config_class: type[Config]) -> list[str]:
    shared = Config.settings()
    own = {name: one for name, one in config_class.settings().items() if name not in shared}
    title = f"{config_class.short_name} or {config_class.task}" if config_class.task in CONFIGS else config_class.task
    groups = {
        f"The recipe of {title} (presets: {listing(['default', *config_class.presets])})": True,
        f"Options of {title}, which a run does not keep": False,
    }
    lines = []
    for heading, is_recipe in groups.items():
        if names := [name for name in own if own[name].is_recipe == is_recipe]:
            lines += ["", f"{heading}:", *_flags(config_class, names)]
    return lines


def _flags(config_class: type[Config], names: Iterable[str]) -> list[str]:
    """Without a task, a default is shown only if all tasks have it."""
    settings = config_class.settings()
    tasks = [one.settings() for one in CONFIGS.values()] if config_class is Config else []
    rows = []
    for name in names:
        one = settings[name]
        varies = any(task[name].default != one.default for task in tasks)
        has_default = not (varies or one.default is False or one.default in (None, ()))
        sentences = [one.help]
        if one.choices:
            sentences.append(f"One of: {', '.join(one.choices)}.")
        if one.aliases and names is not MAIN_FLAGS:
            sentences.append(f"Also --{', --'.join(one.aliases)}.")
        if one.default is True:
            sentences.append(f"Off: --no{name}.")
        rows.append(_row(f"--{name}={show(one.default)}" if has_default else f"--{name}", " ".join(sentences)))
    return rows


def _row(left: str, text: str) -> str:
    first, rest = f"  {left} ".ljust(FLAG_COLUMN), " " * FLAG_COLUMN
    return (
        textwrap.fill(text, LINE_WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False) or first
    )

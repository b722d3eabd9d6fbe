"""What `--help` prints."""

import textwrap

from ..core.errors import listing
from . import CONFIGS
from .base import Config
from .setting import show

USAGE = """Usage: python train.py --task=TASK [--mode=train|eval|predict|export] [--flagfile=FILE] [flags]
       reprise run|check [flags] SCRIPT [its arguments]    (for your own Keras script; see `reprise run --help`)"""
LINE_WIDTH = 118
FLAG_COLUMN = 30


def help_text(task: str | None) -> str:
    """The flags of one task, with its defaults, or of all tasks."""
    shown = [CONFIGS[task]] if task else list(CONFIGS.values())
    shared = Config.settings()
    lines = [USAGE, ""]
    lines += [f"  {config_class.task:<12} {config_class.summary}" for config_class in shown]
    lines += ["", "Flags of every task:" if task else "Flags of every task (add --task to see its defaults):"]
    lines += [_describe_flag(CONFIGS[task] if task else Config, name) for name in shared]
    for config_class in shown:
        lines += ["", f"Flags of {config_class.task} (presets: {listing(['default', *config_class.presets])}):"]
        lines += [_describe_flag(config_class, name) for name in config_class.settings() if name not in shared]
    return "\n".join(lines)


def _describe_flag(config_class: type[Config], name: str) -> str:
    annotation, declared = config_class.settings()[name]
    default = config_class.task_defaults.get(name, declared.default)
    varies_by_task = config_class is Config and any(name in other.task_defaults for other in CONFIGS.values())
    flag = f"  --{name}" if varies_by_task or default in (None, ()) else f"  --{name}={show(default)}"
    sentences = [declared.help]
    if declared.choices:
        sentences.append(f"One of: {', '.join(declared.choices)}.")
    if declared.aliases:
        sentences.append(f"Also --{', --'.join(declared.aliases)}.")
    if annotation is bool and default:
        sentences.append(f"Off: --no{name}.")
    first_indent = f"{flag} ".ljust(FLAG_COLUMN)
    return textwrap.fill(
        " ".join(sentences), LINE_WIDTH, initial_indent=first_indent, subsequent_indent=" " * FLAG_COLUMN
    )

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import reprise
from reprise import callbacks
from reprise.configs import CONFIGS, Config
from reprise.tasks.task import task_of

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("package", ["configs", "kinematics", "checkpoint"])
def test_a_package_imports_only_itself_and_core(package):
    nodes = [node for path in (ROOT / package).glob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    outside = {
        (node.module or "").split(".")[0] for node in nodes if isinstance(node, ast.ImportFrom) and node.level > 1
    }
    assert nodes
    assert outside <= {"core"}


@pytest.mark.process
def test_the_callbacks_bring_no_tasks_tfds_or_flags():
    program = """
import sys, keras, absl.flags
before = set(absl.flags.FLAGS)
import reprise.callbacks
print(set(absl.flags.FLAGS) - before, {"tensorflow_datasets", "reprise.tasks", "reprise.models"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set() set()\n"


def public_surface():
    def signature(name, function):
        arguments = [one.replace(annotation=one.empty) for one in inspect.signature(function).parameters.values()]
        return f"{name}{inspect.Signature(arguments)}"

    lines = [signature(f"reprise.{name}", getattr(reprise, name)) for name in reprise.__all__]
    lines += [signature(f"reprise.callbacks.{name}", getattr(callbacks, name)) for name in callbacks.__all__]
    lines += [
        signature(f"Summaries.{name}", getattr(callbacks.Summaries, name)) for name in ("image", "animation", "text")
    ]
    for config in (Config, *CONFIGS.values()):
        for name, (_, setting) in config.settings().items():
            if config is Config or name not in Config.settings():
                flags = " ".join(f"--{flag}" for flag in (name, *setting.aliases))
                lines.append(f"{config.__name__} {flags} {'|'.join(setting.choices)}".strip())
    for task, config in CONFIGS.items():
        model = task_of(config()).model_class
        lines.append(f"--task={task} --preset={'|'.join(config.presets)} --format={'|'.join(config.formats)}")
        methods = {"classify", "read", "generate", "sample"} & vars(model).keys()
        lines += [signature(f"{model.__name__}.{name}", getattr(model, name)) for name in methods]
    return lines


def test_the_public_surface_is_as_released():
    """A line of that file may gain optional arguments or choices, and lines may be added. Nothing may go."""
    assert public_surface() == (ROOT / "tests/stored/public_surface.txt").read_text().splitlines()

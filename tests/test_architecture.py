import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import reprise
from reprise import callbacks, tasks
from reprise.configs import CONFIGS, Config
from reprise.tasks.task import task_of

ROOT = Path(__file__).parents[1]


LOWER = {"checkpoint", "kinematics", "core"}
MAY_IMPORT = {
    "runner": {"tasks", "reports", "models", "data", "callbacks", "configs", *LOWER},
    "launcher": {"callbacks", "checkpoint", "configs", "core"},
    "tasks": {"reports", "models", "data", "callbacks", "configs", *LOWER},
    "reports": {"models", "data", "kinematics", "core"},
    "models": {"kinematics", "core"},
    "data": {"kinematics", "core"},
    "callbacks": {"checkpoint", "core"},
    "checkpoint": {"core"},
    "kinematics": {"core"},
    "configs": {"core"},
    "core": set(),
}
FRAMEWORKS = {"tensorflow", "jax", "torch"}


def imports_of(path):
    """Our own folders by their names, and other packages by theirs."""
    package = path.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            yield [*base, *(node.module or node.names[0].name).split(".")][0]


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_point_down(folder):
    paths = list((ROOT / folder).rglob("*.py"))
    assert len(paths) > 2
    for path in paths:
        imported = set(imports_of(path))
        assert imported & MAY_IMPORT.keys() <= {folder, *MAY_IMPORT[folder]}, path
        if folder in ("core", "configs", "kinematics"):
            assert not imported & {"keras", *FRAMEWORKS}, path
        if folder != "data" and "backends" not in path.relative_to(ROOT).parts and path.name != "exporting.py":
            assert not imported & FRAMEWORKS, path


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
    lines += [f"reprise.tasks.{name}" for name in tasks.__all__]
    for config in (Config, *CONFIGS.values()):
        for name, setting in config.settings().items():
            if config is Config or name not in Config.settings():
                flags = " ".join(f"--{flag}" for flag in (name, *setting.aliases))
                lines.append(f"{config.__name__} {flags} {'|'.join(setting.choices)}".strip())
    for task, config in CONFIGS.items():
        model = task_of(config()).model_class
        lines.append(f"--task={task} --preset={'|'.join(config.presets)} --format={'|'.join(config.formats)}")
        methods = sorted({"classify", "top_classes", "read", "generate", "sample", "forecast"} & vars(model).keys())
        lines += [signature(f"{model.__name__}.{name}", getattr(model, name)) for name in methods]
    return lines


def test_the_public_surface_is_as_released():
    """A line of that file may gain optional arguments or choices, and lines may be added. Nothing may go."""
    assert public_surface() == (ROOT / "tests/stored/public_surface.txt").read_text().splitlines()

"""Installs the wheel, or the source that an argument names, in a clean environment, and runs every task and mode."""

import concurrent.futures
import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from samples import PREDICTION, tiny

ROOT = Path(__file__).resolve().parents[1]


def run(*command, cwd, status=0):
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # pip compiles nothing, so the first run keeps its own
    process = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert process.returncode == status, f"{command} ended with {process.returncode}:\n{process.stderr}"
    return process


def source_files():
    """The Python files in each top folder that is a package, named as they are once installed."""
    packages = [marker.parent for marker in ROOT.glob("*/__init__.py")]
    return {f"reprise/{path.relative_to(ROOT).as_posix()}" for package in packages for path in package.rglob("*.py")}


def install(scratch):
    sources = sys.argv[1:]
    if not sources:
        run(sys.executable, "-m", "build", "--outdir", scratch, ROOT, cwd=scratch)  # the wheel is built from the sdist
        sources = list(scratch.glob("*.whl"))
    venv.create(scratch / "env", with_pip=True)
    run(scratch / "env/bin/pip", "install", "--no-compile", *sources, cwd=scratch)
    (record,) = scratch.glob("env/lib/*/site-packages/keras_reprise-*/RECORD")
    installed = {line.split(",")[0] for line in record.read_text().splitlines()}
    top_folders = {path.split("/")[0] for path in installed}
    assert top_folders == {"reprise", record.parent.name, ".."}, top_folders  # the last holds the command
    missing = source_files() - installed
    assert not missing, f"These were not installed. Is their folder among setup.cfg's `packages`? {sorted(missing)}"


def try_task(task, scratch):
    folder = scratch / task
    folder.mkdir()

    def reprise(*flags, status=0):
        return run(scratch / "env/bin/reprise", "--run_dir=run", "--cache_dir=cache", *flags, cwd=folder, status=status)

    reprise(*tiny(task, folder / "data"), "--max_steps=2")
    assert json.loads(reprise("--mode=eval").stdout)["step"] == 2
    assert (folder / reprise("--mode=predict", *PREDICTION[task]).stdout.split()[0]).is_file()
    assert (folder / reprise("--mode=export").stdout.strip() / "saved_model.pb").is_file()
    if task == "cifar_crnn":
        assert "pip install" in reprise("--mode=export", "--format=onnx", status=2).stderr
    print(f"{task} trains, evaluates, predicts and exports")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, concurrent.futures.ThreadPoolExecutor(2) as pool:
        install(Path(name))
        list(pool.map(lambda task: try_task(task, Path(name)), PREDICTION))

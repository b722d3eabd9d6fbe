"""Installs the wheel, or the source that an argument names, in a clean environment, and runs every command."""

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
SCRIPT = """
import keras, numpy as np
model = keras.Sequential([keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(np.ones((8, 2)), np.ones(8), epochs=2)
"""


def run(*command, cwd, status=0):
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # pip compiles nothing, so the first run keeps its own
    process = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert process.returncode == status, f"{command} ended with {process.returncode}:\n{process.stderr}"
    return process


def source_files():
    """The Python files and weights in each top folder that is a package, named as they are once installed."""
    packages = [marker.parent for marker in ROOT.glob("*/__init__.py")]
    paths = (path for package in packages for pattern in ("*.py", "*.npz") for path in package.rglob(pattern))
    return {f"reprise/{path.relative_to(ROOT).as_posix()}" for path in paths}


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
    """The modes share a process, as each new one would import TensorFlow again."""
    folder = scratch / task
    folder.mkdir()
    common = ["--run_dir=run", "--cache_dir=cache"]
    run(scratch / "env/bin/reprise", *common, *tiny(task, folder / "data"), "--max_steps=2", cwd=folder)
    modes = [["--mode=eval"], ["--mode=export"], ["--mode=predict", *PREDICTION[task]]]
    script = f"import sys, reprise.train\nfor flags in {modes}: sys.argv[1:] = {common} + flags; reprise.train.main()"
    scores, export, prediction, *_ = run(scratch / "env/bin/python", "-c", script, cwd=folder).stdout.splitlines()
    assert json.loads(scores)["step"] == 2
    assert (folder / export / "saved_model.pb").is_file()
    assert (folder / prediction.split()[0]).is_file()
    if task == "cifar_crnn":
        refused = run(scratch / "env/bin/reprise", *common, "--mode=export", "--format=onnx", cwd=folder, status=2)
        assert "pip install" in refused.stderr
    print(f"{task} trains, evaluates, predicts and exports")


def try_script(scratch):
    (scratch / "script.py").write_text(SCRIPT)
    run(scratch / "env/bin/reprise", "run", "--run_dir=scripted", "script.py", cwd=scratch)
    assert any((scratch / "scripted").rglob("*.ckpt"))
    print("reprise run saves a script's fit")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, concurrent.futures.ThreadPoolExecutor(2) as pool:
        install(Path(name))
        jobs = [*(pool.submit(try_task, task, Path(name)) for task in PREDICTION), pool.submit(try_script, Path(name))]
        for job in jobs:
            job.result()

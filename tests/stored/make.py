"""Stores a tiny run of each task for a new format version: python tests/stored/make.py.

Runs of a released format stay as they are for good. Every later version must resume, evaluate and predict from them.
"""

import contextlib
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from reprise.configs import CONFIGS
from reprise.configs.command_line import parse
from reprise.runner import run
from reprise.runner.migrations import FORMAT_VERSION
from reprise.runner.startup import load_backend


def store(task):
    from samples import train_tiny

    train_tiny(task)
    with contextlib.redirect_stdout(io.StringIO()) as report:
        run(parse(["--run_dir=run", "--mode=eval"]))
    Path("evaluation.json").write_text(report.getvalue())
    for folder in ("run/logs", "run/samples"):
        shutil.rmtree(folder)
    Path("run/curves.png").unlink()


def store_results(task, folder):
    from stored import results

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(folder, ".", dirs_exist_ok=True)
        for name in ("best", "model"):
            np.savez_compressed(folder / f"{name}_predictions.npz", **results.predictions(task, f"run/{name}.keras"))
        np.savez_compressed(folder / "continuation.npz", **results.continuation(task))


def store_own_model(folder):
    from stored import own_model

    with tempfile.TemporaryDirectory() as scratch:
        weights, history = own_model.train(scratch)
    with contextlib.suppress(own_model.Stopped):
        own_model.train(folder / "run", stop=True)
    shutil.rmtree(folder / "run/logs")
    np.savez(folder / "weights.npz", *weights)
    (folder / "history.json").write_text(json.dumps(history) + "\n")


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path.append(str(here.parent))
    load_backend("tensorflow")
    root = here / f"format_{FORMAT_VERSION}"
    for task in CONFIGS:
        if not (folder := root / task).exists():
            folder.mkdir(parents=True)
            with contextlib.chdir(folder):
                store(task)
        if not (folder / "continuation.npz").exists():
            store_results(task, folder)
    if not (root / "own_model").exists():
        store_own_model(root / "own_model")

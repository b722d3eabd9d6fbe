"""Times how long each task takes to its first step on its cached demo set, beside a bare import of the framework.

It also times a run that goes on from a checkpoint, and the whole command that reads one line of text.
A first turn fills the cache with the data and the compiled steps, and is reported apart.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TASKS = ("cifar_crnn", "ocr_ctc", "motion_rnn", "video_pixel")
TURNS = 3
TRAIN = ["-m", "reprise.train"]
BARE_IMPORT = ["-c", "import tensorflow, keras"]


def seconds_of(*arguments):
    began = time.perf_counter()
    ended = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if ended.returncode:
        sys.exit(ended.stderr)
    return time.perf_counter() - began


def seconds_to_first_step(*arguments):
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments, "--log_every=1"], stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            if line.startswith("step "):
                process.kill()
                return time.perf_counter() - began
    sys.exit(f"No step was logged by: {' '.join(arguments)}")


def commands(folder):
    """Each by its name, with the function that times it."""
    from PIL import Image

    from reprise.data.text.demo import render

    def train(task, run):
        return [
            *TRAIN,
            f"--task={task}",
            "--dataset=demo",
            f"--cache_dir={folder / 'cache'}",
            f"--run_dir={folder / run}",
        ]

    yield "import", (seconds_of, *BARE_IMPORT)
    for task in TASKS:
        yield task, (seconds_to_first_step, *train(task, task), "--fresh")
    seconds_of(*train("ocr_ctc", "saved"), "--max_steps=1")
    yield "ocr_ctc_resumed", (seconds_to_first_step, *train("ocr_ctc", "saved"), "--max_steps=100")
    Image.fromarray(render("one line")).save(line := folder / "line.png")
    yield "one_line", (seconds_of, *TRAIN, f"--run_dir={folder / 'saved'}", "--mode=predict", f"--input={line}")


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        named = dict(commands(Path(folder)))
        first, *turns = [{name: timed(*command) for name, (timed, *command) in named.items()} for _ in range(1 + TURNS)]
    seconds = {name: statistics.median(turn[name] for turn in turns) for name in named}

    def over_import(times):
        return {name: round(value / seconds["import"], 2) for name, value in times.items()}

    ratios = {"over_import": over_import(seconds), "with_empty_cache": over_import(first)}
    print(json.dumps({"import_s": round(seconds["import"], 2)} | ratios))


if __name__ == "__main__":
    main()

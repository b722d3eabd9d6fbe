"""Times how long each task takes to its first step on its cached demo set, beside a bare import of the framework.

It also times a run that goes on from a checkpoint, and the whole command that reads one line of text.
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
BARE_IMPORT = ["-c", "import tensorflow, keras"]


def seconds_of(*arguments):
    began = time.perf_counter()
    ended = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if ended.returncode:
        sys.exit(ended.stderr)
    return time.perf_counter() - began


def commands(folder):
    """Each by its name, once its data is in the cache."""
    from PIL import Image

    from reprise.data.text.demo import render

    def flags(task, run):
        return [f"--task={task}", "--dataset=demo", f"--cache_dir={folder / 'cache'}", f"--run_dir={folder / run}"]

    yield "import", BARE_IMPORT
    for task in TASKS:
        seconds_of(__file__, *flags(task, task))
        yield task, [__file__, *flags(task, task), "--fresh"]
    seconds_of("-m", "reprise.train", *flags("ocr_ctc", "saved"), "--max_steps=1")
    yield "ocr_ctc_resumed", [__file__, *flags("ocr_ctc", "saved"), "--max_steps=100"]
    Image.fromarray(render("one line")).save(line := folder / "line.png")
    yield "one_line", ["-m", "reprise.train", f"--run_dir={folder / 'saved'}", "--mode=predict", f"--input={line}"]


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        named = dict(commands(Path(folder)))
        turns = [{name: seconds_of(*command) for name, command in named.items()} for _ in range(TURNS)]
    seconds = {name: statistics.median(turn[name] for turn in turns) for name in named}
    ratios = {name: round(value / seconds["import"], 2) for name, value in seconds.items()}
    print(json.dumps({"import_s": round(seconds["import"], 2), "over_import": ratios}))


if __name__ == "__main__":
    if sys.argv[1:]:
        import watched

        watched.train(sys.argv[1:], on_train_batch_end=lambda _: os._exit(0))
    else:
        main()

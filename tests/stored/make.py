"""Stores a tiny run of each task for a new format version: python tests/stored/make.py.

Runs of a released format stay as they are for good. Every later version must resume, evaluate and predict from them.
"""

import contextlib
import io
import json
import shutil
import sys
from pathlib import Path

from reprise.configs.command_line import parse
from reprise.configs.run_record import FORMAT_VERSION
from reprise.tasks import run
from reprise.tasks.startup import load_tensorflow

STEPS = {"cifar_crnn": 40, "ocr_ctc": 800, "motion_rnn": 150, "video_pixel": 400}


def store(task):
    from samples import tiny

    run(parse([*tiny(task), "--run_dir=run", "--epochs=2", f"--steps_per_epoch={STEPS[task] // 2}", "--max_to_keep=1"]))
    with contextlib.redirect_stdout(io.StringIO()) as report:
        run(parse(["--run_dir=run", "--mode=eval"]))
    Path("evaluation.json").write_text(report.getvalue())
    record = Path("run/config.json")
    record.write_text(record.read_text().replace(json.dumps(str(Path("data").absolute())), '"data"'))
    for folder in ("run/logs", "run/samples"):
        shutil.rmtree(folder)
    Path("run/curves.png").unlink()


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path.append(str(here.parent))
    load_tensorflow(verbosity=0)
    for task in STEPS:
        if not (folder := here / f"format_{FORMAT_VERSION}" / task).exists():
            folder.mkdir(parents=True)
            with contextlib.chdir(folder):
                store(task)

"""What a GPU run chooses, as far as a CPU can run it."""

import json
import math
from pathlib import Path

import keras
import numpy as np
import pytest
from samples import tiny

from reprise.checkpoint.store import CheckpointStore


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("cifar_crnn", []),
        ("cifar_crnn", ["--preset=wrn_28_10", "--widths=4,8", "--blocks=1", "--jit_compile"]),
        ("ocr_ctc", []),
        ("video_pixel", ["--frame_size=4"]),
    ],
)
def test_half_precision_trains_resumes_and_saves_a_plain_model(task, flags, cli):
    command = [*tiny(task), *flags, "--run_dir=run", "--precision=mixed_float16"]
    cli(*command, "--max_steps=1")
    first = keras.saving.load_model("run/model.keras")
    cli(*command, "--max_steps=24")  # the loss scale starts high, and steps are skipped until it has come down
    last = keras.saving.load_model("run/model.keras")
    assert last.compute_dtype == "float32"
    assert not any(map(np.array_equal, first.outer_layers()[-1].get_weights(), last.outer_layers()[-1].get_weights()))
    assert math.isfinite(json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])["val_loss"])
    assert CheckpointStore(Path("run/checkpoints")).newest().step == 24

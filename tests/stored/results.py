"""What a stored run predicts, and what more steps make of it, through nothing but the public surface.

Each function works in a copy of a task's stored folder, and returns named arrays.
"""

import json
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import reprise.models
from reprise.configs import CONFIGS


def predictions(task, path):
    model = keras.saving.load_model(path)
    if task == "motion_rnn":
        return {name: model.generate(name, frames=8, temperature=0.5, seed=1) for name in ("run", "walk")}
    if task == "video_pixel":
        return {"frames": model.sample(np.load("data/clips.npy")[:, :6], frames=2)}
    images = [np.asarray(Image.open(image)) for image in sorted(Path("data").rglob("*.png"))[::3]]
    answers, confidences = zip(*(model.classify if task == "cifar_crnn" else model.read)(images), strict=True)
    return {"answers": np.array(answers), "confidences": np.array(confidences)}


def continuation(task):
    """Trains an epoch of four steps. Gives how the weights moved, as they move little at the end of a schedule."""
    before = _trainable_weights("run/model.keras")
    reprise.fit(CONFIGS[task](run_dir="run", data_dir="data", epochs=3, steps_per_epoch=4))
    last_epoch = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    return {"movement": _trainable_weights("run/model.keras") - before} | {
        name: np.array(value) for name, value in last_epoch.items()
    }


def _trainable_weights(path):
    return np.concatenate([weight.numpy().ravel() for weight in keras.saving.load_model(path).trainable_weights])

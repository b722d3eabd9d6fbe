"""Times prediction from files, through `--mode=predict` and through the ONNX export, and the start of each command.

The models are the default ones after one step. Greedy decoding takes as long whatever they have learnt.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from generated import write_data
from PIL import Image
from start import seconds_of

TRAIN = Path(__file__).parents[1] / "train.py"
FILES = {"cifar_crnn": 2048, "ocr_ctc": 1024}
ONNX_BATCH = 64  # of images. Lines differ in width, and go one by one.


def write_inputs(task, data, folder):
    folder.mkdir()
    rng = np.random.RandomState(0)
    lines = sorted(data.glob("*.png"))
    paths = [folder / f"{number}.png" for number in range(FILES[task])]
    for number, path in enumerate(paths):
        if task == "ocr_ctc":
            path.write_bytes(lines[number % len(lines)].read_bytes())
        else:
            Image.fromarray(rng.randint(0, 256, (32, 32, 3), np.uint8)).save(path)
    return paths


def through_onnx(task, model, paths):
    """Files a second, decoding included."""
    session = onnxruntime.InferenceSession(model)
    (name,) = (one.name for one in session.get_inputs())
    size, mode = (1, "L") if task == "ocr_ctc" else (ONNX_BATCH, "RGB")
    began = time.perf_counter()
    for start in range(0, len(paths), size):
        session.run(None, {name: np.stack([Image.open(path).convert(mode) for path in paths[start : start + size]])})
    return len(paths) / (time.perf_counter() - began)


def measure(task, folder):
    run = f"--run_dir={folder / 'run'}"
    train = [*write_data(task, folder / "data", times=0.01), run]
    paths = write_inputs(task, folder / "data", folder / "inputs")
    seconds_of(TRAIN, *train, "--max_steps=1")
    predict = [run, "--mode=predict", f"--output={folder / 'predictions.csv'}"]
    one = seconds_of(TRAIN, *predict, f"--input={paths[0]}")
    every = seconds_of(TRAIN, *predict, f"--input={folder / 'inputs'}")
    evaluation = seconds_of(TRAIN, *train, "--mode=eval")
    seconds_of(TRAIN, run, "--mode=export", "--format=onnx", f"--output={folder / 'export'}")
    predicted = (len(paths) - 1) / (every - one)
    exported = through_onnx(task, folder / "export/model.onnx", paths)
    print(
        f"{task}: one file takes {one:.1f} s, and a small evaluation {evaluation:.1f} s. Further files go at "
        f"{predicted:.0f} a second, and through ONNX at {exported:.0f}",
        flush=True,
    )
    results = {"one_file_s": one, "eval_s": evaluation, "predict_per_s": predicted, "onnx_per_s": exported}
    return {name: round(value, 2) for name, value in (results | {"onnx_over_predict": exported / predicted}).items()}


def main():
    results = {}
    for task in FILES:
        with tempfile.TemporaryDirectory() as folder:
            results[task] = measure(task, Path(folder))
    print(json.dumps(results))


if __name__ == "__main__":
    main()

"""Tiny data of each task, and the flags of a model to match."""

from pathlib import Path

import numpy as np
from PIL import Image

from reprise.configs.command_line import parse
from reprise.data.labels.listing import DataFolder, list_examples
from reprise.data.labels.options import LabelOptions
from reprise.data.motion.bvh import write_bvh
from reprise.data.motion.demo import FPS, GAITS, perform, stick_figure
from reprise.data.splits import assign_splits, items_by_split
from reprise.data.text.demo import render
from reprise.data.text.lines import LINES
from reprise.data.video.bouncing import bouncing_clip, shapes
from reprise.runner import run

TINY = {
    "cifar_crnn": "--image_size=12 --widths=8 --rnn_size=4 --batch_size=8 --dropout=0.1",
    "ocr_ctc": "--line_height=16 --widths=8,12,16 --rnn_size=16 --batch_size=8 --learning_rate=0.01",
    "motion_rnn": "--rnn_size=8 --num_layers=1 --seq_length=6 --free_steps=2 --batch_size=8 --fps=15",
    "video_pixel": "--frame_size=12 --channels=4 --dilations=2 --conv_lstm_filters=4 --decoder_blocks=1 "
    "--context_frames=2 --truncated_steps=1 --free_steps=2 --motion_range=1",
}
STEPS = {"cifar_crnn": 40, "ocr_ctc": 1400, "motion_rnn": 150, "video_pixel": 20}
PREDICTION = {
    "cifar_crnn": ["--input=data/red/0.png"],
    "ocr_ctc": ["--input=data/0.png"],
    "motion_rnn": ["--motion=walk", "--frames=3"],
    "video_pixel": ["--input=data/clips.npy", "--frames=1"],
}
COLOURS = {"blue": (30, 30, 200), "green": (30, 200, 30), "red": (200, 30, 30)}


def tiny(task, data="data"):
    """Writes the task's data, and returns flags that train on it."""
    writers = {
        "cifar_crnn": write_photos,
        "ocr_ctc": write_lines,
        "motion_rnn": write_motions,
        "video_pixel": write_clips,
    }
    writers[task](Path(data))
    # Left to itself the precision would depend on the machine's CPU, and with it every tolerance.
    return [f"--task={task}", f"--data_dir={data}", "--precision=float32", *TINY[task].split()]


def train_tiny(task):
    """Makes ./data and ./run."""
    length = ["--epochs=2", f"--steps_per_epoch={STEPS[task] // 2}", "--max_to_keep=1"]
    run(parse([*tiny(task), f"--run_dir={Path('run').absolute()}", *length]))


def write(path, content):
    """Text, bytes or pixels."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def split(corpus, val_fraction=0.1, test_fraction=0.1, seed=0, piece_length=None):
    fractions = {"validation": val_fraction, "test": test_fraction}
    return items_by_split(assign_splits(corpus, fractions, seed, piece_length))


def splits_of(task, corpus=None):
    """As a new run would cut them."""
    return task.splits_of(task.assign(corpus or task.read()))


def listed_texts(path):
    """What a table says of the images 0.png to 9.png, which need not be there."""
    files = [path.parent / f"{number}.png" for number in range(10)]
    folder = DataFolder(path.parent, files, LabelOptions(path.name), path, only_listed=True)
    return list_examples(folder, files, LINES).rows


def write_photos(root, count=8, seed=0):
    rng = np.random.RandomState(seed)
    for name, colour in COLOURS.items():
        for number in range(count):
            write(Path(root, name, f"{number}.png"), (colour + rng.randint(-30, 30, (6, 7, 3))).astype(np.uint8))


def write_lines(root, count=60):
    rng = np.random.RandomState(0)
    rows = [(f"{number}.png", "".join(rng.choice(list("017x"), rng.randint(2, 5)))) for number in range(count)]
    for number, (name, text) in enumerate(rows):
        write(Path(root, name), render(text, ink=number))
    write(Path(root, "labels.csv"), "".join(f"{name},{text}\n" for name, text in rows))


def write_motions(root):
    rng = np.random.RandomState(0)
    for name in ("run", "walk"):
        for number in range(3):
            write_bvh(
                Path(root, name, f"{number}.bvh"),
                stick_figure(1 + number / 10),
                perform(GAITS[name], 1.1, rng)[::3],
                FPS / 3,
            )


def write_clips(root):
    root.mkdir(parents=True, exist_ok=True)
    np.save(
        root / "clips.npy", [bouncing_clip(shapes(5), 20, (12, 12), np.random.RandomState(seed)) for seed in range(6)]
    )

"""Generated data in the files, shapes and amounts of the real sets that the docs report on."""

import dataclasses
import string
from pathlib import Path

import numpy as np
from PIL import Image

from reprise.data.motion.bvh import write_bvh
from reprise.data.motion.demo import GAITS, perform, stick_figure
from reprise.data.text.demo import render
from reprise.kinematics.skeleton import Skeleton

CIFAR_IMAGES = 60_000
FRAKTUR_LINES = 4_342
MNIST_DIGITS = 70_000
CMU_CLIPS = 78
CMU_FRAMES_A_CLIP = 1_000
CMU_JOINTS = 31


def write_data(task: str, folder: Path, times: float = 1) -> list[str]:
    """Writes `times` the size of the task's real set, and returns the flags that train on it."""
    folder.mkdir(parents=True)
    write = {"cifar_crnn": _images, "ocr_ctc": _lines, "motion_rnn": _motions, "video_pixel": _digits}[task]
    write(folder, times, np.random.RandomState(0))
    flags = [f"--task={task}", f"--data_dir={folder}", f"--cache_dir={folder}-cache"]
    return flags + ["--dataset=moving_mnist"] * (task == "video_pixel")


def _images(folder: Path, times: float, rng: np.random.RandomState) -> None:
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        rows = rng.randint(0, 256, (round(times * CIFAR_IMAGES / 6), 3073), np.uint8)
        rows[:, 0] %= 10
        rows.tofile(folder / f"{name}.bin")


def _lines(folder: Path, times: float, rng: np.random.RandomState) -> None:
    letters = list(string.ascii_letters + string.digits + string.punctuation)
    vocabulary = ["".join(rng.choice(letters, rng.randint(2, 9))) + " " for _ in range(500)]
    words = [(word, render(word)) for word in vocabulary]
    for number in range(round(times * FRAKTUR_LINES)):
        texts, images = zip(*(words[i] for i in rng.randint(len(words), size=rng.randint(4, 12))), strict=True)
        Image.fromarray(np.hstack(images)).save(folder / f"{number}.png", compress_level=1)
        (folder / f"{number}.gt.txt").write_text("".join(texts))


def _motions(folder: Path, times: float, rng: np.random.RandomState) -> None:
    skeleton = _with_fingers(stick_figure())
    extra = 3 * (CMU_JOINTS - len(stick_figure().names))
    for number in range(round(times * CMU_CLIPS)):
        name = list(GAITS)[number % len(GAITS)]
        rows = perform(GAITS[name], CMU_FRAMES_A_CLIP / 60, rng)
        rows = np.hstack([rows, rng.normal(0, 0.3, (len(rows), extra)).cumsum(axis=0)])
        write_bvh(folder / name / f"{number}.bvh", skeleton, rows, 120)


def _with_fingers(figure: Skeleton) -> Skeleton:
    """Hangs chains of three joints on the figure's last one, up to the CMU skeleton's count."""
    first = len(figure.names)
    added = range(first, CMU_JOINTS)
    return dataclasses.replace(
        figure,
        names=figure.names + [f"Finger{joint}" for joint in added],
        parents=figure.parents + [joint - 1 if (joint - first) % 3 else first - 1 for joint in added],
        offsets=figure.offsets + [[0, -3, 0]] * len(added),
        channels=figure.channels + figure.channels[-1:] * len(added),
        ends=figure.ends[:-1] + [None] + [[0, -3, 0] if (joint - first) % 3 == 2 else None for joint in added],
    )


def _digits(folder: Path, times: float, rng: np.random.RandomState) -> None:
    for name, share in (("train", 6 / 7), ("t10k", 1 / 7)):
        digits = rng.randint(0, 256, (round(times * share * MNIST_DIGITS), 28, 28), np.uint8)
        head = np.array([0x803, *digits.shape], ">u4")
        (folder / f"{name}-images-idx3-ubyte").write_bytes(head.tobytes() + digits.tobytes())

"""Peak memory and time on the largest inputs that the limits allow, and the time to refuse inputs past them.

    python benchmarks/memory.py [case ...]

Each case runs `train.py` in a new process, first on a trivial input and then on a large one. "extra_mb" is how much
the second raised the process's peak resident memory, and "ratio" is that over the large input's decoded size. A process
that passes the cap is killed. Linux only.
"""

import contextlib
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

CAP_MB = 3000
LARGEST_IMAGE = (10_000, 8_000)  # 80 megapixels
TINY_CLASSIFIER = ["--task=cifar_crnn", "--architecture=wide_resnet", "--widths=8", "--batch_size=8"]
TINY_READER = ["--task=ocr_ctc", "--widths=8,8,8", "--rnn_size=8"]
TINY_MOTION = ["--task=motion_rnn", "--rnn_size=16", "--num_layers=1", "--batch_size=4"]
TINY_VIDEO = ["--task=video_pixel", "--channels=4", "--context_frames=2", "--truncated_steps=1"]

Command = list[str]
rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Job:
    """Commands to measure, the decoded size of their input, and a command that must have run before them."""

    commands: list[Command]
    decoded_bytes: int
    setup: Command = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    """Of one job in a process. `error` is the message of a command that refused its input."""

    peak_mb: float
    seconds: float
    error: str | None


def save_noise(path: Path, *shape: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(0, 256, shape, np.uint8)).save(path, compress_level=0)


def save_ramp(path: Path, mode: str, size: tuple[int, int]) -> int:
    """Returns its decoded size."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tile = Image.linear_gradient("L").convert(mode)
    tile.resize(size, Image.Resampling.NEAREST).save(path, compress_level=1)
    return size[0] * size[1] * len(tile.tobytes()) // 256**2


def save_classes(folder: Path, classes: int, images: int, side: int = 9) -> None:
    for label in range(classes):
        for number in range(images):
            save_noise(folder / f"class{label}" / f"{number}.png", side, side, 3)


def save_lines(folder: Path, texts: Sequence[str], width: int = 200) -> None:
    for number, text in enumerate(texts):
        save_noise(folder / f"{number}.png", 32, width)
        (folder / f"{number}.gt.txt").write_text(text, "utf-8")


def save_bvh(path: Path, joints: int, frames: int) -> None:
    """A root with limbs of ten joints."""
    rotations = "Zrotation Xrotation Yrotation"
    lines = ["HIERARCHY", "ROOT hips {", "OFFSET 0 0 0", f"CHANNELS 6 Xposition Yposition Zposition {rotations}"]
    for first in range(1, joints, 10):
        limb = range(first, min(first + 10, joints))
        lines += [f"JOINT j{joint} {{\nOFFSET {rng.normal():.3f} 1 0\nCHANNELS 3 {rotations}" for joint in limb]
        lines += ["End Site {\nOFFSET 0 1 0\n}", *"}" * len(limb)]
    lines += ["}", "MOTION", f"Frames: {frames}", "Frame Time: 0.0333333"]
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = rng.normal(size=(frames, 3 + 3 * joints)).cumsum(axis=0)
    np.savetxt(path, rows, "%.2f", header="\n".join(lines), comments="")


def dry_run(flags: Command, data: Path) -> Command:
    return [*flags, f"--data_dir={data}", f"--run_dir={data}-run", "--dry_run"]


def one_step(flags: Command, data: Path) -> Command:
    return [*flags, f"--data_dir={data}", f"--run_dir={data}-run", "--max_steps=1"]


def predict_images(data: Path, large: bool) -> Job:
    training = data.with_name("training")
    save_classes(training, 2, 3)
    count = 512 if large else 8
    save_classes(data, 1, count, side=128)
    command = [f"--run_dir={training}-run", "--mode=predict", f"--input={data}", "--batch_size=8"]
    return Job([command], count * 128 * 128 * 3, one_step([*TINY_CLASSIFIER, "--image_size=128"], training))


def predict_lines(data: Path, large: bool) -> Job:
    training = data.with_name("training")
    save_lines(training, ["ab"] * 4)
    count = 1000 if large else 8
    save_lines(data, [""] * count, width=1000)
    command = [f"--run_dir={training}-run", "--mode=predict", f"--input={data}", "--batch_size=8"]
    return Job([command], count * 32 * 1000, one_step(TINY_READER, training))


def beam_search(data: Path, large: bool) -> Job:
    """A beam of 100 over 5,000 characters. The decoded size is that of the line's logits."""
    training = data.with_name("training")
    alphabet = "".join(map(chr, range(0x4E00, 0x4E00 + 5000)))
    save_lines(training, [alphabet[start : start + 40] for start in range(0, 5000, 40)])
    width = 4000 if large else 40
    save_lines(data, [""], width)
    command = [f"--run_dir={training}-run", "--mode=predict", f"--input={data}", "--beam_width=100"]
    setup = one_step([*TINY_READER, "--val_fraction=0", "--test_fraction=0"], training)
    return Job([command], width // 4 * 5001 * 4, setup)


def photo(mode: str, data: Path, large: bool) -> Job:
    save_classes(data, 2, 3)
    size = save_ramp(data / "class0/large.png", mode, LARGEST_IMAGE if large else (64, 64))
    return Job([dry_run(TINY_CLASSIFIER, data)], size)


def wide_line(data: Path, large: bool) -> Job:
    """It is held out, so that the sheet of training examples does not count."""
    save_lines(data / "train", ["ab"] * 4)
    save_lines(data / "test", ["ab"])
    size = save_ramp(data / "test/0.png", "L", (200_000, 400) if large else (200, 40))
    return Job([dry_run(TINY_READER, data)], size)


def video_frames(data: Path, large: bool) -> Job:
    """The decoded size is that of one frame."""
    for number in range(12):
        save_noise(data / f"train/{number}.png", 64, 64)
    size = save_ramp(data / "test/0.png", "RGB", LARGEST_IMAGE if large else (80, 64))
    for number in (1, 2):
        shutil.copy(data / "test/0.png", data / f"test/{number}.png")
    return Job([dry_run(TINY_VIDEO, data)], size)


def one_line_file(name: str, start: str, repeated: str, data: Path, large: bool) -> Job:
    save_lines(data, ["ab"] * 4)
    if large:
        (data / name).write_text(start + repeated * (10**8 // len(repeated)))
    return Job([dry_run(TINY_READER, data)], 10**8)


def image_classes(classes: int, data: Path, large: bool) -> Job:
    """A step, a preview and the reports of evaluation."""
    classes = classes if large else 4
    save_classes(data, classes, 2)
    flags = [*TINY_CLASSIFIER, "--image_size=16", "--val_fraction=0", "--batch_size=64"]
    return Job([one_step(flags, data), [f"--run_dir={data}-run", "--mode=eval"]], classes * 2 * 16 * 16 * 3)


def motion_columns(data: Path, large: bool) -> Job:
    columns = 5000 if large else 5
    data.mkdir()
    np.save(data / "table.npy", rng.standard_normal((4000, columns), np.float32).cumsum(axis=0))
    return Job([one_step(TINY_MOTION, data)], 4000 * columns * 4)


def motion_joints(data: Path, large: bool) -> Job:
    joints = 1000 if large else 11
    for number in range(4):
        save_bvh(data / f"{number}.bvh", joints, 500)
    return Job([one_step(TINY_MOTION, data)], 4 * 500 * (3 + 6 * joints) * 4)


def motion_classes(data: Path, large: bool) -> Job:
    classes = 400 if large else 2
    for label in range(classes):
        save_bvh(data / f"class{label}/0.bvh", 11, 120)
    return Job([one_step(TINY_MOTION, data)], classes * 120 * (3 + 6 * 11) * 4)


CASES: dict[str, Callable[[Path, bool], Job]] = {
    "predict_images": predict_images,
    "predict_lines": predict_lines,
    "beam_search": beam_search,
    "png_rgba": partial(photo, "RGBA"),
    "png_16_bit": partial(photo, "I;16"),
    "wide_line": wide_line,
    "video_frames": video_frames,
    "one_line_csv": partial(one_line_file, "labels.csv", "0.png", ",ab"),
    "one_line_json": partial(one_line_file, "labels.json", "[", "{},"),
    "classes_400": partial(image_classes, 400),
    "classes_10000": partial(image_classes, 10_000),
    "motion_columns": motion_columns,
    "motion_joints": motion_joints,
    "motion_classes": motion_classes,
}
REFUSED_CASES = {"one_line_csv", "one_line_json"}  # their rows are past a limit, though the files are not


def past_the_limits(folder: Path) -> dict[str, Command]:
    for name in ("idx", "cifar", "npy", "npz", "columns"):
        (folder / name).mkdir()
    save_ramp(folder / "png/class0/0.png", "L", (9000, 9000))
    for kind, header in {"images-idx3": [0x803, 1, 9000, 9000], "labels-idx1": [0x801, 1]}.items():
        (folder / f"idx/train-{kind}-ubyte").write_bytes(np.array(header, ">u4").tobytes())
    with (folder / "cifar/data_batch_1.bin").open("wb") as file:
        file.truncate(3073 * 10**6)
    frames = np.lib.format.open_memmap(folder / "npy/clip.npy", "w+", np.uint8, (3, 9000, 9000))
    np.savez_compressed(folder / "npz/clip.npz", frames)
    (folder / "columns/table.csv").write_text(("1," * 5000 + "1\n") * 10_000)
    save_bvh(folder / "joints/0.bvh", 1001, 500)
    tasks = dict.fromkeys(["png", "idx", "cifar"], TINY_CLASSIFIER)
    tasks |= dict.fromkeys(["npy", "npz"], TINY_VIDEO) | dict.fromkeys(["columns", "joints"], TINY_MOTION)
    return {name: dry_run(flags, folder / name) for name, flags in tasks.items()}


def peak_mb(process_id: int | None) -> float:
    """0 for a process that has ended."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{process_id}/status").read_text().splitlines():
            if line.startswith("VmHWM"):
                return int(line.split()[1]) * 1024 / 1e6
    return 0


def run_jobs(connection: Connection, jobs: Sequence[Sequence[Command]], folder: Path) -> None:
    with (folder / "log.txt").open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    from reprise.runner.startup import load_backend

    load_backend("tensorflow")
    from reprise.configs.command_line import parse
    from reprise.core.errors import UserError
    from reprise.runner import run

    outcomes = []
    for commands in jobs:
        error = None
        start = time.perf_counter()
        try:
            for command in commands:
                run(parse([*command, f"--cache_dir={folder / 'cache'}"]))
        except UserError as refusal:
            error = str(refusal)
        outcomes.append(Outcome(peak_mb(os.getpid()), time.perf_counter() - start, error))
    connection.send(outcomes)


def in_capped_process(jobs: Sequence[Sequence[Command]], folder: Path) -> list[Outcome]:
    """The cap is on resident memory. TensorFlow reserves far more addresses than it uses, so `ulimit` cannot set it."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=run_jobs, args=(theirs, jobs, folder))
    process.start()
    theirs.close()
    try:
        while not ours.poll(0.02):
            if peak_mb(process.pid) > CAP_MB:
                process.kill()
                raise RuntimeError(f"it passed the cap of {CAP_MB:,} MB")
        return ours.recv()
    except EOFError:
        raise RuntimeError((folder / "log.txt").read_text()[-2000:]) from None
    finally:
        process.join()


def check(outcome: Outcome, refused: bool = False) -> Outcome:
    as_expected = "limit" in (outcome.error or "") if refused else outcome.error is None
    if not as_expected:
        raise RuntimeError(outcome.error or "it was not refused")
    return outcome


def measure(name: str, folder: Path) -> dict[str, Any]:
    if name == "refusals":
        commands = past_the_limits(folder)
        outcomes = in_capped_process([[command] for command in commands.values()], folder)
        seconds = [round(check(outcome, refused=True).seconds, 2) for outcome in outcomes]
        return {"seconds": dict(zip(commands, seconds, strict=True))}
    trivial = CASES[name](folder / "trivial", False)
    large = CASES[name](folder / "large", True)
    if large.setup:
        check(*in_capped_process([[large.setup]], folder))
    baseline, outcome = in_capped_process([trivial.commands, large.commands], folder)
    extra_mb = check(outcome, name in REFUSED_CASES).peak_mb - check(baseline).peak_mb
    return {
        "decoded_mb": round(large.decoded_bytes / 1e6, 1),
        "baseline_mb": round(baseline.peak_mb),
        "extra_mb": round(extra_mb),
        "ratio": round(extra_mb * 1e6 / large.decoded_bytes, 1),
        "seconds": round(outcome.seconds, 1),
    }


def main() -> None:
    known = [*CASES, "refusals"]
    names = sys.argv[1:] or known
    if unknown := set(names) - set(known):
        sys.exit(f"There is no case {', '.join(sorted(unknown))}. Choose from: {', '.join(known)}.")
    results = {}
    for name in names:
        with tempfile.TemporaryDirectory(prefix="reprise-memory-") as folder:
            try:
                results[name] = measure(name, Path(folder))
            except RuntimeError as error:
                results[name] = {"failed": str(error)}
        print(name, results[name], file=sys.stderr)
    print(json.dumps({"cap_mb": CAP_MB, **results}))
    sys.exit(any("failed" in result for result in results.values()))


if __name__ == "__main__":
    main()

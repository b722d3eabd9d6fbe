"""Starts each task on data of its real set's size and of ten times that, and watches a long run on the larger.

The models are small, so that thousands of steps fit in a minute and the input and callbacks are most of a step.
"""

import itertools
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import watched

STEPS = 3000
EPOCHS = 10
SMALL = {
    "cifar_crnn": "--widths=4,4 --rnn_size=4 --batch_size=16",
    "ocr_ctc": "--widths=4,4,4 --rnn_size=8 --batch_size=2",
    "motion_rnn": "--rnn_size=8 --num_layers=1 --seq_length=8 --batch_size=4",
    "video_pixel": "--channels=2 --dilations=1 --conv_lstm_filters=2 --decoder_blocks=1 "
    "--context_frames=1 --truncated_steps=1 --motion_range=1",
}


def watch(connection, flags, steps):
    """Trains for `steps`, and sends the time and the memory at the end of each."""
    samples = []

    def record(_):
        samples.append((time.time(), watched.memory("RssAnon")))
        if len(samples) == steps:
            connection.send(samples)
            sys.exit()

    # Validation on a twentieth of the large set would be most of the time.
    watched.train(
        [*flags, f"--steps_per_epoch={STEPS // EPOCHS}", f"--epochs={EPOCHS}", "--val_fraction=0.002"],
        on_train_batch_end=record,
    )


def measure(task, times, steps):
    from generated import write_data

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = [*write_data(task, folder / "data", times), f"--run_dir={folder / 'run'}", *SMALL[task].split()]
        began = time.time()
        samples = watched.receive(watched.start(watch, flags, steps, log=folder / "log"), folder / "log")
    return samples[0][0] - began, samples


def compare(task):
    small, _ = measure(task, times=1, steps=1)
    large, samples = measure(task, times=10, steps=STEPS)
    epoch = STEPS // EPOCHS
    early = samples[2 * epoch : 3 * epoch]  # by the third epoch, all has been compiled
    late = samples[-epoch:]
    step_ms = [1000 * statistics.median(b[0] - a[0] for a, b in itertools.pairwise(part)) for part in (early, late)]
    memory = [statistics.median(megabytes for _, megabytes in part) for part in (early, late)]
    print(
        f"{task}: first step after {small:.0f} s, and after {large:.0f} s on ten times the data. From its third epoch "
        f"to its last, {step_ms[0]:.1f} to {step_ms[1]:.1f} ms a step and {memory[0]:,.0f} to {memory[1]:,.0f} MB",
        flush=True,
    )
    ratios = {"start_up": large / small, "step_time": step_ms[1] / step_ms[0], "memory": memory[1] / memory[0]}
    return {name: round(ratio, 2) for name, ratio in ratios.items()}


if __name__ == "__main__":
    print(json.dumps({task: compare(task) for task in sys.argv[1:] or SMALL}))

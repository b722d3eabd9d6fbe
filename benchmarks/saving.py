"""Measures how long a save pauses training, and the memory that it adds, for 100M parameters with Adam.

`Resume` runs beside Keras's `BackupAndRestore` and `OrbaxCheckpoint`, each in a process of its own. The last needs
`pip install orbax-checkpoint jax`, and is left out without them. Linux only, as the memory is read from /proc.
"""

import argparse
import concurrent.futures
import importlib.util
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from watched import memory

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

LAYERS = 24
BATCH_SIZE = 8
SAVES = 3
SAVE_EVERY = 40  # steps; enough for a save in the background to end before the next one
STEPS_AFTER_RESTORE = 3
BYTES_A_PARAMETER = 12  # a float32 weight and Adam's two moments
NO_CALLBACK = "no callback"


@dataclass(frozen=True)
class Measurement:
    parameters: int
    pauses: list[float]  # seconds from the end of each step to the beginning of the next
    peak_mb: float  # above what the process held before it made the model

    @property
    def pause_of_a_save(self) -> float:
        return statistics.median(self.pauses[SAVE_EVERY - 1 :: SAVE_EVERY])


def make_callbacks(contender: str, folder: Path) -> list[Any]:
    import keras

    from reprise.callbacks import Resume

    if contender == "Resume":
        return [Resume(folder, SAVE_EVERY, max_to_keep=1)]
    if contender == "BackupAndRestore":
        return [keras.callbacks.BackupAndRestore(str(folder), save_freq=SAVE_EVERY)]
    if contender == "OrbaxCheckpoint":
        return [keras.callbacks.OrbaxCheckpoint(str(folder), save_freq=SAVE_EVERY, max_to_keep=1)]
    return []


def train(contender: str, folder: Path, width: int, restores: bool) -> Measurement:
    """Trains an epoch. With `restores`, it goes on from the checkpoint in `folder` for a few steps instead."""
    import keras
    import numpy as np

    step_starts: list[float] = []
    step_ends: list[float] = []
    peaks: list[float] = []

    class Watcher(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
            step_starts.append(time.perf_counter())

        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            step_ends.append(time.perf_counter())
            if restores and len(step_ends) == STEPS_AFTER_RESTORE:
                peaks.append(memory("VmHWM"))  # before the epoch's end brings a save
                self.model.stop_training = True

    callbacks = [Watcher(), *make_callbacks(contender, folder)]
    keras.utils.set_random_seed(0)
    steps = SAVES * SAVE_EVERY + SAVE_EVERY * 3 // 4  # so that no save falls within the steps after a restore
    inputs = np.random.default_rng(0).normal(size=(steps * BATCH_SIZE, width)).astype(np.float32)
    before = memory("VmRSS")
    model = keras.Sequential([keras.Input((width,)), *(keras.layers.Dense(width, "tanh") for _ in range(LAYERS))])
    model.compile(keras.optimizers.Adam(1e-5), "mse")
    model.fit(inputs, inputs, BATCH_SIZE, epochs=2 if restores else 1, callbacks=callbacks, shuffle=False, verbose=0)
    peaks.append(memory("VmHWM"))
    pauses = [start - end for end, start in zip(step_ends, step_starts[1:], strict=False)]
    return Measurement(model.count_params(), pauses, peaks[0] - before)


def measure(contender: str, folder: Path, width: int, restores: bool = False) -> Measurement:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(train, contender, folder, width, restores).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=2048, help=f"of the {LAYERS} dense layers")
    width = parser.parse_args().width
    contenders = ["Resume", "BackupAndRestore", "OrbaxCheckpoint"]
    left_out = []
    if not all(map(importlib.util.find_spec, ("orbax", "jax"))):
        left_out.append(contenders.pop())
        print("OrbaxCheckpoint is left out. To include it: pip install orbax-checkpoint jax")

    baseline = measure(NO_CALLBACK, Path(), width)
    state_mb = baseline.parameters * BYTES_A_PARAMETER / 1e6
    print(f"{baseline.parameters:,} parameters; the state is {state_mb:,.0f} MB.")

    def extra_memory(measurement: Measurement) -> float:
        """The peak above that of training with no callback, as a multiple of the state."""
        return round((measurement.peak_mb - baseline.peak_mb) / state_mb, 2)

    results = {}
    for contender in contenders:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "checkpoints")
            saving = measure(contender, folder, width)
            result = {"pause_seconds": round(saving.pause_of_a_save, 3), "save_extra_memory": extra_memory(saving)}
            if contender == "Resume":
                result["restore_extra_memory"] = extra_memory(measure(contender, folder, width, restores=True))
        print(f"{contender}: " + ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in result.items()))
        results[contender] = result
    summary = {"parameters": baseline.parameters, "state_mb": round(state_mb), "left_out": left_out}
    print(json.dumps(summary | results))


if __name__ == "__main__":
    main()

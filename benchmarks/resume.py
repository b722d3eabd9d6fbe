"""Kills real training processes with SIGKILL, and compares how their runs end with a run that was left alone.

The model is a user's own: convolutions, batch norm, dropout and noise, on shuffled `tf.data`, with Keras's callbacks.
It then measures what the four callbacks add to an epoch of `cifar_crnn`.
"""

import collections
import concurrent.futures
import functools
import hashlib
import json
import multiprocessing
import os
import random
import signal
import tempfile
import time
from pathlib import Path

from reprise.runner.startup import load_tensorflow

load_tensorflow(verbosity=0)

import keras
import numpy as np
import tensorflow as tf
import watched
from generated import write_data

from reprise.callbacks import BestCheckpoint, Diagnostics, Resume, Summaries, launch, progress
from reprise.checkpoint import model_state

RUNS, KILLS_A_RUN = 10, 10
EPOCHS, STEPS_AN_EPOCH, SAVE_EVERY = 8, 30, 7
PHASES = OTHER, STEP, SAVE, VALIDATION, RESTORE = range(5)
NAMES = {OTHER: "between", STEP: "mid-step", SAVE: "mid-save", VALIDATION: "mid-validation", RESTORE: "mid-restore"}
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["reprise.callbacks"])  # with TensorFlow imported, a launch starts at once


def train(folder, stock, phase, step):
    """One launch. It shows its phase and step to the killer, and leaves a digest of how it ends."""
    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)

    def marked(owner, name, value):
        function = getattr(owner, name)

        def call(*arguments, **options):
            phase.value = value
            result = function(*arguments, **options)
            phase.value = OTHER
            return result

        setattr(owner, name, call)

    class Show(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.epoch = epoch

        def on_train_batch_begin(self, batch, logs=None):
            phase.value, step.value = STEP, self.epoch * STEPS_AN_EPOCH + batch

        def on_test_begin(self, logs=None):
            phase.value = VALIDATION

        def on_train_batch_end(self, batch=None, logs=None):
            phase.value = OTHER

        on_test_end = on_train_batch_end

    marked(launch.Launch, "_save", SAVE)
    marked(model_state, "restore", RESTORE)
    marked(keras.callbacks.BackupAndRestore, "_save_model", SAVE)
    marked(keras.callbacks.BackupAndRestore, "_load_model", RESTORE)
    keras.utils.set_random_seed(0)
    images = np.random.rand(16 * STEPS_AN_EPOCH + 160, 12, 12, 1).astype(np.float32)
    data = tf.data.Dataset.from_tensor_slices((images, images[:, :4, 0, 0].argmax(axis=1)))
    layers = keras.layers
    model = keras.Sequential([
        keras.Input((12, 12, 1)), layers.GaussianNoise(0.1), layers.Conv2D(8, 3), layers.BatchNormalization(),
        layers.ReLU(), layers.Flatten(), layers.Dropout(0.2), layers.Dense(4, "softmax"),
    ])  # fmt: skip
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    plateau, best = keras.callbacks.ReduceLROnPlateau(patience=2, min_delta=0.2, factor=0.5), folder / "best.keras"
    if stock:
        backup = keras.callbacks.BackupAndRestore(folder / "backup", SAVE_EVERY, double_checkpoint=True)
        callbacks = [plateau, keras.callbacks.ModelCheckpoint(best, save_best_only=True), backup]
    else:
        resume = Resume(folder / "checkpoints", SAVE_EVERY, [plateau])
        callbacks = [resume, BestCheckpoint(best), Summaries(folder / "logs"), Diagnostics()]
    history = model.fit(
        data.skip(160).shuffle(500, seed=1).batch(16),
        validation_data=data.take(160).batch(16),
        epochs=EPOCHS,
        callbacks=[Show(), *callbacks],
        shuffle=False,
        verbose=0,
    )
    variables = [*model.variables, *model.optimizer.variables, *keras.saving.load_model(best).weights]
    digest = hashlib.sha256(b"".join(variable.numpy().tobytes() for variable in variables)).hexdigest()
    (folder / "ending").write_text(json.dumps([digest, history.history]))


def plan_kills(seed):
    """For each kill: the step to let pass, the phase to wait for then, and how long to let that run."""
    rng = random.Random(seed)
    steps = sorted(rng.sample(range(2 * SAVE_EVERY, (EPOCHS - 2) * STEPS_AN_EPOCH), KILLS_A_RUN))
    phases = [rng.choice([STEP, SAVE, VALIDATION] + [RESTORE] * bool(number)) for number in range(KILLS_A_RUN)]
    return [
        (0 if phase == RESTORE else step, phase, rng.uniform(0, 0.003))
        for step, phase in zip(steps, phases, strict=True)
    ]


def run(kills, stock):
    """Returns how the run ended, or None if it could not go on, and the phase in which each kill found it."""
    hits = []
    with tempfile.TemporaryDirectory() as folder:
        for kill in [*kills, None]:
            phase, step = SERVER.RawValue("i", OTHER), SERVER.RawValue("i", 0)
            (process := SERVER.Process(target=train, args=(Path(folder), stock, phase, step))).start()
            while kill and process.is_alive():
                time.sleep(0.0005)
                if step.value >= kill[0] and phase.value == kill[1]:
                    time.sleep(kill[2])
                    os.kill(process.pid, signal.SIGKILL)
                    break
            process.join()
            if process.exitcode != -signal.SIGKILL:
                break
            hits.append(NAMES[phase.value])
        return Path(folder, "ending").read_text() if process.exitcode == 0 else None, hits


def endure(stock):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        (whole, _), *runs = pool.map(functools.partial(run, stock=stock), [[], *map(plan_kills, range(RUNS))])
    assert whole is not None
    phases = collections.Counter(hit for _, hits in runs for hit in hits)
    same, failed = sum(ending == whole for ending, _ in runs), sum(ending is None for ending, _ in runs)
    print(
        f"{'BackupAndRestore' if stock else 'Resume'}: {phases.total()} kills in {RUNS} runs {dict(phases)}; "
        f"{same} runs ended identical, {RUNS - same - failed} ended otherwise and {failed} could not go on",
        flush=True,
    )
    return {"kills": phases.total(), "identical": sum(len(hits) for ending, hits in runs if ending == whole)}


def time_callbacks(connection, flags):
    spent, span, depth = 0.0, [], 0

    def timed(hook):
        def call(*arguments, **options):
            nonlocal spent, depth
            began, depth = time.perf_counter(), depth + 1
            hook(*arguments, **options)
            depth -= 1
            spent += (time.perf_counter() - began) * (not depth)

        return call

    for kind in (Resume, launch.Launch, BestCheckpoint, Summaries, Diagnostics, progress.Progress):
        for name in [name for name in vars(kind) if name.startswith("on_")]:
            setattr(kind, name, timed(getattr(kind, name)))

    def note(_):
        span.append(time.perf_counter())

    watched.train(flags, on_epoch_begin=note, on_train_end=note)
    connection.send((spent, span[-1] - span[0]))


def overhead():
    """One epoch, with a save inside it: a default run has such a save in only two epochs of its eight."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = [
            *write_data("cifar_crnn", folder / "data"),
            f"--run_dir={folder / 'run'}",
            "--epochs=1",
            "--save_every=100",
        ]
        spent, total = watched.receive(watched.start(time_callbacks, flags, log=folder / "log"), folder / "log")
    print(f"The callbacks took {spent:.2f} s of a {total:.0f} s epoch of cifar_crnn")
    return round(spent / (total - spent), 4)


if __name__ == "__main__":
    ours, stock = endure(stock=False), endure(stock=True)
    print(json.dumps(ours | {"overhead": overhead(), "backup_and_restore": stock}))

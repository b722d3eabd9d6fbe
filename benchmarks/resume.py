"""Kills real training processes with SIGKILL, and compares how their runs end with a run that was left alone.

The model is a user's own: convolutions, batch norm, dropout and noise, on shuffled `tf.data`, with Keras's callbacks.
It then measures what the four callbacks add to an epoch of `cifar_crnn`, and how long a late restart takes.
"""

import collections
import concurrent.futures
import hashlib
import json
import multiprocessing.connection
import os
import random
import signal
import statistics
import tempfile
import threading
import time
from pathlib import Path

from reprise.runner.startup import load_backend

load_backend("tensorflow")

import keras
import numpy as np
import tensorflow as tf
import watched
from generated import write_data

from reprise.callbacks import BestCheckpoint, Diagnostics, Resume, Summaries, progress
from reprise.checkpoint import launch, restart, store

RUNS = 10
KILLS_A_RUN = 10
EPOCHS = 8
STEPS_AN_EPOCH = 30
SAVE_EVERY = 7
# Saves are written beside the other phases, so a kill that finds one under way counts as mid-save.
PHASES = ("mid-save", "mid-restore", "mid-validation", "mid-step")
SAVE, RESTORE, VALIDATION, STEP = range(len(PHASES))
BACKUP_AND_RESTORE_LACKS = [
    "the input's position",
    "the state of other callbacks and of History",
    "the epoch's metrics so far",
    "Python's and NumPy's generators",
]
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["reprise.callbacks"])  # with TensorFlow imported, a launch starts at once
# Starting a process polls all others, and of two threads that read one exit code, the second takes it for 255.
POLLING = threading.Lock()


def train(folder, phases, step):
    """One launch. It shows its phases and its step to the killer, and leaves a digest of how it ends."""
    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)

    def mark(owner, name, phase):
        function = getattr(owner, name)

        def call(*arguments, **options):
            phases[phase] = True
            function(*arguments, **options)
            phases[phase] = False

        setattr(owner, name, call)

    class Show(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.epoch = epoch

        def on_train_batch_begin(self, batch, logs=None):
            step.value = self.epoch * STEPS_AN_EPOCH + batch
            phases[STEP] = True

        def on_train_batch_end(self, batch, logs=None):
            phases[STEP] = False

        def on_test_begin(self, logs=None):
            phases[VALIDATION] = True

        def on_test_end(self, logs=None):
            phases[VALIDATION] = False

    mark(store, "write_checkpoint", SAVE)
    mark(restart.Restart, "begin", RESTORE)
    keras.utils.set_random_seed(0)
    images = np.random.rand(16 * STEPS_AN_EPOCH + 160, 12, 12, 1).astype(np.float32)
    data = tf.data.Dataset.from_tensor_slices((images, images[:, :4, 0, 0].argmax(axis=1)))
    layers = keras.layers
    model = keras.Sequential([
        keras.Input((12, 12, 1)), layers.GaussianNoise(0.1), layers.Conv2D(8, 3), layers.BatchNormalization(),
        layers.ReLU(), layers.Flatten(), layers.Dropout(0.2), layers.Dense(4, "softmax"),
    ])  # fmt: skip
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    best = folder / "best.keras"
    plateau = keras.callbacks.ReduceLROnPlateau(patience=2, min_delta=0.2, factor=0.5)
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


def run(kills):
    """Returns how the run ended, or None if it could not go on; the phase of each kill; and the log."""
    hits = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kill in [*kills, None]:
            phases = SERVER.RawArray("b", len(PHASES))
            step = SERVER.RawValue("i", 0)
            process = SERVER.Process(target=train, args=(folder, phases, step))
            with POLLING:
                process.start()
            while kill and not multiprocessing.connection.wait([process.sentinel], 0.0005):
                after_step, phase, delay = kill
                if step.value >= after_step and phases[phase]:
                    time.sleep(delay)
                    os.kill(process.pid, signal.SIGKILL)
                    break
            multiprocessing.connection.wait([process.sentinel])
            with POLLING:
                process.join()
            if process.exitcode != -signal.SIGKILL:
                break
            hits.append(next((name for name, is_on in zip(PHASES, phases, strict=True) if is_on), "between"))
        log = (folder / "log").read_text()
        if process.exitcode:
            print(f"After {len(hits)} kills, a launch ended with code {process.exitcode}:\n{log[-2000:]}", flush=True)
            return None, hits, log
        return (folder / "ending").read_text(), hits, log


def kill_runs():
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        (whole, _, log), *runs = pool.map(run, [[], *map(plan_kills, range(RUNS))])
    assert whole is not None, log
    phases = collections.Counter(hit for _, hits, _ in runs for hit in hits)
    same = sum(ending == whole for ending, _, _ in runs)
    failed = sum(ending is None for ending, _, _ in runs)
    logs = "".join(log for _, _, log in runs)
    print(
        f"Resume: {phases.total()} kills in {RUNS} runs {dict(phases)}; {same} runs ended identical, "
        f"{RUNS - same - failed} ended otherwise and {failed} could not go on. "
        f"{logs.count('and verified')} restarts verified their steps, and {logs.count('Warning:')} warned.",
        flush=True,
    )
    return {"kills": phases.total(), "identical": sum(len(hits) for ending, hits, _ in runs if ending == whole)}


def slow_run(folder, epoch, seconds):
    """Trains on a shuffled input with a slow Python map, and stops after a save in the middle of `epoch`.

    Gives the seconds from the call of `fit` to the end of its first step.
    """
    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    keras.utils.set_random_seed(0)

    def load(rows):
        time.sleep(0.02)
        return rows + np.random.normal(0, 0.1, rows.shape).astype(np.float32)

    def as_batch(rows):
        return tf.ensure_shape(tf.numpy_function(load, [rows], tf.float32), rows.shape), rows[:, :1]

    def note_and_stop(batch, logs):
        seconds.value = seconds.value or time.perf_counter() - began
        if int(model.optimizer.iterations) > (epoch - 1) * STEPS_AN_EPOCH + STEPS_AN_EPOCH // 2:
            raise SystemExit

    rows = tf.data.Dataset.from_tensor_slices(np.random.rand(16 * STEPS_AN_EPOCH, 8).astype(np.float32))
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    callbacks = [Resume(folder, STEPS_AN_EPOCH // 2), keras.callbacks.LambdaCallback(on_train_batch_end=note_and_stop)]
    batches = rows.shuffle(200).batch(16).map(tf.autograph.experimental.do_not_convert(as_batch))
    began = time.perf_counter()
    model.fit(batches, epochs=epoch, shuffle=False, verbose=0, callbacks=callbacks)


def restart_seconds(epoch):
    """The median of three restarts from the same checkpoint."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(4):
            seconds = SERVER.RawValue("d", 0)
            process = SERVER.Process(target=slow_run, args=(Path(folder), epoch, seconds))
            process.start()
            process.join()
            assert process.exitcode == 0, Path(folder, "log").read_text()
            times.append(seconds.value)
        assert "Warning" not in Path(folder, "log").read_text()
    return statistics.median(times[1:])


def late_restart():
    early = restart_seconds(2)
    late = restart_seconds(30)
    print(f"A restart took {early:.2f} s in epoch 2 and {late:.2f} s in epoch 30")
    return round(late / early, 2)


def time_callbacks(connection, flags):
    spent = 0.0
    depth = 0
    span = []

    def timed(hook):
        def call(*arguments, **options):
            nonlocal spent, depth
            began = time.perf_counter()
            depth += 1
            hook(*arguments, **options)
            depth -= 1
            if depth == 0:
                spent += time.perf_counter() - began

        return call

    ours = (Resume, launch.Launch, launch._JournalWriter, BestCheckpoint, Summaries, Diagnostics, progress.Progress)
    for kind in ours:
        for name in [name for name in vars(kind) if name.startswith("on_") or name == "begin"]:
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
    results = kill_runs() | {"overhead": overhead(), "restart_at_30_over_2": late_restart()}
    print(f"Keras's BackupAndRestore is not scored. It does not keep: {'; '.join(BACKUP_AND_RESTORE_LACKS)}.")
    print(json.dumps(results | {"backup_and_restore": {"lacks": BACKUP_AND_RESTORE_LACKS}}))

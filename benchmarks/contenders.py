"""The processes of `training.py`. Each loads only the framework that it needs, so that its memory is its own."""

import json
import math
import os
import signal
import sys
import time

import numpy as np
import watched

from reprise.configs.command_line import parse
from reprise.core.heap import keep_freed_memory
from reprise.runner.startup import load_backend

# Steps of warm-up, and in a turn. OCR's warm-up meets each width that its lines come in.
STEPS = {"cifar_crnn": (3, 3), "ocr_ctc": (80, 20), "motion_rnn": (5, 15), "video_pixel": (3, 5)}
WARM_UP_SECONDS = 240  # for PyTorch, compiling included
MATMUL_SIDE = 2048


class Turns:
    """Times a contender's steps. `tick` follows each step; at a turn's end it reports, and waits for the next turn."""

    def __init__(self, connection, task):
        self.connection = connection
        self.parameters = None
        self.steps_left, self.steps = STEPS[task]
        self.first_step_at = None
        self.began = time.perf_counter()
        self.waited = 0.0

    def timed(self, batches):
        began = time.perf_counter()
        batch = next(batches)
        self.waited += time.perf_counter() - began
        return batch

    def tick(self):
        self.first_step_at = self.first_step_at or time.time()
        self.steps_left -= 1
        if self.steps_left:
            return
        seconds = time.perf_counter() - self.began
        signal.alarm(0)  # the warm-up is over
        facts = {"parameters": self.parameters, "first_step_at": self.first_step_at, "peak": watched.memory("VmHWM")}
        self.connection.send(facts | {"step": seconds / self.steps, "waiting": self.waited / seconds})
        if not self.connection.recv():
            sys.exit()
        self.steps_left = self.steps
        self.began = time.perf_counter()
        self.waited = 0.0


class TimedBatches:
    def __init__(self, batches, turns):
        self.batches = batches
        self.turns = turns
        self.element_spec = batches.element_spec

    def __next__(self):
        return self.turns.timed(self.batches)


def model_class_of(flags):
    load_backend("tensorflow", owns_process=True)
    from reprise.tasks.task import task_of

    return task_of(parse(flags).config()).model_class


def reprise(connection, task, flags, folder, name="reprise", model_class=None):
    turns = Turns(connection, task)

    class Timed(model_class or model_class_of(flags)):
        def make_train_function(self, force=False):
            super().make_train_function(force=True)
            step = self.train_function
            self.train_function = lambda batches: step(TimedBatches(batches, turns))
            turns.parameters = sum(math.prod(weight.shape) for weight in self.trainable_weights)

    flags = [*flags, f"--run_dir={folder / name}", "--steps_per_epoch=1000", "--epochs=3"]
    watched.train(flags, Timed, on_train_batch_end=lambda _: turns.tick())


def stock_keras(connection, task, flags, folder):
    """Reprise with Keras's own layers and CTC loss in the place of ours."""
    model_class = model_class_of(flags)
    import keras

    from reprise.models import line_reader
    from reprise.models.backends import backend
    from reprise.models.layers.tuning import stock_layers

    def ctc_loss(logits, frames, labels, lengths):
        return keras.ops.ctc_loss(labels, logits, lengths, frames, logits.shape[-1] - 1)

    line_reader.ctc_loss = ctc_loss
    line_reader.greedy_edits = backend.kernels.greedy_edits  # Keras has no such metric
    with stock_layers():
        reprise(connection, task, flags, folder, "stock", model_class)


def reference(connection, task, flags, folder):
    """Saves weights and batches for the twins, and gives the loss on the first. Also times a large matrix product."""
    load_backend("tensorflow", owns_process=True)
    import keras
    import tensorflow as tf

    from reprise.runner.hardware import choose_precision
    from reprise.runner.training import model_and_batches

    no_dropout = ["--dropout=0"] * (task != "video_pixel")
    model, batch_at = model_and_batches(parse([*flags, "--precision=float32", *no_dropout]).config())
    rng = np.random.RandomState(0)
    for weight in model.trainable_weights:  # some start at zero, and would hide what lies before them
        weight.assign_add(rng.normal(0, 0.02, weight.shape).astype(np.float32))
    np.savez(folder / "weights.npz", **{name: weight.numpy() for name, weight in model.stored_weights().items()})
    # Lines differ in width, so their arithmetic is counted on a turn's worth of batches.
    batches = [batch_at(step) for step in range(STEPS[task][1] if task == "ocr_ctc" else 1)]
    np.save(folder / "batches.npy", batches)
    loss = tf.function(model.train_step, autograph=False)(batches[0])["loss"]

    precision = choose_precision(parse(flags).config(), type(model))
    matrix = tf.random.normal([MATMUL_SIDE] * 2, dtype=keras.DTypePolicy(precision).compute_dtype)
    multiply = tf.function(tf.matmul, autograph=False)
    seconds = []
    for _ in range(10):
        began = time.perf_counter()
        multiply(matrix, matrix)
        seconds.append(time.perf_counter() - began)
    connection.send({"loss": float(loss), "precision": precision, "matmul_flops": 2 * MATMUL_SIDE**3 / min(seconds)})


def twin_and_step(task, folder, changes, **options):
    import torch
    from torch_training import make_twin, training_step

    keep_freed_memory()  # it helps PyTorch too
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_flush_denormal(True)
    record = json.loads((folder / "reprise/config.json").read_text())
    twin = make_twin(task, record["model"] | changes, np.load(folder / "weights.npz"))
    return twin, training_step(twin, record["settings"], **options)


def twin_reference(connection, task, flags, folder):
    """The twin's loss on the weights and the batch of `reference`, and the arithmetic of a step."""
    import torch
    from torch_training import count_flops

    _, step = twin_and_step(task, folder, {"dropout": 0.0})
    batches = [torch.utils.data.default_convert(batch) for batch in np.load(folder / "batches.npy", allow_pickle=True)]
    connection.send({"loss": step(batches[0]), "flops": count_flops(step, batches)})


class SameBatches:
    """Reprise's own batches. Only the loader's worker imports TensorFlow, which reading the data needs."""

    def __init__(self, flags):
        self.flags = flags
        self.batch_at = None

    def __len__(self):
        return 10_000

    def __getitem__(self, step):
        if self.batch_at is None:
            load_backend("tensorflow")
            from reprise.runner.training import model_and_batches

            _, self.batch_at = model_and_batches(parse(self.flags).config())
        return self.batch_at(step)


def pytorch(connection, task, flags, folder, compiled, bfloat16):
    import torch

    def give_up(*_):
        raise TimeoutError(f"It was not warm after {WARM_UP_SECONDS} s.")

    twin, step = twin_and_step(task, folder, {}, compiled=compiled, bfloat16=bfloat16)
    loader = torch.utils.data.DataLoader(SameBatches(flags), None, num_workers=1, multiprocessing_context="spawn")
    batches = iter(loader)
    turns = Turns(connection, task)
    turns.parameters = sum(parameter.numel() for parameter in twin.parameters() if parameter.requires_grad)
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(WARM_UP_SECONDS)
    try:
        while math.isfinite(step(turns.timed(batches))):
            turns.tick()
        raise FloatingPointError("Its loss is not finite.")
    except Exception as error:
        if not (compiled or bfloat16):
            raise
        connection.send({"failure": f"{type(error).__name__}: {str(error).splitlines()[0]}"})

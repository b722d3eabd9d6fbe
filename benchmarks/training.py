"""Times each task's default training step, input included, beside stock Keras layers and PyTorch.

The three run in processes of their own, on the same batches, and take turns while the others wait.
Name tasks as arguments to time only those.
"""

import importlib.util
import json
import math
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import watched

TURNS = 7
# Steps of warm-up, and in a turn. OCR's warm-up meets each width that its lines come in.
STEPS = {"cifar_crnn": (2, 2), "ocr_ctc": (80, 20), "motion_rnn": (5, 15), "video_pixel": (3, 5)}


class Turns:
    """Times a contender's steps. `tick` follows each step; at a turn's end it reports, and waits for the next turn."""

    def __init__(self, connection, task, parameters):
        self.connection = connection
        self.parameters = parameters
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
        facts = {"parameters": self.parameters, "first_step_at": self.first_step_at, "peak": watched.memory("VmHWM")}
        self.connection.send(facts | {"step": seconds / self.steps, "waiting": self.waited / seconds})
        if not self.connection.recv():
            sys.exit()
        self.steps_left = self.steps
        self.began = time.perf_counter()
        self.waited = 0.0


def reprise(connection, task, flags, folder, name="reprise"):
    turns = Turns(connection, task, None)

    class TimedBatches:
        def __init__(self, batches):
            self.batches = batches
            self.element_spec = batches.element_spec

        def __next__(self):
            return turns.timed(self.batches)

    def begin(model):
        turns.parameters = sum(math.prod(weight.shape) for weight in model.trainable_weights)
        step = model.train_function
        model.train_function = lambda batches: step(TimedBatches(batches))

    flags = [*flags, f"--run_dir={folder / name}", "--steps_per_epoch=1000", "--epochs=3"]
    watched.train(flags, on_train_begin=begin, on_train_batch_end=lambda _: turns.tick())


def stock_keras(connection, task, flags, folder):
    """Reprise with Keras's own layers and CTC loss in the place of ours, and TensorFlow's own choice of kernels."""
    import keras

    from reprise.models import line_reader, video_pixel_network
    from reprise.models.layers import batch_norm, convolution, lstm

    del lstm.LSTM.inner_loop, batch_norm.BatchNorm.call, convolution.Conv2D.convolution_op
    line_reader.ctc_loss = lambda logits, frames, labels, lengths: keras.ops.ctc_loss(
        labels, logits, lengths, frames, mask_index=logits.shape[-1] - 1
    )
    block = video_pixel_network.MultiplicativeBlock
    block.multiplicative_unit = staticmethod(block.multiplicative_unit.python_function)
    video_pixel_network.conv_lstm_step = video_pixel_network.conv_lstm_step.python_function
    video_pixel_network.extrapolate = video_pixel_network.extrapolate.python_function
    reprise(connection, task, flags, folder, "stock")


class SameBatches:
    """Reprise's own batches. Only the loader's worker imports TensorFlow, which reading the data needs."""

    def __init__(self, flags):
        self.flags = flags
        self.batch_at = None

    def __len__(self):
        return 10_000

    def __getitem__(self, step):
        if self.batch_at is None:
            from reprise.configs.command_line import parse
            from reprise.data.stream import training_batches
            from reprise.runner.modes import read_data
            from reprise.tasks.task import task_of

            config = parse(self.flags).config()
            task = task_of(config)
            corpus, splits, _ = read_data(task)
            model = task.model_class(**task.model_arguments(corpus, splits))
            task.adapt(model, splits["train"])
            examples = task.examples(model, splits["train"], training=True)
            self.batch_at = training_batches(examples, config.batch_size, config.seed)
        return self.batch_at(step)


def pytorch(connection, task, flags, folder):
    import torch
    from torch_twins import training_step

    from reprise.runner.startup import keep_freed_memory

    keep_freed_memory()  # it helps PyTorch too
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_flush_denormal(True)
    step, parameters = training_step(json.loads((folder / "reprise/config.json").read_text()))
    loader = torch.utils.data.DataLoader(SameBatches(flags), None, num_workers=1, multiprocessing_context="spawn")
    turns = Turns(connection, task, parameters)
    batches = iter(loader)
    while True:
        loss, _ = step(turns.timed(batches))
        assert math.isfinite(loss)
        turns.tick()


def compare(task, folder):
    from generated import write_data

    flags = write_data(task, folder / "data", times=0.25)
    connections = {}
    results = {}
    turns = {}
    for contender in (reprise, stock_keras, pytorch):
        name = contender.__name__
        began = time.time()
        connections[name] = watched.start(contender, task, flags, folder, log=folder / "log")
        warm = watched.receive(connections[name], folder / "log")
        results[name] = {"parameters": warm["parameters"], "first_step_s": warm["first_step_at"] - began}
        turns[name] = []
    if len({result["parameters"] for result in results.values()}) > 1:
        raise AssertionError(f"The models of {task} differ in size: {results}")
    for _ in range(TURNS):
        for name, connection in connections.items():
            time.sleep(0.3)  # the last one's prefetching and spinning threads come to rest
            connection.send(True)
            turns[name].append(watched.receive(connection, folder / "log"))
    for name, connection in connections.items():
        connection.send(False)
        results[name] |= {
            "step_ms": median_and_range([1000 * turn["step"] for turn in turns[name]]),
            "over_ours": median_and_range(
                [theirs["step"] / ours["step"] for theirs, ours in zip(turns[name], turns["reprise"], strict=True)]
            ),
            "waiting_for_input": statistics.median(turn["waiting"] for turn in turns[name]),
            "peak_mb": turns[name][-1]["peak"],
        }
    del results["pytorch"]["first_step_s"]  # its loader has to start TensorFlow
    return results


def median_and_range(values):
    return {"median": statistics.median(values), "least": min(values), "most": max(values)}


def main():
    if importlib.util.find_spec("torch") is None:
        sys.exit("This benchmark needs PyTorch: pip install torch==2.13.0")
    results = {}
    for task in sys.argv[1:] or STEPS:
        with tempfile.TemporaryDirectory() as folder:
            results[task] = compare(task, Path(folder))
        print(
            task,
            "({parameters:,} parameters; first step after {first_step_s:.0f} s)".format(**results[task]["reprise"]),
        )
        for name, result in results[task].items():
            print(
                "  {name:12} {step_ms[median]:5.0f} ms a step ({step_ms[least]:.0f} to {step_ms[most]:.0f})"
                "  {over_ours[median]:.2f} of ours ({over_ours[least]:.2f} to {over_ours[most]:.2f})"
                "  {waiting_for_input:.1%} waiting for input  {peak_mb:,.0f} MB at most".format(name=name, **result),
                flush=True,
            )
    ratios = {
        f"vs_{name}": {task: round(results[task][name]["over_ours"]["median"], 3) for task in results}
        for name in ("pytorch", "stock_keras")
    }
    print(json.dumps(ratios | {"tasks": results}))


if __name__ == "__main__":
    main()

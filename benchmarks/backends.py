"""Times each task's default step on each installed backend, the image loader, and video's step under XLA.

    python benchmarks/backends.py [CHECKOUT]

The contenders are processes of their own. They go round the same few batches, with no callbacks, and take turns while
the others wait. CHECKOUT is a folder with another version of Reprise, which then competes on TensorFlow.
"""

import importlib.util
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TURNS = 5
STEPS_A_TURN = {"cifar_crnn": 1, "ocr_ctc": 4, "motion_rnn": 4, "video_pixel": 2}
BATCHES = 2  # few, as JAX compiles for each width of line


def compete(steps, flags):
    """In a contender's process: takes a turn for each line of its input. It uses only what every version has."""
    from reprise.configs.command_line import parse
    from reprise.core.heap import keep_freed_memory

    keep_freed_memory()
    import keras

    from reprise.runner.training import model_and_batches

    model, batch_at = model_and_batches(parse(flags).config())
    batches = [batch_at(step) for step in range(BATCHES)]

    class Repeated(keras.utils.PyDataset):
        num_batches = None

        def __getitem__(self, index):
            return batches[index % BATCHES]

    class Turns(keras.callbacks.Callback):
        began = 0

        def on_train_batch_end(self, batch, logs):
            float(logs["loss"])  # waits for the step
            if batch + 1 >= BATCHES and (batch + 1 - BATCHES) % steps == 0:
                print((time.perf_counter() - self.began) / steps, flush=True)
                if not sys.stdin.readline():
                    sys.exit()
                self.began = time.perf_counter()

    source = as_dataset(batches) if keras.config.backend() == "tensorflow" else Repeated()
    model.fit(source, steps_per_epoch=10_000, callbacks=[Turns()], shuffle=False, verbose=0)


def as_dataset(batches):
    """With the shapes that training has: those of lines and their labels end in an unknown length."""
    import tensorflow as tf

    ragged = ("line", "label") if "line" in batches[0] else ()
    signature = {
        name: tf.TensorSpec([*values.shape[:-1], None] if name in ragged else values.shape, values.dtype)
        for name, values in batches[0].items()
    }
    return tf.data.Dataset.from_generator(lambda: itertools.cycle(batches), output_signature=signature).prefetch(2)


def time_steps(task, flags, contenders):
    """Each contender's milliseconds a step, and the median of its turns' ratios to those of the first."""
    processes = {}
    for name, variables in contenders.items():
        command = [sys.executable, __file__, "--compete", str(STEPS_A_TURN[task]), *flags, f"{flags[2]}-{name}"]
        environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"} | variables
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": tempfile.TemporaryFile("w+")}  # noqa: SIM115
        processes[name] = subprocess.Popen(command, env=environment, text=True, bufsize=1, **pipes), pipes["stderr"]

    def result_of(process, log):
        if line := process.stdout.readline():
            return float(line)
        log.seek(0)
        sys.exit(f"A process ended early:\n{log.read()[-4000:]}")

    for entry in processes.values():
        result_of(*entry)  # it is warm
    turns = {name: [] for name in processes}
    for _, (name, (process, log)) in itertools.product(range(TURNS), processes.items()):
        time.sleep(0.1)  # the last one's spinning threads come to rest
        print(file=process.stdin)
        turns[name].append(result_of(process, log))
    for process, _ in processes.values():
        process.communicate()
    first = next(iter(turns.values()))
    return {
        name: {
            "step_ms": round(1000 * statistics.median(own)),
            "over_first": round(statistics.median(a / b for a, b in zip(own, first, strict=True)), 3),
        }
        for name, own in turns.items()
    }


def loader_rate(flags):
    """Augmented 32x32 images a second on one thread, by the recipe for a GPU."""
    from reprise.configs.command_line import parse
    from reprise.runner.training import model_and_batches

    config = parse([*flags, "--preset=large", "--widths=8"]).config()
    _, batch_at = model_and_batches(config)
    began = time.thread_time()
    for step in range(100):
        batch_at(step)
    return round(100 * config.batch_size / (time.thread_time() - began))


def compiled_video(folder):
    """The seconds of whole commands of one step and of eleven. A compilation at each step would show in their ratio."""
    seconds = []
    for steps in (1, 11):
        flags = [
            "--task=video_pixel",
            "--dataset=demo",
            "--backend=tensorflow",
            "--jit_compile",
            f"--max_steps={steps}",
        ]
        began = time.monotonic()
        command = [sys.executable, "-m", "reprise.train", *flags, f"--run_dir={folder / f'xla-{steps}'}"]
        subprocess.run(command, check=True, capture_output=True)
        seconds.append(round(time.monotonic() - began, 1))
    return {"seconds": seconds, "eleven_over_one": round(seconds[1] / seconds[0], 2)}


def main(checkout=None):
    from generated import write_data

    from reprise.runner.startup import BACKENDS, load_backend

    installed = [name for name in BACKENDS if importlib.util.find_spec(name)]
    load_backend(installed[0])
    results = {"steps": {}}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        contenders = {name: {"KERAS_BACKEND": name} for name in installed}
        if checkout:
            (folder / "reprise").symlink_to(Path(checkout).resolve())
            contenders = {"checkout": {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": scratch}} | contenders
        for task in STEPS_A_TURN:
            flags = write_data(task, folder / task, times=0.1)
            results["steps"][task] = time_steps(task, flags, contenders)
            print(task, results["steps"][task], flush=True)
            if task == "cifar_crnn":
                results["images_per_second"] = loader_rate(flags)
                print(f"The loader gives {results['images_per_second']:,} images a second.", flush=True)
        if "tensorflow" in installed:
            results["jit_compile"] = compiled_video(folder)
    print(json.dumps(results))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--compete"]:
        compete(int(sys.argv[2]), sys.argv[3:])
    else:
        main(*sys.argv[1:])

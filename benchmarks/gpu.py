"""Checks each task on each installed backend, on the GPU if there is one, and gives its examples a second.

- The loss falls.
- One step agrees with the same step on the CPU, on the first backend.
- A run that is killed and started again ends with the uninterrupted run's weights.
- The first step takes under half of the GPU's memory.

The data are the demo sets. A GPU trains the default models, and a CPU the demos' smaller ones. Name backends or tasks
as arguments to check only those. The exit status is 1 if a check fails.
"""

import importlib.util
import itertools
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import watched

from reprise.configs import CONFIGS
from reprise.configs.command_line import parse
from reprise.configs.settings import show
from reprise.data.side_by_side import usable_cores
from reprise.runner import run
from reprise.runner.startup import BACKENDS, load_backend

STEPS = 30
SAVE_EVERY = 10
KILLED_AT = 25
LOSS_TOLERANCE = 0.01  # TF32 keeps three digits
MIN_COSINE = 0.95  # of two updates. Muon and Adam blow up the weakest parts of a gradient, and so its rounding.


class Stop(Exception):
    pass


def watch(flags, last_step, at_last_step):
    """Trains as `train.py` would. Returns each step's running loss and time, and what `at_last_step(model)` gives."""
    import keras

    seen = {"losses": [], "times": []}
    free_at_start = free_gpu_memory()

    class Watcher(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            seen["losses"].append(float(logs["loss"]))
            seen["times"].append(time.perf_counter())
            if free_at_start and "memory_share" not in seen:
                seen["memory_share"] = 1 - free_gpu_memory() / free_at_start
            if batch + 1 == last_step:
                getattr(self.model, "jax_state_sync", lambda: None)()
                seen.update(at_last_step(self.model))
                raise Stop

    try:
        run(parse(flags), callbacks=[Watcher()])
    except Stop:
        return seen
    raise AssertionError(f"The run did not reach step {last_step}.")


def free_gpu_memory():
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    return sum(
        int(word) for word in subprocess.run(query, capture_output=True, text=True).stdout.split() if word.isdigit()
    )


def weights_of(model):
    return {"weights": np.concatenate([weight.numpy().ravel() for weight in model.trainable_weights])}


def find_gpu():
    from reprise.runner.backends import framework
    from reprise.runner.devices import configure_devices

    configure_devices()
    return next((gpu.description for gpu in framework.gpus()), None)


def train_whole(flags, folder):
    """Also leaves a model for the single steps to start from, and what the twin needs."""

    def keep(model):
        model.save(folder / "start.keras")
        np.savez(folder / "weights.npz", **{name: weight.numpy() for name, weight in model.stored_weights().items()})
        return weights_of(model) | {"precision": model.dtype_policy.name}

    return watch([*flags, f"--run_dir={folder / 'reprise'}"], STEPS, keep)


def train_until_killed(flags, folder):
    watch([*flags, f"--run_dir={folder / 'killed'}"], KILLED_AT, lambda _: signal.raise_signal(signal.SIGKILL))


def resume(flags, folder):
    return watch([*flags, f"--run_dir={folder / 'killed'}"], STEPS, weights_of)


def take_one_step(flags, start, run_dir):
    """The frameworks and devices differ in their random numbers, so there is no dropout."""
    import keras

    no_dropout = ["--dropout=0"] * ("dropout" in parse(flags).config().settings())
    flags = [*flags, *no_dropout, "--precision=float32", f"--checkpoint={start}", f"--run_dir={run_dir}"]
    seen = watch(flags, 1, weights_of)
    return {
        "loss": seen["losses"][0],
        "update": seen["weights"] - weights_of(keras.saving.load_model(start))["weights"],
    }


def time_twin(task, flags, folder, precision):
    """Seconds a step of the model in plain PyTorch, eagerly, on batches that are already on the device."""
    import contenders
    import torch

    from reprise.runner.training import model_and_batches

    _, batch_at = model_and_batches(parse(flags).config())
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    batches = [{name: torch.tensor(values) for name, values in batch_at(step).items()} for step in range(STEPS // 2)]
    _, step = contenders.twin_and_step(task, folder, {}, bfloat16=precision == "mixed_bfloat16")
    return median_step([(step(batch), time.perf_counter())[1] for batch in batches])


def median_step(times):
    return statistics.median(np.diff(times))


def _serve(connection, backend, calls):
    load_backend(backend, owns_process=True)
    connection.send([function(*arguments) for function, *arguments in calls])


def in_process(backend, log, *calls):
    """The results of some (function, *arguments), which one new process calls in turn."""
    return watched.receive(watched.start(_serve, backend, calls, log=log), log)


def flags_of(task, has_gpu, folder):
    flags = [f"--task={task}", "--dataset=demo", f"--cache_dir={folder / 'cache'}", "--strategy=single"]
    flags += [f"--steps_per_epoch={2 * STEPS}", "--epochs=1", f"--save_every={SAVE_EVERY}"]
    if has_gpu:
        usual = CONFIGS[task]()
        flags += [f"--{name}={show(getattr(usual, name))}" for name in usual.dataset_defaults.get("demo", ())]
    return flags + ["--pixel_output=sigmoid"] * (task == "video_pixel")  # as the twin has


def judge(whole, resumed, step, reference):
    sums = np.array(whole["losses"]) * np.arange(1, STEPS + 1)  # Keras reports running means
    thirds = np.diff([0, *sums[STEPS // 3 - 1 :: STEPS // 3]]) / (STEPS // 3)
    updates = [one["update"] / np.linalg.norm(one["update"]) for one in (step, reference)]
    cosine, loss_ratio = float(np.dot(*updates)), step["loss"] / reference["loss"]
    checks = {
        "loss_falls": bool(thirds[-1] < thirds[0]),
        "agrees_with_cpu": cosine > MIN_COSINE and abs(loss_ratio - 1) < LOSS_TOLERANCE,
        "resumes_exactly": len(resumed["losses"]) < STEPS and np.array_equal(whole["weights"], resumed["weights"]),
        "memory_grows": whole["memory_share"] < 0.5 if "memory_share" in whole else None,
    }
    return {"checks": checks, "precision": whole["precision"], "update_cosine": cosine, "loss_over_cpus": loss_ratio}


def check(backends, tasks, root):
    log = root / "log"
    with ThreadPoolExecutor(len(backends)) as pool:
        gpus = dict(zip(backends, pool.map(lambda name: in_process(name, log, (find_gpu,))[0], backends), strict=True))
    for backend, gpu in gpus.items():
        print(f"{backend}: {gpu or 'there is no GPU, so the checks run on the CPU'}", flush=True)
    flags = {task: flags_of(task, any(gpus.values()), root) for task in tasks}
    pairs = list(itertools.product(backends, tasks))

    whole = {}
    for backend in backends:  # one at a time, as these are timed
        calls = [(train_whole, flags[task], root / backend / task) for task in tasks]
        whole |= {(backend, task): seen for task, seen in zip(tasks, in_process(backend, log, *calls), strict=True)}
    twins = dict.fromkeys(tasks)
    if "torch" in backends:
        calls = [
            (time_twin, task, flags[task], root / "torch" / task, whole["torch", task]["precision"]) for task in tasks
        ]
        twins = dict(zip(tasks, in_process("torch", log, *calls), strict=True))

    def one_step(task, name, *more_flags):
        return (
            take_one_step,
            [*flags[task], *more_flags],
            root / backends[0] / task / "start.keras",
            root / f"{name}-{task}",
        )

    def kill_and_resume(backend, task):
        folder = root / backend / task
        killed = watched.start(_serve, backend, [(train_until_killed, flags[task], folder)], log=log)
        killed.poll(None)
        return in_process(backend, log, (resume, flags[task], folder), one_step(task, backend))

    with ThreadPoolExecutor(min(usable_cores(), 6)) as pool:
        on_cpu = pool.submit(in_process, backends[0], log, *(one_step(task, "cpu", "--device=cpu") for task in tasks))
        others = list(pool.map(kill_and_resume, *zip(*pairs, strict=True)))
    references = dict(zip(tasks, on_cpu.result(), strict=True))

    results = {backend: {} for backend in backends}
    for (backend, task), (resumed, step) in zip(pairs, others, strict=True):
        batch_size = parse(flags[task]).config().batch_size
        results[backend][task] = judge(whole[backend, task], resumed, step, references[task]) | {
            "examples_per_second": round(batch_size / median_step(whole[backend, task]["times"]), 1),
            "twin_examples_per_second": twins[task] and round(batch_size / twins[task], 1),
        }
    return gpus, results


def main():
    installed = [name for name in BACKENDS if importlib.util.find_spec(name)]
    if unknown := set(sys.argv[1:]) - {*installed, *CONFIGS}:
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join([*installed, *CONFIGS])}.")
    backends = [name for name in installed if name in sys.argv] or installed
    tasks = [name for name in CONFIGS if name in sys.argv] or list(CONFIGS)
    os.environ.pop("KERAS_BACKEND", None)
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        gpus, results = check(backends, tasks, Path(folder))
    passed = True
    for backend, task in itertools.product(backends, tasks):
        result = results[backend][task]
        failed = [name for name, holds in result["checks"].items() if holds is False]
        passed = passed and not failed
        twin = result["twin_examples_per_second"]
        print(
            f"{backend:10} {task:11} {'FAILS ' + ', '.join(failed) if failed else 'passes'}; "
            f"{result['examples_per_second']:,} examples a second in {result['precision']}"
            + (f", and its PyTorch twin {twin:,}" if twin else "; its twin needs PyTorch")
        )
    print(json.dumps({"passed": passed, "gpus": gpus, "seconds": round(time.monotonic() - began), "backends": results}))
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

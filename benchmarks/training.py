"""Times each task's default training step, input included, beside stock Keras layers and PyTorch at its best.

The contenders run in processes of their own, on the same batches, and take turns while the others wait.
Name tasks as arguments to time only those.
"""

import importlib.util
import json
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

import contenders
import watched

from reprise.core.cpu import cpu_has_bfloat16

TURNS = 5
LOSS_TOLERANCE = 1e-3


def entrants():
    """Each contender's name, function and further arguments."""
    yield "reprise", contenders.reprise
    yield "stock_keras", contenders.stock_keras
    for bfloat16 in [False, True] if cpu_has_bfloat16() else [False]:
        for compiled in (False, True):
            yield "pytorch" + "_compiled" * compiled + "_bfloat16" * bfloat16, contenders.pytorch, compiled, bfloat16


def compare(task, folder):
    from generated import write_data

    flags = write_data(task, folder / "data", times=0.25)
    log = folder / "log"

    def start(function, *arguments):
        return watched.start(function, task, flags, folder, *arguments, log=log)

    connections = {}
    results = {}
    for name, *entrant in entrants():
        if name == "pytorch":  # only now, so that Reprise's first step waits for the data to be read
            ours = watched.receive(start(contenders.reference), log)
            theirs = watched.receive(start(contenders.twin_reference), log)
            if not math.isclose(ours["loss"], theirs["loss"], rel_tol=LOSS_TOLERANCE):
                raise AssertionError(f"With equal weights, {task} has a loss of {ours['loss']}, and its twin {theirs}.")
        began = time.time()
        connection = start(*entrant)
        warm = watched.receive(connection, log)
        if "failure" in warm:
            print(f"{task}: {name} is left out. {warm['failure']}", flush=True)
            continue
        connections[name] = connection
        results[name] = {"parameters": warm["parameters"]}
        if not name.startswith("pytorch"):  # its loader has to start TensorFlow
            results[name]["first_step_s"] = warm["first_step_at"] - began
    if len({result["parameters"] for result in results.values()}) > 1:
        raise AssertionError(f"The models of {task} differ in size: {results}")

    turns = take_turns(connections, log)
    for name, own in turns.items():
        results[name] |= {
            "step_ms": median_and_range([1000 * turn["step"] for turn in own]),
            "over_ours": median_and_range([a["step"] / b["step"] for a, b in zip(own, turns["reprise"], strict=True)]),
            "waiting_for_input": statistics.median(turn["waiting"] for turn in own),
            "peak_mb": own[-1]["peak"],
        }
    flops = theirs["flops"] / results["reprise"]["step_ms"]["median"] * 1000
    results["reprise"] |= {
        "precision": ours["precision"],
        "loss_over_twins": ours["loss"] / theirs["loss"],
        "gflops": flops / 1e9,
        "share_of_matmul": flops / ours["matmul_flops"],
    }
    return results


def take_turns(connections, log):
    turns = {name: [] for name in connections}
    for _ in range(TURNS):
        for name, connection in connections.items():
            time.sleep(0.3)  # the last one's prefetching and spinning threads come to rest
            connection.send(True)
            turns[name].append(watched.receive(connection, log))
    for connection in connections.values():
        connection.send(False)
    watched.wait_for_all()
    return turns


def median_and_range(values):
    return {"median": statistics.median(values), "least": min(values), "most": max(values)}


def show(task, results):
    print(
        task,
        "({parameters:,} parameters in {precision}; first step after {first_step_s:.1f} s; {gflops:.0f} GFLOP/s, "
        "{share_of_matmul:.0%} of a large product's; {loss_over_twins:.6f} of its twin's loss)".format(
            **results["reprise"]
        ),
    )
    for name, result in results.items():
        print(
            "  {name:26} {step_ms[median]:5.0f} ms a step ({step_ms[least]:.0f} to {step_ms[most]:.0f})"
            "  {over_ours[median]:.2f} of ours ({over_ours[least]:.2f} to {over_ours[most]:.2f})"
            "  {waiting_for_input:.1%} waiting for input  {peak_mb:,.0f} MB at most".format(name=name, **result),
            flush=True,
        )


def against_fastest(results, kind):
    return round(min(result["over_ours"]["median"] for name, result in results.items() if name.startswith(kind)), 3)


def main():
    if importlib.util.find_spec("torch") is None:
        sys.exit("This benchmark needs PyTorch: pip install torch==2.13.0")
    results = {}
    for task in sys.argv[1:] or contenders.STEPS:
        with tempfile.TemporaryDirectory() as folder:
            results[task] = compare(task, Path(folder))
        show(task, results[task])
    ratios = {
        f"vs_{kind}": {task: against_fastest(results[task], kind) for task in results}
        for kind in ("pytorch", "stock_keras")
    }
    print(json.dumps(ratios | {"tasks": results}))


if __name__ == "__main__":
    main()

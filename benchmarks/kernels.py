"""Shows whether each of TensorFlow's tuned kernels pays: a default step without it, over the step with all of them."""

import contextlib
import json
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

from reprise.configs.command_line import parse
from reprise.runner.startup import load_backend

TURNS = 5
# For each task that leans on a kernel most: the module under `reprise.models.layers`, and its switch.
SWITCHES = {
    "cifar_crnn": {
        "wide_convolutions": "convolution.convolves_for_cpu",
        "batch_norm": "batch_norm.is_tuned",
        "gelu": "gelu.is_tuned_for_cpu",
    },
    "ocr_ctc": {"lstm": "lstm.is_tuned_for_cpu", "ctc": "ctc.is_tuned"},
    "motion_rnn": {"joints": "joint_inputs.is_tuned_for_cpu"},
    "video_pixel": {"narrow_convolutions": "convolution.convolves_for_cpu"},
}
STEPS_A_TURN = {"cifar_crnn": 1, "ocr_ctc": 4, "motion_rnn": 4, "video_pixel": 1}


def traced_step(model, batches, switch):
    name = f"reprise.models.layers.{switch}"
    with mock.patch(name, return_value=False) if switch else contextlib.nullcontext():
        model.make_train_function(force=True)
        model.train_function(batches)
    return model.train_function


def compare(task, flags):
    from backends import as_dataset

    from reprise.runner.training import model_and_batches

    model, batch_at = model_and_batches(parse(flags).config())
    batches = iter(as_dataset([batch_at(0)]))
    steps = {name: traced_step(model, batches, switch) for name, switch in ({"all": None} | SWITCHES[task]).items()}

    def seconds_of(step):
        began = time.perf_counter()
        for _ in range(STEPS_A_TURN[task]):
            float(step(batches)["loss"])
        return time.perf_counter() - began

    turns = [{name: seconds_of(step) for name, step in steps.items()} for _ in range(TURNS)]
    return {name: round(statistics.median(turn[name] / turn["all"] for turn in turns), 2) for name in SWITCHES[task]}


def main():
    load_backend("tensorflow", owns_process=True)
    from generated import write_data

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for task in SWITCHES:
            results |= compare(task, write_data(task, Path(folder) / task, times=0.1))
    print(json.dumps({"step_without_over_step_with": results}))


if __name__ == "__main__":
    main()

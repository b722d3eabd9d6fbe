import json
import signal
from pathlib import Path

import distributed
import numpy as np
import processes
import pytest
from samples import tiny, write_photos

from reprise.checkpoint.store import CheckpointStore
from reprise.configs import CifarConfig

pytestmark = pytest.mark.process
TERMINATED = -signal.SIGTERM


def environments(*roles):
    """The `TF_CONFIG` of each process of a cluster on this machine."""
    cluster = {}
    tasks = []
    for role, port in zip(roles, processes.free_ports(len(roles)), strict=True):
        cluster.setdefault(role, []).append(f"127.0.0.1:{port}")
        tasks.append({"type": role, "index": len(cluster[role]) - 1})
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]


def start_workers(flags, killed_at=None):
    first, second = environments("worker", "worker")
    return [
        processes.start(processes.train, flags, environment=first),
        processes.start(processes.train, flags, killed_at, environment=second),
    ]


def start_mirrored(flags, killed_at=None):
    return [processes.start(processes.train, [*flags, "--strategy=mirrored"], killed_at, 2)]


def ends(started, *statuses):
    """Waits for the processes, which must end with these statuses, or else all with 0."""
    found = [processes.finish(process) for process in started]
    assert found == list(statuses or [0] * len(started)), Path("log.txt").read_text()


def saved(run, group):
    return [entry["values"] for entry in CheckpointStore(Path(run, "checkpoints")).newest().state["variables"][group]]


def report(run):
    return json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[-1])


@pytest.mark.parametrize(("task", "start"), [("video_pixel", start_workers), ("motion_rnn", start_mirrored)])
def test_clipped_gradients_and_validation_equal_one_processs(task, start):
    """These have no batch norm. With a rate of zero, the momenta are sums of the gradients. No batch divides evenly."""
    flags = [*tiny(task), "--batch_size=5", "--max_steps=2", "--learning_rate=0", "--grad_clip=0.01"]
    flags += ["--dropout=0"] * (task == "motion_rnn")
    ends([processes.start(processes.train, [*flags, "--run_dir=one"]), *start([*flags, "--run_dir=two"])])
    assert any(values.ndim > 2 and values.any() for values in saved("one", "optimizer"))
    for one, two in zip(saved("one", "optimizer"), saved("two", "optimizer"), strict=True):
        np.testing.assert_allclose(two, one, atol=1e-4 * np.abs(one).max())
    assert report("two") == pytest.approx(report("one"), rel=1e-5)


@pytest.mark.parametrize(
    ("task", "start", "statuses"), [("cifar_crnn", start_workers, (2, -9)), ("ocr_ctc", start_mirrored, (-9,))]
)
def test_after_a_kill_all_end_and_the_run_resumes_exactly(task, start, statuses):
    flags = [*tiny(task), "--epochs=2", "--steps_per_epoch=4", "--save_every=3"]
    ends(start([*flags, "--run_dir=whole"]))
    ends(start([*flags, "--run_dir=run"], killed_at=7), *statuses)
    ends(start([*flags, "--run_dir=run"]))
    for group in ("model", "optimizer"):
        for ours, theirs in zip(saved("run", group), saved("whole", group), strict=True):
            np.testing.assert_array_equal(ours, theirs)
    assert report("run") == report("whole")
    assert ("Another worker has stopped" in Path("log.txt").read_text()) == (start is start_workers)
    ends([processes.start(processes.train, [*flags, "--run_dir=run", "--max_steps=9"])])
    assert "goes from 2 devices to 1" in Path("log.txt").read_text()


@pytest.mark.parametrize("index", [0, 1])
def test_sigterm_ends_a_worker_that_waits_for_the_others(index):
    log = Path("log.txt")
    log.touch()
    environment = environments("worker", "worker")[index]
    worker = processes.start(processes.train, tiny("cifar_crnn"), environment=environment)
    processes.wait_until(lambda: "Waiting for all" in log.read_text(), worker)
    worker.terminate()
    ends([worker], TERMINATED)


@pytest.mark.parametrize(("moment", "chiefs_status", "saved_steps"), [("before", 2, []), ("during", TERMINATED, [1])])
def test_sigterm_to_one_worker_ends_it_and_the_chief_with_all_steps_saved(moment, chiefs_status, saved_steps):
    flags = [*tiny("cifar_crnn"), "--architecture=wide_resnet", "--run_dir=run", "--max_steps=2"]
    chief, worker, _ = environments("chief", "worker", "evaluator")
    started = [
        processes.start(processes.train, flags, environment=chief),
        processes.start(distributed.train_with_sigterm, flags, moment, environment=worker),
    ]
    ends(started, chiefs_status, TERMINATED)
    assert sorted(int(path.stem[5:]) for path in Path("run/checkpoints").glob("step-*.ckpt")) == saved_steps


def test_workers_with_different_time_limits_stop_at_the_same_step():
    flags = [*tiny("cifar_crnn"), "--architecture=wide_resnet", "--run_dir=run", "--max_steps=3"]
    chief, worker = environments("chief", "worker")
    started = [
        processes.start(processes.train, [*flags, "--time_limit=1d"], environment=chief),
        processes.start(processes.train, [*flags, "--time_limit=0.001"], environment=worker),
    ]
    ends(started, 75, 75)
    assert Path("log.txt").read_text().count("stops at step 1.") == 2
    checkpoint = CheckpointStore("run/checkpoints").newest()
    assert checkpoint.step == 1
    # A replica's copy of a variable must not be saved again, as if the step had found a further one.
    assert not [entry for entry in checkpoint.state["variables"]["others"] if entry["name"].startswith("step.")]


def test_workers_trace_their_step_and_their_exchanges_once():
    flags = [*tiny("cifar_crnn"), "--architecture=wide_resnet", "--run_dir=run", "--val_fraction=0"]
    cluster = environments("worker", "worker")
    ends([processes.start(distributed.count_traces, flags, environment=environment) for environment in cluster])


def test_one_process_trains_two_models_over_several_devices():
    write_photos("data")
    settings = {"data_dir": "data", "image_size": 9, "architecture": "wide_resnet", "batch_size": 4, "max_steps": 1}
    configs = [CifarConfig(run_dir=f"run{width}", widths=width, strategy="mirrored", **settings) for width in (2, 3)]
    ends([processes.start(distributed.fit_on_two_devices, configs)])

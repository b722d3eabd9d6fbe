import json
from pathlib import Path

import numpy as np
import processes
import pytest
from samples import tiny

from reprise.checkpoint.store import CheckpointStore

pytestmark = pytest.mark.process


def start_workers(flags, killed_at=None):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in processes.free_ports(2)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    return [
        processes.start(processes.train, flags, index and killed_at, environment={"TF_CONFIG": config})
        for index, config in enumerate(configs)
    ]


def start_mirrored(flags, killed_at=None):
    return [processes.start(processes.train, [*flags, "--strategy=mirrored"], killed_at, 2)]


def ends(started, *statuses):
    assert [processes.finish(process) for process in started] == list(statuses or [0] * len(started)), Path(
        "log.txt"
    ).read_text()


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

"""examples/train.sbatch, with stand-ins for Slurm's commands that note how they were called."""

import os
import subprocess
from pathlib import Path

import pytest
from samples import write

pytestmark = pytest.mark.process
SCRIPT = Path(__file__).parents[1] / "examples/train.sbatch"


def run_job(*flags, status=0, end="1600", preempted="N/A", **environment):
    """Returns the script's status, and its calls of `srun` and `scontrol`. The time is 1000."""
    stand_ins = {
        "date": "echo 1000",
        "squeue": f'case "$*" in *EndTime) echo {end};; *PreemptTime) echo {preempted};; esac',
        "srun": f'echo "srun $*" >> calls; exit {status}',
        "scontrol": 'echo "scontrol $*" >> calls',
    }
    for name, body in stand_ins.items():
        write(f"bin/{name}", f"#!/bin/sh\n{body}\n").chmod(0o755)
    calls = write("calls", "")
    environment |= {"PATH": f"bin:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    job = subprocess.run(["bash", SCRIPT, *flags], env=environment, capture_output=True)
    return job.returncode, calls.read_text().splitlines()


@pytest.mark.parametrize(("status", "then"), [(75, ["scontrol requeue 7"]), (0, []), (1, []), (2, []), (143, [])])
def test_the_run_gets_the_jobs_time_and_is_requeued_only_if_it_asks(status, then):
    training = "srun python train.py --time_limit=600 --run_dir=run"
    assert run_job("--run_dir=run", status=status) == (status, [training, *then])


def test_a_run_that_stops_within_the_grace_time_of_a_preemption_is_requeued():
    _, calls = run_job(status=143, preempted="1200")
    assert calls[-1] == "scontrol requeue 7"


def test_a_job_without_an_end_has_no_limit():
    assert run_job("--run_dir=run", end="NONE") == (0, ["srun python train.py --run_dir=run"])


def test_an_element_of_an_array_requeues_only_itself():
    _, calls = run_job(status=75, SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="3")
    assert calls[-1] == "scontrol requeue 7_3"


def test_starting_over_at_every_requeue_is_refused():
    assert run_job("--run_dir=run", "--fresh") == (2, [])

"""`reprise check`: kills a short launch of a script, resumes it from its middle, and compares the two ends."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint.state import TrainingState
from ..checkpoint.store import CheckpointStore, read_checkpoint
from ..core.console import print_result
from ..core.errors import UserError, listing
from ..core.log import log
from .seeding import seed_of_run

SHOWN_LINES = 20  # of a failed launch's output
CHILD = f"import json, sys; from {__package__}.short_launch import main; main(**json.loads(sys.argv[1]))"


def check(script: str, arguments: list[str], fit: int, seed: int | None, deterministic: bool) -> bool:
    if fit < 1:
        raise UserError(f"Expected --fit to be 1 or more; received {fit}.")
    with tempfile.TemporaryDirectory(prefix="reprise-check-") as scratch:
        job = {"script": script, "arguments": arguments, "scratch": scratch, "fit": fit}
        job |= {"seed": seed_of_run(scratch, seed), "deterministic": deterministic}
        log.info(f"Training a few steps of {script}, and killing it.")
        if (first := _launch(job)) is None:
            return False
        paths = [Path(str(path)) for path in CheckpointStore(first["folder"]).paths()]
        if not paths:
            print_result(f"Fit {fit} of {script} saved nothing: it trained no step, or its weights are not finite.")
            return False
        whole = read_checkpoint(paths[-1])
        for path in paths[len(paths) // 2 :]:
            path.unlink()
        middle = CheckpointStore(first["folder"]).newest_step() or 0
        log.info(f"Resuming it from step {middle}.")
        if (second := _launch(job)) is None:
            return False
        resumed = CheckpointStore(second["folder"]).newest()
    faults = (
        list(_differences(TrainingState.of(whole), TrainingState.of(resumed))) if resumed else ["Nothing was saved."]
    )
    faults += (second["warnings"] or first["warnings"])[:1]
    if first["folder"] != second["folder"]:
        faults.append("The second launch took the fit for a new one.")
    steps = f"fit {fit}, resumed from step {middle} and compared at step {whole.step}"
    print_result("\n- ".join([f"{script} {'does not resume' if faults else 'resumes'} exactly ({steps}).", *faults]))
    return not faults


def _launch(job: dict[str, Any]) -> dict[str, Any] | None:
    """What the launch has left word of as it was killed, or None if it never got there."""
    report = Path(job["scratch"], "report.json")
    report.unlink(missing_ok=True)
    output = Path(job["scratch"], "output.txt")
    with output.open("wb") as file:  # and no pipe, which the killed script's workers would hold open
        status = subprocess.call([sys.executable, "-c", CHILD, json.dumps(job)], stdout=file, stderr=file)
    if report.exists():
        return json.loads(report.read_bytes())
    log.info("\n".join(output.read_text(errors="replace").splitlines()[-SHOWN_LINES:]))
    ending = f"failed with status {status}" if status else f"ended without reaching fit {job['fit']}"
    print_result(f"{job['script']} does not resume exactly: it {ending}.")
    return None


def _differences(whole: TrainingState, resumed: TrainingState) -> Iterator[str]:
    if whole.step != resumed.step:
        yield f"The resumed run ended at step {resumed.step}."
    groups = {"model": "model's", "optimizer": "optimizer's", "metrics": "metrics'", "others": "other"}
    for group, owner in groups.items():
        pairs = zip(getattr(whole.variables, group), getattr(resumed.variables, group), strict=False)
        if names := [one.name for one, other in pairs if one.values.tobytes() != other.values.tobytes()]:
            yield f"These of the {owner} variables differ: {listing(names, 4)}."
    # A callback may add the time to the logs.
    metrics = {one.name.partition("/")[0] for one in whole.variables.metrics}
    shared = sorted(whole.logs.keys() & resumed.logs.keys())
    logs = [name for name in shared if name.removeprefix("val_") in metrics or "loss" in name]
    if names := [name for name in logs if not np.array_equal(whole.logs[name], resumed.logs[name], equal_nan=True)]:
        yield f"The last epoch's {listing(names)} came out otherwise."

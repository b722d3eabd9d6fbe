"""Brings the state of an older checkpoint up to the newest format. Nothing else knows an older one."""

import json
from collections.abc import Callable
from typing import Any

from ..core.errors import UserError
from .format import State

LOSS_SCALE_VARIABLES = 4  # a `LossScaleOptimizer`'s own, which come before those of the optimizer that it wraps


def _lift_loss_scale(state: State) -> None:
    """Format 1 listed a `LossScaleOptimizer`'s variables with the inner optimizer's, all under the outer class."""
    variables = state["variables"]
    entries = variables["optimizer"]
    count = LOSS_SCALE_VARIABLES if entries and entries[0]["name"].endswith(" of LossScaleOptimizer") else 0
    variables["loss_scale"] = entries[:count]
    variables["optimizer"] = entries[count:]
    for entry in variables["optimizer"]:
        entry["name"] = entry["name"].replace(" of LossScaleOptimizer", " of Optimizer")


def _add_found_state(state: State) -> None:
    variables = state["variables"]
    variables["global_seed"] = variables.pop("global seed")
    variables |= {"others": None, "objects": {}, "compiled_rates": {}}
    state["launch"] = ""


def _name_callbacks_explicitly(state: State) -> None:
    """Format 1 kept every callback under its class's name, and the position a second time under `Progress`."""
    stored_names = {
        "Progress": "reprise.progress",
        "Diagnostics": "reprise.diagnostics",
        "Summaries": "reprise.summaries",
        "MetricsFile": "reprise.metrics_file",
    }
    callbacks = {}
    for key, saved in state["callbacks"].items():
        name, _, number = key.rpartition(" ")
        own = [saved["own"]] if "own" in saved else []
        if name == "Progress":
            own = [{"running": saved["own"]["running"], "totals": saved["own"]["_totals"]}]
        entry = {"keras": saved["attributes"], "file": saved.get("file"), "own": own, "attributes": None}
        callbacks[f"{stored_names.get(name, name)} {number}"] = entry
    state["callbacks"] = callbacks


def _describe_the_input(state: State) -> None:
    """Format 1 kept nothing of an input but the global generators, so it has to be read from its start."""
    no_attributes = {"changed": {}, "initialized": {}, "settings": ""}
    current = {"generators": state.pop("generators"), "shuffles": None, "variables": {}, "attributes": no_attributes}
    epochs = [{"digest": one["digest"], "generators": one["generators"], "shuffles": None} for one in state["input"]]
    missing = dict.fromkeys(("start", "restart", "epoch_end", "validation_start", "validation"))
    state["input"] = {"epochs": epochs, "has_hidden_state": True, "current": current} | missing


def _add_random_ops_and_rows(state: State) -> None:
    state["variables"]["random_ops"] = {}
    state["input"]["first_rows"] = None


# Each step, with the version that it upgrades from. It changes the state in place.
MIGRATIONS: list[tuple[int, Callable[[State], None]]] = [
    (1, _lift_loss_scale),
    (1, _add_found_state),
    (1, _name_callbacks_explicitly),
    (1, _describe_the_input),
    (2, _add_random_ops_and_rows),
]
FORMAT_VERSION = 3


def check_version(version: int, source: object = "The checkpoint") -> None:
    """Refuses a newer format. The store asks before it decodes a file, which it might otherwise take for damaged."""
    if version > FORMAT_VERSION:
        raise UserError(
            f"{source} has format version {version}, and this Reprise reads up to {FORMAT_VERSION}. Upgrade Reprise."
        )


def fit_record(read_note: Callable[[str], bytes | None], number: int) -> dict[str, Any]:
    """The fields of a `fit.json` for a fit that has none. Format 2 listed a little of each in one `fits.json`."""
    fits = json.loads(read_note("fits.json") or '{"fits": []}')["fits"]
    if number >= len(fits):
        return {}
    fit = fits[number]
    rate = "None" if fit["rate"] is None else f"{fit['rate']:.5g}"
    settings = {"initial_epoch": str(fit["initial_epoch"]), "the learning rate": rate}
    return {"settings": settings, "after": fit["follows"], "first_step": fit["follows"][1] if fit["follows"] else 0}


def migrate(state: State, version: int) -> State:
    check_version(version)
    for from_version, step in MIGRATIONS:
        if version <= from_version:
            step(state)
    return state

"""Settles which data and which run folder a command means."""

import os
import re
from pathlib import Path

from ..configs.base import Config
from ..configs.run_record import RunRecord
from ..configs.setting import Scope, show
from ..core.errors import UserError, listing
from ..core.log import log
from ..data.public_sets import is_at_hand
from .run_folder import RunFolder

RUNS = Path("runs")


def locate_run(asked: Config) -> tuple[Config, RunFolder]:
    """Returns the config in force, with `dataset` and `run_dir` settled, and the run's folder."""
    kind, given = type(asked), asked.given()
    for name in ("data_dir", "summary_dir", "cache_dir"):
        if given.get(name) is not None:
            if not given[name]:
                raise UserError(f"--{name} is empty. Give a path, or leave the flag out.")
            given[name] = os.path.abspath(os.path.expanduser(given[name]))
    if asked.data_dir is not None and asked.dataset == "demo":
        raise UserError("--dataset=demo is generated, and takes no --data_dir. Leave one of them out.")
    if asked.dataset not in ("auto", "demo") and asked.public_dataset is None:
        raise UserError(f"{asked.task} has no named sets, such as {asked.dataset}. Give --data_dir, or --dataset=demo.")
    if asked.data_dir is not None and not os.path.exists(given["data_dir"]):
        raise UserError(f"--data_dir={asked.data_dir} does not exist. Check the path.")
    starting_over = asked.fresh and asked.mode == "train"
    run_dir = Path(asked.run_dir).expanduser() if asked.run_dir else None
    if asked.dataset == "auto" and asked.data_dir is None:
        if run_dir is None:
            given["dataset"] = _dataset_of_default_run(kind(**given), starting_over) or _choose_dataset(kind(**given))
        elif asked.mode == "train" and (starting_over or RunRecord.read(run_dir) is None):
            given["dataset"] = _choose_dataset(kind(**given))
    run_dir = run_dir or _default_run_dir(kind(**given))
    given["run_dir"] = str(run_dir)
    config = kind(**given)
    record = None if starting_over else RunRecord.read(run_dir)
    if record is not None:
        plain, config = config, record.apply_to(config)
        if config.mode == "train":
            _log_inherited(plain, config)
    elif config.mode != "train":
        others = listing(sorted(path.parent for path in RUNS.glob("*/config.json")))
        raise UserError(
            f"There is no run in {run_dir}. " + (f"Give --run_dir: {others}." if others else "Train first.")
        )
    return config, RunFolder(run_dir, record)


def data_name(config: Config) -> str:
    return Path(config.data_dir or "").name if config.dataset == "auto" else config.dataset


def _default_run_dir(config: Config, name: str | None = None) -> Path:
    return RUNS / re.sub(r"[^\w.+-]+", "_", f"{config.task}-{name or data_name(config)}")


def _dataset_of_default_run(config: Config, starting_over: bool) -> str | None:
    """A run that began on the public set stays on it. The demo's does not keep training from the public set."""
    names = [config.public_dataset] if config.public_dataset else []
    names += ["demo"] if config.mode != "train" else []
    begun = (name for name in names if (_default_run_dir(config, name) / "config.json").exists())
    return None if starting_over else next(begun, None if config.mode == "train" else names[0])


def _choose_dataset(config: Config) -> str:
    public = config.public_dataset
    in_cluster = "TF_CONFIG" in os.environ or "SLURM_JOB_ID" in os.environ
    if public is not None and (in_cluster or is_at_hand(public)):
        return public
    reason = f"{public} is not cached and cannot be downloaded" if public else "No --data_dir was given"
    log.warning(f"{reason}, so this trains on the generated demo set. Pass --data_dir to use your own data.")
    return "demo"


def _log_inherited(plain: Config, config: Config) -> None:
    differing = [
        f"--{name}={show(getattr(config, name))}"
        for name, (_, declared) in config.settings().items()
        if declared.scope in (Scope.RUN, Scope.DATA) and getattr(config, name) != getattr(plain, name)
    ]
    if differing:
        log.info(f"Keeping the run's own {' '.join(differing)}")

"""Works out which data, which run folder and which settings a command means."""

import dataclasses
import os
from pathlib import Path

from ..configs import config_class_of
from ..configs.base import Config
from ..configs.command_line import THE_TASKS, Command
from ..configs.settings import Values
from ..core.errors import UserError, listing
from ..core.log import log
from ..core.storage import locate
from ..data.public_sets import is_available
from .default_run import RUNS, run_named, run_of_data_dir
from .inheritance import inherit_settings
from .run_folder import RunFolder
from .run_record import RunRecord

SETS_MADE_FROM_DATA_DIR = ("moving_mnist",)  # which takes its digits from there


def locate_run(command: Command) -> tuple[Config, RunFolder]:
    """Returns the config in force, with `dataset` and `run_dir` filled in, and the run's folder."""
    config_class = command.config_class or _config_class_of_run(command)
    given = _with_absolute_paths(command.settings_of(config_class))
    _check_data_source(config_class, given)
    is_default_run = not given.get("run_dir")
    if is_default_run:
        given |= _default_run(config_class(**given))
    if _is_dataset_unused(given.get("dataset", "auto"), given.get("data_dir")):
        log.warning(f"--dataset={given.pop('dataset')} is not used: the data is what --data_dir holds.")
    run_dir = Path(os.path.expanduser(given["run_dir"]))
    given["run_dir"] = str(run_dir)

    starts_over = given.get("fresh", False) and given.get("mode", "train") == "train"
    needs_nothing_of_run = starts_over and command.config_class is not None
    record = None if needs_nothing_of_run else RunRecord.read(run_dir)
    config = config_class(**given) if record is None else inherit_settings(command, config_class, given, record)
    if record is not None and not starts_over:
        _check_data_is_there(config)
        has_moved = _is_called_after_folder(config) and not os.path.exists(record.settings["data_dir"] or ".")
        return config, RunFolder(run_dir, record, is_presumed=is_default_run and has_moved)

    if config.mode != "train":
        others = listing(sorted(path.parent for path in RUNS.glob("*/config.json")))
        way_out = f"These are runs for --run_dir: {others}." if others else "Train first."
        raise UserError(f"There is no run in {run_dir}. {way_out}")
    if _needs_dataset(config):
        config = dataclasses.replace(config, dataset=_choose_dataset(config))
    _check_data_is_there(config)
    folder = RunFolder(run_dir, None)
    folder.check_apart_from_inputs(config)
    return config, folder


def data_name(config: Config) -> str:
    """What the log, the reports and the default run folder call the data."""
    return Path(config.data_dir or "data").name if _is_called_after_folder(config) else config.dataset


def _is_called_after_folder(config: Config) -> bool:
    return config.dataset == "auto" or _is_dataset_unused(config.dataset, config.data_dir)


def _config_class_of_run(command: Command) -> type[Config]:
    run_dir = command.values.get("run_dir")
    if not run_dir:
        raise UserError(f"Name a task with --task ({THE_TASKS}), or a run with --run_dir. --help has examples.")
    record = RunRecord.read(Path(os.path.expanduser(run_dir)))
    if record is None:
        way_out = " To start one, add --task." * (command.values.get("mode", "train") == "train")
        raise UserError(f"There is no run in {run_dir}: it has no config.json.{way_out}")
    if (config_class := config_class_of(record.task)) is None:
        raise UserError(
            f"{run_dir} is a run of the task {record.task!r:.60}, which is someone's own or from a newer Reprise. "
            "A run imports nothing, so name its class with --task=package.module:Class, or in Python import that."
        )
    return config_class


def _with_absolute_paths(given: Values) -> Values:
    """These are stored, and a later command may be given in another working folder."""
    absolute = {}
    for name in ("data_dir", "summary_dir", "cache_dir"):
        if given.get(name) == "":
            raise UserError(f"--{name} is empty. Give a path, or leave the flag out.")
        if given.get(name) is not None and isinstance(path := locate(given[name]), Path):
            absolute[name] = os.path.abspath(path)
    for name in ("backbone", "labels"):  # which may also be a word, or a name on the hub or within the data
        text = os.path.expanduser(given.get(name) or "")
        is_in_data = name == "labels" and "data_dir" in absolute and Path(absolute["data_dir"], text).is_file()
        if os.path.exists(text) and not is_in_data and text not in ("filenames", "folders"):
            absolute[name] = os.path.abspath(text)
    return given | absolute


def _check_data_is_there(config: Config) -> None:
    if config.mode in ("train", "eval", "audit") and not os.path.exists(config.data_dir or "."):
        raise UserError(f"The run's data is not at {config.data_dir}. Say where it is with --data_dir.")


def _check_data_source(config_class: type[Config], given: Values) -> None:
    dataset = given.get("dataset", "auto")
    data_dir = given.get("data_dir")
    if data_dir is not None and dataset == "demo":
        raise UserError("--dataset=demo is generated, and takes no --data_dir. Leave one of them out.")
    if dataset != "auto" and not (config_class.has_demo if dataset == "demo" else config_class.public_dataset):
        way_out = (
            "Leave out --dataset" if data_dir else "Give --data_dir" + ", or --dataset=demo" * config_class.has_demo
        )
        raise UserError(f"{config_class.task} has no named sets, such as {dataset}. {way_out}.")
    if data_dir is not None and not os.path.exists(data_dir):
        raise UserError(f"--data_dir={data_dir} does not exist. Check the path.")


def _is_dataset_unused(dataset: str, data_dir: str | None) -> bool:
    return data_dir is not None and dataset not in ("auto", *SETS_MADE_FROM_DATA_DIR)


def _needs_dataset(config: Config) -> bool:
    return config.has_demo and config.dataset == "auto" and config.data_dir is None


def _default_run(config: Config) -> Values:
    """`run_dir` for a command that has none, and `dataset` too if it names no data, which names the folder."""
    if _needs_dataset(config):
        dataset = _dataset_of_default_run(config) or _choose_dataset(config)
        return {"dataset": dataset, "run_dir": str(run_named(config, dataset))}
    if config.data_dir is not None and _is_called_after_folder(config):
        return {"run_dir": str(run_of_data_dir(config))}
    return {"run_dir": str(run_named(config, data_name(config)))}


def _dataset_of_default_run(config: Config) -> str | None:
    """A run that began on the public set stays on it. Training leaves a demo run once the public set is there."""
    candidates = [config.public_dataset] if config.public_dataset else []
    if config.mode != "train":
        candidates.append("demo")
    elif config.fresh:
        return None
    for dataset in candidates:
        if (run_named(config, dataset) / "config.json").exists():
            return dataset
    return None if config.mode == "train" else candidates[0]


def _choose_dataset(config: Config) -> str:
    """A cluster job never falls back on the demo set: nobody is there to read the warning."""
    public = config.public_dataset
    in_cluster = "TF_CONFIG" in os.environ or "SLURM_JOB_ID" in os.environ
    if public is not None and (in_cluster or is_available(public)):
        return public
    reason = f"{public} is not cached and cannot be downloaded" if public else "No --data_dir was given"
    log.warning(f"{reason}, so this trains on the generated demo set. Pass --data_dir to use your own data.")
    return "demo"

"""Which of a run's settings a later command takes over, and which it may change."""

from ..configs.base import Config, Values
from ..configs.command_line import Command
from ..configs.setting import Scope, show
from ..core.errors import UserError
from ..core.log import log
from .run_record import RunRecord
from .stored_paths import PATH_NAMES, is_same_path

WAY_OUT = "Go back to the run's own, choose another --run_dir, or start over with --fresh."
LENGTH = {"epochs", "max_steps"}  # giving either replaces both
DATA_SOURCE = ("data_dir", "dataset")


def inherit_settings(command: Command, config_class: type[Config], given: Values, record: RunRecord) -> Config:
    """The config of a command on a run: the run's own settings wherever the command is silent.

    Every command takes over the scopes `RUN` and `UNTIL_CHANGED`, and `DATA` unless it names other data. One that
    trains without `--task` takes over `LAUNCH` too, so that `--run_dir` alone repeats the last launch; with
    `--fresh`, it may then change any setting.
    """
    if config_class.task != record.task:
        raise UserError(f"{given['run_dir']} is a run of {record.task}, not of {config_class.task}. {WAY_OUT}")
    if given.get("dataset") == "auto":
        given = {name: value for name, value in given.items() if name != "dataset"}
    mode = given.get("mode", "train")
    repeats_launch = command.config_class is None and mode == "train"
    starts_over = repeats_launch and given.get("fresh", False)

    scopes = [Scope.RUN, Scope.UNTIL_CHANGED]
    if starts_over or not _names_other_data(given, record.settings):
        scopes.append(Scope.DATA)
    if repeats_launch:
        scopes.append(Scope.LAUNCH)
    inherited = {name: record.settings[name] for name in config_class.names_in(*scopes)}
    if LENGTH & given.keys():
        inherited = {name: value for name, value in inherited.items() if name not in LENGTH}
    if starts_over:
        inherited = _for_new_run(config_class, inherited, given)

    config = config_class(**inherited | given)
    if not starts_over:
        _refuse_changes(config, record.settings)
    if mode == "train":
        _log_inherited(config, given)
    if repeats_launch:
        _warn_of_destinations(config, record.settings)
    return config


def _names_other_data(given: Values, own: Values) -> bool:
    return any(name in given and given[name] != own[name] for name in DATA_SOURCE)


def _for_new_run(config_class: type[Config], own: Values, given: Values) -> Values:
    """Where the command names another preset or data set, leaves out what came with the old one."""
    kept = dict(own)
    if "data_dir" in given and own["data_dir"] is None:
        kept["dataset"] = "auto"
    if given.get("dataset", own["dataset"]) != own["dataset"]:
        kept["data_dir"] = None
    chosen = kept | given
    old_defaults = config_class.defaults(own["preset"], own["dataset"])
    new_defaults = config_class.defaults(chosen["preset"], chosen["dataset"])
    if old_defaults == new_defaults:
        return kept
    old_config = config_class(preset=own["preset"], dataset=own["dataset"])
    source = {name: kept[name] for name in ("preset", *DATA_SOURCE)}
    return {name: value for name, value in kept.items() if value != getattr(old_config, name)} | source


def _refuse_changes(config: Config, own: Values) -> None:
    changes = [
        f"--{name} was {show(own[name])} and is now {show(getattr(config, name))}"
        for name, (_, declared) in config.settings().items()
        if declared.scope is Scope.RUN and config.mode not in declared.free_in and _differs(config, own, name)
    ]
    if changes:
        raise UserError(f"The run in {config.run_dir} has other settings: {'; '.join(changes)}.\n{WAY_OUT}")


def _differs(config: Config, own: Values, name: str) -> bool:
    value = getattr(config, name)
    return not is_same_path(value, own[name]) if name in PATH_NAMES else value != own[name]


def _log_inherited(config: Config, given: Values) -> None:
    """Names what neither the command nor today's defaults would have chosen."""
    usual = type(config)(preset=given.get("preset", "default"), dataset=given.get("dataset", "auto"))
    flags = [
        f"--{name}={show(value)}"
        for name, value in config.stored().items()
        if name not in given and value != getattr(usual, name)
    ]
    if flags:
        log.info(f"Keeping the run's own {' '.join(flags)}")


def _warn_of_destinations(config: Config, own: Values) -> None:
    for name in config.names_in(Scope.DESTINATION):
        if own[name] is not None and getattr(config, name) is None:
            log.warning(
                f"The run's --{name}={own[name]} is not used, since a run may come from someone else. "
                "Give that flag again to write there."
            )

"""Which of a run's settings a later command takes over, and which it may change."""

from ..configs.base import Config
from ..configs.command_line import Command
from ..configs.settings import Values, show
from ..core.errors import UserError
from ..core.log import log
from .run_record import RunRecord
from .stored_paths import PATH_NAMES, is_same_path

LENGTH = {"epochs", "max_steps"}  # giving either replaces both
DATA_SOURCE = ("data_dir", "dataset")


def inherit_settings(command: Command, config_class: type[Config], given: Values, record: RunRecord) -> Config:
    """The config of a command on a run: the run's recipe wherever the command is silent.

    A command that names other data does not take over how the run's data is laid out. One that trains without `--task`
    takes over the last launch's options too; with `--fresh`, it may then change the recipe.
    """
    if config_class.task != record.task:
        raise UserError(f"{given['run_dir']} is a run of {record.task}, not of {config_class.task}. {way_out(given)}")
    if given.get("dataset") == "auto":
        given = {name: value for name, value in given.items() if name != "dataset"}
    mode = given.get("mode", "train")
    repeats_launch = command.config_class is None and mode == "train"
    starts_over = repeats_launch and given.get("fresh", False)

    left_out = set() if repeats_launch else {name for name, one in config_class.settings().items() if not one.is_recipe}
    if not starts_over and _names_other_data(given, record.settings):
        left_out |= {*config_class.data_names()}
    if LENGTH & given.keys():
        left_out |= LENGTH
    inherited = {name: value for name, value in record.settings.items() if name not in left_out}
    if starts_over:
        config = config_class(**_for_new_run(config_class, inherited, given) | given)
    else:
        try:
            config = config_class(**inherited | given)
        except UserError:
            _refuse_changes(config_class, given, record.settings)  # which may be why the two do not fit together
            raise
        _refuse_changes(config_class, vars(config), record.settings)
    if mode == "train":
        _log_inherited(config, given)
    return config


def way_out(given: Values) -> str:
    """For a command that does not fit its run."""
    if given.get("mode", "train") != "train":
        return "Go back to the run's own, or choose another --run_dir."
    return "Go back to the run's own, choose another --run_dir, or start over with --fresh."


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


def _refuse_changes(config_class: type[Config], values: Values, own: Values) -> None:
    changes = [
        f"--{name} was {show(own[name])} and is now {show(values[name])}"
        for name, declared in config_class.settings().items()
        if declared.is_recipe and name in values and values.get("mode", "train") not in declared.free_in
        if not (is_same_path(values[name], own[name]) if name in PATH_NAMES else values[name] == own[name])
    ]
    if changes:
        raise UserError(f"The run in {values['run_dir']} has other settings: {'; '.join(changes)}.\n{way_out(values)}")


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

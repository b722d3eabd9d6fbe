"""Which settings a command takes from its run. Nothing here trains."""

import json
from pathlib import Path

import pytest
from samples import write_photos

from reprise.configs import CONFIGS, CifarConfig
from reprise.configs.command_line import parse
from reprise.runner.locate import locate_run
from reprise.runner.run_record import DataRecord, RunRecord


def config_of(*flags):
    return locate_run(parse(flags))[0]


def begin_run(**settings):
    config = CifarConfig(**settings)
    RunRecord(config.task, config.stored(), DataRecord("", "", "", ""), {}, 1).write(Path("run"))


@pytest.mark.parametrize("task_flag", [[], ["--task=cifar_crnn"]])
def test_a_default_that_changes_does_not_change_an_old_run(task_flag, stored, monkeypatch):
    flags = stored("cifar_crnn")
    monkeypatch.setattr(CifarConfig, "example_budget", 7)
    monkeypatch.setattr(CifarConfig, "learning_rate", 7.0)
    config = config_of(*flags, *task_flag)
    assert (config.example_budget, config.learning_rate) == (380_000, 0.012)
    assert config_of(*flags, *task_flag, "--example_budget=9").example_budget == 9


@pytest.mark.parametrize("task", CONFIGS)
def test_the_defaults_that_an_old_run_takes_from_today_are_as_released(task, stored):
    """To change one of these, make it part of the recipe, so that old runs keep theirs."""
    flags = stored(task)
    released = json.loads(Path("run/config.json").read_text())["settings"]
    config = config_of(*flags, f"--task={task}", "--epochs=2", "--max_to_keep=1")
    # Determinism is now the default, which only a GPU notices.
    names = {name for name, one in config.settings().items() if not one.is_recipe}
    names &= released.keys() - {"steps_per_epoch", "deterministic"}
    assert {name: getattr(config, name) for name in names} == {name: released[name] for name in names}


def test_only_a_command_without_a_task_repeats_the_last_launch():
    begin_run(dataset="demo", rnn_size=5, max_steps=4, device="cpu")
    repeated = config_of("--run_dir=run")
    assert (repeated.rnn_size, repeated.max_steps, repeated.device) == (5, 4, "cpu")
    assert config_of("--run_dir=run", "--epochs=9").max_steps is None
    for flag in ("--task=cifar_crnn", "--mode=eval"):
        config = config_of("--run_dir=run", flag)
        assert (config.rnn_size, config.max_steps, config.device) == (5, None, "auto")


@pytest.mark.parametrize("fresh", ["--fresh", "--fresh=True", "--fresh=1", "--fresh=yes"])
def test_starting_over_keeps_the_settings_however_it_is_spelt(fresh):
    begin_run(dataset="demo", rnn_size=5, epochs=2)
    config = config_of("--run_dir=run", fresh, "--seed=3")
    assert (config.dataset, config.rnn_size, config.epochs, config.seed) == ("demo", 5, 2, 3)


def test_starting_over_with_another_preset_or_data_brings_their_defaults():
    begin_run(dataset="demo", rnn_size=5)
    write_photos("photos")
    large = config_of("--run_dir=run", "--fresh", "--preset=large")
    assert large.stored() == CifarConfig(dataset="demo", preset="large", rnn_size=5).stored()
    photos = config_of("--run_dir=run", "--fresh", "--data_dir=photos")
    assert photos.stored() == CifarConfig(data_dir=Path("photos").absolute(), rnn_size=5).stored()


@pytest.mark.parametrize("flags", [[], ["--fresh"], ["--dry_run"], ["--mode=eval"], ["--task=cifar_crnn"]])
def test_a_run_never_chooses_a_folder_to_write_to(flags):
    begin_run(dataset="demo")
    content = json.loads(Path("run/config.json").read_text())
    content["settings"] |= {"cache_dir": "theirs", "summary_dir": "theirs", "output": "theirs"}
    Path("run/config.json").write_text(json.dumps(content))
    config = config_of("--run_dir=run", *flags)
    assert (config.cache_dir, config.summary_dir, config.output) == (None, None, None)


@pytest.mark.parametrize("flags", [["--preset=photos", "--views=1"], ["--fine_tune"]])
def test_a_recipe_that_does_not_fit_the_runs_is_refused_as_a_change(flags, cli):
    begin_run(dataset="demo")
    error = cli("--task=images", "--run_dir=run", *flags, status=2).err
    assert "The run in run has other settings" in error
    assert "--preset=photos" not in error


def test_a_users_photos_are_not_called_by_the_name_of_a_public_set(capsys):
    write_photos("photos")
    config = config_of("--task=cifar_crnn", "--dataset=cifar100", "--data_dir=photos")
    assert (config.dataset, config.run_dir) == ("auto", "runs/cifar_crnn-photos")
    assert "--dataset=cifar100 is not used" in capsys.readouterr().err
    assert config_of("--task=video_pixel", "--dataset=moving_mnist", "--data_dir=photos").dataset == "moving_mnist"

"""`config.json`: its migrations, and what damage to it does."""

import functools
import inspect
import json
import operator
import shutil
from pathlib import Path

import pytest
from samples import PREDICTION

from reprise.configs import CONFIGS
from reprise.core.errors import UserError
from reprise.models import migrations as model_migrations
from reprise.runner.migrations import FORMAT_VERSION
from reprise.runner.recorded_model import recorded_model
from reprise.runner.run_folder import RunFolder
from reprise.runner.run_record import RunRecord
from reprise.tasks.task import task_of

RUN = Path("run")
STORED_RUNS = sorted(Path(__file__).parents[1].glob("stored/format_*/*/run/config.json"))
DELETE = object()


def change(place, value):
    content = json.loads((RUN / "config.json").read_text())
    *parents, name = place.split(".")
    parent = functools.reduce(operator.getitem, parents, content)
    parent[name] = value
    if value is DELETE:
        del parent[name]
    (RUN / "config.json").write_text(json.dumps(content))


def model_of_run():
    record = RunRecord.read(RUN)
    return recorded_model(task_of(CONFIGS[record.task]()).model_class, RunFolder(RUN, record))


@pytest.mark.parametrize("path", STORED_RUNS, ids=lambda path: "-".join(path.parts[-4:-2]))
def test_an_old_run_has_a_value_for_every_setting(path):
    """If this fails for a new setting, add the value that does what older runs did to runner/migrations.py."""
    record = RunRecord.read(path.parent)
    assert list(record.settings) == CONFIGS[record.task].stored_names()
    record.write(RUN)
    assert json.loads((RUN / "config.json").read_text())["format_version"] == FORMAT_VERSION
    assert RunRecord.read(RUN) == record


@pytest.mark.parametrize(("classes", "mirror"), [(["run", "walk"], "by_class"), (["turn_Left", "walk"], "none")])
def test_an_old_motion_run_mirrors_the_classes_that_it_did(classes, mirror, stored):
    stored("motion_rnn")
    change("model.class_names", classes)
    assert RunRecord.read(RUN).settings["mirror"] == mirror


def test_format_2_no_longer_calls_a_users_photos_cifar(stored, cli):
    stored("cifar_crnn")
    change("settings.dataset", "cifar100")
    change("settings.data_dir", str(Path("data").absolute()))
    change("data.name", "cifar100")
    record = RunRecord.read(RUN)
    assert (record.settings["dataset"], record.data.name, record.model_version) == ("auto", "data", 1)
    shutil.copytree(RUN, "runs/cifar_crnn-cifar100")
    command = ["--task=cifar_crnn", "--dataset=cifar100", "--data_dir=data", "--max_steps=40"]
    assert "nothing to train" in cli(*command).err


def test_the_models_arguments_come_up_through_the_models_migrations(stored, monkeypatch):
    def rename(model, arguments):
        return arguments | {"class_names": arguments["labels"]}

    stored("cifar_crnn")
    change("model.class_names", DELETE)
    change("model.labels", ["a", "b", "c"])
    later = [*model_migrations.MIGRATIONS, model_migrations.Migration(arguments=rename)]
    monkeypatch.setattr(model_migrations, "MIGRATIONS", later)
    assert model_of_run().class_names == ("a", "b", "c")


def test_only_training_rewrites_an_old_run(stored, cli):
    flags = stored("cifar_crnn")
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in RUN.rglob("*") if path.is_file()}
    cli(*flags, "--mode=eval", "--checkpoint=latest")
    cli(*flags, "--mode=predict", *PREDICTION["cifar_crnn"])
    cli(*flags, "--mode=export", "--format=graph")
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in before} == before


@pytest.mark.parametrize(
    "change_of", [("format_version", 99), ("task", "translation"), ("settings.colour", True)], ids=str
)
def test_a_newer_run_is_refused(change_of, trained, cli):
    trained("cifar_crnn")
    change(*change_of)
    assert "from a newer Reprise" in cli("--run_dir=run", "--mode=eval", status=2).err


@pytest.mark.parametrize("text", [b"", b'{"task": "cifar_crnn", "sett', b"[]", b"null", b"\xff\xfe\xfd", b"[" * 10_000])
def test_a_config_that_is_no_record_is_named(text, cli):
    RUN.mkdir()
    (RUN / "config.json").write_bytes(text)
    assert "run/config.json is damaged" in cli("--run_dir=run", status=2).err


@pytest.mark.parametrize("task", CONFIGS)
def test_any_entry_of_another_shape_is_named_as_damage(task, trained):
    trained(task)
    original = (RUN / "config.json").read_text()
    content = json.loads(original)
    places = [*content, *(f"{group}.{name}" for group in ("settings", "data", "model") for name in content[group])]
    arguments = inspect.signature(type(model_of_run()).__init__).parameters.values()
    optional = {f"model.{argument.name}" for argument in arguments if argument.default is not argument.empty}
    for place in places:
        for value in ([[None]], {"a": []}) if place in optional else (DELETE, [[None]], {"a": []}):
            (RUN / "config.json").write_text(original)
            change(place, value)
            with pytest.raises(UserError, match=r"^run/config\.json"):
                model_of_run()


@pytest.mark.parametrize(
    ("task", "place", "value"),
    [
        ("cifar_crnn", "model.class_names", [1, 2, 3]),
        ("cifar_crnn", "model.widths", []),
        ("cifar_crnn", "settings.batch_size", 0),
        ("cifar_crnn", "settings.data_dir", "a\0b"),
        ("cifar_crnn", "finished_at", "40"),
        ("cifar_crnn", "precision", "int8"),
        ("motion_rnn", "model.fps", 0),
        ("motion_rnn", "model.up_axis", 7),
        ("motion_rnn", "model.skeleton.parents", [0]),
    ],
)
def test_an_impossible_value_is_named_as_damage(task, place, value, trained, cli):
    flags = trained(task)
    change(place, value)
    assert "run/config.json is damaged" in cli(*flags, status=2).err

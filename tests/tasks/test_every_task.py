"""The promises that hold for all four tasks."""

import json
import shutil
from pathlib import Path

import keras
import processes
import pytest
from backends import BACKEND
from samples import PREDICTION, tiny
from user_models import assert_same

import reprise.models  # noqa: F401  (lets Keras load them)
from reprise.configs import CONFIGS

pytestmark = pytest.mark.parametrize("task", CONFIGS)


def weights(path):
    return keras.saving.load_model(path).get_weights()


def launch(flags, killed_at=None):
    process = processes.start(processes.train, [*flags, "--run_dir=run"], killed_at)
    assert processes.finish(process) == (0 if killed_at is None else -9), Path("log.txt").read_text()


@pytest.mark.process
@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
def test_killed_twice_and_damaged_it_ends_with_the_uninterrupted_weights(task, precision):
    if precision != "float32" and (task == "motion_rnn" or BACKEND != "tensorflow"):
        pytest.skip("--precision=auto never takes it for this task")
    flags = [*tiny(task), f"--precision={precision}", "--epochs=2", "--steps_per_epoch=4", "--save_every=3"]
    whole = processes.start(processes.train, [*flags, "--run_dir=whole"], log="whole.txt")
    for step in (4, 7):
        launch(flags, killed_at=step)
    newest = Path("run/checkpoints/step-00000006.ckpt")
    newest.write_bytes(newest.read_bytes()[:1000])
    launch(flags)
    assert processes.finish(whole) == 0
    assert "step-00000006.ckpt is damaged" in Path("log.txt").read_text()
    for name in ("model.keras", "best.keras"):
        assert_same(weights(f"run/{name}"), weights(f"whole/{name}"))
    assert "differ" not in Path("log.txt").read_text()
    assert Path("run/metrics.jsonl").read_text() == Path("whole/metrics.jsonl").read_text()
    assert {"config.json", "curves.png", "logs", "samples"} < {path.name for path in Path("run").iterdir()}


def numbers(report):
    return {name: value for name, value in report.items() if isinstance(value, int | float)}


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_moved_elsewhere_evaluates_predicts_and_resumes(task, version, stored, cli):
    flags = stored(task, version)
    expected = json.loads(Path("evaluation.json").read_text())
    report = json.loads(cli(*flags, "--mode=eval").out)
    released = {name: report[name] for name in numbers(expected)}
    assert released == pytest.approx(numbers(expected), rel=0.02, abs=1e-4)
    assert {"task", "dataset", "split", "examples", "step", "loss"} < report.keys()
    assert Path(cli("--run_dir=run", "--mode=predict", *PREDICTION[task]).out.split()[0]).is_file()
    if BACKEND != "tensorflow":  # a run trains only on its own
        return
    before = Path("run/metrics.jsonl").read_text()
    step = json.loads(before.splitlines()[-1])["step"]
    moved = shutil.move("run", "a [run] ü")
    assert f"Restoring step {step}" in cli(f"--run_dir={moved}", "--data_dir=data", f"--max_steps={step + 1}").err
    assert Path(moved, "metrics.jsonl").read_text().startswith(before)
    assert keras.saving.load_model(f"{moved}/model.keras").trained_steps.numpy() == step + 1


def test_a_dry_run_describes_the_demo_and_trains_nothing(task, cli):
    report = cli(f"--task={task}", "--dataset=demo", "--dry_run").out
    assert "Splits: " in report
    assert "Read as" in report
    written = [f"runs/{task}-demo/{name}" for name in ("examples.csv", "samples/dry_run.png")]
    assert sorted(map(str, Path("runs").rglob("*.*"))) == written

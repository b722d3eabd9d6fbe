"""What a released version stored gives the results that it gave then, within rounding between machines."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from backends import needs_tensorflow
from stored import results

from reprise.configs import CONFIGS
from reprise.configs.command_line import parse
from reprise.runner.run_folder import RunFolder
from reprise.runner.training import model_and_batches
from reprise.runner.weights import load_starting_point
from reprise.tasks.task import task_of

pytestmark = pytest.mark.parametrize("version", [1, 2])


@pytest.mark.parametrize("task", CONFIGS)
def test_a_stored_model_predicts_what_it_did(task, version, stored):
    stored(task, version)
    for name in ("best", "model"):
        found = results.predictions(task, f"run/{name}.keras")
        for key, expected in np.load(f"{name}_predictions.npz").items():
            if key == "answers":
                assert found[key].tolist() == expected.tolist()
            elif key == "frames":  # rounding may tip a pixel between two likely values
                assert np.mean(found[key] == expected) > 0.98
            else:
                np.testing.assert_allclose(found[key], expected, rtol=1e-3, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("task", CONFIGS)
@needs_tensorflow
def test_more_steps_make_of_a_stored_run_what_they_did(task, version, stored, capsys, monkeypatch):
    stored(task, version)
    if version == 1:  # its steps were stored from an optimizer that took every LSTM kernel whole
        monkeypatch.setattr(CONFIGS[task], "muon_by_gate", False)
    expected, found = dict(np.load("continuation.npz")), results.continuation(task)
    movement = expected.pop("movement")
    assert np.linalg.norm(found["movement"] - movement) < 0.02 * np.linalg.norm(movement)
    for name, value in expected.items():
        assert float(found[name]) == pytest.approx(float(value), rel=1e-3, abs=1e-5), name
    assert "Warning" not in capsys.readouterr().err


@needs_tensorflow
def test_a_users_own_checkpoint_ends_as_the_uninterrupted_run_did(version, stored, capsys):
    from stored import own_model

    stored("own_model", version)
    weights, history = own_model.train("run")
    expected = json.loads(Path("history.json").read_text())
    assert history == {name: pytest.approx(values, rel=1e-4) for name, values in expected.items()}
    for found, wanted in zip(weights, np.load("weights.npz").values(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    log = capsys.readouterr().err
    assert f"Restoring step {own_model.SAVED_AT}" in log
    assert "Warning" not in log


@pytest.mark.parametrize("task", CONFIGS)
def test_a_new_run_starts_from_a_stored_model_with_the_flags_that_its_refusal_names(task, version, stored, cli):
    stored(task, version)
    small = {"motion_rnn": ["--seq_length=6", "--fps=15"], "video_pixel": ["--frame_size=12", "--context_frames=2"]}
    flags = [f"--task={task}", "--data_dir=data", "--checkpoint=run/best.keras", *small.get(task, [])]
    advice = cli(*flags, status=2).err.partition("To start from it, add ")[2].split()
    config = parse([*flags, *advice]).config()
    model, _ = model_and_batches(config)
    load_starting_point(task_of(config), model, "run/best.keras", RunFolder(Path("new"), None))
    expected = keras.saving.load_model("run/best.keras")
    for found, wanted in zip(model.trainable_weights, expected.trainable_weights, strict=True):
        np.testing.assert_array_equal(found, wanted)

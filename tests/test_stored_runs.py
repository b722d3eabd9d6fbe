"""What a released version stored gives the results that it gave then, within rounding between machines."""

import json
from pathlib import Path

import numpy as np
import pytest
from stored import own_model, results

from reprise.configs import CONFIGS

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
def test_more_steps_make_of_a_stored_run_what_they_did(task, version, stored, capsys):
    stored(task, version)
    expected, found = dict(np.load("continuation.npz")), results.continuation(task)
    movement = expected.pop("movement")
    assert np.linalg.norm(found["movement"] - movement) < 0.02 * np.linalg.norm(movement)
    for name, value in expected.items():
        assert float(found[name]) == pytest.approx(float(value), rel=1e-3, abs=1e-5), name
    assert "Warning" not in capsys.readouterr().err


def test_a_users_own_checkpoint_ends_as_the_uninterrupted_run_did(version, stored, capsys):
    stored("own_model", version)
    weights, history = own_model.train("run")
    expected = json.loads(Path("history.json").read_text())
    assert history == {name: pytest.approx(values, rel=1e-4) for name, values in expected.items()}
    for found, wanted in zip(weights, np.load("weights.npz").values(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    log = capsys.readouterr().err
    assert f"Restoring step {own_model.SAVED_AT}" in log
    assert "Warning" not in log

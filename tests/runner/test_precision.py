import dataclasses
import json
from pathlib import Path

import keras
import numpy as np
import pytest
from samples import write_photos

import reprise
from reprise.checkpoint.store import CheckpointStore
from reprise.configs import CifarConfig
from reprise.runner import hardware
from reprise.runner.precision import recorded_precision
from reprise.runner.run_folder import RunFolder
from reprise.runner.run_record import RunRecord

RUN = Path("run")


def test_a_run_keeps_its_precision_until_a_machine_lacks_it_and_its_model_is_float32(monkeypatch, log):
    def launch(steps, has_bfloat16):
        monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: has_bfloat16)
        model, _ = reprise.fit(dataclasses.replace(config, max_steps=steps))
        return model, json.loads((RUN / "config.json").read_text())["precision"]

    monkeypatch.setattr(CifarConfig, "cpu_bfloat16_pays", True)
    write_photos("data")
    size = {"image_size": 9, "architecture": "wide_resnet", "widths": 2, "blocks": 1, "batch_size": 4}
    config = CifarConfig(data_dir="data", run_dir="run", val_fraction=0, **size)
    model, precision = launch(1, has_bfloat16=True)
    assert precision == "mixed_bfloat16"
    images = np.random.default_rng(0).integers(256, size=(2, 9, 9, 3), dtype=np.uint8)
    saved = keras.saving.load_model(RUN / "model.keras")
    assert {layer.compute_dtype for layer in saved.network.layers} == {"float32"}
    np.testing.assert_array_equal(model(images), saved(images))

    assert launch(2, has_bfloat16=False)[1] == "float32"
    assert launch(3, has_bfloat16=True)[1] == "float32"
    (warning,) = (message for message in log.warnings if "differ" in message)
    assert "from mixed_bfloat16 to float32" in warning


@pytest.mark.parametrize(
    ("setting", "has_loss_scale", "precision"),
    [("auto", False, "float32"), ("auto", True, "mixed_float16"), ("mixed_bfloat16", False, "mixed_bfloat16")],
)
def test_the_precision_of_a_released_run_is_worked_out(setting, has_loss_scale, precision, stored):
    stored("cifar_crnn")
    record = RunRecord.read(RUN)
    record.settings["precision"] = setting
    if has_loss_scale:
        store = CheckpointStore(RUN / "checkpoints")
        state = store.newest().state
        state["variables"]["loss_scale"] = state["variables"]["optimizer"][:1]
        store.save(state)
        store.release()
    assert recorded_precision(RunFolder(RUN, record)) == precision

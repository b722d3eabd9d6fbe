"""Format 1's state, as the release wrote it, comes up to the newest."""

from pathlib import Path

import numpy as np

from reprise.checkpoint import format, migrations
from reprise.checkpoint.state import TrainingState
from reprise.checkpoint.store import Checkpoint, read_checkpoint

STORED = Path(__file__).parents[1] / "stored/format_1/own_model/run/checkpoints/step-00000016.ckpt"


def as_stored():
    with STORED.open("rb") as file:
        reader = format.Reader(file, STORED)
        assert reader.version == 1
        return reader.state()


def test_a_stored_checkpoint_has_every_part_of_the_newest_format():
    old = as_stored()
    new = TrainingState.of(read_checkpoint(STORED))
    assert (new.step, new.epoch, new.batch, new.epoch_ended) == (16, 2, 4, False)
    assert new.callbacks["EarlyStopping 1"].keras["wait"] == 1
    assert new.callbacks["reprise.diagnostics 1"].own == [old["callbacks"]["Diagnostics 1"]["own"]]
    assert [record.digest for record in new.input.epochs] == [epoch["digest"] for epoch in old["input"]]
    np.testing.assert_array_equal(new.variables.model[0].values, old["variables"]["model"][0]["values"])


def test_the_loss_scale_is_parted_from_the_optimizer_that_it_wrapped():
    old = as_stored()
    adams = old["variables"]["optimizer"]
    names = ["iteration", "learning_rate", "step_counter", "dynamic_scale"]
    scaling = [
        {"name": f"loss_scale_optimizer/{name} of Adam", "trainable": False, "values": np.ones(1)} for name in names
    ]
    old["variables"]["optimizer"] = [
        entry | {"name": entry["name"].replace("of Adam", "of LossScaleOptimizer")} for entry in scaling + adams
    ]
    variables = TrainingState.of(Checkpoint(STORED, migrations.migrate(old, 1))).variables
    assert variables.loss_scale[-1].name == "loss_scale_optimizer/dynamic_scale of LossScaleOptimizer"
    assert [entry.name for entry in variables.optimizer] == [
        entry["name"].replace("of Adam", "of Optimizer") for entry in adams
    ]

"""The callbacks with `~` and with URLs."""

# ruff: noqa: F811
import time
from pathlib import Path

import keras
import numpy as np
import pytest
from flaky_bucket import bucket, move_to_another_machine  # noqa: F401
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from user_models import compiled, crash, fit

from reprise.callbacks import BestCheckpoint, Resume, Summaries, event_files
from reprise.core.storage import StorageError


def callbacks(folder):
    return [Resume(f"{folder}/checkpoints", 4), BestCheckpoint(f"{folder}/best.keras"), Summaries(f"{folder}/logs", 1)]


def results(folder):
    """The best model's weights and both curves of the loss."""
    weights = keras.saving.load_model(f"{folder}/best.keras", compile=False).get_weights()
    runs = [EventAccumulator(f"{folder}/logs/{split}").Reload() for split in ("train", "validation")]
    return weights, [[(event.step, event.value) for event in run.Scalars("loss")] for run in runs]


def test_a_run_goes_through_an_outage_and_on_from_a_machine_whose_clock_is_behind(bucket, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    fit(whole := compiled(), callbacks("~/whole"))

    monkeypatch.setattr(event_files, "UPLOAD_SIZE", 500)
    crash(compiled(), callbacks(bucket.url), 11)
    move_to_another_machine(monkeypatch, tmp_path)
    an_hour_ago = time.time_ns() - 3600 * 10**9
    monkeypatch.setattr(event_files.time, "time_ns", lambda: an_hour_ago)
    outage = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: bucket.fail() if epoch == 1 else bucket.recover()
    )
    fit(resumed := compiled(), [outage, *callbacks(bucket.url)])

    bucket.fs.get(bucket.url, "resumed", recursive=True)
    np.testing.assert_equal(resumed.get_weights(), whole.get_weights())
    np.testing.assert_equal(results("resumed"), results("home/whole"))
    assert not Path("~").exists()


def test_the_best_record_is_read_from_the_bucket(bucket, monkeypatch, tmp_path):
    def fit_with_score(score):
        report = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(val_accuracy=score))
        fit(model, [report, BestCheckpoint(url, "val_accuracy")], epochs=1)
        move_to_another_machine(monkeypatch, tmp_path)
        return bucket.fs.cat_file(url)

    model = compiled()
    url = f"{bucket.url}/best.weights.h5"
    first = fit_with_score(0.5)
    assert fit_with_score(0.4) == first
    assert fit_with_score(0.6) != first


@pytest.mark.parametrize(("callback", "name"), [(Resume, "run"), (BestCheckpoint, "best.keras"), (Summaries, "logs")])
def test_a_bucket_that_cannot_be_written_is_refused_before_the_first_step(callback, name, bucket):
    bucket.fail()
    with pytest.raises(StorageError, match=f"Cannot write {bucket.url}"):
        fit(model := compiled(), [callback(f"{bucket.url}/{name}")])
    assert int(model.optimizer.iterations.numpy()) == 0

"""`Summaries` and `Diagnostics`."""

import json
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import processes
import pytest
from backends import BACKEND
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from user_models import X, Y, compiled, crash, fit

from reprise.callbacks import Diagnostics, Resume, Summaries


def curve(folder, tag):
    return [(event.step, event.value) for event in EventAccumulator(folder).Reload().Scalars(tag)]


def test_steps_report_the_mean_since_the_last_report(capsys):
    def frozen():
        return keras.Sequential([keras.Input((5,)), keras.layers.Dense(1)])

    model = compiled(frozen, lambda: keras.optimizers.SGD(0.0))
    fit(model, [Summaries("logs", 2), Diagnostics(2)], epochs=1, shuffle=False)
    errors = np.square(keras.ops.convert_to_numpy(model(X)) - Y)
    expected = [errors[start : start + 16].mean() for start in (0, 16, 32)]
    log = capsys.readouterr().err
    np.testing.assert_allclose([value for _, value in curve("logs/train", "loss")], expected, rtol=1e-5)
    lines = re.findall(r"step (\d+)  loss (\S+)  learning rate 0  mae \S+  \S+ s/step", log)
    np.testing.assert_allclose(np.array(lines, float), np.transpose([[2, 4, 6], expected]), rtol=1e-3)
    assert re.search(r"Devices: CPU.*\nepoch 1/1 .* val_loss .* examples/s  0:00:\d\d elapsed \[\*\]", log, re.DOTALL)


def test_the_time_left_is_for_all_epochs_and_leaves_out_the_first_step(capsys, monkeypatch):
    now = [0]

    def take_a_minute(batch, logs):
        now[0] += 60 if now[0] else 9_000

    monkeypatch.setattr("reprise.callbacks.diagnostics.time", SimpleNamespace(monotonic=lambda: now[0]))
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=take_a_minute)
    fit(compiled(), [clock, Diagnostics(4)], epochs=2)  # of six steps each
    assert re.findall(r"(\S+) left", capsys.readouterr().err) == ["0:08:00", "0:06:00", "0:04:00"]


def test_pictures_text_settings_and_the_graph_are_written():
    summaries, text = Summaries("logs"), "# <b>*a*</b> ![x](y)\n|a|"

    def add(*_):
        summaries.image("image", np.zeros((4, 5)))
        summaries.animation("film", np.arange(24, dtype=np.uint8).reshape(2, 3, 4))
        summaries.text("words", text)

    fit(compiled(), [summaries, keras.callbacks.LambdaCallback(on_epoch_end=add)], epochs=1)
    train, validation = (EventAccumulator(f"logs/{name}").Reload() for name in ("train", "validation"))
    assert {"loss", "mae", "learning_rate", "examples_per_second"} == set(train.Tags()["scalars"])
    if BACKEND == "tensorflow":
        assert train.Graph().node
    assert b"Adam" in train.Tensors("settings")[0].tensor_proto.string_val[0]
    assert validation.Images("image")[0].width == 5
    assert validation.Images("film")[0].encoded_image_string.startswith(b"GIF")
    html = markdown_to_safe_html(validation.Tensors("words")[0].tensor_proto.string_val[0])
    assert html.startswith("<pre><code># &lt;b&gt;*a*&lt;/b&gt; ![x](y)")


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_checkpoints():
    spoiled = np.where(np.arange(len(X))[:, None] == 26, np.nan, X)
    with pytest.raises(FloatingPointError, match="at step 4"):
        fit(
            compiled(),
            [Resume("run", 1), Diagnostics()],
            lambda: {"x": spoiled, "y": Y, "batch_size": 8},
            shuffle=False,
        )
    assert Resume("run").step == 3


@pytest.mark.process
@pytest.mark.parametrize("fast_loading", ["auto", "false"])
def test_a_real_tensorboard_shows_one_unbroken_curve_after_crashes(fast_loading):
    fit(compiled(), [Summaries("whole", 1)])
    for nth in (3, 11):
        crash(compiled(), [Resume("run", 4), Summaries("logs", 1)], nth)
    fit(compiled(), [Resume("run", 4), Summaries("logs", 1)])
    (port,) = processes.free_ports(1)
    command = [Path(sys.executable).with_name("tensorboard"), "--logdir=logs", "--host=127.0.0.1", f"--port={port}"]

    def served(run):
        try:
            with urllib.request.urlopen(
                f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run={run}&tag=loss"
            ) as reply:
                return [(step, value) for _, step, value in json.load(reply)]
        except OSError:
            time.sleep(0.5)
            return []

    with subprocess.Popen([*command, f"--load_fast={fast_loading}"]) as server:
        try:
            for run in ("train", "validation"):
                processes.wait_until(lambda run=run: server.poll() is not None or 18 in dict(served(run)))
                assert served(run) == curve(f"whole/{run}", "loss")
        finally:
            server.terminate()

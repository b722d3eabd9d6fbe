"""What a GPU needs of a step, as far as a CPU can show it, and the choice of the backend. These run on each backend."""

import importlib
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import keras
import pytest
from backends import BACKEND, needs_tensorflow, only_on, tensor, tf
from samples import PREDICTION, tiny, write

from reprise.configs import CONFIGS
from reprise.configs.command_line import parse
from reprise.core.errors import UserError
from reprise.models.backends import backend
from reprise.runner import startup
from reprise.runner.training import model_and_batches

every_task = pytest.mark.parametrize("task", CONFIGS)


def as_on_a_gpu(task, *flags):
    """The model in the precision that a recent GPU takes, and its batches."""
    precision = "float32" if task == "motion_rnn" else "mixed_bfloat16"
    return model_and_batches(parse([*tiny(task), f"--precision={precision}", *flags]).config())


@needs_tensorflow
def test_under_xla_a_video_step_takes_its_clip_as_an_argument_and_so_compiles_once():
    model, batch_at = as_on_a_gpu("video_pixel", "--jit_compile", "--precision=float32", "--free_steps=0")
    step = tf.function(model.train_step, jit_compile=True, autograph=False)
    program = step.experimental_get_compiler_ir(keras.tree.map_structure(tensor, batch_at(0)))("hlo")
    assert "u8[4,3,12,12]" in program.partition("\n")[0]


@only_on("jax")
@every_task
def test_on_jax_a_step_compiles_once_for_a_shape_and_moves_nothing_unasked(task, monkeypatch):
    jax = importlib.import_module("jax")
    model, batch_at = as_on_a_gpu(task)
    traced = []
    score = model.score
    monkeypatch.setattr(type(model), "score", lambda _, batch, training: traced.append(1) or score(batch, training))
    model.make_train_function()
    groups = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables
    state = tuple([variable.value for variable in group] for group in (*groups, model.metrics_variables))
    batches = [jax.device_put(batch_at(step)) for step in range(4)]
    logs, state = model.train_function(state, iter(batches))
    for batch in batches[1:]:
        with jax.transfer_guard("disallow"):
            logs, state = model.train_function(state, iter([batch]))
    assert math.isfinite(logs["loss"])
    assert len(traced) == len({tuple(values.shape for values in batch.values()) for batch in batches})


@only_on("torch")
@every_task
def test_on_pytorch_a_step_reads_no_value_and_copies_nothing_from_the_host(task, monkeypatch):
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.utils._python_dispatch import TorchDispatchMode

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            seen.add(str(operation))
            return operation(*arguments, **options or {})

    monkeypatch.setattr(backend, "has_native_ctc", lambda logits: False)
    model, batch_at = as_on_a_gpu(task)
    batch = keras.tree.map_structure(tensor, batch_at(0))
    assert math.isfinite(model.train_step(batch)["loss"])  # which puts the constants on the device
    seen = set()
    # A fake tensor has no values to read. Only on a CPU does `one_hot` look whether its classes are in range.
    with FakeTensorMode(allow_non_fake_inputs=True), Operations():
        model.train_step(batch)
    assert len(seen) > 20
    assert not [name for name in seen if "lift_fresh" in name]  # each tensor that is made from a list or an array


@only_on("jax")
def test_two_jax_devices_train_as_one_does_and_resume(cli):
    flags = [*tiny("motion_rnn"), "--nojoint_inputs", "--dropout=0", "--max_steps=3", "--test_every=9"]
    cli(*flags, "--run_dir=one")
    cli(*flags, "--run_dir=two", "--strategy=mirrored", "--time_limit=0.001", status=75)
    assert "DataParallel over 2 devices" in cli(*flags, "--run_dir=two", "--strategy=mirrored").err
    one, two = (json.loads(Path(run, "metrics.jsonl").read_text()) for run in ("one", "two"))
    assert two["val_loss"] == pytest.approx(one["val_loss"], rel=1e-3)
    assert "multiple of the 2 devices" in cli(*flags, "--batch_size=3", "--strategy=mirrored", status=2).err


@only_on("jax", "torch")
@every_task
def test_a_tensorflow_run_has_the_same_test_loss(task, stored, cli):
    report = json.loads(cli(*stored(task, 2), "--mode=eval").out)
    assert report["loss"] == pytest.approx(json.loads(Path("evaluation.json").read_text())["loss"], rel=0.01)


@only_on("jax", "torch")
def test_another_backends_run_gives_its_latest_weights_but_trains_and_exports_only_there(stored, cli):
    flags = stored("cifar_crnn", 2)
    assert "red" in cli("--run_dir=run", "--mode=predict", "--checkpoint=latest", *PREDICTION["cifar_crnn"]).out
    assert "Go on with --backend=tensorflow" in cli(*flags, "--epochs=9", status=2).err
    assert "needs --backend=tensorflow" in cli(*flags, "--mode=export", status=2).err


@only_on("jax", "torch")
@pytest.mark.process
def test_tensorflow_is_not_imported_even_where_it_is_installed():
    write("site/tensorflow/__init__.py", "raise SystemExit('TensorFlow was imported.')")
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(["site", os.environ["PYTHONPATH"]]), "KERAS_BACKEND": ""}
    command = [sys.executable, "-m", "reprise.train", *tiny("cifar_crnn"), f"--backend={BACKEND}", "--max_steps=1"]
    ended = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


@pytest.mark.parametrize(
    ("flag", "variable", "own", "exports", "chosen"),
    [
        (None, "", None, False, "tensorflow"),
        (None, "", "torch", False, "torch"),
        (None, "jax", "torch", False, "jax"),
        ("torch", "jax", None, False, "torch"),
        (None, "jax", "jax", True, "tensorflow"),
    ],
)
def test_the_flag_goes_before_the_variable_and_that_before_the_run(flag, variable, own, exports, chosen, monkeypatch):
    monkeypatch.delitem(sys.modules, "keras")
    monkeypatch.setenv("KERAS_BACKEND", variable)
    assert startup.choose_backend(flag, own, exports) == chosen


def test_a_backend_that_cannot_be_had_is_refused(monkeypatch):
    other = "torch" if BACKEND == "jax" else "jax"
    with pytest.raises(UserError, match=f"Restart Python with KERAS_BACKEND={other}"):
        startup.load_backend(other)
    with pytest.raises(UserError, match="do not run on Keras's backend 'numpy'"):
        startup.load_backend("numpy")
    monkeypatch.delitem(sys.modules, "keras")
    monkeypatch.setitem(sys.modules, other, None)
    with pytest.raises(UserError, match=rf"pip install '.\[{other}\]'"):
        startup.load_backend(other)

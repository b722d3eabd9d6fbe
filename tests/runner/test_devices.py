"""With stand-ins for GPUs."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from samples import tiny
from tensorflow.python.framework.config import is_op_determinism_enabled

import reprise
from reprise.checkpoint.store import CheckpointStore
from reprise.configs import CifarConfig, MotionConfig, OcrConfig, VideoConfig
from reprise.core import cpu
from reprise.core.errors import UserError
from reprise.models.backends.tf_internals import op_determinism
from reprise.models.image_classifier import ImageClassifier
from reprise.models.motion_generator import MotionGenerator
from reprise.models.video_pixel_network import VideoPixelNetwork
from reprise.runner import devices, hardware


def saved(run, group):
    return [entry["values"] for entry in CheckpointStore(f"{run}/checkpoints").newest().state["variables"][group]]


@pytest.fixture
def gpus(monkeypatch):
    both = [
        SimpleNamespace(device_name=name, compute_capability=(major, 0), grows=False)
        for name, major in (("New", 8), ("Old", 6))
    ]
    visible = list(both)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: both)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: visible)
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda chosen, kind: visible.__setitem__(slice(None), chosen))
    monkeypatch.setattr(tf.config.experimental, "get_device_details", vars)
    monkeypatch.setattr(tf.config.experimental, "get_memory_growth", lambda gpu: gpu.grows)
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda gpu, grows: setattr(gpu, "grows", grows))
    return both


def test_every_gpu_grows_and_is_listed(gpus, capsys):
    reprise.configure_devices()
    assert all(gpu.grows for gpu in gpus)
    assert capsys.readouterr().err == "Devices: CPU, GPU:0 (New), GPU:1 (Old)\n"


def test_too_late_is_said_and_is_no_crash(gpus, monkeypatch, capsys):
    def refuse(gpu, grows):
        raise RuntimeError("Physical devices cannot be modified after being initialized")

    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", refuse)
    reprise.configure_devices()
    assert "too late for memory growth" in capsys.readouterr().err


def test_a_card_that_tensorflow_cannot_see_is_explained(monkeypatch, capsys):
    Path("cards/0000").mkdir(parents=True)
    monkeypatch.setattr(devices, "NVIDIA_DRIVER_CARDS", Path("cards"))
    reprise.configure_devices()
    assert "pip install '.[gpu]'" in capsys.readouterr().err


@pytest.mark.parametrize(("device", "precision"), [("gpu:0", "mixed_float16"), ("auto", "float32"), ("cpu", "float32")])
def test_half_precision_is_chosen_only_where_every_gpu_gains(device, precision, gpus, capsys, monkeypatch):
    monkeypatch.setattr(cpu, "CPU_INFO", Path("none"))
    config = CifarConfig(device=device)
    hardware.set_up_devices(config)
    hardware.advise_on_gpu(config)
    assert hardware.choose_precision(config, ImageClassifier) == precision
    assert hardware.choose_precision(config, MotionGenerator) == "float32"
    assert ("try --preset=large" in capsys.readouterr().err) == (device != "cpu")


@pytest.mark.parametrize(
    ("flags", "config", "recorded", "environment", "precision"),
    [
        ("avx2 avx512_bf16", VideoConfig(), None, {}, "mixed_bfloat16"),
        ("avx2 amx_bf16", VideoConfig(), "mixed_float16", {}, "mixed_bfloat16"),
        ("avx2 avx512f", VideoConfig(), None, {}, "float32"),
        ("avx512_bf16", CifarConfig(), None, {}, "float32"),
        ("avx512_bf16", OcrConfig(), None, {}, "float32"),
        ("amx_bf16", CifarConfig(), None, {}, "mixed_bfloat16"),
        ("amx_bf16", OcrConfig(), None, {}, "mixed_bfloat16"),
        ("amx_bf16", CifarConfig(preset="photos"), None, {}, "float32"),
        ("amx_bf16", MotionConfig(), None, {}, "float32"),
        ("avx512_bf16", VideoConfig(), "float32", {}, "float32"),
        ("avx512_bf16", MotionConfig(), "mixed_bfloat16", {}, "mixed_bfloat16"),
        ("avx2", VideoConfig(), "mixed_bfloat16", {}, "float32"),
        ("avx2", VideoConfig(precision="mixed_bfloat16"), "float32", {}, "mixed_bfloat16"),
        ("avx512_bf16", VideoConfig(), None, {"TF_ENABLE_ONEDNN_OPTS": "0"}, "float32"),
        ("avx512_bf16", VideoConfig(), None, {"TF_CONFIG": "{}"}, "float32"),
    ],
)
def test_a_cpu_takes_bfloat16_where_it_pays_and_a_run_keeps_its_precision(
    flags, config, recorded, environment, precision, monkeypatch
):
    Path("cpuinfo").write_text(f"flags\t: fpu {flags}\n")
    monkeypatch.setattr(cpu, "CPU_INFO", Path("cpuinfo"))
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    assert hardware.choose_precision(config, ImageClassifier, recorded) == precision


def test_a_run_goes_between_half_and_full_precision_in_both_directions(cli):
    """A time limit that is used up lets a launch take one step. A step in half precision differs only in rounding."""
    flags = [*tiny("cifar_crnn"), "--architecture=wide_resnet", "--max_steps=3", "--val_fraction=0"]
    cli(*flags, "--run_dir=whole")
    for precision in ("float32", "mixed_float16"):
        cli(*flags, "--run_dir=run", f"--precision={precision}", "--time_limit=0.001", status=75)
        assert bool(saved("run", "loss_scale")) == (precision == "mixed_float16")
    assert "Restoring step 2" in cli(*flags, "--run_dir=run", "--precision=float32").err
    for group in ("model", "optimizer"):
        ours, theirs = (
            np.concatenate([values.ravel() for values in saved(run, group) if values.ndim]) for run in ("run", "whole")
        )
        assert 0 < np.linalg.norm(ours - theirs) < 0.1 * np.linalg.norm(theirs)


@pytest.mark.parametrize(("flags", "is_on"), [({}, True), ({"deterministic": False}, False)])
def test_a_gpu_is_deterministic_by_default_and_compiles_video_only_if_not(flags, is_on, gpus, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    config = VideoConfig(**flags)
    hardware.set_up_devices(config)
    assert ("CUBLAS_WORKSPACE_CONFIG" in os.environ) == is_on
    with hardware.switches_for_run(config, VideoPixelNetwork):
        assert is_op_determinism_enabled() == is_on
    assert hardware.choose_compilation(config, VideoPixelNetwork, replicas=1) != is_on


@pytest.mark.parametrize(("device", "message"), [("gpu:0,2", "finds 1 of those GPUs"), ("tpu", "cannot be 'tpu'")])
def test_a_device_that_is_not_there_is_refused(device, message, gpus):
    with pytest.raises(UserError, match=message):
        hardware.set_up_devices(CifarConfig(device=device))


@pytest.mark.parametrize(
    ("flag", "is_on"),
    [("--deterministic", is_op_determinism_enabled), ("--log_device_placement", tf.debugging.get_log_device_placement)],
)
def test_a_switch_of_tensorflows_holds_for_one_run_even_if_that_fails(flag, is_on, cli, monkeypatch):
    def note_and_fail(*_):
        seen.append(is_on())
        raise UserError("It failed.")

    seen = []
    monkeypatch.setattr("reprise.runner.training.train", note_and_fail)
    for flags in ([flag], []):
        cli("--task=cifar_crnn", "--dataset=demo", *flags, status=2)
    assert seen == [True, False]


def test_on_a_cpu_a_run_may_go_on_with_deterministic_and_ends_with_the_same_bits(cli):
    flags = [*tiny("cifar_crnn"), "--architecture=wide_resnet", "--max_steps=3", "--val_fraction=0"]
    cli(*flags, "--run_dir=whole")
    cli(*flags, "--run_dir=run", "--time_limit=0.001", status=75)
    cli(*flags, "--run_dir=run", "--deterministic")
    for group in ("model", "optimizer"):
        np.testing.assert_equal(saved("run", group), saved("whole", group))


def test_determinism_that_the_user_turned_on_stays_on(cli, monkeypatch):
    seen = []
    monkeypatch.setattr("reprise.runner.training.train", lambda *_: seen.append(is_op_determinism_enabled()))
    with op_determinism():
        for flags in ([], ["--deterministic"], []):
            cli("--task=cifar_crnn", "--dataset=demo", *flags)
    assert seen == [True] * 3


@pytest.mark.parametrize(("task", "allowed"), [("motion_rnn", False), ("cifar_crnn", True)])
def test_tf32_is_off_for_motion_and_only_while_it_runs(task, allowed, cli, monkeypatch):
    is_enabled = tf.config.experimental.tensor_float_32_execution_enabled
    seen = []
    monkeypatch.setattr("reprise.runner.training.train", lambda *_: seen.append(is_enabled()))
    cli(f"--task={task}", "--dataset=demo")
    assert seen == [allowed]
    assert is_enabled()


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"type": "evaluator", "index": 0}, "the role 'evaluator'"),
        ({"type": "worker", "index": 1}, "does not describe a cluster"),
        ({}, "does not describe a cluster"),
    ],
)
def test_a_process_that_cannot_train_in_the_cluster_is_told_so(task, message, cli, monkeypatch):
    cluster = {"worker": ["127.0.0.1:2222"], "evaluator": ["127.0.0.1:2223"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    assert message in cli("--task=motion_rnn", "--dataset=demo", status=2).err

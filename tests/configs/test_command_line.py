import re
import subprocess
import sys
from pathlib import Path

import pytest
from samples import write

import reprise
from reprise.configs import CONFIGS
from reprise.configs.command_line import parse

TRAIN = Path(__file__).parents[2] / "train.py"


def test_a_flag_beats_its_preset_and_tf1_names_work():
    config = parse(
        ["--task=motion_rnn", "--preset=large", "--rnn_size", "7", "--save_dir=r", "--epochs_num=3", "--noaugment_data"]
    ).config()
    assert (config.num_layers, config.rnn_size, config.run_dir, config.epochs) == (3, 7, "r", 3)
    assert config.augment_data is False


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Name a task"),
        ("--task=text", "Choose from images, ocr"),
        ("--task=ocr_ctc --epoch=3", "Did you mean --epochs?"),
        ("--task=ocr_ctc --log_dir=logs", "Did you mean --summary_dir?"),
        ("--task=ocr_ctc --seq_length=3", "a flag of motion, not of ocr"),
        ("--task=ocr_ctc --batch_size=0", "at least 1"),
        ("--task=ocr_ctc --learning_rate=nan", "must be a number"),
        ("--task=ocr_ctc --epochs=1 --num_epochs=2", "they differ"),
        ("--task=ocr_ctc --preset=huge", "has: default, handwriting, large"),
        ("--task=ocr_ctc scans", "'scans' is no flag"),
        ("--task=video_pixel --format=onnx", "cannot export"),
        ("--flagfile=missing.txt", "missing.txt"),
        ("--mode=eval --run_dir=nowhere", "no run in nowhere"),
    ],
)
def test_a_mistake_names_its_cause(flags, message, cli):
    assert message in cli(*flags.split(), status=2).err


@pytest.mark.parametrize(
    "text",
    [
        "--task=ocr_ctc\n--data_dir=my scans\n--epochs=3\n",
        "\ufeff# the scans\r\n--task=ocr_ctc \r\n\r\n  --data_dir=my scans\r\n--epochs=3",
        '--task=ocr_ctc\n--data_dir="my scans"\n--epochs 3\n',
    ],
)
def test_a_flag_file_reads_as_typed_and_later_flags_win(text):
    config = parse(["--epochs=1", f"--flagfile={write('flags.txt', text)}", "--seed=2"]).config()
    assert (config.task, config.data_dir, config.epochs, config.seed) == ("ocr_ctc", "my scans", 3, 2)


def test_help_fits_on_a_screen_and_its_examples_are_commands(cli):
    lines = cli("--help").out.splitlines()
    assert (len(lines) <= 32, max(map(len, lines)) <= 100) == (True, True)
    examples = [line.split()[1:] for line in lines if line.split()[:1] == ["reprise"]]
    assert [parse(flags).config().task for flags in examples] == list(CONFIGS)


def test_the_full_help_has_every_flag_and_a_tasks_help_its_defaults(cli):
    shown = set(re.findall(r"^  --(\w+)", cli("--helpfull").out, re.MULTILINE))
    assert shown == {name for config in CONFIGS.values() for name in config.settings()}
    assert {"--batch_size=8", "--beam_width"} < set(cli("--task=ocr", "--help").out.split())
    assert cli("--version").out == f"reprise {reprise.__version__}\n"


@pytest.mark.process
@pytest.mark.parametrize(("flag", "status", "shown"), [("--help", 0, "--task=ocr"), ("--wrong", 2, "no flag --wrong")])
def test_help_and_wrong_flags_answer_without_tensorflow(flag, status, shown):
    process = subprocess.run([sys.executable, "-X", "importtime", TRAIN, flag], capture_output=True, text=True)
    assert (process.returncode, shown in process.stdout + process.stderr) == (status, True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "absl" in imported
    assert not imported & {"tensorflow", "keras", "numpy"}


@pytest.mark.process
def test_without_the_installation_it_names_the_command_that_mends_that():
    process = subprocess.run([sys.executable, "-S", TRAIN], capture_output=True, text=True)
    assert (process.returncode, "make setup" in process.stderr) == (2, True)


def test_an_unsupported_python_gets_a_plain_message(cli, monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 9, 0))
    assert "needs Python 3.11, 3.12 or 3.13" in cli("--help", status=2).err

"""Runs what the manual and the notebooks show."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from PIL import Image
from sample_pages import printed_page
from samples import TINY, tiny, write
from tiny_backbones import cache_backbone, use_own_hub

from reprise.configs import CONFIGS
from reprise.configs.command_line import parse
from reprise.launcher.command import parser_of

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FOLDERS = {"photos": "cifar_crnn", "scans": "ocr_ctc", "mocap": "motion_rnn", "videos": "video_pixel"}
# Their commands need a bucket, a cluster or a module of the user's, or repeat a walkthrough's.
NOT_RUN = {"README.md", "devices.md", "storage.md", "own_task.md"}


def commands(page):
    lines = re.findall(r"^(?:reprise|python train\.py) (.*)", PAGES[page], re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def anchors(text):
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)}


def write_photographs(folder):
    """Large and colourful enough to be taken for photographs."""
    for number, pixels in enumerate(np.random.RandomState(0).randint(0, 256, (16, 96, 96, 3), np.uint8)):
        write(f"{folder}/{'cat' if number % 2 else 'dog'}/{number}.png", pixels)
    write("cat.png", pixels)


def write_typed_book(folder):
    texts = [[f"Page {number} of the book", "and its second line"] for number in (1, 2, 3)]
    for number, lines in enumerate(texts, 1):
        write(f"{folder}/book-{number}.txt", "\n".join(lines))
    first, *others = (Image.fromarray(printed_page(lines)) for lines in texts)
    first.save(f"{folder}/book.pdf", save_all=True, append_images=others, resolution=200)


def test_the_photographs_walkthrough_runs(cli, monkeypatch):
    """With tiny stand-ins for the two pretrained networks."""
    use_own_hub(monkeypatch)
    cache_backbone("facebook/dinov2-small", "resnet_basic")
    cache_backbone("timm/resnet18.a1_in1k", "resnet_basic")
    write_photographs("photos")
    for flags in commands("photos.md"):
        cli(*flags, *["--max_steps=2", "--noaugment_data"] * ("--task=images" in flags))
    assert "dinov2-small" in Path("runs/cifar_crnn-photos/config.json").read_text()
    for name in ("samples/test-mistakes.png", "samples/suspects.png", "../small/export/model.tflite"):
        assert Path("runs/cifar_crnn-photos", name).exists()


@pytest.mark.slow  # the launcher's own tests take the same path
@pytest.mark.process
def test_the_scripts_walkthrough_runs():
    write("train_model.py", re.search(r"(?s)```python\n(.*?)```", PAGES["scripts.md"])[1])
    for flags in commands("scripts.md"):
        subprocess.run([sys.executable, ROOT / "train.py", *flags], check=True)
    assert len(Path("log.csv").read_text().splitlines()) == 1 + 20
    assert list(Path("runs/train_model/checkpoints").glob("*.ckpt"))


@pytest.mark.parametrize("page", sorted(set(filter(commands, PAGES)) - NOT_RUN - {"photos.md", "scripts.md"}))
def test_a_pages_commands_run_in_order(page, cli):
    """Shortened: the data and models are tiny, and a run has two steps."""
    for folder, task in FOLDERS.items():
        if f"={folder}" in PAGES[page]:
            tiny(task, folder)
    write_typed_book("typed")
    first, *others = (Image.new("L", (12, 12), 20 * number) for number in range(10))
    first.save("clip.gif", save_all=True, append_images=others)
    Path("route.csv").write_text("0,0\n0,20\n")
    for flags in commands(page):
        if flags[0] != "compare" and (command := parse(flags)).values.get("mode", "train") == "train":
            flags += [*TINY[command.config_class.task].split(), "--max_steps=2"]
        result = cli(*flags)
        assert result.out or result.err


def test_every_flag_in_the_docs_exists():
    flags = {
        name for config in CONFIGS.values() for name, one in config.settings().items() for name in (name, *one.aliases)
    }
    flags |= set(re.findall(r"--([a-z_]+)", parser_of("run").format_help() + parser_of("check").format_help()))
    for page, text in PAGES.items():
        ours = re.sub(r"pip install .*|XLA_FLAGS=\S*|sbatch .*train\.sbatch|tensorboard --.*|`--log_dir`", "", text)
        shown = {name.removeprefix("no") for name in re.findall(r"(?<![\w-])--([a-z_]+)", ours)}
        assert shown <= flags | {"task", "help", "helpfull", "version", "flagfile"}, page


def test_every_link_in_the_docs_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r'(?:\]\(|src=")(?!http)([^)#"]*)#?([^)"]*)', page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), page
            assert not anchor or anchor in anchors(target.read_text()), page


@pytest.mark.process
@pytest.mark.parametrize(("name", "shown"), [("callbacks", "The same weights: True"), ("motion", "run: ")])
def test_a_notebook_runs_in_a_real_kernel(name, shown, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = nbformat.read(ROOT / f"examples/{name}.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=600, kernel_name="python3").execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert shown in "".join(output.get("text", "") for output in outputs)
    assert [output.ename for output in outputs if "ename" in output] == ["KeyboardInterrupt"] * (name == "callbacks")

"""Runs what the manual and the notebooks show."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from PIL import Image
from sample_pages import printed_page
from samples import TINY, tiny, write, write_digits

from reprise.configs import CONFIGS
from reprise.configs.command_line import parse
from reprise.launcher.command import parser_of

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FOLDERS = {"photos": "cifar_crnn", "scans": "ocr_ctc", "mocap": "motion_rnn", "videos": "video_pixel"}


def commands(page):
    return [
        shlex.split(line, comments=True)
        for line in re.findall(r"^(?:python train\.py|sbatch .*train\.sbatch) (.*)", PAGES[page], re.MULTILINE)
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_a_pages_commands_run_in_order(page, cli):
    """Shortened: the data and models are tiny, and a run has two steps."""
    for folder, task in FOLDERS.items():
        tiny(task, folder)
    shutil.copy("scans/0.png", "line.png")
    shutil.copy("photos/red/0.png", "cat.png")
    texts = [[f"Page {number} of the book", "and its second line"] for number in (1, 2, 3)]
    for number, lines in enumerate(texts, 1):
        write(f"typed/book-{number}.txt", "\n".join(lines))
    first, *others = (Image.fromarray(printed_page(lines)) for lines in texts)
    first.save("typed/book.pdf", save_all=True, append_images=others, resolution=200)
    write_digits(Path("mnist"))
    Path("route.csv").write_text("0,0\n0,20\n")
    for flags in commands(page):
        if flags[0] != "compare" and (command := parse(flags)).values.get("mode", "train") == "train":
            flags += [*TINY[command.config_class.task].split(), "--max_steps=2"]
        assert cli(*flags).err


def test_every_flag_and_link_in_the_docs_exists():
    flags = {
        name for config in CONFIGS.values() for name, one in config.settings().items() for name in (name, *one.aliases)
    }
    flags |= set(re.findall(r"--([a-z_]+)", parser_of("run").format_help() + parser_of("check").format_help()))
    for page, text in PAGES.items():
        ours = re.sub(r"pip install .*|XLA_FLAGS=\S*|sbatch .*train\.sbatch|tensorboard --.*|`--log_dir`", "", text)
        shown = {name.removeprefix("no") for name in re.findall(r"(?<![\w-])--([a-z_]+)", ours)}
        assert shown <= flags | {"task", "help", "helpfull", "version", "flagfile"}, page
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
            assert (ROOT / ("" if page == "README.md" else "docs") / target).exists(), page


@pytest.mark.process
@pytest.mark.parametrize(("name", "shown"), [("callbacks", "The same weights: True"), ("motion", "run: ")])
def test_a_notebook_runs_in_a_real_kernel(name, shown, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = nbformat.read(ROOT / f"examples/{name}.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=600, kernel_name="python3").execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert shown in "".join(output.get("text", "") for output in outputs)
    assert [output.ename for output in outputs if "ename" in output] == ["KeyboardInterrupt"] * (name == "callbacks")

"""Evaluation needs to write neither to the run nor to the cache."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="It uses POSIX permissions")

# File permissions do not bind root, unless it gives up the capability to override them.
EVALUATE = """
import ctypes, os, sys
if os.geteuid() == 0:
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, sets) == 0
assert not os.access("run", os.W_OK)
from reprise.configs.command_line import parse
from reprise.runner import run
for flags in sys.argv[1:]:
    run(parse(["--run_dir=run", "--mode=eval", *flags.split()]))
"""


@contextlib.contextmanager
def read_only(*folders):
    modes = {path: path.stat().st_mode for folder in map(Path, folders) for path in (folder, *folder.rglob("*"))}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    yield
    for path, mode in modes.items():
        path.chmod(mode)


@pytest.mark.process
def test_evaluation_works_in_a_read_only_run_and_with_a_read_only_cache(trained, cli):
    trained("cifar_crnn")
    expected = cli("--run_dir=run", "--mode=eval", "--cache_dir=full").out
    Path("empty").mkdir()
    Path("tmp").mkdir()
    commands = ["--cache_dir=full", "--cache_dir=empty", "--cache_dir=empty/new --checkpoint=latest"]
    environment = os.environ | {"TMPDIR": str(Path("tmp").absolute())}
    with read_only("run", "full", "empty"):
        done = subprocess.run(
            [sys.executable, "-c", EVALUATE, *commands], capture_output=True, text=True, env=environment
        )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(2 * expected)
    assert done.stderr.count("converted for this command alone") == 2
    assert len(list(Path("tmp").glob("reprise-*/test-confusion.csv"))) == 3

import os
import subprocess
import sys
from pathlib import Path

import pytest

from reprise.core import cpu
from reprise.runner.compile_cache import keep_compiled_steps

PROGRAM = """
import pathlib, sys
from reprise.runner import keep_compiled_steps, load_backend
keep_compiled_steps("tensorflow", pathlib.Path(sys.argv[1]))
load_backend("tensorflow", owns_process=True)
import tensorflow as tf
for scale in (1, 2, 3, 4):
    print(float(tf.function(lambda x: scale * tf.tanh(x), jit_compile=True, autograph=False)(tf.constant(0.5))))
"""


@pytest.mark.process
@pytest.mark.skipif(not cpu.cpu_flags(), reason="the CPU is not known")
def test_a_second_launch_keeps_whole_entries_and_replaces_torn_and_old_ones(monkeypatch):
    def launch():
        return subprocess.run([sys.executable, "-c", PROGRAM, cache], capture_output=True, check=True).stdout

    monkeypatch.delenv("TF_XLA_FLAGS", raising=False)
    cache = Path('my "odd\\ cache é')
    results = launch()
    whole, empty, short, old = entries = sorted(cache.rglob("*.pb"))
    empty.write_bytes(b"")
    short.write_bytes(short.read_bytes()[:1000])
    os.utime(old, (0, 0))
    before = [entry.stat().st_mtime_ns for entry in entries]
    assert launch() == results
    assert [entry for entry, at in zip(entries, before, strict=True) if entry.stat().st_mtime_ns == at] == [whole]


def test_another_cpu_gets_other_entries_and_an_unknown_one_none(monkeypatch):
    def flags_on(features):
        Path("cpuinfo").write_text(features)
        monkeypatch.setattr(os, "environ", {})
        keep_compiled_steps("tensorflow", Path("cache"))
        return os.environ.get("TF_XLA_FLAGS")

    monkeypatch.setattr(cpu, "CPU_INFO", Path("cpuinfo"))
    assert flags_on("flags : avx2") == flags_on("flags : avx2") != flags_on("flags : avx2 avx512f")
    assert flags_on("") is None

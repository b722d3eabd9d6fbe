import contextlib
import logging
import os
import subprocess
import sys

import pytest

from reprise.core.log import log

PROGRAM = """
from reprise.core.console import messages_for_errors
from reprise.core.log import log
with messages_for_errors():
    log.info("log")
    with open("file.txt", "w") as file:
        print("result", flush={flush})
        file.write("file")
"""


def run(flush=False, **streams):
    command = [sys.executable, "-E", "-c", PROGRAM.format(flush=flush)]
    return subprocess.run(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams, text=True)


@pytest.fixture
def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.process
@pytest.mark.parametrize(("closed", "out", "err"), [(1, "", "log\n"), (2, "result\n", "")])
def test_a_closed_stream_is_no_error(closed, out, err, tmp_path):
    process = run(flush=True, preexec_fn=lambda: os.close(closed))
    assert (process.returncode, process.stdout, process.stderr) == (0, out, err)
    assert (tmp_path / "file.txt").read_text() == "file"


@pytest.mark.process
@pytest.mark.parametrize("flush", [False, True])
def test_a_reader_of_the_results_may_leave_early(flush, broken_pipe):
    process = run(flush, stdout=broken_pipe)
    assert (process.returncode, process.stderr) == (141, "log\n")


@pytest.mark.process
def test_the_work_goes_on_when_nobody_reads_the_log(broken_pipe):
    process = run(stderr=broken_pipe)
    assert (process.returncode, process.stdout) == (0, "result\n")


@pytest.mark.process
def test_a_full_standard_output_is_named():
    with open("/dev/full", "w") as full:
        process = run(stdout=full)
    assert process.returncode == 2
    assert process.stderr.splitlines()[-1].startswith("Error: Standard output: No space left on device.")


def test_the_log_spells_out_terminal_codes(capsys):
    log.info("a\x1b[2J\nb")
    assert capsys.readouterr().err == "a\\x1b[2J\nb\n"


def test_a_users_own_log_file_gets_a_name_that_is_not_utf_8(tmp_path):
    with contextlib.closing(logging.FileHandler(tmp_path / "log", encoding="utf-8")) as handler:
        log.addHandler(handler)
        log.info("Read %s, 100%% of it", "caf\udce9%s")
        log.removeHandler(handler)
    assert (tmp_path / "log").read_text() == "Read caf\\xe9%s, 100% of it\n"

import contextlib
import gc
import importlib
import os
import shutil
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import filelock
import hypothesis
import pytest

SCRATCH = tempfile.mkdtemp(prefix="reprise-tests-")
CLOSED_PORT = "http://127.0.0.1:9"  # as a proxy, it makes every download fail at once without leaving this machine
os.environ |= {
    "XDG_CACHE_HOME": f"{SCRATCH}/cache",
    "XDG_STATE_HOME": f"{SCRATCH}/state",
    "TFDS_DATA_DIR": f"{SCRATCH}/tfds",
    "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])),
    "CUDA_VISIBLE_DEVICES": "",
    "http_proxy": CLOSED_PORT,
    "https_proxy": CLOSED_PORT,
    "no_proxy": "localhost,127.0.0.1",
}
for name in ("TF_CONFIG", "SLURM_JOB_ID", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"):
    os.environ.pop(name, None)
# A shell's `&` and `nohup` leave these ignored, in the tests' own processes too.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
importlib.import_module("backends")  # loads Keras, now that the environment is set
keras = sys.modules["keras"]

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


# CI has no time for these. Most take another model down a path that a quicker test takes too.
SLOW = (
    "test_clipped_gradients_and_validation_equal_one_processs[video_pixel",
    "test_clipped_gradients_and_validation_equal_one_processs[motion_rnn",
    "test_a_stored_run_moved_elsewhere_evaluates_predicts_and_resumes[2-video_pixel",
    "test_a_stored_run_moved_elsewhere_evaluates_predicts_and_resumes[2-motion_rnn",
    "test_more_steps_make_of_a_stored_run_what_they_did[video_pixel-1",
    "test_more_steps_make_of_a_stored_run_what_they_did[motion_rnn-1",
    "test_a_pages_commands_run_in_order[video_pixel",
    "test_a_pages_commands_run_in_order[motion_rnn",
    "test_after_a_kill_all_end_and_the_run_resumes_exactly[ocr_ctc",
    "test_killed_twice_and_damaged_it_ends_with_the_uninterrupted_weights[mixed_bfloat16",
    "test_half_precision_trains_resumes_and_saves_a_plain_model[video_pixel",
    "test_half_precision_trains_resumes_and_saves_a_plain_model[cifar_crnn-flags1",
    "test_a_stored_run_moved_elsewhere_evaluates_predicts_and_resumes[1-",
    "test_no_file_of_a_run_holds_an_absolute_path[video_pixel",
    "test_no_file_of_a_run_holds_an_absolute_path[motion_rnn",
    "test_a_notebook_runs_in_a_real_kernel[motion",
    "test_a_real_tensorboard_shows_one_unbroken_curve_after_crashes[false",
    "test_rain_in_colour_goes_through_every_mode_in_its_own_units",
    "test_overfitting_reproduces_the_batch",
    "test_half_precision_trains_on_a_class_whose_name_is_not_utf_8",
    "test_a_late_restart_is_exact_and_reads_about_one_epoch[PyDataset]",
    "test_a_late_restart_is_exact_and_reads_about_one_epoch[endless]",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.name.startswith(SLOW):
            item.add_marker("slow")


def pytest_sessionfinish():
    shutil.rmtree(SCRATCH, ignore_errors=True)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def leaves_ctrl_c_as_it_was():
    handler = signal.getsignal(signal.SIGINT)
    yield
    assert signal.getsignal(signal.SIGINT) == handler


@pytest.fixture(autouse=True)
def leaves_the_arithmetic_as_it_was():
    """Or a much later test would find that this process and a new one round otherwise."""
    yield
    assert keras.config.dtype_policy().name == "float32"
    if config := sys.modules.get("tensorflow.python.framework.config"):
        assert not config.is_op_determinism_enabled()


@pytest.fixture(autouse=True)
def frees_dead_iterators():
    """A failed `fit` leaves its `tf.data` iterator in a cycle, and freeing one takes the longer the older it is."""
    yield
    gc.collect()
    gc.freeze()  # so that the next collection is quick


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs train.py in this process, and checks its exit status."""
    from reprise.train import main

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["train.py", *map(str, arguments)])
        capsys.readouterr()
        try:
            main()
            code = 0
        except SystemExit as ending:
            code = ending.code
        result = Result(code, *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def trained(tmp_path, tmp_path_factory):
    """Copies a tiny, finished run of a task to ./run and its data to ./data, and returns the flags that name them.

    Each task is trained once, by the first of the tests' processes that needs it.
    """
    from samples import train_tiny

    session = tmp_path_factory.getbasetemp()
    shared = session.parent if "PYTEST_XDIST_WORKER" in os.environ else session

    def copy(task):
        folder = shared / f"trained-{task}"
        with filelock.FileLock(f"{folder}.lock"):
            if not folder.exists():
                with contextlib.chdir(draft := tmp_path_factory.mktemp("draft")):
                    train_tiny(task)
                draft.rename(folder)
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
        return ["--run_dir=run", "--data_dir=data"]

    return copy


@pytest.fixture
def stored(tmp_path):
    """For tests of migrations: copies a task's run of an older format to ./run, and its data to ./data."""

    def copy(task, version=1):
        shutil.copytree(Path(__file__).parent / f"stored/format_{version}" / task, tmp_path, dirs_exist_ok=True)
        return ["--run_dir=run", "--data_dir=data"]

    return copy


@pytest.fixture
def log():
    """What goes through the logger `reprise`."""
    from scripts import Log

    with Log() as recorded:
        yield recorded

"""The store against a real S3 server."""

# ruff: noqa: F811
import os
import subprocess
import sys

import numpy as np
import pytest
from flaky_bucket import move_to_another_machine
from s3_server import s3, s3_endpoint  # noqa: F401

from reprise.checkpoint.store import CheckpointStore
from reprise.core.lock import TakenOver
from reprise.core.storage import StorageError

pytestmark = pytest.mark.process


def test_checkpoints_in_several_parts_are_saved_pruned_set_aside_and_taken_over(s3, monkeypatch, tmp_path):
    folder = f"{s3.url}/run [1]*"
    weights = np.arange(5 * 2**20, dtype=np.float32)
    older = CheckpointStore(folder)
    older.claim()
    for step in (1, 2, 3):
        older.save({"step": step, "weights": weights if step == 3 else None}, max_to_keep=2)
        older.paths()  # waits for the upload, and would fill a cache of listings
    s3.fs.pipe_file(f"{folder}/step-00000004.ckpt", b"cut")

    move_to_another_machine(monkeypatch, tmp_path)
    newer = CheckpointStore(folder)
    newer.claim()
    np.testing.assert_array_equal(newer.newest(set_aside=True).state["weights"], weights)
    older.save({"step": 9}, max_to_keep=1)
    with pytest.raises(TakenOver):
        older.release()
    newer.release()
    assert s3.names("run [1]*") == ["step-00000002.ckpt", "step-00000003.ckpt", "step-00000004.ckpt.damaged"]


@pytest.mark.parametrize("use", [CheckpointStore.claim, CheckpointStore.newest])
def test_a_missing_bucket_is_named_and_not_made(use, s3):
    with pytest.raises(StorageError, match=r"s3://no-such-bucket/run.*bucket does not exist"):
        use(CheckpointStore("s3://no-such-bucket/run"))
    assert not s3.fs.exists("no-such-bucket")
    assert not os.listdir()


def test_an_exit_by_another_error_finishes_the_upload(s3):
    """By the name "localhost", as looking up a name needs a thread pool, which Python closes early in its exit."""
    program = f"""
from reprise.checkpoint.store import CheckpointStore
CheckpointStore("{s3.url}/run").newest()
CheckpointStore("{s3.url}/run").save({{"step": 1, "weights": bytes(20_000_000)}})
raise KeyError("elsewhere")
"""
    by_name = {name: value.replace("127.0.0.1", "localhost") for name, value in s3.environment.items()}
    subprocess.run([sys.executable, "-c", program], env=os.environ | by_name, timeout=120)
    assert s3.names() == ["run/step-00000001.ckpt"]

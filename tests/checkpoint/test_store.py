# ruff: noqa: F811
import errno
import fcntl
import os
import re
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import fsspec
import numpy as np
import pytest
from flaky_bucket import bucket, move_to_another_machine  # noqa: F401

from reprise.checkpoint import format
from reprise.checkpoint.store import CheckpointStore, read_checkpoint
from reprise.core.errors import UserError
from reprise.core.lock import TakenOver, wait_for_lock
from reprise.core.storage import StorageError, locate, scratch_path


@pytest.fixture(params=["disk", "url"])
def folder(request, bucket):
    """Its name has glob characters, which must stay plain text."""
    return "run[1]*" if request.param == "disk" else f"{bucket.url}/run[1]*"


@pytest.fixture
def held_writes(monkeypatch):
    """Writes wait until this event is set."""
    go_on = threading.Event()
    write = format.write
    monkeypatch.setattr(format, "write", lambda *arguments: go_on.wait(60) and write(*arguments))
    yield go_on
    go_on.set()


def state(step):
    return {"step": step, "weights": np.full(100, step)}


def save(store, *steps, **options):
    for step in steps:
        store.save(state(step), **options)
        store.wait()


def names(store):
    return [path.name for path in store.paths()]


def refuse_flock(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


def test_the_newest_and_the_kept_stay(folder):
    store = CheckpointStore(folder)
    assert (store.newest(), store.newest_step(), store.paths()) == (None, None, [])
    store.claim()
    saved = []
    save(store, 1, 2)
    save(store, 2, keep=True)
    save(store, 3, 4, 5, max_to_keep=2, on_saved=saved.append)
    store.release()
    assert names(store) == ["step-00000002.kept.ckpt", "step-00000004.ckpt", "step-00000005.ckpt"]
    assert [str(path) for path in saved] == [f"{folder}/step-0000000{step}.ckpt" for step in (3, 4, 5)]
    assert store.newest_step() == store.newest().step == read_checkpoint(str(saved[-1])).state["weights"][0] == 5


def test_a_damaged_checkpoint_is_set_aside_and_none_whole_is_refused(folder, capsys):
    store = CheckpointStore(folder)
    save(store, 1)
    store.write_note("step-00000002.ckpt", b"cut")
    assert store.newest_step() == store.newest(set_aside=True).step == 1
    assert "set aside as step-00000002.ckpt.damaged;" in capsys.readouterr().err
    store.paths()[0].unlink()
    with pytest.raises(UserError, match=r"No checkpoint in .* is whole; damaged: step-00000002\.ckpt\.damaged"):
        store.newest()


def test_substores_and_notes(folder):
    store = CheckpointStore(folder)
    store.claim()
    save(store.substore("fine_tuning"), 7)
    store.write_note("fits.json", b"[]")
    assert store.substore_names() == ["fine_tuning"]
    assert (store.newest_step(), store.substore("fine_tuning").newest_step()) == (None, 7)
    assert (store.read_note("fits.json"), store.read_note("other")) == (b"[]", None)
    assert store.local_folder.is_dir()
    with pytest.raises(UserError, match="without slashes"):
        store.substore("../other")
    store.release()


def test_a_second_writer_on_this_machine_is_refused_until_any_thread_releases(folder):
    first, second = CheckpointStore(folder), CheckpointStore(f"{folder}/")
    assert first.key == second.key
    first.claim()
    with pytest.raises(UserError, match="Another process is training"):
        second.claim()
    releasing = threading.Thread(target=first.release)
    releasing.start()
    releasing.join()
    second.claim()
    first.release()
    second.release()


def test_a_save_returns_at_once_readers_wait_for_it_and_the_state_is_let_go(folder, held_writes):
    store = CheckpointStore(folder)
    saved = state(3)
    weights = weakref.ref(saved["weights"])
    store.save(saved)
    del saved
    store.raise_if_failed()
    assert weights() is not None
    threading.Timer(0.05, held_writes.set).start()
    assert CheckpointStore(folder).newest_step() == 3
    assert weights() is None


def test_a_full_disk_is_raised_once_and_the_lock_is_freed(monkeypatch):
    def fill_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = CheckpointStore("run")
    store.claim()
    save(store, 1)
    monkeypatch.setattr(format, "write", fill_disk)
    store.save(state(2), max_to_keep=1)
    with pytest.raises(OSError, match=r"Cannot save step 2 \(No space left on device\).*run/step-00000002\.ckpt"):
        store.release()
    store.release()
    other = CheckpointStore("run")
    other.claim()
    other.release()
    assert sorted(os.listdir("run")) == [".lock", "step-00000001.ckpt"]


@pytest.mark.process
def test_an_exit_finishes_the_save_and_logs_an_error_that_nobody_asked_for():
    program = """
import fsspec
import fsspec
import numpy as np
from reprise.checkpoint.store import CheckpointStore
CheckpointStore("good").save({"step": 1, "weights": np.zeros(10**7)})
CheckpointStore("bad").save({"step": 1, "weights": range(3)})
raise KeyError("elsewhere")
"""
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "A checkpoint was not saved. A state may hold" in errors
    assert CheckpointStore("good").newest_step() == 1


def test_an_outage_keeps_the_last_whole_checkpoint_and_the_newest_goes_up_after_it(
    bucket, capsys, monkeypatch, tmp_path
):
    move_to_another_machine(monkeypatch, tmp_path)
    store = CheckpointStore(f"{bucket.url}/run")
    store.claim()
    save(store, 1, max_to_keep=1)
    bucket.fail()
    save(store, 2, keep=True, max_to_keep=1)
    save(store, 3, 4, 5, max_to_keep=1)
    assert bucket.names("run") == ["step-00000001.ckpt"]
    assert "An upload failed, and will be tried again" in capsys.readouterr().err
    bucket.recover()
    store.release()
    assert bucket.names("run") == ["step-00000002.kept.ckpt", "step-00000005.ckpt"]
    assert not list(tmp_path.rglob("*.ckpt"))


def test_release_says_so_if_the_newest_checkpoint_is_not_in_the_bucket(bucket):
    store = CheckpointStore(f"{bucket.url}/run")
    store.claim()
    bucket.fail()
    save(store, 4)
    with pytest.raises(
        StorageError, match=r"Not uploaded.*step-00000004\.ckpt \(a copy is at .*network is down"
    ) as error:
        store.release()
    assert read_checkpoint(re.search(r"a copy is at (.*?)\)", str(error.value))[1]).step == 4


def test_a_checkpoint_never_overtakes_what_was_written_before_it(bucket):
    store = CheckpointStore(f"{bucket.url}/run")
    bucket.fail("fits.json")
    store.write_note("fits.json", b"[]")
    save(store, 1)
    with pytest.raises(StorageError):
        store.release()
    assert bucket.names("run") == []


@pytest.mark.parametrize("missing_flock", [None, errno.ENOLCK, errno.ENOSYS, 524])
def test_without_locks_the_newer_writer_wins_and_the_older_damages_nothing(
    missing_flock, bucket, monkeypatch, tmp_path
):
    folder = f"{bucket.url}/run" if missing_flock is None else "run"
    if missing_flock is not None:
        refuse_flock(monkeypatch, missing_flock)
    older, newer = CheckpointStore(folder), CheckpointStore(folder)
    older.claim()
    save(older, 1)
    move_to_another_machine(monkeypatch, tmp_path)
    newer.claim()
    with pytest.raises(TakenOver, match=rf"run was taken over by process {os.getpid()} on "):
        save(older, 9, max_to_keep=1)
    older.release()
    save(newer, 2)
    newer.release()
    assert names(newer) == ["step-00000001.ckpt", "step-00000002.ckpt"]


def test_without_locks_a_live_job_is_waited_for_and_a_killed_ones_marker_is_not(monkeypatch):
    def second_job():
        with wait_for_lock(Path("data.lock")):
            events.append("second")

    refuse_flock(monkeypatch, errno.ENOSYS)
    monkeypatch.setattr("reprise.core.lock.LEASE_SECONDS", 1.0)
    events = []
    for marker in ("data.lock", "data.lease"):
        Path(marker).write_text("a killed job's")
    with wait_for_lock(Path("data.lock")):
        (thread := threading.Thread(target=second_job)).start()
        thread.join(1.5)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


def test_a_pruned_checkpoint_takes_no_room_in_a_bin_and_a_linked_backup_stays_whole(monkeypatch):
    def move_to_bin(path, missing_ok=False):
        if path.exists():
            path.rename(Path("bin", path.name))

    Path("bin").mkdir()
    monkeypatch.setattr(Path, "unlink", move_to_bin)
    store = CheckpointStore("run")
    for step in (1, 2, 3):
        store.save({"step": step}, max_to_keep=1)
        store.wait()
        if step == 1:
            os.link("run/step-00000001.ckpt", "backup.ckpt")
    assert [path.stat().st_size for path in Path("bin").glob("*2.ckpt")] == [0]
    assert read_checkpoint("backup.ckpt").step == 1


def test_a_link_in_place_of_the_lock_is_not_followed():
    Path("mine.txt").write_text("mine")
    Path("run").mkdir()
    Path("run/.lock").symlink_to("../mine.txt")
    with pytest.raises(UserError, match=r"run/\.lock is a link"):
        CheckpointStore("run").claim()
    assert Path("mine.txt").read_text() == "mine"


def test_drafts_that_a_kill_left_are_pruned():
    Path("run").mkdir()
    Path("run/.draft-step-00000001.ckpt").touch()
    save(CheckpointStore("run"), 2)
    assert os.listdir("run") == ["step-00000002.ckpt"]


def test_spellings_of_one_place_share_a_key(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert len({CheckpointStore(name).key for name in ("~/run", "run", "./run/", f"file://{tmp_path}/run")}) == 1
    assert len({CheckpointStore(name).key for name in ("s3://b/run", "S3A://b/run/", Path("s3://b/run"))}) == 1
    assert CheckpointStore("~/run").folder == "~/run"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://bucket/run", r"pip install s3fs.*\[s3\]"),
        ("gs://bucket/run", r"pip install gcsfs.*\[gcs\]"),
        ("abfs://bucket/run", "adlfs"),
        ("nosuch://bucket/run", "knows no scheme nosuch://"),
        ("simplecache::memory://run", "goes through a cache"),
    ],
)
def test_a_missing_driver_is_named_and_no_local_folder_is_made(url, message, monkeypatch):
    for driver in ("s3fs", "gcsfs", "adlfs"):
        monkeypatch.setitem(sys.modules, driver, None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    with pytest.raises(UserError, match=message):
        CheckpointStore(url).claim()
    assert not os.listdir()


def test_credentials_are_not_shown(bucket, monkeypatch):
    def refuse(file_system, path, *arguments, **options):
        raise PermissionError(f"bad name {url.address}")

    url = locate("flaky://me:hunter/2@host/run?token=sesame") / "step-1.ckpt"
    assert str(url) == "flaky://me:***@host/run/step-1.ckpt?token=***"
    monkeypatch.setattr(fsspec.get_filesystem_class("flaky"), "cat_file", refuse)
    with pytest.raises(UserError, match="bad name") as failure:
        url.read_bytes()
    assert "hunter" not in failure.value.args[0]


def test_a_file_system_that_can_neither_rename_nor_copy_is_written_in_place(bucket, monkeypatch):
    monkeypatch.setattr(type(bucket.fs), "cp_file", fsspec.AbstractFileSystem.cp_file)
    store = CheckpointStore(bucket.url)
    save(store, 1)
    assert store.newest_step() == 1
    assert list(locate(bucket.url).entries()) == ["step-00000001.ckpt"]


def test_local_copies_are_deleted_once_their_process_has_been_gone_for_a_day(monkeypatch, tmp_path):
    move_to_another_machine(monkeypatch, tmp_path)
    running = scratch_path("running")
    no_such_process = 2**22 + 1  # above Linux's highest
    recent, abandoned = (running.with_name(f"{no_such_process}-{name}") for name in ("recent", "abandoned"))
    for path in (running, recent, abandoned):
        path.touch()
    for path in (running, abandoned):
        os.utime(path, (0, 0))
    assert set(scratch_path("next").parent.iterdir()) == {running, recent}

import errno
import os
import stat
from pathlib import Path

import pytest

from reprise.core.atomic import atomic_write, write_text
from reprise.core.errors import UserError
from reprise.core.output_guard import Input, guard_outputs


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("name", ["out.txt", ".draft-out.txt"])
def test_a_link_at_the_name_or_the_drafts_name_is_not_followed(link, name):
    Path("other.txt").write_text("mine")
    link("other.txt", name)
    write_text(Path("out.txt"), "new")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"other.txt": "mine", "out.txt": "new"}


def test_a_full_disk_names_the_file_and_keeps_what_was_there():
    write_text(Path("out.txt"), "old")
    with pytest.raises(OSError, match=r"No space left on device: 'out\.txt'"), atomic_write(Path("out.txt")) as draft:
        draft.write_text("ne")
        raise OSError(errno.ENOSPC, "as a write reports it, with no file")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"out.txt": "old"}


def test_an_error_about_another_file_keeps_its_name():
    with pytest.raises(FileNotFoundError, match="source"), atomic_write(Path("out.txt")):
        Path("source").read_bytes()


def test_a_file_system_may_refuse_to_sync_a_folder(monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    write_text(Path("out.txt"), "new")
    assert Path("out.txt").read_text() == "new"


def test_a_pipe_or_device_is_not_replaced():
    os.mkfifo("pipe")
    with pytest.raises(UserError, match="a folder or a device"):
        write_text(Path("pipe"), "new")


@pytest.mark.parametrize("output", ["data/in.txt", "alias/in.txt", "link.txt", "new/../link.txt"])
def test_an_input_is_not_replaced_under_any_name(output):
    write_text(Path("data/in.txt"), "mine")
    os.symlink("data", "alias")
    os.symlink("data/in.txt", "link.txt")
    guard = guard_outputs(lambda: [Input(Path("link.txt"), "the input")])
    with guard, pytest.raises(UserError, match=r"would replace link\.txt, which is the input"):
        write_text(Path(output), "new")
    assert Path("link.txt").read_text() == "mine"

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from accelci.host.scratch import scratch_folder

HOLD = """
import sys
from accelci.host.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "gang").mkdir()
    (folder / "gang" / "spool").write_text("data")
    print(folder, flush=True)
    sys.stdin.read()
"""
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture(autouse=True)
def temporary(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o1777)
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


@contextlib.contextmanager
def other_run():
    """Yield the folder of another process, which is killed afterwards."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], text=True, **pipes) as process:
        try:
            yield Path(process.stdout.readline().strip())
        finally:
            process.kill()


def next_run():
    with scratch_folder():
        pass


def test_the_folder_is_private_and_goes_after_an_error_too(temporary):
    with pytest.raises(KeyError), scratch_folder() as folder:
        assert (folder.parent, folder.stat().st_mode & 0o777) == (temporary, 0o700)
        raise KeyError
    assert list(temporary.iterdir()) == []


def test_a_folder_stays_while_its_run_lives_and_goes_once_that_is_killed(temporary):
    with other_run() as theirs, scratch_folder() as ours:
        next_run()
        assert (theirs / "gang" / "spool").exists() and ours.exists()
    assert theirs.exists()
    next_run()
    assert list(temporary.iterdir()) == []


def test_folders_that_only_look_like_ours_stay(temporary, tmp_path):
    with other_run() as killed:
        shutil.copytree(killed, temporary / "accelci-kept-for-debugging")
    killed.symlink_to(shutil.move(killed, tmp_path))
    (temporary / "accelci-leases").mkdir()
    (temporary / "accelci-notes").write_text("mine")
    before = set(temporary.iterdir())
    next_run()
    assert set(temporary.iterdir()) == before
    assert (killed / "gang" / "spool").exists()


def test_links_in_the_folder_are_not_followed(tmp_path):
    (tmp_path / "weights").write_text("mine")
    with scratch_folder() as folder:
        (folder / "link").symlink_to(tmp_path)
    assert (folder.exists(), (tmp_path / "weights").read_text()) == (False, "mine")


@needs_root
def test_another_users_folder_stays():
    with other_run() as killed:
        os.chown(killed, 65534, 65534)
    next_run()
    assert (killed / "gang" / "spool").exists()


@needs_root
def test_folders_that_a_test_made_read_only_go_too(temporary):
    os.seteuid(65534)
    try:
        with scratch_folder() as folder:
            (folder / "cache" / "inner").mkdir(parents=True)
            (folder / "cache").chmod(0)
    finally:
        os.seteuid(0)
    assert list(temporary.iterdir()) == []

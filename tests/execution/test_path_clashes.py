"""What counts as evidence that another gang has caused an error over a file."""

import subprocess
import sys
from pathlib import Path

import pytest

from accelci.execution.outcomes.fixed_paths import shows_clash
from accelci.worker.changed_paths import CONNECTED, MADE, REMOVED, STARTED_IN, Change, read_changes

MISSING = "FileNotFoundError: [Errno 2] No such file or directory: 'out/my data/a.pt'"
EXISTS = "FileExistsError: [Errno 17] File exists: '/repo/out'"
LOCKED = "sqlite3.OperationalError: database is locked"


@pytest.mark.parametrize(
    ("cause", "action", "time", "path", "is_clash"),
    [
        (MISSING, REMOVED, 6, "/repo/out", True),
        (MISSING, REMOVED, 6, "/repo/out/my data/a.pt", True),
        (MISSING, REMOVED, 4, "/repo/out", False),
        (MISSING, REMOVED, 6, "/other/out", False),
        (MISSING, MADE, 6, "/repo/out/my data/a.pt", False),
        (EXISTS, MADE, 4, "/repo/out", True),
        (EXISTS, MADE, 6, "/repo/out/log", False),
        ("OSError: [Errno 39] Directory not empty: 'out'", MADE, 6, "/repo/out/log", True),
        (LOCKED, CONNECTED, 4, "/repo/db", True),
        (LOCKED, CONNECTED, 4, "/repo/another-db", False),
    ],
)
def test_only_a_change_that_would_cause_the_error_shows_a_clash(cause, action, time, path, is_clash):
    own = [Change(STARTED_IN, 5, Path("/repo")), Change(CONNECTED, 5, Path("/repo/db"))]
    other = Change(action, time, Path(path))
    assert shows_clash(cause, own, [other]) == is_clash
    assert not shows_clash(cause, [*own, other], [])


def test_only_calls_that_change_a_path_are_logged(tmp_path):
    program = (
        "import os, shutil; from accelci.worker.changed_paths import log_changes; log_changes(os.getcwd())\n"
        "os.mkdir('a'); os.makedirs('a', exist_ok=True); open('a/b', 'w').close(); open('a/b').close()\n"
        "os.rename('a/b', 'a/c'); shutil.rmtree('a'); shutil.rmtree('a', ignore_errors=True)"
    )
    subprocess.run([sys.executable, "-B", "-c", program], cwd=tmp_path, check=True)
    changes = [f"{each.action} {each.path.relative_to(tmp_path)}" for each in read_changes(tmp_path)]
    assert list(dict.fromkeys(changes)) == [
        "started-in .",
        "made a",
        "made a/b",
        "removed a/b",
        "made a/c",
        "removed a",
    ]

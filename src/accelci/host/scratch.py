"""Temporary folders that are removed even if their run is killed: the next run does it.

Each has a marker file that holds the folder's name, and that its run keeps locked.
"""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "accelci-"
_MARKER = ".accelci-scratch"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a private temporary folder, and remove it afterwards. Also removes those of killed runs."""
    for candidate in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        # This fails for a folder that is in use, has no marker, or has just been removed by another run.
        with contextlib.suppress(OSError):
            _remove_if_abandoned(candidate)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).absolute()
    with (folder / _MARKER).open("xb", buffering=0) as marker:
        # On a file system without locks the marker stays empty, so no other run removes the folder.
        with contextlib.suppress(OSError):
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            marker.write(os.fsencode(folder.name))
        try:
            yield folder
        finally:
            with contextlib.suppress(OSError):  # the next run tries again
                _remove(folder)


def _remove_if_abandoned(folder: Path) -> None:
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        return
    marker = os.open(folder / _MARKER, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        # A copy that someone made in order to keep it has another name.
        if os.read(marker, 256) == os.fsencode(folder.name):
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(folder)
    finally:
        os.close(marker)


def _remove(folder: Path) -> None:
    """Remove the marker last, so that a later run finishes a removal that was cut short."""
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink() and not os.access(path, os.R_OK | os.W_OK | os.X_OK, effective_ids=True):
                path.chmod(0o700)
    for path in list(folder.iterdir()):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != _MARKER:
            path.unlink()
    shutil.rmtree(folder)

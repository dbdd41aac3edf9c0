"""Opens, locks, reads and writes files that all users of a host share."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

_MAX_TEXT_BYTES = 2**16


def open_shared(path: Path) -> int:
    """Open a file that any user may have made, or make it for all of them."""
    flags = os.O_RDWR | os.O_NOFOLLOW
    while True:
        # In a sticky directory the kernel refuses O_CREAT on another user's file.
        with contextlib.suppress(FileNotFoundError):
            return os.open(path, flags)
        with contextlib.suppress(FileExistsError), _no_umask():
            return os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o666)


@contextlib.contextmanager
def _no_umask() -> Iterator[None]:
    previous = os.umask(0)
    try:
        yield
    finally:
        os.umask(previous)


def make_shared_directory(directory: Path) -> None:
    with _no_umask():
        directory.mkdir(0o1777, parents=True, exist_ok=True)


def read_text(fd: int) -> str:
    return os.pread(fd, _MAX_TEXT_BYTES, 0).decode(errors="replace")


def rewrite(fd: int, text: str) -> None:
    os.ftruncate(fd, os.pwrite(fd, text.encode(errors="replace"), 0))


def is_at(fd: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(fd), path.lstat())
    except FileNotFoundError:
        return False


def try_lock(fd: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def text_if_locked(path: Path) -> str | None:
    with contextlib.suppress(OSError), path.open(errors="replace") as file:
        if not try_lock(file.fileno(), fcntl.LOCK_SH):
            return file.read(_MAX_TEXT_BYTES)
    return None

"""A second record of each lease, which deleting its lock files or their folder does not undo.

A claim is a kernel lock on one byte of a folder, at an offset that is a hash of the lock file's relative
path. It is made on the lease folder and on every folder above it. So two processes see each other's
claims as long as they share one of those folders, whatever their users and namespaces.

A folder takes only read locks, which do not exclude each other. So claim first, then look for another
claim: of two that race, at least one sees the other.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import struct
from collections.abc import Iterable
from pathlib import Path

_FLOCK = struct.Struct("hhqqi0q")  # C's struct flock: type, whence, start, length, pid
# Errors that mean a folder is missing or unreadable, or its file system has no such locks. The other folders
# still count.
_UNUSABLE = {
    *(errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES, errno.EPERM),
    *(errno.EINVAL, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP),
}


def _lock_byte(fd: int, command: int, kind: int, path: Path) -> int:
    """Set or test the lock that stands for `path`. Returns the kind of lock that the kernel reports."""
    offset = int.from_bytes(hashlib.blake2b(bytes(path), digest_size=7).digest(), "big")
    answer = fcntl.fcntl(fd, command, _FLOCK.pack(kind, os.SEEK_SET, offset, 1, 0))
    return int(_FLOCK.unpack(answer)[0])


class Claims:
    """One holder's claims. It owns a descriptor per folder, and they last until every copy is closed."""

    def __init__(self, directory: Path) -> None:
        self._folders: dict[int, Path] = {}  # each descriptor, and the way from there to `directory`
        # Others may reach the folder by its real path, and a link to it may be deleted too.
        paths = {directory, Path(os.path.realpath(directory))}
        ways = {(above, path.relative_to(above)) for path in paths for above in (path, *path.parents)}
        for folder, way in ways:
            try:
                self._open(folder, way)
            except OSError as error:
                if error.errno not in _UNUSABLE:
                    self.close()
                    raise

    def _open(self, folder: Path, way: Path) -> None:
        with contextlib.ExitStack() as on_failure:
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            on_failure.callback(os.close, fd)
            _lock_byte(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, way)
            on_failure.pop_all()
        self._folders[fd] = way

    @property
    def fds(self) -> list[int]:
        return list(self._folders)

    def held_by_others(self, name: str) -> bool:
        return any(
            _lock_byte(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, way / name) != fcntl.F_UNLCK
            for fd, way in self._folders.items()
        )

    def take(self, names: Iterable[str]) -> bool:
        """Claim these lock files. If another holder has one of them, returns False: then call `close`."""
        for name in names:
            for fd, way in self._folders.items():
                _lock_byte(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, way / name)
            if self.held_by_others(name):
                return False
        for fd, way in self._folders.items():
            if not way.parts:
                # systemd-tmpfiles leaves a folder alone while it has this kind of lock.
                with contextlib.suppress(OSError):
                    fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True

    def close(self) -> None:
        while self._folders:
            os.close(self._folders.popitem()[0])

"""A service's folder: its identity, its runner programs, and what it is doing."""

import contextlib
import fcntl
import os
import platform
import shutil
import time
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from accelci.errors import UsageError
from accelci.files import write_atomically
from accelci.runner.layout import slug

_CLAIM_TRIES = 20  # `status` holds the lock for an instant
_MAX_RUNNER_NAME = 64


class SlotStatus(Struct):
    """What one slot is doing, as `accelci runner status` shows it."""

    state: str  # serving, or why not
    runner: str = ""
    devices: list[str] = []
    labels: list[str] = []
    jobs: int = 0


class ServiceStatus(Struct):
    """What a running service is doing: the content of status.json."""

    url: str
    program: str
    draining: bool
    slots: list[SlotStatus]


class StateDirectory:
    """A service's folder. Owns its lock, identity and status file, and names its subfolders."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.programs = directory / "runner-programs"
        self.jobs = directory / "runner-jobs"
        self._lock = directory / "lock"
        self._status = directory / "status.json"
        self._identity = directory / "identity"
        self._known_identity = ""

    def claim(self) -> IO[bytes]:
        """Lock the folder for this process, until the returned file closes."""
        self.directory.mkdir(parents=True, exist_ok=True)
        lock = self._lock.open("ab")
        for _ in range(_CLAIM_TRIES):
            if _try_lock(lock, fcntl.LOCK_EX):
                self._status.unlink(missing_ok=True)
                if not self.identity:
                    write_atomically(self._identity, os.urandom(4).hex().encode())
                return lock
            time.sleep(0.02)
        lock.close()
        raise UsageError(
            f"Another runner service is using {self.directory}.", "Stop it, or give this one another --name."
        )

    @property
    def identity(self) -> str:
        """Return the id that marks this service's runners and containers.

        Host names are not unique enough for that.
        """
        if not self._known_identity and self._identity.exists():
            self._known_identity = self._identity.read_text()
        return self._known_identity

    def new_runner_name(self, role: str) -> str:
        """Make a name that was never used. `role` is a slot's number, or the mark of a standby."""
        rest = f"-{role}-{self.identity}-{os.urandom(3).hex()}"
        return slug(platform.node().partition(".")[0])[: _MAX_RUNNER_NAME - len(rest)] + rest

    def owns(self, runner_name: str) -> bool:
        return bool(self.identity) and runner_name.split("-")[-2:-1] == [self.identity]

    def publish(self, status: ServiceStatus) -> None:
        write_atomically(self._status, msgspec.json.encode(status))

    def remove(self) -> None:
        """Remove the service's own files only, since the owner may have named a folder that holds others."""
        for folder in (self.programs, self.jobs):
            shutil.rmtree(folder, ignore_errors=True)
        for file in (self._lock, self._status, self._identity):
            file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.directory.rmdir()

    def read(self) -> ServiceStatus | None:
        """Return the service's status; None unless it is running and has finished starting."""
        try:
            with self._lock.open("rb") as lock:
                if _try_lock(lock, fcntl.LOCK_SH):
                    return None
            return msgspec.json.decode(self._status.read_bytes(), type=ServiceStatus)
        except FileNotFoundError:
            return None


def _try_lock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

"""Logs the paths that a pytest process makes and removes, as evidence of a clash between gangs."""

from __future__ import annotations

import os
import sys
from os import O_APPEND, O_CREAT, O_WRONLY, close, fsdecode, getcwd, lstat, write
from os import open as open_descriptor
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

STARTED_IN, MADE, REMOVED, CONNECTED = "started-in", "made", "removed", "connected"
_LOG = "changed-paths"
# For each audit event: what it does, to which argument, and which argument is a folder's descriptor.
_EVENTS: dict[str, tuple[tuple[str, int, int | None], ...]] = {
    "open": ((MADE, 0, None),),
    "os.mkdir": ((MADE, 0, 2),),
    "os.link": ((MADE, 1, 3),),
    "os.symlink": ((MADE, 1, 2),),
    "os.rename": ((REMOVED, 0, 2), (MADE, 1, 3)),
    "os.remove": ((REMOVED, 0, 1),),
    "os.rmdir": ((REMOVED, 0, 1),),
    "shutil.rmtree": ((REMOVED, 0, None),),
    "sqlite3.connect": ((CONNECTED, 0, None),),
}


class Change(NamedTuple):
    """One entry of a gang's log."""

    action: str
    time: float
    path: Path


def read_changes(scratch: Path) -> list[Change]:
    log = scratch / _LOG
    entries = fsdecode(log.read_bytes()).split("\0")[:-1] if log.exists() else []
    fields = (entry.split(" ", 2) for entry in entries)
    return [Change(action, float(time), Path(os.path.normpath(path))) for action, time, path in fields]


def _exists(path: str) -> bool:
    try:
        lstat(path)
    except OSError:
        return False
    return True


def log_changes(scratch: str) -> None:
    """Log from now on. It uses only functions that were imported before a test could patch them."""
    log = f"{scratch}/{_LOG}"

    def note(action: str, path: str) -> None:
        folder = "" if path.startswith("/") else f"{getcwd()}/"  # noqa: PTH109 - pathlib may be patched
        entry = f"{action} {monotonic()} {folder}{path}\0"
        descriptor = open_descriptor(log, O_WRONLY | O_APPEND | O_CREAT, 0o644)
        try:
            write(descriptor, os.fsencode(entry))
        finally:
            close(descriptor)

    def audit(event: str, values: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (event == "open" and not values[2] & O_CREAT):
            return
        for action, index, folder in _EVENTS[event]:
            try:
                path = fsdecode(values[index])
                if path == log or (folder and values[folder] not in (None, -1)):
                    continue
                # The event comes before the call, which may have nothing to do.
                if action == CONNECTED or _exists(path) == (action == REMOVED):
                    note(action, path)
            except (OSError, TypeError, ValueError):
                continue  # the call must go on. Without the entry, a clash stays a failure.

    note(STARTED_IN, ".")
    sys.addaudithook(audit)

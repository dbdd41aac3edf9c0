"""Records the variables and files that imports have read, and compares them with another process's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from accelci.worker.unpatched import Real
from accelci.worker.variables import native_variables

# The kinds of access. Plain strings, since accesses are sent with `marshal`.
READ, WRITE, NAMES, NATIVE, CWD, ARGV, FILE, EXISTS = (
    "read",
    "write",
    "names",
    "native",
    "cwd",
    "argv",
    "file",
    "exists",
)


class Access(NamedTuple):
    """One thing that a module read, or one variable that it set, while it was imported."""

    module: str
    kind: str
    name: str  # of the variable or file. For NATIVE, the variables that are left out, with commas between
    value: Any


class Surroundings(NamedTuple):
    """What a process shows to the modules that it imports."""

    env: Mapping[str, str]
    cwd: str
    argv: list[str]


def file_stamp(path: str) -> tuple[int, ...] | None:
    """Return what changes when a file is written or replaced; None if there is no such file."""
    try:
        status = Real.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def first_difference(accesses: Iterable[Access], now: Surroundings) -> str:
    """Name the first input that would differ if the same imports ran here. Empty if none would."""
    env = dict(now.env)
    native: dict[str, dict[str, str]] = {}
    for _, kind, name, value in accesses:
        if kind == WRITE:
            env.pop(name, None) if value is None else env.update({name: value})
            native.clear()
        elif kind == READ and env.get(name) != value:
            return name
        elif kind == NAMES and env.keys() != value:
            return str(min(env.keys() ^ value))
        elif kind == NATIVE:
            if name not in native:
                native[name] = native_variables(env, name.split(","))
            if native[name] != value:
                return str(min(native[name].items() ^ value.items())[0])
        elif kind == CWD and now.cwd != value:
            return "its working directory"
        elif kind == ARGV and now.argv != value:
            return "sys.argv"
        elif kind in (FILE, EXISTS):
            stamp = file_stamp(name if name[:1] == "/" else f"{now.cwd}/{name}")
            if (stamp if kind == FILE else bool(stamp)) != value:
                return name
    return ""

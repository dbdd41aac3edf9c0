"""Raises and records gaps: features that hardware has and the emulator lacks. Imports no torch."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from accelci.worker.emulation.pending_errors import pending_error
from accelci.worker.unpatched import Real

__tracebackhide__ = True  # pytest shows an error at the user's line

# Names a file to which every process appends a line for each gap that it meets.
FILE_VARIABLE = "ACCELCI_EMULATION_GAPS"
# The gaps that this process has met, also those whose error was caught or ended only a thread.
# One that replaced another error is left out, so that it excuses nothing.
met: list[str] = []
# The last values of the emulator's variables that code has taken out of the environment.
removed: dict[str, str] = {}


class NotEmulated(BaseException):
    """The code needs `feature`, which hardware may have and the emulator lacks.

    It is no `Exception`, so a handler that falls back to the CPU or expects an error does not catch it.
    """

    def __init__(self, feature: str) -> None:
        super().__init__(feature)
        self.feature = feature

    def __str__(self) -> str:
        return f"{describe([self.feature])}. This says nothing about the code under test: run it on hardware."


class Gap(NamedTuple):
    """Something that the emulator lacked."""

    feature: str
    test: str = ""  # pytest's id of the test that was running, in that process or an ancestor
    rank: str = ""  # that process's RANK
    replaced: str = ""  # the error that was on its way up the stack
    at: float = 0.0  # on the host's monotonic clock


def variable(name: str) -> str:
    """Return one of the emulator's variables, even if a test has cleared the environment."""
    return os.environ.get(name) or removed.get(name, "")


def is_raised_in(message: str) -> bool:
    """Whether an error's message is that of a gap, or quotes one."""
    return f"{NotEmulated.__name__}: " in message


def describe(features: Iterable[str]) -> str:
    return f"accelci's emulator lacks {'; '.join(list(dict.fromkeys(features))[:5])}"[:1000]


def lacks(feature: str) -> NoReturn:
    """Record a gap and raise its error."""
    error = NotEmulated(feature)
    try:
        record(feature)
    except OSError as cause:
        raise error from cause
    raise error


def record(feature: str) -> None:
    """Note a gap, in this process and for the supervisor."""
    if not (replaced := pending_error()):
        met.append(feature)
    if path := variable(FILE_VARIABLE):
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
        parts = (feature, test, os.environ.get("RANK", ""), replaced, str(Real.monotonic()))
        line = "\t".join(" ".join(part.split()) for part in parts)
        fd = Real.open(path, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o666)
        Real.write(fd, f"{line}\n".encode(errors="replace"))
        Real.close(fd)


class Reader:
    """Follows the file to which processes append their gaps. It owns the position in it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0

    def take(self) -> list[Gap]:
        """Return the distinct gaps since the last call."""
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._position)
            data = file.read()
        self._position += len(data)
        first: dict[tuple[str, ...], Gap] = {}
        for line in data.decode(errors="replace").splitlines():
            feature, test, rank, replaced, at = line.split("\t")
            first.setdefault((feature, test, rank, replaced), Gap(feature, test, rank, replaced, float(at)))
        return list(first.values())


class _Placeholder(type):
    """The type of a vendor's function, class or namespace that can be imported and named, but not called."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        lacks(cls.__name__)

    def __instancecheck__(cls, value: object) -> bool:
        if cls.__name__.endswith(("Tensor", "Storage")):  # these have instances that no call of theirs made
            lacks(cls.__name__)
        return False

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return placeholder(f"{cls.__name__}.{name}")


def placeholder(name: str) -> Any:
    """Return an object that reports `name` as a gap when it is called."""
    return _Placeholder(name, (), {})

"""The error by which the emulator names what it lacks. Imports no torch."""

from __future__ import annotations

import os
from typing import Any, NoReturn

from accelci.worker.unpatched import Real

__tracebackhide__ = True  # pytest shows an error at the user's line

# Names a file to which every process appends a line for each gap that it meets.
FILE_VARIABLE = "ACCELCI_EMULATION_GAPS"
# The gaps that this process has met, also those whose error was caught or ended only a thread.
met: list[str] = []


class NotEmulated(BaseException):
    """The code needs `feature`, which hardware may have and the emulator lacks.

    It is no `Exception`, so a handler that falls back to the CPU or expects an error does not catch it.
    """

    def __init__(self, feature: str) -> None:
        super().__init__(feature)
        self.feature = feature

    def __str__(self) -> str:
        return (
            f"accelci's emulator lacks {self.feature}. "
            "This says nothing about the code under test: run it on hardware."
        )


def lacks(feature: str) -> NoReturn:
    """Record a gap and raise its error."""
    error = NotEmulated(feature)
    met.append(feature)
    if path := os.environ.get(FILE_VARIABLE):
        try:
            fd = Real.open(path, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o644)
            Real.write(fd, f"{feature}\n".encode())
            Real.close(fd)
        except OSError as cause:
            raise error from cause
    raise error


class _Placeholder(type):
    """The type of a vendor's function, class or namespace that can be imported and named, but not called."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        lacks(cls.__name__)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return placeholder(f"{cls.__name__}.{name}")


def placeholder(name: str) -> Any:
    """Return an object that reports `name` as a gap when it is called."""
    return _Placeholder(name, (), {})

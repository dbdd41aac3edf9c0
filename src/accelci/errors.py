"""Failures that end a command. Each names its cause and the next step, and carries its exit code."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    """What a command exits with, unless a signal ended it."""

    PASSED = 0
    FAILED = 1
    USAGE = 2
    INFRASTRUCTURE = 3


class AccelciError(Exception):
    """A failure that is shown without a traceback. It holds the cause and the next step."""

    exit_code: ExitCode

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())
        self.cause = cause
        self.fix = fix


class UsageError(AccelciError):
    """The config or the command line is wrong."""

    exit_code = ExitCode.USAGE


class InfrastructureError(AccelciError):
    """The host or a service is at fault, not the change."""

    exit_code = ExitCode.INFRASTRUCTURE


def os_fault(error: OSError) -> InfrastructureError:
    """Describe an error of the operating system as a fault of the host."""
    what = f"{error.strerror or error}" + (f" ({error.filename})" if error.filename else "")
    return InfrastructureError(
        f"Operating system error: {what}.", "Check the host's free space, permissions and limits."
    )


def unkillable() -> InfrastructureError:
    """Describe processes that are still there long after SIGKILL."""
    return InfrastructureError(
        "Some processes survive SIGKILL, so their devices stay leased.",
        "They are probably stuck in the driver: reset the device or reboot the host.",
    )


def suggest(word: str, valid: Iterable[str]) -> str:
    """Suggest the valid name that is nearest to an unknown one, or else list them all."""
    names = list(valid)
    if nearest := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Use one of: {', '.join(names)}."

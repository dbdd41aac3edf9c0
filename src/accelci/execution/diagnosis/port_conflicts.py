"""Recognises failures of accelci's own making: two tests side by side, on a port that both hard-code."""

import re
from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import replace

from accelci.report.text import printable
from accelci.results import FAILING, Attempt, FailureKind
from accelci.worker.protocol import Ports

K = TypeVar("K")

_PORT_IN_USE = re.compile(r"EADDRINUSE|address already in use", re.IGNORECASE)
# An exception that only passes on the exit status of a child process.
_CHILD_FAILED = re.compile(
    r"return ?code|exit[ _]?(code|status)|CalledProcessError|ProcessExitedException|ChildFailedError",
    re.IGNORECASE,
)
_TROUBLE = re.compile(r"error|exception|fail|fatal|in use", re.IGNORECASE)
# Warnings, and what make and pytest add after the real error.
_NO_CAUSE = re.compile(r"(?i:warn)|^\[?W\d* |^make(\[\d+\])?: |^=+ .* =+$|^\d+ (failed|error)")
# torchrun's summary of its ranks' ends starts with this, and says nothing of the cause.
_TORCHRUN_SUMMARY = re.compile(r"^.*failed \(exitcode: ", re.MULTILINE)


def is_port_conflict(attempt: Attempt) -> bool:
    return bool(attempt.failures) and attempt.failures[0].kind is FailureKind.PORT_CONFLICT


def as_port_conflict(attempt: Attempt) -> Attempt:
    first, *others = attempt.failures
    return replace(attempt, failures=(replace(first, kind=FailureKind.PORT_CONFLICT), *others))


def found_port_taken(attempt: Attempt, own_port: int) -> bool:
    """Whether the attempt's first cause is a port in use, other than the one that accelci gave it."""
    if attempt.outcome not in FAILING or not attempt.failures:
        return False
    first = attempt.failures[0]
    cause = first.message
    if first.kind in (FailureKind.EXIT, FailureKind.SIGNAL) or _CHILD_FAILED.search(cause):
        rank = min(first.ranks, default=0)
        printed = "".join(part.text for part in attempt.output if part.rank == rank)
        cause = cause if _PORT_IN_USE.search(cause) else _last_trouble(printed or first.detail)
    return bool(_PORT_IN_USE.search(cause)) and str(own_port) not in cause


def _last_trouble(printed: str) -> str:
    lines = _TORCHRUN_SUMMARY.split(printable(printed))[0].splitlines()
    return next(
        (line for line in reversed(lines) if _TROUBLE.search(line) and not _NO_CAUSE.search(line)), ""
    )


def cross_connected(gangs: Mapping[K, Ports]) -> dict[K, int]:
    """Return the gangs that are connected to each other, with the port. They tend to hang in silence."""
    hosts = {port: gang for gang, ports in gangs.items() for port in ports.listening}
    return {
        party: port
        for guest, ports in gangs.items()
        for port in ports.dialled
        if port in hosts
        for party in (guest, hosts[port])
    }

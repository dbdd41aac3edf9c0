"""Recognises failures that accelci caused by running two tests side by side that hard-code the same port."""

import re
from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import replace

from accelci.execution.diagnosis.causes import first_cause
from accelci.results import Attempt, FailureKind
from accelci.worker.protocol import Ports

K = TypeVar("K")

_PORT_IN_USE = re.compile(r"EADDRINUSE|address already in use", re.IGNORECASE)


def is_port_conflict(attempt: Attempt) -> bool:
    return bool(attempt.failures) and attempt.failures[0].kind is FailureKind.PORT_CONFLICT


def as_port_conflict(attempt: Attempt) -> Attempt:
    first, *others = attempt.failures
    return replace(attempt, failures=(replace(first, kind=FailureKind.PORT_CONFLICT), *others))


def found_port_taken(attempt: Attempt, own_port: int) -> bool:
    """Whether the attempt's first cause is a port in use, other than the one that accelci gave it."""
    cause = first_cause(attempt, _PORT_IN_USE)
    return bool(cause) and str(own_port) not in cause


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

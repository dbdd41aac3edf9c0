"""Failures of our own making: two tests side by side, on a port that both hard-code."""

import re
import time
from collections.abc import Mapping
from typing import TypeVar

from accelci.execution.model.messages import Ports
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.scheduling.queue import TestQueue
from accelci.results import FAILING, Attempt, Fault

K = TypeVar("K")

_PORT_IN_USE = re.compile(r".*(?:EADDRINUSE|address already in use).*", re.IGNORECASE)


def serialize_fixed_port_tests(because: str, agenda: TestQueue, record: ResultRecorder) -> None:
    if not agenda.ports_clashed_at:
        agenda.serialize_fixed_port_tests(time.monotonic())
        cause = f"{because}, so tests that start their own ranks now take turns."
        record.fault(Fault(cause=cause, fix="Use MASTER_PORT, not a fixed port, to keep them side by side."))


def may_have_clashed(
    name: str, attempt: Attempt, own_port: int, agenda: TestQueue, record: ResultRecorder
) -> bool:
    """If so, tests that start their own ranks take turns from now on, and this one deserves another go."""
    started = record.origin + attempt.start
    if attempt.outcome not in FAILING or not agenda.overlapped_since(started):
        return False
    if agenda.ports_clashed_at:  # the test that got the port may have got the other's ranks with it
        return started < agenda.ports_clashed_at
    texts = [*(f"{f.message}\n{f.detail}" for f in attempt.failures), *(part.text for part in attempt.output)]
    complaints = [line for text in texts for line in text.splitlines() if _PORT_IN_USE.match(line)]
    if not complaints or any(str(own_port) in line for line in complaints):
        return False
    serialize_fixed_port_tests(f"{name} found a port taken", agenda, record)
    return True


def cross_connected(gangs: Mapping[K, Ports]) -> dict[K, int]:
    """Gangs that are connected to each other, with the port. They tend to hang, and print nothing."""
    hosts = {port: gang for gang, ports in gangs.items() for port in ports.listening}
    return {
        party: port
        for guest, ports in gangs.items()
        for port in ports.dialled
        if port in hosts
        for party in (guest, hosts[port])
    }

"""Finds gangs whose ranks have connected to each other's fixed port, and ends both attempts."""

import asyncio
from collections.abc import Collection

from accelci.execution.diagnosis.port_conflicts import cross_connected
from accelci.execution.diagnosis.tracking import Aborted
from accelci.execution.dispatcher import Dispatcher
from accelci.execution.suites.driver import Driver
from accelci.results import Failure, FailureKind, Outcome
from accelci.worker.protocol import ListPorts, Ports

_INTERVAL_SECONDS = 2.0


async def monitor_ports(drivers: Collection[Driver], dispatcher: Dispatcher) -> None:
    """Run until cancelled. `drivers` is the executor's live collection."""
    while True:
        await asyncio.sleep(_INTERVAL_SECONDS)
        gangs = {
            each: each.busy_gang for each in drivers if each.busy_gang and each.grant.kind.starts_own_ranks
        }
        if len(gangs) < 2:
            continue
        answers = await asyncio.gather(*(gang.ask(ListPorts(), Ports) for gang in gangs.values()))
        ports = {driver: answer for driver, answer in zip(gangs, answers, strict=True) if answer}
        for driver, port in cross_connected(ports).items():
            dispatcher.fixed_ports.serialize(f"The ranks of two tests connected to each other on port {port}")
            if driver.busy_gang:
                failure = Failure(
                    kind=FailureKind.PORT_CONFLICT,
                    message=f"its ranks connected to another test's ranks on port {port}",
                )
                driver.busy_gang.abort(Aborted(Outcome.FAILED, failure))

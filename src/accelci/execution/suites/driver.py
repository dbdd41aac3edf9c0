"""What the drivers of all kinds of suite share."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

from accelci.backends.masks import device_ids
from accelci.events import StillRunning
from accelci.execution.diagnosis.causes import OUT_OF_MEMORY
from accelci.execution.diagnosis.crashes import explain_crashes
from accelci.execution.diagnosis.tracking import MergedOutcome, Tracker
from accelci.execution.dispatcher import Dispatcher
from accelci.execution.gangs.gang import Gang
from accelci.execution.gangs.launcher import GangSpec, Launcher, RankVariables
from accelci.execution.gangs.preflight import Preflight, check_disks
from accelci.execution.model.work import Role, Test
from accelci.execution.state import Grant
from accelci.execution.suites.collective_watch import CollectiveWatch
from accelci.execution.suites.watching import attempt_of
from accelci.execution.waiting import now
from accelci.results import FAILING, Attempt

_SLOW_SECONDS = 60.0


class Driver(ABC):
    """Leads and owns one gang, from start to end. It changes the job only through the dispatcher."""

    def __init__(
        self,
        grant: Grant,
        dispatcher: Dispatcher,
        launcher: Launcher,
        preflight: Preflight,
        disks: Sequence[Path],
    ) -> None:
        """`disks` are folders that tests write to."""
        self.grant = grant
        self.busy_gang: Gang | None = None  # for monitors, while it starts or runs a test
        self._phase: Tracker | None = None
        self._kind = grant.kind
        self._suite = grant.kind.suite
        self._dispatcher = dispatcher
        self._launcher = launcher
        self._preflight = preflight
        self._disks = disks

    @abstractmethod
    async def run(self) -> None:
        """Start the gang, and return once it has ended and all that it did is reported."""

    def _spec(self) -> GangSpec:
        kind, name = self._kind, self._suite.name
        variables = RankVariables.NONE
        if kind.has_ranks or kind.role is Role.COLLECT_AS_RANK:
            variables = RankVariables.XDIST if kind.as_workers else RankVariables.TORCHRUN
        title = f"{name} on {device_ids(self.grant.lease.devices)}"
        return GangSpec(
            name,
            title,
            self._suite.config,
            kind.processes,
            variables,
            kind.nproc,
            self.grant.cold,
            self._suite.config.watch,
            runs_tests=True,
            nodes=kind.nodes,
        )

    @contextlib.asynccontextmanager
    async def _watched_gang(self) -> AsyncIterator[Gang]:
        """Start the gang, with a monitor of its collectives that may abort `_phase`."""
        async with self._launcher.gang(self._spec(), self.grant.lease) as gang:
            self._watch = CollectiveWatch(gang, self._launcher.workspace)
            monitor = asyncio.create_task(self._watch.monitor(lambda: self._phase))
            try:
                yield gang
            finally:
                monitor.cancel()
        if monitor.done() and not monitor.cancelled():
            monitor.result()  # raises its crash

    @contextlib.contextmanager
    def _running(self, test: Test, gang: Gang) -> Iterator[None]:
        """Show the gang to monitors, and announce the test if it is slow."""
        loop = asyncio.get_running_loop()

        def announce(seconds: float) -> None:
            self._dispatcher.announce(StillRunning(self._suite.name, test.name, seconds))
            timers.append(loop.call_later(_SLOW_SECONDS, announce, seconds + _SLOW_SECONDS))

        first = min(_SLOW_SECONDS, test.timeout / 2)
        timers = [loop.call_later(first, announce, first)]
        self.busy_gang = gang
        try:
            yield
        finally:
            timers[-1].cancel()
            self.busy_gang = None

    def _attempt(self, merged: MergedOutcome, gang: Gang, start: float) -> Attempt:
        if merged.outcome in FAILING:
            check_disks(self._disks)  # now, before the clean-up frees the gang's own files
        attempt = attempt_of(merged, gang, self.grant.lease, start, self._dispatcher.job_start)
        attempt.failures = explain_crashes(attempt.failures, attempt.output, self._launcher.workspace)
        return attempt

    def _mark_port_conflict(self, name: str, attempt: Attempt) -> Attempt:
        own_port = self.grant.lease.ports.master
        return self._dispatcher.fixed_ports.mark_conflict(self._kind, own_port, name, attempt)

    async def _recheck_devices(self, attempt: Attempt) -> None:
        """Call once the gang has stopped, while the lease is still held."""
        if attempt.outcome not in FAILING:
            return
        start = now()
        bad = await self._preflight.recheck(self.grant.lease, self._suite.config)
        if self._dispatcher.was_shared(self.grant, start):  # so the other tests may have filled them
            bad = [(device, reason) for device, reason in bad if not OUT_OF_MEMORY.search(reason)]
        self._dispatcher.devices_failed(bad)

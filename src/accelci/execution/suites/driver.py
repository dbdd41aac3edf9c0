"""What the drivers of all kinds of suite share."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

from accelci.backends.masks import device_ids
from accelci.errors import InfrastructureError
from accelci.events import StillRunning
from accelci.execution.diagnosis.causes import DRIVER_BUSY, OUT_OF_MEMORY, first_cause, may_be_due_to
from accelci.execution.diagnosis.crashes import explain_crashes
from accelci.execution.diagnosis.tracking import MergedOutcome, Tracker
from accelci.execution.dispatcher import Dispatcher
from accelci.execution.gangs.gang import Gang
from accelci.execution.gangs.launcher import GangSpec, Launcher, RankVariables
from accelci.execution.gangs.preflight import DeviceUnfit, NoTorch, Preflight, check_disks
from accelci.execution.model.work import Role, Test
from accelci.execution.state import AttemptEnded, Grant
from accelci.execution.suites.collective_watch import CollectiveWatch
from accelci.execution.suites.watching import attempt_of
from accelci.execution.waiting import now
from accelci.host.links import CollectivesBroken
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
        self.is_clear_of_leftovers = False  # a probe has just waited for memory, or a test has run since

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
            gang.debuggers.passes_over = bool(self._kind.experiment)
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
        """Let the monitors see the gang during the block, and announce the test if it is slow."""
        loop = asyncio.get_running_loop()

        def announce(seconds: float) -> None:
            if not gang.debuggers.is_stopped:
                self._dispatcher.announce(StillRunning(self._suite.name, test.name, seconds))
            timers.append(loop.call_later(_SLOW_SECONDS, announce, seconds + _SLOW_SECONDS))

        first = min(_SLOW_SECONDS, test.timeout / 2)
        timers = [loop.call_later(first, announce, first)]
        self.busy_gang = gang
        try:
            yield
        finally:
            timers[-1].cancel()
            gang.live_output.flush()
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

    def _may_have_met_leftovers(self, attempt: Attempt) -> bool:
        """Whether a failure may come from resources that the driver still held for an earlier process."""
        if self._preflight.is_virtual or attempt.conflict:
            return False
        return self._may_have_met_held_memory(attempt) or may_be_due_to(attempt, DRIVER_BUSY)

    def _may_have_met_held_memory(self, attempt: Attempt) -> bool:
        is_unsure = not (self.is_clear_of_leftovers or attempt.conflict)
        return is_unsure and bool(first_cause(attempt, OUT_OF_MEMORY))

    async def _rechecked(self, ended: AttemptEnded) -> AttemptEnded:
        """Probe the devices after a failure. Call once the gang has stopped, with the lease still held."""
        attempt, grant, dispatcher, start = ended.attempt, self.grant, self._dispatcher, now()
        if attempt.outcome not in FAILING:
            return ended
        try:
            await self._preflight.recheck(grant.lease, self._suite.config, grant.has_collectives)
        except DeviceUnfit as unfit:
            is_shared = dispatcher.was_shared(grant, start)  # so the other tests may have filled them
            dispatcher.devices_failed(
                (device, why)
                for device, why in unfit.devices
                if not (is_shared and OUT_OF_MEMORY.search(why))
            )
        except CollectivesBroken as broken:
            if not dispatcher.was_shared(grant, start):
                dispatcher.collectives_failed(grant, broken)
        except NoTorch:
            pass  # the job has noted that before the command ran
        except InfrastructureError as error:  # the test may have done that to its own environment
            dispatcher.note(f"The devices were not checked again after a failure. {error.cause}", error.fix)
        self._preflight.recovery.frees_late |= self._may_have_met_held_memory(attempt)
        return ended._replace(met_leftovers=self._may_have_met_leftovers(attempt))

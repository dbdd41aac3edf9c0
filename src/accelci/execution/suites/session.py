"""One gang's turn on its lease: where its tests come from, and how each is watched."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from accelci.events import StillRunning
from accelci.execution.diagnosis.attempt import AttemptTracker, MergedOutcome
from accelci.execution.diagnosis.failures import with_last_words
from accelci.execution.diagnosis.hangs import explain_hang
from accelci.execution.gangs.gang import Gang
from accelci.execution.gangs.launcher import GangSpec, Launcher
from accelci.execution.gangs.preflight import Preflight, check_disks
from accelci.execution.model import messages
from accelci.execution.model.work import GangKind, Role, Test
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.outcomes.retries import RetryPolicy
from accelci.execution.scheduling.queue import TestQueue, Tests
from accelci.execution.scheduling.scheduler import Seat
from accelci.execution.suites.port_conflicts import may_have_clashed, serialize_fixed_port_tests
from accelci.host.devices import Host
from accelci.host.leases import Lease, LeaseDesk
from accelci.results import FAILING, Attempt, Failure, Outcome

_SLOW_SECONDS = 60.0
# After another job has waited this long for devices, gangs make way for it between units.
_COURTESY_SECONDS = 60.0


@dataclass
class Services:
    host: Host
    desk: LeaseDesk
    launcher: Launcher
    preflight: Preflight
    agenda: TestQueue
    record: ResultRecorder
    ledger: RetryPolicy
    disks: list[Path]  # directories that tests write to
    others_waited: float = 0.0


def attempt_of(
    finding: MergedOutcome, gang: Gang, lease: Lease | None, start: float, record: ResultRecorder
) -> Attempt:
    return Attempt(
        outcome=finding.outcome,
        start=round(start - record.origin, 4),
        duration=round(time.monotonic() - start, 4),
        devices=tuple(device.id for device in lease.devices) if lease else (),
        world_size=gang.size,
        failures=finding.failures,
        output=gang.output() if finding.outcome in FAILING else (),
    )


def explained(finding: MergedOutcome, gang: Gang) -> MergedOutcome:
    """For a pytest that ended outside any test, where only its output says why."""
    printed = {part.rank: part.text for part in gang.output()}
    failures = (with_last_words(f, printed.get(min(f.ranks, default=0), "")) for f in finding.failures)
    return finding._replace(failures=tuple(failures))


async def watch(
    gang: Gang,
    trial: AttemptTracker,
    launcher: Launcher,
    on_message: Callable[[messages.Message], Awaitable[None]] | None = None,
) -> MergedOutcome:
    """Listen until the trial is over or out of time."""
    while not trial.over and (heard := await gang.receive(trial.deadline)):
        trial.note(*heard, time.monotonic())
        if on_message:
            await on_message(heard[1])
    hang = None
    if trial.hung:
        busy = [process for process in await gang.stacks() if trial.is_busy(process.rank)]
        hang = explain_hang(busy, trial.timeout, trial.ranked, launcher.workspace)
    trial.spent |= not trial.over
    return trial.finding(launcher.workspace, hang)


class GangSession:
    def __init__(self, services: Services, seat: Seat[GangKind, Tests], lease: Lease) -> None:
        self.services = services
        self.seat = seat
        self.lease = lease
        self.recipe = seat.lane.key
        self.assignment = self.recipe.assignment
        self.claimed = deque(seat.unit.work if seat.unit else ())
        self.running: Test | None = None
        self.watched: Gang | None = None  # while it starts or runs a test
        self._crossed_port = 0
        self._concluded: list[Test] = []

    def order(self, task: dict[str, Any]) -> GangSpec:
        recipe, suite = self.recipe, self.assignment.suite
        title = f"{self.assignment.name} on {','.join(device.id for device in self.lease.devices)}"
        ranked = recipe.role in (Role.SCRIPT, Role.PYTEST_RANKS, Role.COLLECT_ONLY)
        name = self.assignment.name
        return GangSpec(
            name,
            title,
            task,
            recipe.processes,
            ranked,
            suite.env,
            suite.warm,
            recipe.as_workers,
            suite.working_directory,
        )

    def ready(self) -> None:
        self.services.agenda.scheduler.ready(self.seat, time.monotonic())

    def may_go_on(self) -> bool:
        bad = self.services.host.bad
        ended = self.assignment.stopped or self.broken_off
        return not ended and not any(device.key in bad for device in self.lease.devices)

    def take(self) -> Test | None:
        """The next test, or None when the gang should end."""
        services = self.services
        if not self.may_go_on():
            return None
        if not self.claimed:
            may_stay = services.others_waited < _COURTESY_SECONDS
            unit = services.agenda.scheduler.advance(self.seat, time.monotonic(), may_stay)
            self.claimed.extend(unit.work if unit else ())
        return self.claimed.popleft() if self.claimed else None

    def leave(self) -> None:
        """Give back what was claimed and not started."""
        self.services.agenda.scheduler.advance(self.seat, time.monotonic(), may_stay=False)
        self.services.agenda.add(self.claimed, first=True)
        self.claimed.clear()

    def scout_again(self) -> None:
        if self.seat.lane.scouts:
            self.services.agenda.scout(self.recipe)

    async def run_attempt(
        self,
        test: Test,
        gang: Gang,
        trial: AttemptTracker,
        on_message: Callable[[messages.Message], Awaitable[None]] | None = None,
    ) -> MergedOutcome:
        loop = asyncio.get_running_loop()

        def announce(seconds: float) -> None:
            self.services.record.emit(StillRunning(self.assignment.name, test.name, seconds))
            timers.append(loop.call_later(_SLOW_SECONDS, announce, seconds + _SLOW_SECONDS))

        first = min(_SLOW_SECONDS, test.timeout / 2)
        timers = [loop.call_later(first, announce, first)]
        self.running, self.watched = test, gang
        try:
            finding = await watch(gang, trial, self.services.launcher, on_message)
        finally:
            timers[-1].cancel()
            self.running = self.watched = None
        if finding.outcome in FAILING:
            check_disks(self.services.disks)  # now, before the clean-up frees the gang's own files
        return finding

    def attempt(self, finding: MergedOutcome, gang: Gang, start: float) -> Attempt:
        return attempt_of(finding, gang, self.lease, start, self.services.record)

    def break_off(self, port: int) -> None:
        """The gang is connected to another. Whatever it is doing will be done again, alone."""
        services = self.services
        serialize_fixed_port_tests(f"Two tests' ranks met on port {port}", services.agenda, services.record)
        if self.watched:
            self._crossed_port = port
            self.watched.hang_up()

    async def note_fixed_ports(self, gang: Gang) -> None:
        """A port that is taken as pytest starts will be taken again by each further process."""
        agenda, block = self.services.agenda, self.lease.ports
        if agenda.ports_clashed_at or not agenda.has_room_for_two(self.recipe):
            return
        for port in await gang.fixed_ports():
            if port != block.master and port not in block.collective:
                because = f"Suite '{self.assignment.name}' listens on port {port} from its start"
                serialize_fixed_port_tests(because, agenda, self.services.record)

    @property
    def broken_off(self) -> bool:
        return bool(self._crossed_port)

    def blames_a_port(self, name: str, attempt: Attempt) -> bool:
        services = self.services
        return self.broken_off or (
            self.recipe.starts_own_ranks
            and may_have_clashed(name, attempt, self.lease.ports.master, services.agenda, services.record)
        )

    def clashed(self, test: Test, attempt: Attempt) -> bool:
        """If so, the test is claimed again, after those of its file whose leftovers may be the real cause."""
        if test.rehearsal or not self.blames_a_port(test.name, attempt):
            return False
        if self.broken_off:
            failure = Failure(message=f"its ranks met another test's on port {self._crossed_port}")
            attempt = replace(attempt, outcome=Outcome.FAILED, failures=(failure,))
        self.services.ledger.note_retry(test, attempt)
        earlier = [each for each in self._concluded if each.file == test.file]
        rehearsals = [Test(each.name, test.recipe, each.timeout, rehearsal=True) for each in earlier]
        self.claimed.extendleft(reversed([*rehearsals, test]))
        return True

    def conclude(self, test: Test, attempt: Attempt, finding: MergedOutcome) -> None:
        if self.recipe.role is Role.PYTEST_SINGLE:
            self._concluded.append(test)
        if not test.rehearsal:
            self.services.ledger.conclude(test, attempt, finding.reason, finding.reports)

    async def recheck_after(self, finding: MergedOutcome) -> None:
        """Once the gang has stopped, and while the lease is still ours."""
        if finding.outcome in FAILING:
            await self.services.preflight.recheck(self.lease, self.assignment.suite.env)

    def conclude_unstarted(self, test: Test, finding: MergedOutcome, gang: Gang) -> None:
        self.conclude(test, self.attempt(finding, gang, time.monotonic()), finding)

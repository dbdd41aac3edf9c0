"""The main loop: gives devices to gangs until no work is left, and checks the host after failures."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from accelci.errors import InfrastructureError
from accelci.events import Progress
from accelci.execution.gangs.gang import Bell
from accelci.execution.gangs.preflight import DeviceUnfit, NoTorch
from accelci.execution.model.work import GangKind, Role, SuiteRun, Test
from accelci.execution.scheduling.queue import Tests
from accelci.execution.scheduling.scheduler import Lane
from accelci.execution.suites.collection import SuiteCollection
from accelci.execution.suites.launches import run_launch
from accelci.execution.suites.port_conflicts import cross_connected
from accelci.execution.suites.pytest_gangs import PytestGang
from accelci.execution.suites.session import GangSession, Services
from accelci.execution.threads import in_thread
from accelci.host.leases import POLL_SECONDS
from accelci.results import Case, Fault, Outcome

_TICK_SECONDS = 0.25
_PORT_CHECK_SECONDS = 2.0


class Dispatcher:
    def __init__(self, services: Services, limit: int, on_tick: Callable[[], None]) -> None:
        """`limit` is the target's device count."""
        self.catalogs: dict[SuiteRun, SuiteCollection] = {}
        self._services = services
        self._limit = limit
        self._on_tick = on_tick
        self._bell = Bell()
        self._tasks: set[asyncio.Task[None]] = set()
        self._shifts: list[GangSession] = []
        self._checking = self._torch_is_absent = False
        self._next_tick = 0.0
        self._next_port_check = time.monotonic() + _PORT_CHECK_SECONDS

    def assign(self, assignments: Sequence[SuiteRun]) -> None:
        services = self._services
        backend = services.host.backend.stack.name
        for assignment in assignments:
            suite = assignment.suite
            for count in suite.nproc or [1]:
                if not suite.why_not(backend, self._limit, count):
                    services.host.require(count)
        for assignment in assignments:
            suite = assignment.suite
            if suite.kind == "pytest" and not suite.why_not(backend, self._limit, 0):
                self.catalog_for(assignment).start()
            elif assignment.selects(assignment.name):
                for count in suite.nproc or [0]:
                    self._assign_launch(assignment, count, suite.why_not(backend, self._limit, count))

    def catalog_for(self, assignment: SuiteRun) -> SuiteCollection:
        s = self._services
        widest = s.host.widest(self._limit)
        catalog = SuiteCollection(
            assignment, s.record, s.ledger, s.agenda, self._limit, widest, s.launcher.workspace
        )
        return self.catalogs.setdefault(assignment, catalog)

    def _assign_launch(self, assignment: SuiteRun, count: int, why_not: str) -> None:
        name, suite = assignment.name, assignment.suite
        if why_not:
            self._services.record.add(
                Case(suite=name, name=name, nproc=count, outcome=Outcome.NOT_RUN, reason=why_not)
            )
        else:
            recipe = GangKind(assignment, Role.SCRIPT if suite.kind == "script" else Role.SHELL, count)
            self._services.ledger.enter([Test(name, recipe, suite.timeout)])

    async def run(self) -> None:
        services = self._services
        try:
            while self._step():
                busy = services.agenda.scheduler.waiting or services.ledger.suspects
                await self._bell.wait(time.monotonic() + (POLL_SECONDS if busy else _TICK_SECONDS))
        finally:
            services.desk.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        for catalog in self.catalogs.values():
            catalog.finish()

    def _step(self) -> bool:
        """Whether there is more to do."""
        services = self._services
        for task in [task for task in self._tasks if task.done()]:
            self._tasks.remove(task)
            task.result()
        if services.ledger.suspects and not self._checking:
            self._checking = True
            self._spawn(self._check_host())
        self._start_gangs()
        if time.monotonic() >= self._next_tick:
            self._tick()
        return bool(self._tasks or services.agenda.scheduler.waiting)

    def _tick(self) -> None:
        services, record = self._services, self._services.record
        self._next_tick = time.monotonic() + _TICK_SECONDS
        services.others_waited = services.desk.longest_wait(services.host.devices)
        running = [shift.running.name for shift in self._shifts if shift.running]
        record.emit(Progress(len(record.result.cases), record.known, running))
        self._part_crossed_gangs()
        self._on_tick()

    def _part_crossed_gangs(self) -> None:
        gangs = {s: s.watched for s in self._shifts if s.watched and s.recipe.starts_own_ranks}
        answers = {shift: gang.ports for shift, gang in gangs.items() if gang.ports}
        for shift, port in cross_connected(answers).items():
            shift.break_off(port)
        if len(gangs) > 1 and time.monotonic() >= self._next_port_check:
            self._next_port_check = time.monotonic() + _PORT_CHECK_SECONDS
            for gang in gangs.values():
                gang.ask_for_ports()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._bell.ring())
        self._tasks.add(task)

    def _start_gangs(self) -> None:
        services = self._services
        self._drop_stopped_suites()
        if services.host.bad:
            self._give_up_on_what_no_longer_fits()
        while lane := services.agenda.scheduler.next_lane(time.monotonic()):
            recipe = lane.key
            lease = services.host.try_lease(services.desk, recipe.nproc, f"suite {recipe.assignment.name}")
            if lease is None:
                if not self._shifts:
                    services.desk.keep_waiting(services.host.pool(recipe.nproc), recipe.nproc)
                return
            shift = GangSession(services, services.agenda.scheduler.seat(lane, time.monotonic()), lease)
            self._shifts.append(shift)
            self._spawn(self._serve(shift))
        services.desk.close()

    def _drop_stopped_suites(self) -> None:
        agenda = self._services.agenda
        for lane in agenda.scheduler.waiting:
            if reason := lane.key.assignment.stopped:
                self._services.record.abandon(agenda.drop(lane), Outcome.CANCELLED, reason)

    def _give_up_on_what_no_longer_fits(self) -> None:
        host = self._services.host
        for lane in self._services.agenda.scheduler.waiting:
            if (
                lane.scouts
                and lane.key.role is not Role.PYTEST_SINGLE
                and 0 < host.widest(self._limit) < lane.key.nproc
            ):
                self._services.agenda.drop(lane)
                self._services.agenda.scout(
                    lane.key._replace(role=Role.COLLECT_ONLY, nproc=host.widest(self._limit))
                )
            else:
                self._drop_if_unfit(lane)

    def _drop_if_unfit(self, lane: Lane[GangKind, Tests]) -> None:
        services = self._services
        try:
            services.host.require(lane.key.nproc)
        except InfrastructureError as error:
            services.record.fault(Fault(cause=error.cause, fix=error.fix, fatal=True))
            services.record.abandon(services.agenda.drop(lane), Outcome.INFRASTRUCTURE, error.cause)

    async def _serve(self, shift: GangSession) -> None:
        try:
            await self._preflight(shift)
            if shift.assignment in self.catalogs:
                await PytestGang(shift, self.catalogs[shift.assignment]).run()
            else:
                await run_launch(shift)
        except DeviceUnfit:
            shift.scout_again()
        finally:
            shift.leave()
            shift.lease.release()
            self._services.agenda.release(shift.seat)
            self._shifts.remove(shift)

    async def _preflight(self, shift: GangSession) -> None:
        recipe = shift.recipe
        counts_itself = recipe.role is Role.PYTEST_RANKS and not recipe.own_group
        if self._torch_is_absent and recipe.role is Role.SHELL:
            return
        try:
            await self._services.preflight.ensure(shift.lease, shift.assignment.suite.env, counts_itself)
        except NoTorch:
            if recipe.role is not Role.SHELL:
                raise
            # A command may bring its own environment, as tox and uv do.
            self._torch_is_absent = True
            cause = (
                f"{self._services.launcher.python} has no torch, so the devices were not tried before use."
            )
            self._services.record.fault(Fault(cause=cause, fix="Name the tests' interpreter with `python:`."))

    async def _check_host(self) -> None:
        """One listing answers for every failure that came before it."""
        host, ledger = self._services.host, self._services.ledger
        count = len(ledger.suspects)
        host.compare(await in_thread(lambda: host.backend.discover(host.env)))
        for _ in range(count):
            ledger.settle(ledger.suspects.pop(0))
        self._checking = False

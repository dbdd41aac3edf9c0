"""The main loop: leases devices for the gangs that the dispatcher asks for, and runs their drivers."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any

from accelci.events import WaitingForDevices
from accelci.execution.debug import log
from accelci.execution.dispatcher import Dispatcher
from accelci.execution.gangs.launcher import Launcher
from accelci.execution.gangs.preflight import DeviceUnfit, NoTorch, Preflight
from accelci.execution.model.work import Role
from accelci.execution.state import Grant
from accelci.execution.suites.driver import Driver
from accelci.execution.suites.launches import ScriptDriver, ShellDriver
from accelci.execution.suites.port_monitor import monitor_ports
from accelci.execution.suites.pytest_suite import PytestDriver
from accelci.execution.waiting import now, wait_for_event
from accelci.host.devices import Host
from accelci.host.leases import POLL_SECONDS, LeaseQueue
from accelci.host.links import CollectivesBroken
from accelci.host.placement import place
from accelci.host.threads import in_thread

_TICK_SECONDS = 0.25
# Failures that come within this time of a device listing share the next one.
_BURST_SECONDS = 15.0
_LAUNCH_DRIVERS: dict[Role, type[Driver]] = {Role.SCRIPT: ScriptDriver, Role.SHELL: ShellDriver}


class Executor:
    """Does the dispatcher's I/O: leases, preflights, health checks and gangs. It owns their tasks."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        host: Host,
        lease_queue: LeaseQueue,
        launcher: Launcher,
        disks: Sequence[Path],
        on_tick: Callable[[], None],
    ) -> None:
        """`disks` are folders that tests write to."""
        self.dispatcher = dispatcher
        self.host = host
        self.lease_queue = lease_queue
        self.launcher = launcher
        self.preflight = Preflight(launcher, host, lambda text: dispatcher.announce(WaitingForDevices(text)))
        self._disks = disks
        self._on_tick = on_tick
        self._task_ended = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._drivers: list[Driver] = []
        self._is_checking_health = self._torch_is_absent = False
        self._next_tick = self._next_listing = 0.0

    async def run(self) -> None:
        """Return once all work has its result."""
        dispatcher = self.dispatcher
        monitor = self._spawn(monitor_ports(self._drivers, dispatcher))
        if self.host.freeing:
            dispatcher.announce(WaitingForDevices(self.host.describe_freeing()))
        try:
            self._step()
            while self._tasks - {monitor} or dispatcher.has_waiting_work:
                pause = POLL_SECONDS if dispatcher.has_waiting_work else _TICK_SECONDS
                await wait_for_event(self._task_ended, now() + pause)
                self._step()
        finally:
            self.lease_queue.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        dispatcher.finish()

    def _step(self) -> None:
        for task in [task for task in self._tasks if task.done()]:
            self._tasks.remove(task)
            task.result()
        self._start_gangs()
        if not self._is_checking_health and self._is_listing_due():
            self._is_checking_health = True
            self._spawn(self._check_health())
        if now() >= self._next_tick:
            self._next_tick = now() + _TICK_SECONDS
            self.dispatcher.tick(self.lease_queue.longest_wait(self.host.devices))
            self._renew_leases()
            self._on_tick()

    def _is_listing_due(self) -> bool:
        dispatcher = self.dispatcher
        if not dispatcher.failures_awaiting_health:
            return self.host.wants_another_look and dispatcher.has_waiting_work
        return now() >= self._next_listing or self.host.wants_another_look or dispatcher.needs_health_at_once

    def _renew_leases(self) -> None:
        for driver in self._drivers:
            try:
                driver.grant.lease.renew()
            except OSError as error:  # the lease still holds, and the next tick tries again
                log.debug("a lease was not renewed: %r", error)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._task_ended.set())
        self._tasks.add(task)
        return task

    def _start_gangs(self) -> None:
        self._start_on_free_devices()
        while found := self.dispatcher.next_to_share():
            lane, beside = found
            self._start(self.dispatcher.open_gang(lane, beside.lease.share(), beside))

    def _start_on_free_devices(self) -> None:
        while lane := self.dispatcher.next_lane(self.launcher.new_mask_seconds):
            kind = lane.key
            # While our own gangs hold devices, the wait is for them and needs no bound.
            is_idle = not self._drivers
            lease = self.host.try_lease(
                self.lease_queue,
                kind.nproc,
                f"suite {kind.suite.name}",
                waiting=is_idle and not kind.experiment,
                links=self.host.links(kind.suite.config),
            )
            if lease is None and kind.experiment and is_idle:
                self.dispatcher.give_up_experiments()
            if lease is None:
                return
            self._start(self.dispatcher.open_gang(lane, lease))
        self.lease_queue.close()

    def _start(self, grant: Grant) -> None:
        make_driver = _LAUNCH_DRIVERS.get(grant.kind.role, PytestDriver)
        self._drivers.append(make_driver(grant, self.dispatcher, self.launcher, self.preflight, self._disks))
        self._spawn(self._drive(self._drivers[-1]))
        if grant.kind.role in (Role.COLLECT_ONLY, Role.COLLECT_AS_RANK) and len(self._drivers) == 1:
            self._prepare_first_tests(grant)

    def _prepare_first_tests(self, scout: Grant) -> None:
        """While a gang only collects, start importing torch for the next.

        That one is likely to use some of the same devices.
        """
        suite, devices = scout.kind.suite, scout.lease.devices
        width = self.dispatcher.likely_width(suite)
        size = self.host.footprint(width)
        if (
            size
            and size < len(devices)
            and not scout.cold
            and (chosen := place(devices, size, self.host.pairing))
        ):
            self.launcher.prepare(suite.config, chosen[:width])

    async def _drive(self, driver: Driver) -> None:
        grant = driver.grant
        try:
            await self._check_devices(driver)
            await driver.run()
        except DeviceUnfit as unfit:
            self.dispatcher.devices_failed(unfit.devices)
            self.dispatcher.start_again(grant)
        except CollectivesBroken as broken:
            self.dispatcher.collectives_failed(grant, broken)
            self.dispatcher.start_again(grant)
        finally:
            grant.lease.release()
            self._drivers.remove(driver)
            self.dispatcher.close_gang(grant)

    async def _check_devices(self, driver: Driver) -> None:
        grant, kind = driver.grant, driver.grant.kind
        if self._torch_is_absent and kind.role is Role.SHELL:
            return
        try:
            driver.is_clear_of_leftovers = await self.preflight.ensure(
                grant.lease, kind.suite.config, kind.joins_group, grant.has_collectives, kind.reusable
            )
        except NoTorch:
            if kind.role is not Role.SHELL:
                raise
            self._torch_is_absent = True  # a command may bring its own environment, as tox and uv do
            self.dispatcher.note(
                f"{self.launcher.python} has no torch, so the devices were not checked before use.",
                "Name the tests' interpreter with `python:`.",
            )

    async def _check_health(self) -> None:
        """Query device health once for all the failures that are pending."""
        host, failures = self.host, self.dispatcher.failures_awaiting_health
        self.dispatcher.health_checked(await in_thread(lambda: host.backend.discover(host.env)), failures)
        self._is_checking_health = False
        if failures:
            self._next_listing = now() + _BURST_SECONDS

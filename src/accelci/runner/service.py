"""The service that keeps a runner waiting for a job in every slot whose devices are usable.

Each slot and each periodic check is a task on one event loop, so the state that they share needs no lock.
Whatever can block (GitHub, the engine, the vendor's tool) runs in a thread, and delays only its own task.
"""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable

from accelci.errors import InfrastructureError
from accelci.runner.audit import Audit
from accelci.runner.background import Stop, StoppedError, first_of, in_thread, reporting
from accelci.runner.device_pool import DevicePool
from accelci.runner.registrations import Registrations
from accelci.runner.sandbox import Sandboxes
from accelci.runner.settings import DRAIN_SECONDS
from accelci.runner.setup import Setup, check_github
from accelci.runner.slot import Offer, Shared, Slot
from accelci.runner.state import ServiceStatus

# How long a stop waits for requests that are under way, and then for the last removals.
_REQUEST_GRACE_SECONDS = 3
_TIDY_SECONDS = 20
# A plan looks for a runner for longer than this, so a shorter wait needs no standby.
_STANDBY_AFTER_SECONDS = 10
_STANDBY_POLL_SECONDS = 1.0


def serve(setup: Setup) -> None:
    """Serve until SIGTERM or SIGINT, then let running jobs end. A second signal cancels them."""
    sandboxes = setup.sandboxes()
    sandboxes.check(setup.settings.credential)
    group_id = check_github(setup.api, setup.settings.group)

    async def run() -> None:
        await Service(setup, sandboxes, group_id).run()

    with setup.state.claim():
        asyncio.run(run())
    setup.say("stopped")


class Service:
    """Runs the slots and the periodic checks, and publishes their status."""

    def __init__(self, setup: Setup, sandboxes: Sandboxes, group_id: int) -> None:
        self._setup, self._settings, self._sandboxes = setup, setup.settings, sandboxes
        self._stop = Stop(DRAIN_SECONDS)
        self._pool = DevicePool(setup.backend, setup.settings, setup.env)
        self._registrations = Registrations(setup.api, setup.state, setup.say)
        self._audit = Audit(setup, group_id)
        self._changed = asyncio.Event()
        self._shared = Shared(
            setup, sandboxes, self._pool, self._registrations, self._audit, self._stop, self._changed.set
        )
        self._slots = [Slot(number, self._shared) for number in range(1, setup.settings.slots + 1)]
        self._preparing_since: float | None = time.monotonic()

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.advance)
        seconds = self._settings.check_seconds
        checks = [
            self._every(seconds, self._check_devices),
            self._every(seconds, self._renew_leases),
            self._every(seconds, self._check_github),
            self._every(seconds, self._registrations.remove_stale),
            self._every(min(seconds, _STANDBY_POLL_SECONDS), self._stand_by),
        ]
        serving = asyncio.create_task(self._serve())
        await first_of(serving, *checks)
        for check in checks:
            if not check.cancel():
                check.result()  # only a bug ends one
        await asyncio.wait(checks)
        await self._tidy()
        await serving
        if self._offers():
            raise InfrastructureError(
                "A job does not end, so its devices stay leased.", "Reset them, or reboot the host."
            )

    async def _serve(self) -> None:
        try:
            await self._prepare()
        except StoppedError as error:
            self._setup.say(str(error))
            return
        self._preparing_since = None
        self._stop.draining.add_done_callback(self._on_drain)
        publishing = asyncio.create_task(self._publish())
        await asyncio.gather(*(slot.serve() for slot in self._slots))
        publishing.cancel()

    def _on_drain(self, _: object) -> None:
        self._setup.say("stopping once no runner has a job or can get one; a second signal cancels the jobs")
        self._pool.leave_queue()
        self._changed.set()

    async def _prepare(self) -> None:
        """Remove what an earlier run left, get the image and the runner program, and try the image."""
        stop, sandboxes = self._stop, self._sandboxes
        await stop.wait_for(in_thread(sandboxes.sweep), "the Docker engine")
        await self._shared.provide_image()
        trial = in_thread(sandboxes.prepare, self._setup.say)
        try:
            await stop.wait_for(asyncio.create_task(self._audit.fetch_program()), "the runner program")
        finally:
            await stop.wait_for(trial, "the image's trial", _REQUEST_GRACE_SECONDS)

    async def _tidy(self) -> None:
        """Remove the containers and registrations that interrupted calls have left."""
        tasks: dict[str, asyncio.Future[None]] = {
            "GitHub": asyncio.create_task(self._registrations.remove_all(_REQUEST_GRACE_SECONDS))
        }
        if not self._offers():  # a stuck job's sandbox stays, with its lease
            tasks["the Docker engine"] = in_thread(self._sandboxes.sweep)
        await asyncio.wait(tasks.values(), timeout=_TIDY_SECONDS)
        for what, task in tasks.items():
            with reporting(self._setup.say):
                if not task.done():
                    raise StoppedError(f"Stopped waiting for {what}.", "The next start removes what is left.")
                task.result()

    def _every(self, seconds: float, check: Callable[[], Awaitable[None]]) -> "asyncio.Task[None]":
        async def repeat() -> None:
            while True:
                with reporting(self._setup.say):
                    await check()
                await asyncio.sleep(seconds)

        return asyncio.create_task(repeat())

    def _offers(self) -> list[Offer]:
        return [slot.offer for slot in self._slots if slot.offer]

    async def _check_devices(self) -> None:
        if not self._stop.draining.done():
            await self._pool.refresh(since=time.monotonic())

    async def _renew_leases(self) -> None:
        """Keep the lock files in place. A slot can idle for weeks, and /tmp is cleaned by age."""
        for offer in self._offers():
            with reporting(self._setup.say):
                offer.lease.renew()

    async def _check_github(self) -> None:
        serving = not self._preparing_since and not self._stop.draining.done()
        if serving and await self._audit.run_if_due(lambda: [offer.program for offer in self._offers()]):
            self._registrations.maybe_stale = True
            self._changed.set()

    async def _stand_by(self) -> None:
        """Keep a standby registration while a slot has long been waiting to offer a runner."""
        waits = [self._preparing_since, *(slot.waiting_since for slot in self._slots)]
        long_wait = any(since and time.monotonic() - since > _STANDBY_AFTER_SECONDS for since in waits)
        labels = self._pool.labels() if long_wait else []
        if not labels or self._audit.unsafe or self._stop.draining.done():
            self._registrations.drop_standby()
            return
        with reporting(self._setup.say):
            await self._registrations.keep_standby(labels, self._audit.group_id)
            return
        await asyncio.sleep(self._settings.check_seconds)  # do not ask a failing GitHub every second

    async def _publish(self) -> None:
        while True:
            self._changed.clear()
            slots = [slot.status() for slot in self._slots]
            status = ServiceStatus(
                self._settings.url, self._audit.program.name, self._stop.draining.done(), slots
            )
            with reporting(self._setup.say):
                self._setup.state.publish(status)
            await self._changed.wait()

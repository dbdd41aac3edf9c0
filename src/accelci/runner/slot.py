"""A share of the host, which offers one runner at a time."""

import asyncio
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from accelci.backends.masks import device_ids
from accelci.host.leases import Lease
from accelci.runner import layout
from accelci.runner.api import Registration, Removal
from accelci.runner.audit import Audit
from accelci.runner.background import Stop, StoppedError, first_of, in_thread, reporting
from accelci.runner.device_pool import DevicePool, NoDevices
from accelci.runner.registrations import Registrations
from accelci.runner.sandbox import Sandbox, Sandboxes
from accelci.runner.setup import Setup
from accelci.runner.state import SlotStatus

_ENGINE_GRACE_SECONDS = 10  # how long a stop waits for a container that is being made
_MAX_BACKOFF_SECONDS = 300
_LEASE_POLL_SECONDS = 0.1
_WATCH_SECONDS = 1.0
_QUICK_EXIT_SECONDS = 60
_STOP_SECONDS = 20
_GIVE_UP_SECONDS = 90
_CHECKS_BEFORE_YIELDING = 2


def backoff(failures: int) -> float:
    return float(min(2 ** (failures - 1), _MAX_BACKOFF_SECONDS))


@dataclass
class Shared:
    """The parts that all slots of a service use."""

    setup: Setup
    sandboxes: Sandboxes
    pool: DevicePool
    registrations: Registrations
    audit: Audit
    stop: Stop
    on_change: Callable[[], None]  # called when a slot's status has changed
    _providing: "asyncio.Future[None] | None" = None

    async def provide_image(self) -> None:
        """Pull the image if the host lacks it. Slots that ask meanwhile wait for the same pull."""
        if not self._providing or self._providing.done():
            self._providing = in_thread(self.sandboxes.provide, self.setup.say)
        await self.stop.wait_for(self._providing, "the image")


@dataclass
class Offer:
    """One runner that waits for a job or runs it. Owns its lease, sandbox and registration."""

    name: str
    labels: list[str]
    lease: Lease
    program: Path
    started: float = field(default_factory=time.monotonic)
    sandbox: Sandbox | None = None
    registration: Registration | None = None  # None while GitHub cannot give it a job
    last_words: str = ""


class Slot:
    """Serves one runner after another. Owns its current offer, and its counts of jobs and failures."""

    def __init__(self, number: int, shared: Shared) -> None:
        self._number, self._shared, self._stop = number, shared, shared.stop
        self._check_seconds = shared.setup.settings.check_seconds
        self._state = "starting"
        self._jobs = self._failures = 0
        self._released_at = 0.0
        self.offer: Offer | None = None
        # Since when it has had no runner, for a reason that is no fault: a pull, a lease, a slow clean-up.
        self.waiting_since: float | None = None

    def status(self) -> SlotStatus:
        if not self.offer:
            return SlotStatus(self._state, jobs=self._jobs)
        devices = [device.id for device in self.offer.lease.devices]
        return SlotStatus(self._state, self.offer.name, devices, self.offer.labels, self._jobs)

    async def serve(self) -> None:
        """Return once the service drains and the last job has ended. An offer that is left is stuck."""
        while not self._stop.draining.done():
            failures = self._failures
            with reporting(self._fail):
                await self._serve_one_runner()
            if self._failures > failures:
                await self._stop.sleep(backoff(self._failures))

    def _note(self, state: str, detail: str = "") -> None:
        if detail or state != self._state:
            self._state = state
            self._say(state + detail)
            self._shared.on_change()

    def _say(self, text: str) -> None:
        self._shared.setup.say(f"slot {self._number}: {text}")

    def _fail(self, words: str) -> None:
        self._failures += 1
        self.waiting_since = None
        retry = "" if self._stop.draining.done() else f"trying again in {backoff(self._failures):g} s: "
        self._note(retry + words)

    async def _serve_one_runner(self) -> None:
        shared = self._shared
        self.waiting_since = self.waiting_since or time.monotonic()
        if not (lease := await self._wait_for_lease()):
            return
        name = shared.setup.state.new_runner_name(str(self._number))
        labels = layout.labels(lease.devices, shared.setup.settings.labels)
        self.offer = offer = Offer(name, labels, lease, shared.audit.program)
        try:
            sandbox = await self._start(offer)
            await self._watch(offer, sandbox)
        except BaseException:
            shared.registrations.abandon(name)
            raise
        finally:
            await self._clear(offer)
        if offer.registration:
            await self._account(offer, offer.registration, sandbox.finished_a_job)

    async def _wait_for_lease(self) -> Lease | None:
        """Return None if the service drains first. No device is held during a pull or a rate limit."""
        shared, stop = self._shared, self._stop
        # The last job may have left a device sick.
        listing = asyncio.create_task(shared.pool.refresh(since=self._released_at))
        await shared.provide_image()
        await stop.wait_for(listing, "the vendor's tool")
        purpose = f"runner slot {self._number} for {shared.setup.api.scope.name}"
        while not stop.draining.done():
            if shared.audit.unsafe or shared.setup.api.rate_limit.seconds_left():
                answer: Lease | NoDevices = NoDevices(shared.audit.unsafe or "GitHub's rate limit is reached")
            else:
                answer = shared.pool.lease(purpose)
            if isinstance(answer, Lease):
                return answer
            self.waiting_since = (self.waiting_since or time.monotonic()) if answer.queued else None
            self._note(f"not offered: {answer.reason}")
            await stop.sleep(_LEASE_POLL_SECONDS)
        return None

    async def _start(self, offer: Offer) -> Sandbox:
        shared = self._shared
        starting = in_thread(shared.sandboxes.start, offer.name, offer.program, offer.lease)
        offer.sandbox = await self._stop.wait_for(starting, "the Docker engine", _ENGINE_GRACE_SECONDS)
        if self._stop.draining.done():
            raise StoppedError("The service is stopping.")
        request = shared.registrations.register(offer.name, offer.labels, shared.audit.group_id)
        offer.registration, jit_config = await self._stop.wait_for(request, "GitHub")
        offer.sandbox.configure(jit_config)
        self.waiting_since = None
        self._note("serving", f" devices {device_ids(offer.lease.devices)} as {offer.name}")
        return offer.sandbox

    async def _watch(self, offer: Offer, sandbox: Sandbox) -> None:
        """Wait until the runner ends, is withdrawn or is cancelled. Then give it time to exit."""
        ended = in_thread(sandbox.wait)
        withdrawing = asyncio.create_task(self._withdraw_when_needed(offer))
        await first_of(ended, withdrawing, self._stop.cancelling)
        if not withdrawing.cancel() and not withdrawing.result():
            await first_of(ended, self._stop.cancelling)
        self.waiting_since = time.monotonic() if offer.registration else None
        sandbox.stop()
        await first_of(ended, timeout=_STOP_SECONDS)

    async def _withdraw_when_needed(self, offer: Offer) -> bool:
        """Wait for a reason to withdraw the runner, and try. Return False if it is running a job."""
        assert offer.registration
        stop, remove = self._stop, functools.partial(self._shared.registrations.remove, offer.registration)
        while not stop.draining.done():
            if reason := self._objection(offer):
                with reporting(self._say):
                    removal = await stop.wait_for(asyncio.create_task(remove()), "GitHub")
                    return self._note_withdrawal(offer, removal, reason)
            await stop.sleep(self._check_seconds if reason else min(self._check_seconds, _WATCH_SECONDS))
        while True:  # only GitHub knows whether it has a job, so it is not stopped without an answer
            with reporting(self._say):
                return self._note_withdrawal(offer, await remove(), "the service is stopping")
            await asyncio.sleep(self._check_seconds)

    def _note_withdrawal(self, offer: Offer, removal: Removal, reason: str) -> bool:
        if removal is Removal.BUSY:
            self._note(f"finishing its job: {reason}")
            return False
        offer.registration = None
        self._note(f"withdrawn: {reason}")
        return True

    def _objection(self, offer: Offer) -> str:
        """Say why the runner should take no job. Empty if it may."""
        audit, pool = self._shared.audit, self._shared.pool
        if offer.program != audit.program:
            return "a newer version of GitHub's runner is available"
        return audit.unsafe or pool.objection(offer.lease, _CHECKS_BEFORE_YIELDING * self._check_seconds)

    async def _clear(self, offer: Offer) -> None:
        """Remove the sandbox, then release the lease. While that fails, the devices stay leased."""
        if offer.sandbox:
            destroying = asyncio.create_task(self._destroy(offer.sandbox))
            offer.last_words = await self._stop.wait_for(destroying, "its job to end", _GIVE_UP_SECONDS)
        self._shared.pool.release(offer.lease)
        self._released_at = time.monotonic()
        self.offer = None
        self._shared.on_change()

    async def _destroy(self, sandbox: Sandbox) -> str:
        while True:
            with reporting(self._fail):
                return await in_thread(sandbox.destroy)
            await asyncio.sleep(backoff(self._failures))

    async def _account(self, offer: Offer, registration: Registration, finished_a_job: bool) -> None:
        """Count a job or a failure. run.sh exits 0 on most errors, but after a whole job it says so."""
        registrations = self._shared.registrations
        if finished_a_job or self._stop.draining.done():
            # GitHub soon drops such a runner itself, so the next one need not wait for the answer.
            registrations.remove_later(registration)
        else:
            try:
                removing = asyncio.create_task(registrations.remove(registration))
                finished_a_job = await self._stop.wait_for(removing, "GitHub") is Removal.GONE
            finally:
                registrations.abandon(offer.name)
        if finished_a_job:
            self._jobs, self._failures = self._jobs + 1, 0
            self._note("finished a job")
        elif time.monotonic() - offer.started > _QUICK_EXIT_SECONDS or self._stop.draining.done():
            self._failures = 0
            self._note(f"its runner ended: {offer.last_words}")
        else:
            self._shared.audit.request()  # an outdated runner exits at once
            self._fail(f"its runner ended early: {offer.last_words}")

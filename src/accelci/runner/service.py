"""The loop that keeps a runner on offer in every fit slot.

It has one thread, so a registration is never made while stale ones are being told from live ones.
"""

import contextlib
import math
import signal
import time
from collections.abc import Iterator

from accelci.errors import AccelciError, InfrastructureError, UsageError, os_fault
from accelci.host.leases import Lease
from accelci.runner import layout, policy, program
from accelci.runner.api import Removal
from accelci.runner.device_pool import DevicePool
from accelci.runner.setup import Setup, check_github
from accelci.runner.slot import Offer, Slot
from accelci.runner.state import ServiceStatus

DRAIN_SECONDS = 6 * 3600  # a job's default limit
_TICK_SECONDS = 0.05
_QUICK_EXIT_SECONDS = 60
_STOP_SECONDS = 20
_GIVE_UP_SECONDS = 90
# In looks at the devices. GitHub is asked less often: all of an organisation's hosts share one rate limit.
_CHECKS_PER_AUDIT = 20
_CHECKS_BEFORE_YIELDING = 2


class Service:
    """Keeps a runner on offer in each slot. Owns the slots, their device pool and the published status."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._settings, self._say = setup, setup.settings, setup.say
        self._sandboxes = setup.sandboxes()
        self._pool = DevicePool(setup.backend, setup.settings, setup.env)
        self._slots = [Slot(number) for number in range(1, setup.settings.slots + 1)]
        self._signals: list[float] = []
        self._unsafe = ""
        self._maybe_stale = True
        self._next_check = 0.0
        self._next_audit = time.monotonic() + _CHECKS_PER_AUDIT * self._settings.check_seconds
        self._published: ServiceStatus | None = None

    def run(self) -> None:
        """Serves until SIGTERM or SIGINT, then lets running jobs end. A second signal cancels them."""
        setup = self._setup
        self._sandboxes.check(self._settings.credential)
        self._group_id = check_github(setup.api, self._settings.group)
        with setup.state.claim():
            self._sandboxes.sweep()
            self._sandboxes.prepare(self._say)
            self._program = setup.current_program()
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._on_signal)
            while not self._signals or (self._offers() and self._cancelling_for() < _GIVE_UP_SECONDS):
                self._tick()
                time.sleep(_TICK_SECONDS)
            with self._surviving():
                self._remove_stale()
        if self._offers():
            raise InfrastructureError(
                "A job does not end, so its devices stay leased.", "Reset them, or reboot the host."
            )
        self._say("stopped")

    def _on_signal(self, *_: object) -> None:
        self._signals.append(time.monotonic())
        self._next_check = 0

    def _cancelling_for(self) -> float:
        """Seconds since running jobs were to be cancelled; negative before that."""
        if not self._signals:
            return -math.inf
        return time.monotonic() - min([self._signals[0] + DRAIN_SECONDS, *self._signals[1:]])

    def _offers(self) -> list[Offer]:
        return [slot.offer for slot in self._slots if slot.offer]

    def _tick(self) -> None:
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + self._settings.check_seconds
            self._check()
        for slot in self._slots:
            if time.monotonic() >= slot.not_before:
                with self._surviving(slot):
                    if slot.offer:
                        self._attend(slot, slot.offer)
                    if not slot.offer and not self._signals and time.monotonic() >= slot.not_before:
                        self._fill(slot)
        with self._surviving():
            self._publish()

    @contextlib.contextmanager
    def _surviving(self, slot: Slot | None = None) -> Iterator[None]:
        """GitHub, the engine and the disk all fail now and then. The service says so and tries again."""
        try:
            yield
        except (AccelciError, OSError) as error:
            words = str(os_fault(error) if isinstance(error, OSError) else error)
            if slot:
                self._note(slot, f"trying again in {slot.back_off(time.monotonic()):g} s: {words}")
            else:
                self._say(words)

    def _note(self, slot: Slot, state: str, detail: str = "") -> None:
        if detail or state != slot.state:
            self._say(f"slot {slot.number}: {state}{detail}")
        slot.state = state

    def _check(self) -> None:
        self._pool.forget()
        if self._signals:
            self._pool.leave_queue()
        elif time.monotonic() >= self._next_audit:
            with self._surviving():
                self._audit()
        for offer in self._offers():
            with self._surviving():
                self._pool.renew(offer.lease)
        for slot in self._slots:
            if slot.offer and not slot.offer.busy and not slot.offer.sandbox.ended:
                with self._surviving():
                    self._withdraw_if_needed(slot, slot.offer)
        if self._maybe_stale:
            with self._surviving():
                self._remove_stale()

    def _audit(self) -> None:
        """Settings on GitHub change, and so does its runner. A failed audit is repeated at the next check."""
        try:
            self._group_id, self._unsafe = policy.safe_group_id(self._setup.api, self._settings.group), ""
        except UsageError as error:
            self._unsafe = str(error)
            return
        self._program = self._setup.current_program()
        program.prune(self._setup.state.programs, [self._program, *(o.program for o in self._offers())])
        self._maybe_stale = True
        self._next_audit = time.monotonic() + _CHECKS_PER_AUDIT * self._settings.check_seconds

    def _remove_stale(self) -> None:
        self._maybe_stale = bool(self._setup.remove_stale({offer.name for offer in self._offers()}))

    def _withdraw_if_needed(self, slot: Slot, offer: Offer) -> None:
        reason = (
            (self._signals and "the service is stopping")
            or self._unsafe
            or (offer.program != self._program and "a newer runner is out")
            or self._pool.objection(offer.lease, _CHECKS_BEFORE_YIELDING * self._settings.check_seconds)
        )
        if not reason or not offer.registration:
            return
        if self._setup.api.remove(offer.registration) is Removal.BUSY:
            offer.busy = True
            self._note(slot, f"finishing its job: {reason}")
        else:
            offer.registration = None
            self._stop(offer)
            self._note(slot, f"withdrawn: {reason}")

    def _stop(self, offer: Offer) -> None:
        offer.stopped = offer.stopped or time.monotonic()
        offer.sandbox.stop()

    def _fill(self, slot: Slot) -> None:
        purpose = f"runner slot {slot.number} for {self._setup.api.scope.name}"
        lease = self._unsafe or self._pool.lease([offer.lease for offer in self._offers()], purpose)
        if not isinstance(lease, Lease):
            self._note(slot, f"not offered: {lease}")
            return
        name = self._setup.state.new_runner_name(slot.number)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(lease.release)
            sandbox = self._sandboxes.start(name, self._program, lease)
            labels = layout.labels(lease.devices, self._settings.labels)
            slot.offer = offer = Offer(name, labels, lease, sandbox, self._program, time.monotonic())
            on_failure.pop_all()
        try:
            offer.registration, jit_config = self._setup.api.register(name, labels, self._group_id)
        except AccelciError:
            self._maybe_stale = True  # GitHub may have made it all the same
            self._clear(slot, offer)
            raise
        sandbox.configure(jit_config)
        self._note(slot, "serving", f" devices {','.join(device.id for device in lease.devices)} as {name}")

    def _attend(self, slot: Slot, offer: Offer) -> None:
        now = time.monotonic()
        if self._cancelling_for() >= 0:
            self._stop(offer)
        if offer.sandbox.ended or (offer.stopped and now - offer.stopped > _STOP_SECONDS):
            last_words = self._clear(slot, offer)
            if offer.registration:
                self._account(slot, offer, last_words)

    def _clear(self, slot: Slot, offer: Offer) -> str:
        self._stop(offer)
        last_words = offer.sandbox.destroy()
        offer.lease.release()
        slot.offer = None
        self._pool.forget()  # the job may have left a device sick
        return last_words

    def _account(self, slot: Slot, offer: Offer, last_words: str) -> None:
        """run.sh exits 0 on most errors. After a whole job it says so, and GitHub soon drops the runner."""
        assert offer.registration
        was_stale, self._maybe_stale = self._maybe_stale, True
        removal = self._setup.api.remove(offer.registration)
        self._maybe_stale = was_stale or removal is Removal.BUSY
        now = time.monotonic()
        if removal is Removal.GONE or offer.sandbox.finished_a_job:
            slot.jobs, slot.failures = slot.jobs + 1, 0
            self._note(slot, "finished a job")
        elif now - offer.started > _QUICK_EXIT_SECONDS or self._signals:
            slot.failures = 0
            self._note(slot, f"its runner ended: {last_words}")
        else:
            self._next_audit = 0  # an outdated runner exits at once
            self._note(
                slot, f"trying again in {slot.back_off(now):g} s: its runner ended early: {last_words}"
            )

    def _publish(self) -> None:
        slots = [slot.status() for slot in self._slots]
        status = ServiceStatus(self._settings.url, self._program.name, bool(self._signals), slots)
        if status != self._published:
            self._published = status
            self._setup.state.publish(status)

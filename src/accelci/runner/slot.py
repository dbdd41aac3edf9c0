"""A share of the host, which offers one runner at a time."""

from dataclasses import dataclass
from pathlib import Path

from accelci.host.leases import Lease
from accelci.runner.api import Registration
from accelci.runner.sandbox import Sandbox
from accelci.runner.state import SlotStatus

_MAX_BACKOFF_SECONDS = 300


def backoff(failures: int) -> float:
    return float(min(2 ** (failures - 1), _MAX_BACKOFF_SECONDS))


@dataclass
class Offer:
    """One runner that waits for a job or runs it. Owns its lease, sandbox and registration."""

    name: str
    labels: list[str]
    lease: Lease
    sandbox: Sandbox
    program: Path
    started: float
    registration: Registration | None = None  # None once GitHub can no longer give it a job
    busy: bool = False  # known only once we have tried to withdraw it
    stopped: float | None = None


@dataclass
class Slot:
    """A share of the host's devices. Owns its current offer, and its counts of jobs and failures."""

    number: int
    offer: Offer | None = None
    state: str = "starting"
    jobs: int = 0
    failures: int = 0
    not_before: float = 0.0

    def back_off(self, now: float) -> float:
        self.failures += 1
        self.not_before = now + backoff(self.failures)
        return backoff(self.failures)

    def status(self) -> SlotStatus:
        if not self.offer:
            return SlotStatus(self.state, jobs=self.jobs)
        devices = [device.id for device in self.offer.lease.devices]
        return SlotStatus(self.state, self.offer.name, devices, self.offer.labels, self.jobs)

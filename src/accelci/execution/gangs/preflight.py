"""Proves, in the test interpreter, that leased devices work before any test is blamed for them."""

import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from accelci.backends.model import Environment
from accelci.errors import InfrastructureError
from accelci.execution.diagnosis.failures import death, is_aftershock
from accelci.execution.gangs.launcher import GangSpec, Launcher
from accelci.execution.gangs.zygotes import StartMode
from accelci.execution.model import messages
from accelci.host.devices import Host
from accelci.host.environment import read_on_import
from accelci.host.leases import Lease

SHARED_MEMORY = Path("/dev/shm")
_MIN_SHARED_MIB = 256
_MIN_DISK_MIB = 16
# Steps that a slower way of starting ranks may cure.
_START_SENSITIVE = ("build", "count", "allocate")


class DeviceUnfit(Exception):
    """A leased device has been condemned; the work can go elsewhere."""


class NoTorch(InfrastructureError):
    pass


class Complaint(NamedTuple):
    rank: int
    step: str
    detail: str


def check_shared_memory() -> None:
    size = shutil.disk_usage(SHARED_MEMORY).free >> 20 if SHARED_MEMORY.exists() else 0
    if size < _MIN_SHARED_MIB:
        raise InfrastructureError(
            f"{SHARED_MEMORY} has {size} MiB free, and collective libraries need {_MIN_SHARED_MIB} or more.",
            "Give the container --shm-size=1g (in Kubernetes, an emptyDir with medium: Memory), or clear it.",
        )


def check_disks(directories: Iterable[Path]) -> None:
    for directory in directories:
        usage = shutil.disk_usage(directory) if directory.exists() else None
        if usage and usage.total and usage.free >> 20 < _MIN_DISK_MIB:
            raise InfrastructureError(f"The disk that holds {directory} is full.", "Free some space.")


class Preflight:
    def __init__(self, host: Host, launcher: Launcher) -> None:
        self._host = host
        self._launcher = launcher
        self._allocated: set[object] = set()
        self._linked: set[object] = set()
        self._counted: set[object] = set()

    async def ensure(self, lease: Lease, env: Environment, counts_itself: bool) -> None:
        """Prove whatever has not been proven yet about these devices and this mask."""
        if self._host.is_cpu:
            return
        torch = frozenset(read_on_import(env).items())  # a suite's variables can select another
        devices = {(torch, device.key) for device in lease.devices}
        together = len(devices) > 1
        if not devices <= (self._linked if together else self._allocated):
            await self.prove(lease, env, thorough=True, collective=together)
            self._allocated |= devices
            self._linked |= devices if together else set()
        elif not counts_itself and frozenset(devices) not in self._counted:
            await self.prove(lease, env, thorough=False, collective=False)
        self._counted.add(frozenset(devices))

    async def recheck(self, lease: Lease, env: Environment) -> None:
        """After a failure: a vendor's tool does not notice every dead device."""
        if not self._host.is_cpu:
            for complaint in await self._probe(lease, env, self._launcher.mode, True, False):
                if complaint.step == "allocate":
                    self._condemn(complaint, lease)

    async def prove(self, lease: Lease, env: Environment, thorough: bool, collective: bool) -> None:
        if (
            collective
            and len(lease.devices) > 1
            and not self._host.is_cpu
            and not self._launcher.site.is_ours
        ):
            check_shared_memory()
        mode = self._launcher.mode
        while complaints := await self._probe(lease, env, mode, thorough, collective):
            # If some ranks can use their devices, the way that they started is not the trouble.
            shared_by_all = complaints[0].step != "allocate" or len(complaints) == len(lease.devices)
            if mode is StartMode.COLD or complaints[0].step not in _START_SENSITIVE or not shared_by_all:
                raise self.blame(complaints, lease)
            mode = StartMode(max(mode + 1, self._launcher.mode))
        self._launcher.mode = max(mode, self._launcher.mode)

    def blame(self, complaints: list[Complaint], lease: Lease) -> Exception:
        _, step, detail = complaints[0]
        if step == "allocate":
            for complaint in complaints:
                self._condemn(complaint, lease)
            return DeviceUnfit()
        backend, python = self._host.backend.stack.name, self._launcher.python
        where = f"{backend} device{'s' * (len(lease.devices) > 1)} {','.join(d.id for d in lease.devices)}"
        install = f"Install torch for {backend} there, and check that `setup` does not replace it."
        cause, fix = {
            "import": (f"{python} cannot load torch for {backend}", install),
            "build": (f"{python} cannot use {where}", f"{install} If it is right, check the driver."),
            "count": (
                f"Under the mask for {where}, torch should see {len(lease.devices)}",
                "Look for code that sets a visibility variable, or for a mask from outside this container.",
            ),
            "collective": (
                f"A collective on {where} failed",
                "Check the links between the devices, and the collective library's install.",
            ),
        }.get(step, (f"The preflight on {where} failed", "Reset the devices, or reboot the host."))
        missing = step == "import" and "No module named 'torch'" in detail
        return (NoTorch if missing else InfrastructureError)(f"{cause}: {detail.rstrip('.')}.", fix)

    def _condemn(self, complaint: Complaint, lease: Lease) -> None:
        if complaint.step == "allocate":
            self._host.condemn(lease.devices[complaint.rank], f"cannot hold a tensor ({complaint.detail})")

    async def _probe(
        self, lease: Lease, env: Environment, mode: StartMode, thorough: bool, collective: bool
    ) -> list[Complaint]:
        count, timeout = len(lease.devices), self._launcher.timeout
        task = {"devices": count, "thorough": thorough, "collective": collective, "timeout": timeout}
        order = GangSpec(
            "(preflight)", "preflight", {"role": "probe", **task}, count if thorough else 1, True, env
        )
        answers: dict[int, Complaint | None] = {}
        async with self._launcher.gang(order, lease, mode) as gang:
            deadline = time.monotonic() + timeout
            while len(answers) < gang.size and (heard := await gang.receive(deadline)):
                rank, message = heard
                if rank in answers:
                    continue
                answers[rank] = _complaint(rank, message)
                if answers[rank]:
                    deadline = min(deadline, time.monotonic() + 1)
        complaints = [complaint for complaint in answers.values() if complaint]
        if not complaints and len(answers) < gang.size:
            return [Complaint(0, "deadline", f"no answer in {timeout:g} s")]
        return sorted(complaints, key=lambda c: is_aftershock(messages.Error(0, c.detail)))


def _complaint(rank: int, message: messages.Message) -> Complaint | None:
    match message:
        case messages.Unfit():
            return Complaint(rank, message.step, message.detail.partition("\n")[0])
        case messages.Exited():
            return Complaint(rank, "crash", f"rank {rank} {death(message.code, message.at).message}")
    return None

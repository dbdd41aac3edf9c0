"""Proves, in the test interpreter, that leased devices work before any test is blamed for them."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from accelci.backends.masks import device_ids
from accelci.backends.model import Device
from accelci.config.model import Suite
from accelci.errors import InfrastructureError
from accelci.execution.diagnosis.failures import death, is_peer_gone
from accelci.execution.diagnosis.tracking import PEER_GRACE_SECONDS, Aborted, GangEvent
from accelci.execution.gangs.launcher import GangSpec, Launcher, RankVariables
from accelci.execution.gangs.zygotes import StartMode
from accelci.execution.waiting import now
from accelci.host.environment import read_on_import
from accelci.host.leases import Lease
from accelci.worker import protocol
from accelci.worker.failure_kinds import Step

SHARED_MEMORY = Path("/dev/shm")
_MIN_SHARED_MIB = 256
_MIN_DISK_MIB = 16
# Steps that a slower way of starting ranks may cure.
_START_SENSITIVE = (Step.BUILD, Step.COUNT, Step.ALLOCATE)

BadDevices = list[tuple[Device, str]]  # each with what is wrong


class DeviceUnfit(Exception):
    """Leased devices do not work. The work can go elsewhere."""

    def __init__(self, devices: BadDevices) -> None:
        self.devices = devices


class NoTorch(InfrastructureError):
    """The test interpreter has no torch."""


class _Complaint(NamedTuple):
    """Why one rank of a probe failed."""

    rank: int
    step: Step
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
    """Probes leased devices in throw-away ranks. It owns the record of what has been proven."""

    def __init__(self, launcher: Launcher, is_virtual: bool) -> None:
        """`is_virtual`: the devices are made up, so there is only an emulator's import to check."""
        self._launcher = launcher
        self._is_virtual = is_virtual
        self._allocated: set[object] = set()
        self._linked: set[object] = set()
        self._counted: set[object] = set()

    async def ensure(self, lease: Lease, suite: Suite, counts_itself: bool) -> None:
        """Prove whatever has not been proven yet about these devices and this mask."""
        # A suite's variables and folder can select another torch.
        torch = frozenset(read_on_import(suite.env).items()), suite.working_directory
        if self._is_virtual:
            if self._launcher.is_emulated and torch not in self._counted:
                await self.prove(lease, suite, allocate=False, collective=False)
                self._counted.add(torch)
            return
        devices = {(torch, device.key) for device in lease.devices}
        together = len(devices) > 1
        if not devices <= (self._linked if together else self._allocated):
            await self.prove(lease, suite, allocate=True, collective=together)
            self._allocated |= devices
            self._linked |= devices if together else set()
        elif not counts_itself and frozenset(devices) not in self._counted:
            await self.prove(lease, suite, allocate=False, collective=False)
        self._counted.add(frozenset(devices))

    async def recheck(self, lease: Lease, suite: Suite) -> BadDevices:
        """Allocate on each device after a failure, since a vendor's tool does not notice every dead one."""
        if self._is_virtual:
            return []
        return _unable_to_allocate(await self._probe(lease, suite, self._launcher.mode, True, False), lease)

    async def prove(self, lease: Lease, suite: Suite, allocate: bool, collective: bool) -> None:
        """Probe in ever slower start modes until one works. Raises DeviceUnfit or InfrastructureError."""
        launcher = self._launcher
        if collective and len(lease.devices) > 1 and not self._is_virtual and not launcher.site.is_ours:
            check_shared_memory()
        mode = launcher.mode
        while complaints := await self._probe(lease, suite, mode, allocate, collective):
            # If some ranks can use their devices, the way that they started is not the trouble.
            shared_by_all = complaints[0].step is not Step.ALLOCATE or len(complaints) == len(lease.devices)
            # Where the emulator has refused a torch, only a first import says why.
            sensitive = (*_START_SENSITIVE, *[Step.IMPORT] * launcher.is_emulated)
            if mode is StartMode.COLD or complaints[0].step not in sensitive or not shared_by_all:
                raise self._blame(complaints, lease)
            mode = StartMode(max(mode + 1, launcher.mode))
        launcher.fall_back_to(mode)

    def _blame(self, complaints: list[_Complaint], lease: Lease) -> Exception:
        _, step, detail = complaints[0]
        if step is Step.ALLOCATE:
            return DeviceUnfit(_unable_to_allocate(complaints, lease))
        backend, python = self._launcher.stack.name, self._launcher.python
        where = f"{backend} device{'s' * (len(lease.devices) > 1)} {device_ids(lease.devices)}"
        install = f"Install torch for {backend} there, and check that `setup` does not replace it."
        if self._launcher.is_emulated:
            backend, install = f"the emulated {backend}", "Install a recent stock torch there."
        cannot_load = f"{python} cannot load torch for {backend}", install
        cause, fix = {
            Step.NO_TORCH: cannot_load,
            Step.IMPORT: cannot_load,
            Step.BUILD: (f"{python} cannot use {where}", f"{install} If it is right, check the driver."),
            Step.COUNT: (
                f"Under the mask for {where}, torch should see {len(lease.devices)}",
                "Look for code that sets a visibility variable, or for a mask from outside this container.",
            ),
            Step.COLLECTIVE: (
                f"A collective on {where} failed",
                "Check the links between the devices, and the collective library's install.",
            ),
        }.get(step, (f"The preflight on {where} failed", "Reset the devices, or reboot the host."))
        return (NoTorch if step is Step.NO_TORCH else InfrastructureError)(
            f"{cause}: {detail.rstrip('.')}.", fix
        )

    async def _probe(
        self, lease: Lease, suite: Suite, mode: StartMode, allocate: bool, collective: bool
    ) -> list[_Complaint]:
        launcher, count = self._launcher, len(lease.devices)
        # A folder that is missing is the suite's failure, not the host's.
        has_folder = (launcher.workspace / suite.working_directory).is_dir()
        place = Suite(env=suite.env, working_directory=suite.working_directory if has_folder else ".")
        spec = GangSpec("(preflight)", "preflight", place, count if allocate else 1, RankVariables.TORCHRUN)
        answers: dict[int, _Complaint | None] = {}
        async with launcher.gang(spec, lease, mode) as gang:
            store = f"{gang.scratch}/store"
            gang.send(protocol.Probe(launcher.stack, store, count, launcher.timeout, allocate, collective))
            deadline = now() + launcher.timeout
            while len(answers) < gang.size and (received := await gang.receive(deadline)):
                if answers.setdefault(received[0], _complaint(*received)):
                    deadline = min(deadline, now() + PEER_GRACE_SECONDS)
        complaints = [complaint for complaint in answers.values() if complaint]
        if not complaints and len(answers) < gang.size:
            return [_Complaint(0, Step.DEADLINE, f"no answer in {launcher.timeout:g} s")]
        return sorted(complaints, key=lambda complaint: is_peer_gone(complaint.detail))


def _unable_to_allocate(complaints: list[_Complaint], lease: Lease) -> BadDevices:
    return [
        (lease.devices[rank], f"cannot hold a tensor ({detail})")
        for rank, step, detail in complaints
        if step is Step.ALLOCATE
    ]


def _complaint(rank: int, event: GangEvent) -> _Complaint | None:
    match event:
        case protocol.ProbePassed():
            return None
        case protocol.DeviceFault():
            return _Complaint(rank, event.step, event.detail.partition("\n")[0])
        case protocol.RankExited():
            return _Complaint(rank, Step.CRASH, f"rank {rank} {death(event.code, event.at).message}")
        case protocol.Raised():
            return _Complaint(rank, Step.CRASH, event.error.message)
    return _Complaint(rank, Step.CRASH, event.failure.message if isinstance(event, Aborted) else repr(event))

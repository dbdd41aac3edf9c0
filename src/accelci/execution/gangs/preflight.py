"""Checks, in the test interpreter, that leased devices work, so that no test is blamed for a bad device."""

import dataclasses
import functools
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from accelci.backends.masks import device_ids
from accelci.backends.model import Device
from accelci.backends.tool import seconds_from
from accelci.config.model import Suite
from accelci.errors import InfrastructureError
from accelci.execution.gangs.launcher import Launcher
from accelci.execution.gangs.probes import Findings, probe
from accelci.execution.gangs.recovery import Recovery
from accelci.execution.gangs.zygotes import StartMode
from accelci.execution.waiting import now
from accelci.host.devices import Host
from accelci.host.environment import choice_of_torch
from accelci.host.leases import Lease
from accelci.host.links import CollectivesBroken
from accelci.results import Fault
from accelci.worker.failure_kinds import Step

SHARED_MEMORY = Path("/dev/shm")
_MIN_SHARED_MIB = 256
_MIN_DISK_MIB = 16
_FORK_SECONDS = 30.0
# Failures that no other start mode can cure.
_LASTING = (Step.NO_TORCH, Step.LIBRARY)
_SILENT = (Step.CRASH, Step.DEADLINE)

BadDevices = list[tuple[Device, str]]  # each with what is wrong


class DeviceUnfit(Exception):
    """Leased devices do not work. The work can go elsewhere."""

    def __init__(self, devices: BadDevices) -> None:
        self.devices = devices


class NoTorch(InfrastructureError):
    """The test interpreter has no torch."""


class _Check(NamedTuple):
    """What to prove, and where."""

    lease: Lease
    suite: Suite
    stages: tuple[Step, ...]


def check_shared_memory() -> None:
    size = shutil.disk_usage(SHARED_MEMORY).free >> 20 if SHARED_MEMORY.exists() else 0
    if size < _MIN_SHARED_MIB:
        error = CollectivesBroken(
            f"{SHARED_MEMORY} has {size} MiB free, and collective libraries need {_MIN_SHARED_MIB} or more.",
            "Give the container --shm-size=1g (in Kubernetes, an emptyDir with medium: Memory), or clear it.",
        )
        error.from_width = 2
        raise error


def check_disks(directories: Iterable[Path]) -> None:
    for directory in directories:
        usage = shutil.disk_usage(directory) if directory.exists() else None
        if usage and usage.total and usage.free >> 20 < _MIN_DISK_MIB:
            raise InfrastructureError(f"The disk that holds {directory} is full.", "Free some space.")


class Preflight:
    """Probes leased devices in throw-away ranks. It owns the record of what has been proven."""

    def __init__(self, launcher: Launcher, host: Host, say: Callable[[str], None]) -> None:
        """`say` hears what a probe is waiting for."""
        self.recovery = Recovery(host, say)
        self.is_virtual = host.is_virtual
        self._launcher = launcher
        self._host = host
        self._short_timeout = min(
            launcher.timeout, seconds_from(host.env, "ACCELCI_FORK_TIMEOUT", _FORK_SECONDS)
        )
        self._proved_at: dict[tuple[object, str], float] = {}  # Unix time, by torch and device
        self._counted: set[object] = set()
        self._has_hung: set[Step] = set()  # the stages that a cold rank has spent the whole time-out in
        self._working_mode: StartMode | None = None

    async def ensure(
        self, lease: Lease, suite: Suite, counts_itself: bool, collective: bool, runs_many: bool = False
    ) -> bool:
        """Make the checks that these devices and this mask have not passed since the last kill.

        A gang that `runs_many` tests always waits for memory, since only its first gets a try for that.
        Returns whether a probe has just found the devices free of what earlier processes held.
        """
        torch, host = choice_of_torch(suite), self._host
        if host.is_virtual:  # there is only an emulator's import to check
            if self._launcher.is_emulated and torch not in self._counted:
                await self.prove(lease, suite, allocate=False, collective=False)
                self._counted.add(torch)
            return True
        mask = frozenset((torch, device.key) for device in lease.devices)
        proved_at = min(self._proved_at.get(device, 0.0) for device in mask)
        is_stale = self.recovery.frees_late or (proved_at < lease.killed_at and self._follows_kill(lease))
        needs_all = (
            not proved_at or is_stale or (collective and not host.links(suite).is_proven(lease.devices))
        )
        if is_due := not proved_at or (not lease.is_shared and (needs_all or runs_many)):
            await self.prove(lease, suite, allocate=True, collective=collective and needs_all)
        elif not counts_itself and mask not in self._counted:
            await self.prove(lease, suite, allocate=False, collective=False)
        self._counted.add(mask)
        return is_due

    async def recheck(self, lease: Lease, suite: Suite, collective: bool) -> None:
        """Prove the devices again after a failure, since a vendor's tool does not notice every dead one."""
        if not self._host.is_virtual:
            await self.prove(lease, suite, allocate=True, collective=collective and not lease.is_shared)

    async def prove(self, lease: Lease, suite: Suite, allocate: bool, collective: bool) -> None:
        """Probe in ever slower start modes until one works.

        Raises DeviceUnfit, CollectivesBroken, or another InfrastructureError if no test can run.
        """
        launcher, host = self._launcher, self._host
        is_new = collective and not host.links(suite).is_proven(lease.devices)
        if is_new and len(lease.devices) > 1 and not host.is_virtual and not launcher.site.is_ours:
            check_shared_memory()
        stages = (Step.COUNT, *[Step.ALLOCATE] * allocate, *[Step.COLLECTIVE] * (allocate and collective))
        check = _Check(lease, suite, stages)
        fastest = mode = launcher.mode
        deadline = now() + host.recovery_seconds
        first = found = await self._probe(check, mode, deadline)
        while found.step and found.step not in _LASTING and mode is not StartMode.COLD:
            if found.step in _SILENT:  # its own ranks were killed
                deadline = now() + host.recovery_seconds
            mode = max(self._next_mode(found, check, mode), launcher.mode)
            found = await self._probe(check, mode, deadline)
        if len(found.seconds) > len(first.seconds) and not await self._was_chance(
            check, fastest, first, found
        ):
            self._fall_back(mode, first)
        if found.step:
            raise await self._blame(check, found, first)
        if allocate:
            self._working_mode = launcher.mode
            self._proved_at |= {(choice_of_torch(suite), d.key): time.time() for d in lease.devices}
        if Step.COLLECTIVE in stages:
            host.links(suite).note_pass(lease.devices)

    def _follows_kill(self, lease: Lease) -> bool:
        return time.time() - lease.killed_at < self._host.recovery_seconds

    async def _probe(self, check: _Check, mode: StartMode, deadline: float, extra: float = 0) -> Findings:
        """Probe the devices in one start mode.

        A forked rank gets only the short time-out plus `extra` seconds, since a cold rank is tried next.
        """
        is_last, short = mode is StartMode.COLD or self._host.is_virtual, self._short_timeout + extra
        stages = [
            (stage, self._launcher.timeout if is_last and stage not in self._has_hung else short)
            for stage in check.stages
        ]
        once = functools.partial(probe, self._launcher, check.lease, check.suite, mode, stages)
        after_kill = self._follows_kill(check.lease) and not self._host.links(check.suite).failed
        found = await self.recovery.until_ready(once, check.lease, deadline, after_kill)
        if mode is StartMode.COLD and found.step is Step.DEADLINE and found.stage is not Step.COUNT:
            self._has_hung.add(found.stage)
        return found

    def _next_mode(self, found: Findings, check: _Check, mode: StartMode) -> StartMode:
        """Choose the next start mode to try.

        The masked mode is tried only if hiding the devices may have caused the failure.
        """
        is_everywhere = len(found.complaints) == len(check.lease.devices) and mode is not self._working_mode
        may_be_mask = found.stage is Step.COUNT or (found.stage is Step.ALLOCATE and is_everywhere)
        return StartMode(mode + 1) if may_be_mask and found.step is not Step.DEADLINE else StartMode.COLD

    async def _was_chance(self, check: _Check, mode: StartMode, failed: Findings, later: Findings) -> bool:
        """Whether a mode works after all: its probe was only slow, or met a fault that has passed."""
        if later.step or failed.import_error or failed.step is Step.CRASH:
            return False
        has_worked = mode is self._working_mode and failed.stage is not Step.COUNT
        took = later.seconds[failed.stage]
        is_slow = failed.step is Step.DEADLINE and took > self._short_timeout / 2
        if not (has_worked or is_slow or failed.step is Step.COLLECTIVE):
            return False
        return not (await self._probe(check, mode, now(), extra=2 * took)).step

    def _fall_back(self, mode: StartMode, failed: Findings) -> None:
        if failed.step in _SILENT and mode > self._launcher.mode:
            cause = f"The device check in the {self._launcher.mode.name.lower()} start mode failed"
            fix = f"Ranks start in the slower {mode.name.lower()} mode."
            self._host.on_fault(Fault(cause=f"{cause}: {failed.complaints[0].summary}.", fix=fix))
        self._launcher.fall_back_to(mode)

    async def _blame(self, check: _Check, found: Findings, first: Findings) -> Exception:
        devices, step = check.lease.devices, found.step
        if found.stage is Step.ALLOCATE and step is not Step.LOST:
            return DeviceUnfit(
                [(devices[c.rank], f"cannot hold a tensor ({c.summary})") for c in found.complaints]
            )
        if step in (Step.COUNT, Step.BUILD) and (unseen := await self._unseen(check, found)):
            return DeviceUnfit(unseen)
        if first.import_error and found.stage is Step.COUNT and step in _SILENT:
            return first.import_error
        return _host_error(self._launcher, devices, found)

    async def _unseen(self, check: _Check, found: Findings) -> BadDevices:
        """Find the devices that torch does not see, if it does see others."""
        lease, torch = check.lease, choice_of_torch(check.suite)
        sees_others = any(proved[0] == torch for proved in self._proved_at)
        if self._host.is_virtual or not (sees_others or found.step is Step.COUNT):
            return []
        unseen = []
        for device in lease.devices:
            alone = _Check(dataclasses.replace(lease, devices=[device]), check.suite, (Step.COUNT,))
            if len(lease.devices) > 1:
                found = await self._probe(alone, StartMode.COLD, now())
            if found.step is Step.BUILD:
                unseen.append((device, f"is listed, but under its mask {found.complaints[0].summary}"))
        return unseen if sees_others or len(unseen) < len(lease.devices) else []


def _host_error(launcher: Launcher, devices: list[Device], found: Findings) -> InfrastructureError:
    backend, python, complaint = launcher.stack.name, launcher.python, found.complaints[0]
    where = f"{backend} device{'s' * (len(devices) > 1)} {device_ids(devices)}"
    install = f"Install torch for {backend} there, and check that `setup` does not replace it."
    if launcher.is_emulated:
        backend, install = f"the emulated {backend}", "Install a recent stock torch there."
    cannot_load = f"{python} cannot load torch for {backend}", install
    is_link = found.stage is Step.COLLECTIVE and complaint.step not in (Step.LIBRARY, Step.LOST)
    step = Step.COLLECTIVE if is_link else complaint.step
    cause, fix = {
        Step.NO_TORCH: cannot_load,
        Step.IMPORT: cannot_load,
        Step.BUILD: (
            f"{python} cannot use {where}",
            f"{install} If the right torch is installed, check the driver.",
        ),
        Step.COUNT: (
            f"Under the mask for {where}, torch should see {len(devices)}",
            "Look for code that sets a visibility variable, or for a mask from outside this container.",
        ),
        Step.LIBRARY: (f"{python} cannot run a collective on {backend}", "Install a torch build that can."),
        Step.COLLECTIVE: (
            f"A collective on {where} failed",
            "Check the links between the devices, and the collective library's install.",
        ),
    }.get(step, (f"The device check on {where} failed", "Reset the devices, or reboot the host."))
    cause = f"{cause}: {complaint.summary}."
    if step in (Step.LIBRARY, Step.COLLECTIVE):
        broken = CollectivesBroken(cause, fix)
        broken.from_width = int(step is Step.LIBRARY)
        return broken
    return (NoTorch if step is Step.NO_TORCH else InfrastructureError)(cause, fix)

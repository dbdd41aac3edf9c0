"""Tells the processes of other leases from those that run outside accelci.

Some tools list a job's ranks on devices that the job cannot even see.
"""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from accelci.backends.model import Device, Environment
from accelci.backends.readings import with_plausible_processes
from accelci.host.leases import unreleased_leases
from accelci.host.survivors import IDS_VARIABLE, lease_ids_of


def with_only_outsiders(devices: Sequence[Device], env: Environment) -> list[Device]:
    """Return the devices without the processes of other leases, and without those that cannot be there."""
    devices = [with_plausible_processes(device) for device in devices]
    pids = {process.pid for device in devices for process in device.processes}
    if not pids:
        return devices
    # A process that is only under the same outer lease as we are has no claim on a device.
    ours = env.get(IDS_VARIABLE, "").split()
    others = {path: lease for path, lease in unreleased_leases(env).items() if lease not in ours}
    ranks = {pid for pid in pids if others and _runs_under(pid, others)}
    return [replace(d, processes=tuple(p for p in d.processes if p.pid not in ranks)) for d in devices]


def _runs_under(pid: int, leases: Mapping[Path, str]) -> bool:
    """Whether a process runs under one of these leases.

    A newly started rank names its lease in its environment, and a forked one has the lock file open.
    """
    if set(lease_ids_of(pid)) & set(leases.values()):
        return True
    with contextlib.suppress(OSError):  # it has ended, or is another user's
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if link.readlink() in leases:
                    return True
    return False

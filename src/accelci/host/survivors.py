"""Finds the processes of a lease that have no descriptor of it, such as the ranks of `torchrun`.

They matter once every accelci process above them has been killed. Then only a variable names their lease.
"""

import contextlib
import functools
import os
from pathlib import Path

# The ids of the leases that a process runs under, separated by spaces.
IDS_VARIABLE = "ACCELCI_LEASE_IDS"


def lease_ids_of(pid: int) -> list[str]:
    """Return the ids of the leases in the environment that a process was started with."""
    with contextlib.suppress(OSError):  # it has ended, or is another user's
        variables = b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
        value = variables.partition(f"\0{IDS_VARIABLE}=".encode())[2].partition(b"\0")[0]
        return os.fsdecode(value).split()
    return []


class Survivors:
    """A snapshot of the processes that this user may inspect, by lease. It is taken on first use."""

    def pid_under(self, lease_id: str) -> int | None:
        """Return a living process that runs under this lease, if there is one."""
        return self._by_lease.get(lease_id)

    @functools.cached_property
    def _by_lease(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 - thousands of entries
            for lease_id in lease_ids_of(int(pid)):
                found.setdefault(lease_id, int(pid))
        return found

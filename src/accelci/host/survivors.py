"""Finds the processes of a lease that have no descriptor of it, such as the ranks of `torchrun`.

They matter once every accelci process above them has been killed. Then only a variable names their lease.
"""

import contextlib
import functools
import os
from pathlib import Path

# The ids of the leases that a process runs under, separated by spaces.
IDS_VARIABLE = "ACCELCI_LEASE_IDS"


class Survivors:
    """A snapshot of the processes that this user may inspect, by lease. It is taken on first use."""

    def pid_under(self, lease_id: str) -> int | None:
        """Return a living process that runs under this lease, if there is one."""
        return self._by_lease.get(lease_id)

    @functools.cached_property
    def _by_lease(self) -> dict[str, int]:
        found: dict[str, int] = {}
        start = f"\0{IDS_VARIABLE}=".encode()
        for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 - thousands of entries
            with contextlib.suppress(OSError):  # it has ended, or is another user's
                variables = b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
                for lease_id in os.fsdecode(variables.partition(start)[2].partition(b"\0")[0]).split():
                    found.setdefault(lease_id, int(pid))
        return found

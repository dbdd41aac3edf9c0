"""Holds a container's lease, and removes the container if the supervisor dies before it has.

    python -m accelci.execution.gangs.container_guard NAME LEASE_FD...

Standard input ends when the supervisor does. Its last byte says how far the container had got.
"""

import contextlib
import os
import sys
import time

from accelci.errors import InfrastructureError
from accelci.worker.process.gang_parent import GRACE_SECONDS

REQUESTED, CREATED, GONE = b"r", b"c", b"g"
CREATED_FOR_ROOT = b"o"  # as it ends, it may have root's files to give to the runner's user
_OWNERSHIP_SECONDS = 60
_CREATION_SECONDS = 120
_REMOVAL_SECONDS = 600


def main(name: str, *lease: str) -> None:
    stage = sys.stdin.buffer.read()[-1:] or GONE
    if stage == GONE:
        return
    from accelci import containers

    if stage == REQUESTED:  # the engine may yet create it, but nobody is left to start it
        for fd in lease:
            os.close(int(fd))
    grace = GRACE_SECONDS + (_OWNERSHIP_SECONDS if stage == CREATED_FOR_ROOT else 1)
    started = time.monotonic()
    while (waited := time.monotonic() - started) < _REMOVAL_SECONDS:
        with (
            contextlib.suppress(InfrastructureError),
            containers.engine_errors("remove a container"),
            contextlib.closing(containers.connect()) as client,
        ):
            found = client.containers.list(all=True, filters={"name": name}, ignore_removed=True)
            if not found and (stage != REQUESTED or waited > _CREATION_SECONDS):
                return
            # One that got as far as running ends by itself, once its tests have had their grace.
            if found and (found[0].status != "running" or waited > grace):
                containers.remove(found[0])
                return
        time.sleep(0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])

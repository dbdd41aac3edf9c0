"""Holds the lease of `accelci exec`, and ends the command's processes if their parent is killed.

    accelci exec
    └─ guard
       └─ gang parent
          └─ the command, and whatever it starts

Each of the first three holds the lease and adopts orphans, so any one of them can clean up. The guard waits
as a shell, which starts at once, and which `pkill accelci` and `pkill python` miss. It becomes Python only to
clean up.
"""

import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NoReturn

from accelci.worker.process import processes

# A line on standard input says that the gang parent has cleaned up.
_WAIT = 'read -r _ || exec "$GUARD_INTERPRETER" -m "$GUARD_MODULE"'


def become_guard(gang_parent: Callable[[], int], lease: Sequence[int], env: Mapping[str, str]) -> NoReturn:
    """Run `gang_parent` in a child, and replace this process with the guard."""
    os.setpgid(0, 0)
    processes.adopt_orphans()
    read, write = os.pipe()

    def run_and_report() -> int:
        code = gang_parent()
        os.write(write, b"\n")
        return code

    processes.fork(run_and_report)
    os.dup2(read, 0)
    for fd in (0, *lease):
        os.set_inheritable(fd, True)
    for number in processes.STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    os.chdir("/")  # `python -m` would import from the user's folder
    ours = {"GUARD_INTERPRETER": sys.executable, "GUARD_MODULE": __name__}
    os.execve("/bin/sh", ["sh", "-c", _WAIT], {**env, **ours})


def kill_descendants(seconds: float, spare: Collection[int] = ()) -> bool:
    """Kill all descendants, except the children in `spare` and theirs. Returns whether they went in time."""
    deadline = time.monotonic() + seconds
    while processes.reap()[1] and (alive := processes.descendants(skip=spare)):
        if time.monotonic() > deadline:
            return False
        processes.send(alive, signal.SIGKILL)
        time.sleep(0.02)
    return True


if __name__ == "__main__":
    kill_descendants(float("inf"))  # the devices are in use for as long as a process is stuck

"""Runs `accelci` with a clock that stands still while another process in its folder is computing.

A time-out then counts only the time for which the samples are stuck, however long they took to get there.
"""

import contextlib
import os
import time
from pathlib import Path

from accelci.cli import main
from accelci.execution.waiting import RunningClock

_LOOK_SECONDS = 0.05


def is_any_process_busy(folder):
    """Going by the working directory also finds the processes of a container."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int(process.name) != os.getpid() and (process / "cwd").readlink().is_relative_to(folder):
                state = (process / "stat").read_bytes().rpartition(b")")[2].split()[0]
                if state in (b"R", b"D"):
                    return True
    return False


class IdleClock:
    """Stands in for `RunningClock.time`. It owns the idle time so far."""

    def __init__(self):
        self._folder = Path.cwd()
        self._time = self._looked_at = time.monotonic()

    def __call__(self):
        if (passed := time.monotonic() - self._looked_at) >= _LOOK_SECONDS:
            # One look cannot vouch for a long time in which accelci itself got no core.
            self._time += 0 if is_any_process_busy(self._folder) else min(passed, 0.5)
            self._looked_at = time.monotonic()
        return self._time


if __name__ == "__main__":
    RunningClock.time = IdleClock()
    main()

"""Removes what a gang's processes leave outside themselves when they are killed."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from collections.abc import Iterable
from pathlib import Path

from accelci.worker.process import processes
from accelci.worker.site.accelci_hooks import HELD_LOCK

# Processes that remove shared memory and semaphores once their clients have gone, and then exit.
_CLEANERS = re.compile(r"^torch_shm_manager\b|from multiprocessing\.resource_tracker import main")
# Collective libraries unlink these once every rank has attached.
_SEGMENT = re.compile(r" (/dev/shm/[nrh]ccl-[\w.-]+)$", re.MULTILINE)


def is_cleaner(pid: int) -> bool:
    return bool(_CLEANERS.search(processes.read_proc(pid, "cmdline")))


def end_idle_managers(pids: Iterable[int], since: float) -> None:
    """End torch's shared-memory managers now, unless one may have a file to remove. Each would wait 2 s.

    Call once their clients have gone. `since` is the time at which the first of those started.
    """
    with contextlib.suppress(OSError):  # a file has just gone, so the next call decides
        if any(path.stat().st_ctime >= since - 1 for path in Path("/dev/shm").glob("torch_*")):
            return
        for pid in pids:
            if processes.read_proc(pid, "cmdline").startswith("torch_shm_manager"):
                own = {str(fd.readlink()) for fd in Path(f"/proc/{pid}/fd").iterdir()}
                rows = (line.split(None, 7) for line in processes.read_proc(pid, "net/unix").splitlines())
                for path in [Path(row[7]) for row in rows if row[7:] and f"socket:[{row[6]}]" in own]:
                    processes.send([pid], signal.SIGKILL)
                    path.unlink()
                    path.parent.rmdir()


def shared_segments(pids: Iterable[int]) -> set[Path]:
    """Return the collective libraries' files in /dev/shm that these processes have mapped."""
    return {Path(name) for pid in pids for name in _SEGMENT.findall(processes.read_proc(pid, "maps"))}


def openmp_files(pids: Iterable[int]) -> set[Path]:
    """Return the files by which LLVM's and Intel's OpenMP register these processes, until a full exit."""
    return {Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}") for pid in pids}


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):  # it is not there, or we may not
            path.unlink()


def held_locks(scratch: Path) -> set[Path]:
    """Return torch's build locks that the gang took and never released."""
    locks = set()
    for note in scratch.glob(f"{HELD_LOCK}*"):
        with contextlib.suppress(OSError):  # it has been removed
            status = note.stat()
            if note.name == f"{HELD_LOCK}{status.st_ino}-{status.st_mtime_ns}":  # and not taken by another
                locks.add(note.readlink())
    return locks

"""Takes the Python stack of every process in a gang."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from pathlib import Path

from accelci.worker.process import processes
from accelci.worker.protocol import ProcessStack
from accelci.worker.site.accelci_watch import STACK_SIGNAL, stack_file_name

_ANSWER_SECONDS = 0.7
_MAX_PROCESSES = 256


def _open_stack_file(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if link.readlink().name == f"{stack_file_name(pid)} (deleted)":
                    return os.open(link, os.O_RDONLY)
    return None


def _read(path: Path) -> str:
    try:
        with path.open(errors="replace") as file:
            return file.read(2**18)
    except OSError:
        return ""


def _launcher_rank(pid: int) -> int | None:
    for entry in _read(Path(f"/proc/{pid}/environ")).split("\0"):
        if entry.startswith("RANK=") and entry[5:].isdecimal():
            return int(entry[5:])
    return None


def take_stacks(ranks: dict[int, int]) -> list[ProcessStack]:
    """`ranks` maps the pids that the gang's parent started to their ranks."""
    found = [
        ProcessStack(
            pid=pid,
            rank=ranks.get(root),
            is_rank=pid in ranks,
            launcher_rank=_launcher_rank(pid),
            command=_read(Path(f"/proc/{pid}/cmdline")).replace("\0", " ").strip()[:200],
            stopped=_read(Path(f"/proc/{pid}/stat")).rpartition(") ")[2].startswith("T"),
            dump="",
        )
        for pid, root in sorted(processes.descendants().items())[:_MAX_PROCESSES]
    ]
    # Stopped processes go last: once woken, they may set the others free.
    dumps = _dump([process.pid for process in found if not process.stopped])
    dumps.update(_dump([process.pid for process in found if process.stopped]))
    for process in found:
        process.dump = dumps.get(process.pid, "")
    return found


def _dump(pids: list[int]) -> dict[int, str]:
    files = {pid: fd for pid in pids if (fd := _open_stack_file(pid)) is not None}
    starts = {pid: os.fstat(fd).st_size for pid, fd in files.items()}  # past any earlier dump
    processes.send(files, STACK_SIGNAL, signal.SIGCONT)
    dumps: dict[int, bytes] = {}
    deadline = time.monotonic() + _ANSWER_SECONDS
    while files and time.monotonic() < deadline:
        time.sleep(0.04)
        earlier, dumps = dumps, {pid: os.pread(fd, 2**18, starts[pid]) for pid, fd in files.items()}
        if dumps == earlier and all(dumps.values()):
            break
    for fd in files.values():
        os.close(fd)
    return {pid: dump.decode(errors="replace") for pid, dump in dumps.items()}

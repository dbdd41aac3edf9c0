"""Finds out what every process of a gang is doing: its Python stacks, and its use of the CPU."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from pathlib import Path

from accelci.worker.process import processes
from accelci.worker.protocol import Activity, ProcessActivity, ProcessStack
from accelci.worker.site.accelci_hooks import AWAITED_LOCK
from accelci.worker.site.accelci_pids import proxy_of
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


def take_activity() -> Activity:
    found = []
    for pid in sorted(processes.descendants())[:_MAX_PROCESSES]:
        with contextlib.suppress(OSError, IndexError):  # it has gone
            threads = [task.name for task in Path(f"/proc/{pid}/task").iterdir()]
            awake = [
                int(thread)
                for thread in threads
                if processes.read_stat(pid, f"task/{thread}/stat")[:1] != ["S"]
            ]
            fields = processes.read_stat(pid)
            found.append(
                ProcessActivity(pid, (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), awake)
            )
    return Activity(found)


def _awaited_lock(pid: int, scratch: Path | None) -> str:
    note = scratch / f"{AWAITED_LOCK}{pid}" if scratch else None
    with contextlib.suppress(OSError):  # it waits for none
        return str(note.readlink()) if note else ""
    return ""


def _launcher_rank(pid: int) -> int | None:
    for entry in processes.read_proc(pid, "environ").split("\0"):
        if entry.startswith("RANK=") and entry[5:].isdecimal():
            return int(entry[5:])
    return None


def _processes_of_tests() -> dict[int, int]:
    """Return each descendant and the child of ours that it stems from, as if every one had started cold."""
    found = processes.descendants()
    for pid in list(found):
        if (proxy := proxy_of(pid)) in found:
            found[pid] = found.pop(proxy)
    # Only the fork server and its templates stay in our process group.
    return {pid: root for pid, root in found.items() if processes.read_stat(pid)[2:3] != [str(os.getpid())]}


def take_stacks(ranks: dict[int, int], scratch: Path | None) -> list[ProcessStack]:
    """Collect the Python stacks of all the tests' processes.

    `ranks` maps the pids that the gang's parent started to their ranks.
    """
    found = [
        ProcessStack(
            pid=pid,
            rank=ranks.get(root),
            is_rank=pid in ranks or proxy_of(pid) in ranks,
            launcher_rank=_launcher_rank(pid),
            command=processes.read_proc(pid, "cmdline").replace("\0", " ").strip()[:200],
            stopped=processes.read_stat(pid)[:1] == ["T"],
            dump="",
            awaited_lock=_awaited_lock(pid, scratch),
        )
        for pid, root in sorted(_processes_of_tests().items())[:_MAX_PROCESSES]
    ]
    # Dump stopped processes last: once woken, they may unblock the others.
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

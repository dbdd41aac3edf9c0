"""The TCP ports that a gang parent's descendants use."""

from __future__ import annotations

import contextlib
from pathlib import Path

from accelci.worker.process import processes
from accelci.worker.protocol import Ports

_LISTEN = "0A"


def _open_files() -> set[str]:
    names = set()
    for pid in processes.descendants():
        with contextlib.suppress(OSError):
            for fd in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    names.add(str(fd.readlink()))
    return names


def _table() -> list[tuple[str, str, str, str]]:
    """List each TCP socket's local address, remote address, state and inode."""
    rows = []
    for name in ("tcp", "tcp6"):
        with contextlib.suppress(OSError):
            rows += [line.split() for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    # Cut addresses to IPv4's length, so that the two ends match even if only one is a dual-stack socket.
    return [(row[1][-13:], row[2][-13:], row[3], row[9]) for row in rows]


def _port(end: str) -> int:
    return int(end[-4:], 16)


def _handed_out_by_the_kernel() -> range:
    try:
        first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    except OSError:
        first, last = 32768, 60999
    return range(first, last + 1)


def ports_in_use() -> Ports:
    files, table = _open_files(), _table()
    on_this_host = {own for own, _, _, _ in table}
    ours = [(own, far, state) for own, far, state, inode in table if f"socket:[{inode}]" in files]
    listening = {_port(own) for own, _, state in ours if state == _LISTEN}
    dialled = {_port(far) for _, far, state in ours if state != _LISTEN and far in on_this_host}
    free = _handed_out_by_the_kernel()
    fixed = [port for port in listening if port not in free]
    return Ports(sorted(listening), sorted(fixed), sorted(dialled - listening))

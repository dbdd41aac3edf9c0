"""Host-wide device leases, on kernel locks.

A device is held while any of these is true:

- Its file in the lease folder is locked. Every process of a gang shares that lock, so the kernel frees it
  only when the last of them is gone.
- That file is claimed (`claims`), which outlasts its deletion.
- That file names a lease that was never released, and a process still runs under it (`survivors`).

Waiters line up by holding a locked ticket file.
"""

import contextlib
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from accelci.backends.model import Device, Environment
from accelci.errors import InfrastructureError
from accelci.files import retry_if_removed
from accelci.host.claims import Claims
from accelci.host.lock_files import (
    is_at,
    make_shared_directory,
    open_shared,
    read_text,
    rewrite,
    text_if_locked,
    try_lock,
)
from accelci.host.ports import PortBlock, reserve_ports
from accelci.host.survivors import Survivors

# The same path for every user, so it cannot follow TMPDIR.
DEFAULT_LOCK_DIR = "/tmp/accelci-leases"
# "<depth> <key> <key>...": what the accelci above us holds.
PARENT_VARIABLE = "ACCELCI_LEASE"
POLL_SECONDS = 0.02
# A waiter that has stopped polling (Ctrl-Z) is passed over until it resumes.
_TICKET_LIFE_SECONDS = 5
# A lock file's first line describes the holder. This second one is there until the lease is released.
_UNRELEASED = re.compile(r"^lease ([0-9a-f]{16})$", re.MULTILINE)
# When a process on the device was last killed, in Unix time. A driver may need a while to recover from that.
_KILLED = re.compile(r"^killed ([0-9]{1,12}\.[0-9]{3})$", re.MULTILINE)


def _identities(devices: Sequence[Device]) -> list[str]:
    return [quote(key, safe="") for device in devices for key in (device.key, *device.covers)]


def _parent_lease(env: Environment) -> tuple[int, set[str]]:
    depth, *identities = env.get(PARENT_VARIABLE, "").split() or ["0"]
    return int(depth), set(identities)


def held_by_parent(devices: Sequence[Device], env: Environment) -> list[Device]:
    """List those of `devices` that an accelci above this process has leased."""
    _, held = _parent_lease(env)
    return [device for device in devices if held.issuperset(_identities([device]))]


def _lock_dir(env: Environment) -> Path:
    return Path(env.get("ACCELCI_LOCK_DIR") or DEFAULT_LOCK_DIR).absolute()


def _lock_names(devices: Sequence[Device], env: Environment) -> list[str]:
    """Name the devices' lock files. Processes under a lease divide it by files of the next depth."""
    depth, held = _parent_lease(env)
    return [f"{identity}.{depth if identity in held else 0}.lock" for identity in _identities(devices)]


def _survivor(text: str, survivors: Survivors) -> int | None:
    """Return a living process of the lease that a lock file's text names as never released."""
    unreleased = _UNRELEASED.search(text)
    return survivors.pid_under(unreleased[1]) if unreleased else None


def unreleased_leases(env: Environment) -> dict[Path, str]:
    """Return the lock file of each device that is leased on this host, with its lease's id."""
    found = {}
    with contextlib.suppress(FileNotFoundError):  # the folder has just been removed
        for path in _lock_dir(env).glob("*.lock"):
            if unreleased := _UNRELEASED.search(text_if_locked(path) or ""):
                found[path.resolve()] = unreleased[1]
    return found


def _last_kill(text: str) -> float:
    """Return the time of the last kill that a lock file's text shows, or 0."""
    if _UNRELEASED.search(text):
        return time.time()
    killed = _KILLED.search(text)
    return float(killed[1]) if killed and float(killed[1]) <= time.time() + 1 else 0.0


def holder_of(device: Device, env: Environment = os.environ) -> str:
    """Describe who holds a device. Empty if it is free."""
    directory, survivors = _lock_dir(env), Survivors()
    with contextlib.closing(Claims(directory)) as claims:
        for name in _lock_names([device], env):
            text = text_if_locked(directory / name)
            if text is not None or claims.held_by_others(name):
                return (text or "").partition("\n")[0] or "another accelci"
            with contextlib.suppress(OSError):  # nobody has leased it yet
                if pid := _survivor((directory / name).read_text(errors="replace"), survivors):
                    return f"pid {pid}, which a killed accelci left running"
    return ""


@dataclass
class Lease:
    """An exclusive hold on devices and ports. It owns this process's descriptors of them."""

    devices: list[Device]  # those to expose; pairing rules may have reserved more
    ports: PortBlock
    locks: dict[Path, int]
    claims: Claims
    holder: str  # one line, for those who wait
    for_children: str  # the value of PARENT_VARIABLE
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    in_container: bool = False  # its gang runs in a container, under that container's own lease
    _users: list[PortBlock] = field(default_factory=list)  # the ports of this lease and its shares
    _kills: list[float] = field(default_factory=list)  # its shares have the same list

    def __post_init__(self) -> None:
        if not any(ports is self.ports for ports in self._users):
            self._users.append(self.ports)

    @property
    def is_shared(self) -> bool:
        return len(self._users) > 1

    @property
    def killed_at(self) -> float:
        """When a process on these devices was last killed, under any lease of any job. 0 if none was."""
        return max(self._kills, default=0.0)

    def note_kill(self, when: float | None = None) -> None:
        self._kills[:] = [max(self.killed_at, time.time() if when is None else when)]

    def share(self) -> "Lease":
        """Return a lease of the same devices with other ports, for one more gang.

        The devices stay held until every such lease is released.
        """
        return replace(self, ports=reserve_ports())

    @property
    def fds(self) -> list[int]:
        """The descriptors for the gang. The lease lasts while any process has them open."""
        if self.in_container:  # the others would lead to the host's folders and network
            return list(self.locks.values())
        return [*self.file_fds, *self.claims.fds]

    @property
    def file_fds(self) -> list[int]:
        """Return `fds` without those of folders, through which a process could leave a sandbox."""
        return [*self.locks.values(), self.ports.guard.fileno()]

    def sign(self, fd: int) -> None:
        """Write the holder and the id into a lock file."""
        rewrite(fd, f"{self.holder}\nlease {self.id}\n")

    def renew(self) -> None:
        """Touch the lock files so that cleaners spare them, and make again those that were deleted.

        That is for a container that mounts only the new folder, and so cannot see the claims.
        """
        for path, fd in self.locks.items():
            if is_at(fd, path):
                os.utime(fd)
                continue
            make_shared_directory(path.parent)
            new = open_shared(path)
            if try_lock(new):
                os.dup2(new, fd, inheritable=False)
            os.close(new)
            self.sign(fd)

    def release(self) -> None:
        """Close our descriptors. Call once the lease's processes are gone, or have a guard that holds it."""
        self.ports.guard.close()
        self._users[:] = [ports for ports in self._users if ports is not self.ports]
        if self._users:
            return
        self.claims.close()
        killed = f"killed {self.killed_at:.3f}\n" if self.killed_at else ""
        while self.locks:
            _, fd = self.locks.popitem()
            with contextlib.suppress(OSError):  # the next holder then looks for survivors, and finds none
                rewrite(fd, f"{self.holder}\n{killed}")
            os.close(fd)


class LeaseQueue:
    """Takes leases for one process, in the host's order. It owns that process's ticket and its time-out."""

    def __init__(self, env: Environment, timeout: float, say: Callable[[str], None]) -> None:
        self._timeout = timeout
        self._say = say
        self._waiting_since: float | None = None
        self._next_report = 0.0
        self._env = env
        self._directory = _lock_dir(env)
        self._ticket: tuple[Path, int] | None = None

    def try_lease(
        self,
        pool: Sequence[Device],
        count: int,
        choose: Callable[[list[Device]], list[Device] | None],
        purpose: str,
    ) -> Lease | None:
        """Take all that `choose` picks from the free devices, or take nothing and join the queue."""

        def attempt() -> Lease | None:
            make_shared_directory(self._directory)
            lease = None if self._tickets_ahead(pool) else self._take(pool, count, choose, purpose)
            if lease:
                self.close()
            else:
                self._wait_in_queue(pool)
            return lease

        try:
            return retry_if_removed(attempt)
        except OSError as error:
            raise InfrastructureError(
                f"Cannot use the lease directory {self._directory}: {error.strerror}.",
                "Make it writable for every user (chmod 1777), or set ACCELCI_LOCK_DIR for the whole host.",
            ) from error

    def close(self) -> None:
        """Leave the queue. A later request joins it again."""
        self._waiting_since = None
        if self._ticket:
            path, fd = self._ticket
            path.unlink(missing_ok=True)
            os.close(fd)
            self._ticket = None

    def longest_wait(self, pool: Sequence[Device]) -> float:
        """Return how many seconds the first waiter ahead of us in the queue has waited for these devices."""
        stamps = [int(path.name.split("-")[1]) for path in self._tickets_ahead(pool)]
        return time.time() - min(stamps) / 1e9 if stamps else 0.0

    def _who_holds(self, pool: Sequence[Device]) -> str:
        holders: dict[str, list[str]] = {}
        for device in pool:
            if holder := holder_of(device, self._env):
                holders.setdefault(holder, []).append(device.id)
        lines = [f"{','.join(ids)} held by {holder}" for holder, ids in holders.items()]
        if ahead := len(self._tickets_ahead(pool)):
            lines.append(f"{ahead} ahead in the queue")
        return "; ".join(lines)

    def keep_waiting(self, pool: Sequence[Device], count: int) -> None:
        """Report the wait once a minute, and raise at the time-out. Call after each failed try while idle."""
        now = time.monotonic()
        if self._waiting_since is None:
            self._waiting_since, self._next_report = now, now + 1
        if now - self._waiting_since >= self._timeout:
            raise InfrastructureError(
                f"Waited {self._timeout:g} s for {count} free device(s): {self._who_holds(pool)}.",
                "Stop the process that holds them, or raise `lease-timeout`.",
            )
        if now >= self._next_report:
            self._next_report += 60
            self._say(f"for {count} device(s): {self._who_holds(pool)}")

    def _take(
        self,
        pool: Sequence[Device],
        count: int,
        choose: Callable[[list[Device]], list[Device] | None],
        purpose: str,
    ) -> Lease | None:
        with contextlib.ExitStack() as unused, contextlib.ExitStack() as on_failure:
            claims, survivors = Claims(self._directory), Survivors()
            on_failure.callback(claims.close)
            free: dict[str, int] = {}
            for name in dict.fromkeys(_lock_names(pool, self._env)):
                fd = open_shared(self._directory / name)
                unused.callback(os.close, fd)
                if (
                    try_lock(fd)
                    and not claims.held_by_others(name)
                    and not _survivor(read_text(fd), survivors)
                ):
                    free[name] = fd
            reserved = choose([d for d in pool if free.keys() >= set(_lock_names([d], self._env))])
            names = _lock_names(reserved or [], self._env)
            if reserved is None or not claims.take(names):
                return None
            exposed = reserved[:count]
            lease = Lease(
                devices=exposed,
                ports=reserve_ports(),
                locks={},
                claims=claims,
                holder=f"pid {os.getpid()} of uid {os.getuid()} ({purpose}) since {time.strftime('%X')}",
                for_children=" ".join([str(_parent_lease(self._env)[0] + 1), *_identities(exposed)]),
            )
            on_failure.callback(lease.release)
            for name in dict.fromkeys(names):
                lease.locks[self._directory / name] = os.dup(free[name])
                lease.note_kill(_last_kill(read_text(free[name])))
                lease.sign(free[name])
            on_failure.pop_all()
            return lease

    def _wait_in_queue(self, pool: Sequence[Device]) -> None:
        if self._ticket is None:
            self._write_ticket(f"wait-{time.time_ns()}-{os.urandom(4).hex()}", pool)
        elif is_at(self._ticket[1], self._ticket[0]):
            os.utime(self._ticket[1])
        else:  # it was deleted, and the same name keeps our place
            self._write_ticket(self._ticket[0].name, pool)

    def _write_ticket(self, name: str, pool: Sequence[Device]) -> None:
        # Locked and filled before it gets its name, or others would remove it as abandoned.
        draft = self._directory / f".{name}"
        with contextlib.ExitStack() as on_failure:
            fd = open_shared(draft)
            on_failure.callback(os.close, fd)
            try_lock(fd)
            rewrite(fd, "\n".join(_lock_names(pool, self._env)))
            path = draft.rename(self._directory / name)
            on_failure.pop_all()
        if self._ticket:
            os.close(self._ticket[1])
        self._ticket = (path, fd)

    def _tickets_ahead(self, pool: Sequence[Device]) -> list[Path]:
        wanted = set(_lock_names(pool, self._env))
        ahead = []
        tickets = []
        with contextlib.suppress(FileNotFoundError):  # the folder has just been removed
            tickets = list(self._directory.glob("wait-*-*"))
        for path in tickets:
            if self._ticket and path.name >= self._ticket[0].name:
                continue
            names = text_if_locked(path)
            with contextlib.suppress(OSError):  # it left the queue, or is not ours to remove
                if names is None:
                    path.unlink()
                elif (
                    wanted & set(names.split()) and time.time() - path.stat().st_mtime < _TICKET_LIFE_SECONDS
                ):
                    ahead.append(path)
        return ahead

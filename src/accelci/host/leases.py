"""Host-wide device leases, on kernel locks.

A device is held while its file is locked. Every process of a gang shares that lock, so the kernel frees
it only when the last of them is gone. Waiters line up by holding a locked ticket file.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from accelci.backends.model import Device, Environment
from accelci.errors import InfrastructureError
from accelci.host.ports import PortBlock, reserve_ports

# The same path for every user, so it cannot follow TMPDIR.
DEFAULT_LOCK_DIR = "/tmp/accelci-leases"
# "<depth> <key> <key>...": what the accelci above us holds.
PARENT_VARIABLE = "ACCELCI_LEASE"
POLL_SECONDS = 0.02
# A waiter that has stopped polling (Ctrl-Z) is passed over until it resumes.
_TICKET_LIFE_SECONDS = 5


def _identities(devices: Sequence[Device]) -> list[str]:
    return [quote(key, safe="") for device in devices for key in (device.key, *device.covers)]


def _parent_lease(env: Environment) -> tuple[int, set[str]]:
    depth, *identities = env.get(PARENT_VARIABLE, "").split() or ["0"]
    return int(depth), set(identities)


def held_by_parent(devices: Sequence[Device], env: Environment) -> list[Device]:
    _, held = _parent_lease(env)
    return [device for device in devices if held.issuperset(_identities([device]))]


def _open_shared(path: Path) -> int:
    """Open a file that any user may have made, or make it for all of them."""
    flags = os.O_RDWR | os.O_NOFOLLOW
    while True:
        # In a sticky directory the kernel refuses O_CREAT on another user's file.
        with contextlib.suppress(FileNotFoundError):
            return os.open(path, flags)
        with contextlib.suppress(FileExistsError), _no_umask():
            return os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o666)


@contextlib.contextmanager
def _no_umask() -> Iterator[None]:
    previous = os.umask(0)
    try:
        yield
    finally:
        os.umask(previous)


def _try_lock(fd: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _text_if_locked(path: Path) -> str | None:
    with contextlib.suppress(OSError), path.open(errors="replace") as file:
        if not _try_lock(file.fileno(), fcntl.LOCK_SH):
            return file.read(2**16)
    return None


def _lock_dir(env: Environment) -> Path:
    return Path(env.get("ACCELCI_LOCK_DIR") or DEFAULT_LOCK_DIR).absolute()


def _lock_names(devices: Sequence[Device], env: Environment) -> list[str]:
    """Only descendants of a device's holder contend for it one level down, on a lock of their own."""
    depth, held = _parent_lease(env)
    return [f"{identity}.{depth if identity in held else 0}.lock" for identity in _identities(devices)]


def holder_of(device: Device, env: Environment = os.environ) -> str:
    """Who holds a device; empty if it is free."""
    for name in _lock_names([device], env):
        if (text := _text_if_locked(_lock_dir(env) / name)) is not None:
            return text.partition("\n")[0] or "another accelci"
    return ""


@dataclass
class Lease:
    devices: list[Device]  # those to expose; pairing rules may have reserved more
    ports: PortBlock
    locks: list[int]
    for_children: str  # the value of PARENT_VARIABLE

    @property
    def fds(self) -> list[int]:
        """Whoever has these open keeps the lease alive."""
        return [*self.locks, self.ports.guard.fileno()]

    def release(self) -> None:
        while self.locks:
            os.close(self.locks.pop())
        self.ports.guard.close()


class LeaseDesk:
    """One process's place in the host's queue."""

    def __init__(self, env: Environment, timeout: float, say: Callable[[str], None]) -> None:
        self._patience = timeout
        self._say = say
        self._waiting_since: float | None = None
        self._next_word = 0.0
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
        try:
            with _no_umask():
                self._directory.mkdir(0o1777, parents=True, exist_ok=True)
            lease = None if self._tickets_ahead(pool) else self._take(pool, count, choose, purpose)
            if lease:
                self.close()
            else:
                self._wait_in_queue(pool)
        except OSError as error:
            raise InfrastructureError(
                f"Cannot use the lease directory {self._directory}: {error.strerror}.",
                "Make it writable for every user (chmod 1777), or set ACCELCI_LOCK_DIR for the whole host.",
            ) from error
        return lease

    def close(self) -> None:
        """Leave the queue. A later request joins it again."""
        self._waiting_since = None
        if self._ticket:
            path, fd = self._ticket
            path.unlink(missing_ok=True)
            os.close(fd)
            self._ticket = None

    def longest_wait(self, pool: Sequence[Device]) -> float:
        """How long someone ahead of us has waited for these devices."""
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
        """After a refusal that leaves us idle: say so now and then, and give up in the end."""
        now = time.monotonic()
        if self._waiting_since is None:
            self._waiting_since, self._next_word = now, now + 1
        if now - self._waiting_since >= self._patience:
            raise InfrastructureError(
                f"Waited {self._patience:g} s for {count} free device(s): {self._who_holds(pool)}.",
                "End the holder, or raise `lease-timeout`.",
            )
        if now >= self._next_word:
            self._next_word += 60
            self._say(f"for {count} device(s): {self._who_holds(pool)}")

    def _take(
        self,
        pool: Sequence[Device],
        count: int,
        choose: Callable[[list[Device]], list[Device] | None],
        purpose: str,
    ) -> Lease | None:
        opened: dict[str, int] = {}
        try:
            for name in _lock_names(pool, self._env):
                opened[name] = _open_shared(self._directory / name)
            locked = {name for name, fd in opened.items() if _try_lock(fd)}
            reserved = choose([d for d in pool if locked.issuperset(_lock_names([d], self._env))])
            if reserved is None:
                return None
            names = _lock_names(reserved, self._env)
            holder = f"pid {os.getpid()} of uid {os.getuid()} ({purpose}) since {time.strftime('%X')}\n"
            for name in names:
                os.pwrite(opened[name], holder.encode(errors="replace"), 0)
            exposed = reserved[:count]
            for_children = " ".join([str(_parent_lease(self._env)[0] + 1), *_identities(exposed)])
            return Lease(exposed, reserve_ports(), [opened.pop(name) for name in names], for_children)
        finally:
            for fd in opened.values():
                os.close(fd)

    def _wait_in_queue(self, pool: Sequence[Device]) -> None:
        if self._ticket is None:
            name = f"wait-{time.time_ns()}-{os.urandom(4).hex()}"
            # Locked and filled before it gets its name, or others would clear it away as abandoned.
            fd = _open_shared(self._directory / f".{name}")
            _try_lock(fd)
            os.write(fd, "\n".join(_lock_names(pool, self._env)).encode())
            self._ticket = ((self._directory / f".{name}").rename(self._directory / name), fd)
        os.utime(self._ticket[1])

    def _tickets_ahead(self, pool: Sequence[Device]) -> list[Path]:
        wanted = set(_lock_names(pool, self._env))
        ahead = []
        for path in self._directory.glob("wait-*-*"):
            if self._ticket and path.name >= self._ticket[0].name:
                continue
            names = _text_if_locked(path)
            with contextlib.suppress(OSError):  # it left the queue, or is not ours to remove
                if names is None:
                    path.unlink()
                elif (
                    wanted & set(names.split()) and time.time() - path.stat().st_mtime < _TICKET_LIFE_SECONDS
                ):
                    ahead.append(path)
        return ahead

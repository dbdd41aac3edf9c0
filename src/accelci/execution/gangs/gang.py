"""The supervisor's end of a running gang: messages, output and clean-up."""

import asyncio
import contextlib
import functools
import json
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence

import msgspec

from accelci.errors import unkillable
from accelci.execution.gangs.logs import RankLog
from accelci.execution.model import messages
from accelci.results import Output
from accelci.worker.process.gang_parent import CLEAN_UP_SECONDS

_CHUNK = 2**16
_ANSWER_SECONDS = 3.0


class Bell:
    """Wakes one waiter, or lets its deadline do so."""

    def __init__(self) -> None:
        self._waiter: asyncio.Future[None] | None = None

    def ring(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, deadline: float) -> None:
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        timer = loop.call_at(deadline, self.ring)
        try:
            await self._waiter
        finally:
            timer.cancel()

    async def until(self, condition: Callable[[], object], deadline: float) -> bool:
        while not condition() and time.monotonic() < deadline:
            await self.wait(deadline)
        return bool(condition())


class _Reader:
    """Hands on whatever a descriptor yields; b"" at its end."""

    def __init__(self, fd: int, consume: Callable[[bytes], None]) -> None:
        self._fd = fd
        self._consume = consume
        self._open = True
        os.set_blocking(fd, False)
        asyncio.get_running_loop().add_reader(fd, self.drain, 1)

    def drain(self, chunks: int = 32) -> None:
        """Bounded, so that a rank that never stops printing cannot keep us here."""
        while self._open and chunks:
            chunks -= 1
            try:
                data = os.read(self._fd, _CHUNK)
            except BlockingIOError:
                return
            except ConnectionError:
                data = b""
            if not data:
                self.stop()
            self._consume(data)

    def stop(self) -> None:
        if self._open:
            self._open = False
            asyncio.get_running_loop().remove_reader(self._fd)


class _Link:
    """A socket that carries JSON lines. `deliver` gets None when it closes."""

    def __init__(self, deliver: Callable[[messages.Message | None], None]) -> None:
        self.socket, self.far_end = socket.socketpair()
        self.reader = _Reader(self.socket.fileno(), self._consume)
        self._deliver = deliver
        self._partial: list[bytes] = []

    def _consume(self, data: bytes) -> None:
        if not data:
            self._deliver(None)
        *whole, rest = data.split(b"\n")
        for end in whole:
            line, self._partial = b"".join([*self._partial, end]), []
            # A child that a test forked can garble the line. The time-out then reports that test.
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                self._deliver(messages.decode(line))
        if rest:
            self._partial.append(rest)

    async def send(self, line: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # the keeper reports the death
            await asyncio.get_running_loop().sock_sendall(self.socket, line)


def _line(message: object) -> bytes:
    # Unlike msgspec, this carries the lone surrogates that stand for odd bytes in a path or variable.
    return json.dumps(message).encode() + b"\n"


class Gang:
    def __init__(self, logs: Sequence[RankLog]) -> None:
        self.size = len(logs)
        self.logs = logs
        self.exit_codes: dict[int, int] = {}
        self.raised_under_launcher: dict[int, messages.Error] = {}
        self.ports: messages.Ports | None = None  # the latest answer to `ask_for_ports`
        self._inbox: deque[tuple[int, messages.Message]] = deque()
        self._bell = Bell()
        self._stacks: list[messages.ProcessStack] | None = None
        self._gone = self.stopped = False
        self._control = _Link(self._from_keeper)
        self._links = [_Link(functools.partial(self._from_rank, rank)) for rank in range(self.size)]
        self._pipes = [os.pipe() for _ in logs]
        self._outputs = [
            _Reader(read, functools.partial(_write_log, log))
            for (read, _), log in zip(self._pipes, logs, strict=True)
        ]

    async def start(
        self, zygote: socket.socket, spec: object, task: object, lease_fds: Sequence[int]
    ) -> None:
        rank_fds = [
            fd
            for (_, write), link in zip(self._pipes, self._links, strict=True)
            for fd in (write, link.far_end.fileno())
        ]
        with contextlib.suppress(ConnectionError):  # the zygote has died: the control socket closes below
            socket.send_fds(zygote, [b"g"], [self._control.far_end.fileno(), *rank_fds, *lease_fds])
        for link in (self._control, *self._links):
            link.far_end.close()
        for _, write in self._pipes:
            os.close(write)
        await self._control.send(_line(spec))
        await self.send(task)

    async def send(self, message: object) -> None:
        line = _line(message)
        for link in self._links:
            await link.send(line)

    async def receive(self, deadline: float) -> tuple[int, messages.Message] | None:
        """The next (rank, message), or None at the deadline."""
        return self._inbox.popleft() if await self._bell.until(lambda: self._inbox, deadline) else None

    async def stacks(self) -> list[messages.ProcessStack]:
        await self._control.send(_line({"do": "stacks"}))
        await self._bell.until(
            lambda: self._stacks is not None or self._gone, time.monotonic() + _ANSWER_SECONDS
        )
        return self._stacks or []

    def ask_for_ports(self) -> None:
        self.ports = None
        with contextlib.suppress(OSError):
            self._control.socket.send(_line({"do": "ports"}))

    async def fixed_ports(self) -> list[int]:
        self.ask_for_ports()
        await self._bell.until(lambda: self.ports or self._gone, time.monotonic() + _ANSWER_SECONDS)
        return self.ports.fixed if self.ports else []

    def hang_up(self) -> None:
        """The keeper ends the gang, and whoever listens to it hears its ranks exit."""
        with contextlib.suppress(OSError):
            self._control.socket.shutdown(socket.SHUT_WR)

    def begin(self, test: str) -> None:
        self._drain_output()
        for log in self.logs:
            log.begin(test)

    def output(self) -> tuple[Output, ...]:
        self._drain_output()
        return tuple(filter(None, (log.excerpt() for log in self.logs)))

    async def stop(self) -> None:
        """Return when no process of the gang is left."""
        if self.stopped:
            return
        try:
            self.hang_up()
            if not await self._bell.until(lambda: self._gone, time.monotonic() + CLEAN_UP_SECONDS):
                raise unkillable()
        finally:
            self._close()

    def _close(self) -> None:
        self.stopped = True
        self._drain_output()
        for link in (self._control, *self._links):
            link.reader.stop()
            link.socket.close()
        for reader, (read, _), log in zip(self._outputs, self._pipes, self.logs, strict=True):
            reader.stop()
            os.close(read)
            log.close()

    def _drain_output(self) -> None:
        for reader in self._outputs:
            reader.drain()

    def _from_rank(self, rank: int, message: messages.Message | None) -> None:
        if message:
            self._inbox.append((rank, message))
            self._bell.ring()

    def _from_keeper(self, message: messages.Message | None) -> None:
        match message:
            case messages.Exited():
                self._links[message.rank].reader.drain()  # its last words come before its death
                self.exit_codes[message.rank] = message.code
                self._inbox.append((message.rank, message))
            case messages.Stacks():
                self._stacks = message.processes
            case messages.Ports():
                self.ports = message
            case messages.Clear():
                self.raised_under_launcher = message.raised
            case None:
                self._gone = True
                for rank in sorted(set(range(self.size)) - self.exit_codes.keys()):
                    self._from_keeper(messages.Exited(rank, -signal.SIGKILL, time.monotonic()))
        self._bell.ring()


def _write_log(log: RankLog, data: bytes) -> None:
    if data:
        log.write(data)

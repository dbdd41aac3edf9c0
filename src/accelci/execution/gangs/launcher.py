"""Starts gangs, by the fastest way that is known to work on this host."""

import asyncio
import itertools
import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import msgspec

from accelci.backends.model import Environment
from accelci.errors import InfrastructureError
from accelci.execution.gangs.gang import Gang
from accelci.execution.gangs.logs import Logs
from accelci.execution.gangs.zygotes import StartMode, Zygote, Zygotes
from accelci.execution.model import messages
from accelci.host import environment
from accelci.host.leases import Lease


class GangSpec(NamedTuple):
    """One gang to start."""

    suite: str
    title: str
    task: dict[str, Any]  # for the worker module named by task["role"]
    processes: int = 1
    ranked: bool = False  # with torchrun's variables
    env: Environment = MappingProxyType({})
    warm: bool = True
    as_workers: bool = False  # with pytest-xdist's variables instead
    directory: str = "."  # relative to the workspace

    def rank_variables(self) -> list[dict[str, str]]:
        size = self.processes
        if self.as_workers:
            run = os.urandom(16).hex()
            return [environment.worker_variables(rank, size, run) for rank in range(size)]
        return [environment.rank_variables(rank, size) if self.ranked else {} for rank in range(size)]


class Launcher:
    def __init__(
        self,
        zygotes: Zygotes,
        workspace: Path,
        scratch: Path,
        logs: Logs,
        timeout: float,
    ) -> None:
        self.mode = zygotes.first_mode
        self.python = zygotes.python
        self.scratch = scratch
        self.workspace = workspace
        self.timeout = timeout  # for anything that should be quick unless the host is sick
        self.software: dict[str, str] = {}
        self._zygotes = zygotes
        self._backend = zygotes.backend
        self.site = zygotes.site
        self.env = zygotes.env
        self._logs = logs
        self._numbers = itertools.count(1)
        self._warming: dict[Zygote, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def gang(
        self, order: GangSpec, lease: Lease | None, mode: StartMode | None = None
    ) -> AsyncIterator[Gang]:
        """With no lease, it sees no device. No process of it outlives the block."""
        zygote, mode = await self._zygote_for(order, lease, self.mode if mode is None else mode)
        scratch = self.scratch / str(next(self._numbers))
        scratch.mkdir()
        env = self._environment(order, lease) | {"ACCELCI_SCRATCH": str(scratch)}
        hosts_store = order.task["role"] == "script" and "torch" in zygote.software
        spec = {
            "role": order.task["role"],
            "argv": order.task.get("argv"),
            "cwd": str(self.workspace / order.directory),
            "scratch": str(scratch),
            "env": environment.changes_between(zygote.env, env),
            "rank_env": order.rank_variables(),
            "cold_python": self.python if mode is StartMode.COLD else "",
            "store_port": lease.ports.master
            if hosts_store and lease and "MASTER_PORT" not in order.env
            else 0,
        }
        task = {
            **order.task,
            "stack": self._backend.stack,
            "scratch": str(scratch),
            "store": f"{scratch}/store",
        }
        gang = Gang(self._logs.for_gang(order.suite, order.processes, order.title))
        try:
            await gang.start(zygote.requests, spec, task, lease.fds if lease else ())
            yield gang
        finally:
            await gang.stop()

    def coverage_directory(self, suite: str) -> Path:
        return self.scratch / f"coverage-{suite}"

    def _environment(self, order: GangSpec, lease: Lease | None) -> dict[str, str]:
        env = {**self.env, **order.env}
        if lease:
            # A port that the suite itself names is its choice.
            env = environment.under_lease(env, self._backend, lease) | dict(order.env)
        elif order.task["role"] != "shell" or self._backend.stack.name == "cpu":  # builds may query devices
            env = environment.changed(env, self._backend.mask((), env))
        return environment.with_worker_path(env | {"ACCELCI_BACKEND": self._backend.stack.name})

    async def _zygote_for(
        self, order: GangSpec, lease: Lease | None, mode: StartMode
    ) -> tuple[Zygote, StartMode]:
        if not order.warm or order.task["role"] == "shell" or (mode is StartMode.MASKED and not lease):
            mode = StartMode.COLD
        zygote = self._zygotes.get(mode, order.env, lease.devices if lease else ())
        if not zygote.warm:
            if zygote not in self._warming:
                self._warming[zygote] = asyncio.create_task(self._await_warm(zygote))
            zygote.users += 1
            try:
                await asyncio.shield(self._warming[zygote])
            finally:
                zygote.users -= 1
            # It may have turned out to read one of the suite's variables.
            return await self._zygote_for(order, lease, mode)
        if zygote.driver_started:  # on import, so no fork of it can use a device
            self.mode = StartMode.COLD
            return await self._zygote_for(order, lease, StartMode.COLD)
        return zygote, mode

    async def _await_warm(self, zygote: Zygote) -> None:
        started = time.monotonic()
        try:
            line = await asyncio.wait_for(_read_line(zygote.requests), self.timeout)
        except asyncio.TimeoutError:
            raise InfrastructureError(
                f"{self.python} did not finish importing torch in {time.monotonic() - started:.0f} s.",
                "Check the driver and the file system, or raise ACCELCI_PREFLIGHT_TIMEOUT.",
            ) from None
        if not line:
            raise InfrastructureError(
                f"{self.python} ended while it was importing torch: {zygote.last_words() or 'no output'}",
                "It must be Python 3.9 or newer, and able to run `import torch`.",
            )
        warm = msgspec.json.decode(line, type=messages.Warm)
        zygote.warm, zygote.driver_started, zygote.software = True, warm.driver_started, warm.software
        self._zygotes.variables_read.update(warm.variables)
        if "torch" in warm.software:
            self.software |= warm.software


async def _read_line(source: socket.socket) -> bytes:
    source.setblocking(False)
    line = b""
    while not line.endswith(b"\n"):
        if not (data := await asyncio.get_running_loop().sock_recv(source, 2**16)):
            return b""
        line += data
    return line

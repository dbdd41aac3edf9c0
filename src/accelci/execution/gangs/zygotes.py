"""The warm interpreters of a run. Free of asyncio, so that the first can start before that is imported."""

import contextlib
import os
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import IO

from accelci.backends.model import Backend, Device, EnvChanges, Environment
from accelci.execution.gangs.sites import Site
from accelci.host.environment import changed, python_path, read_on_import, with_worker_path
from accelci.worker.site import BOOT

# pytest imports readline as it starts. Loaded after the fork, it would cost each rank the fast exit.
_PYTEST_MODULES = ("pytest", "readline", "accelci.worker.pytest_side.driver")


class StartMode(IntEnum):
    """The ways of starting ranks, fastest first."""

    SHARED = 0  # forked from one interpreter that imported torch with every device hidden
    MASKED = 1  # forked from an interpreter that imported torch under the gang's own mask
    COLD = 2  # each starts and imports torch by itself


@dataclass(eq=False)
class Zygote:
    """One interpreter that forks gangs, and the socket on which it is asked to."""

    process: subprocess.Popen[bytes] | None
    requests: socket.socket
    env: dict[str, str]
    output: IO[bytes]
    warm: bool = False
    driver_started: bool = False
    software: dict[str, str] = field(default_factory=dict)
    users: int = 0  # gangs that are waiting for it to be warm

    def last_output(self) -> str:
        self.output.seek(max(0, self.output.seek(0, os.SEEK_END) - 1000))
        return self.output.read().decode(errors="replace").strip()

    def has_ended(self, timeout: float = 0) -> bool:
        hang_up = select.poll()
        hang_up.register(self.requests, select.POLLRDHUP)
        return bool(hang_up.poll(max(0, timeout) * 1000))

    def dismiss(self) -> None:
        """Ask it to exit, which it does once its gangs have."""
        if self.process and not self.warm:
            self.process.kill()
        with contextlib.suppress(OSError):
            self.requests.shutdown(socket.SHUT_WR)


class Zygotes:
    """Starts a zygote for each environment that needs its own, and owns them until `close`."""

    def __init__(
        self, site: Site, python: str, backend: Backend, env: Environment, workspace: Path, with_pytest: bool
    ) -> None:
        self.site = site
        self.python = python
        forked = StartMode.SHARED if backend.stack.reads_mask_late else StartMode.MASKED
        self.first_mode = forked if backend.stack.forks else StartMode.COLD
        self._variables_read: set[str] = set()
        self.backend = backend
        self.env = env
        self._workspace = workspace
        self._preload = ["torch", *filter(None, [backend.stack.extension]), "accelci.worker.call_log"]
        self._preload += _PYTEST_MODULES * with_pytest
        self._current: dict[object, Zygote] = {}
        self._all: list[Zygote] = []

    def get(
        self, mode: StartMode, suite_env: EnvChanges, directory: Path, devices: Sequence[Device] = ()
    ) -> Zygote:
        """Return a zygote for a suite that runs in `directory`. It may still be importing."""
        if mode is StartMode.COLD:
            # It only forks and execs, so any Python serves, with nothing loaded.
            return self._cached(
                [self.site.plain_python, "-ES", BOOT], ["cpu"], dict(self.env), self._workspace
            )
        if mode is StartMode.SHARED:
            suite_env, devices = read_on_import(suite_env, self._variables_read), ()
        env = changed(self.env, suite_env)
        env = changed(env, self.backend.mask(devices, env))
        stack = self.backend.stack
        read_late = [*stack.mask_variables, *stack.hide_all()] if mode is StartMode.SHARED else []
        arguments = [stack.device_type, ",".join(read_late), *self._preload]
        # Python resolves a relative entry once, against the folder that it starts in.
        is_relative = not all(Path(entry).is_absolute() for entry in python_path(env))
        start_in = directory if is_relative and directory.is_dir() else self._workspace
        return self._cached([self.python, "-u", BOOT], arguments, with_worker_path(env), start_in)

    def note_ready(
        self, zygote: Zygote, software: dict[str, str], driver_started: bool, variables: Sequence[str]
    ) -> None:
        zygote.warm, zygote.software, zygote.driver_started = True, software, driver_started
        self._variables_read.update(variables)

    def adopt(self, zygote: Zygote) -> None:
        """Have `close` end a fork of one of ours too."""
        self._all.append(zygote)

    def _cached(self, boot: list[str], arguments: list[str], env: dict[str, str], cwd: Path) -> Zygote:
        key = (*boot, cwd, frozenset(env.items()))
        zygote = self._current.pop(key, None)
        if zygote is None or (zygote.warm and zygote.has_ended()):
            zygote = self._spawn([*boot, "zygote", *arguments], env, cwd)
            self._all.append(zygote)
        # Each holds a torch in memory, so keep only those used most recently.
        for stale in [key for key, other in self._current.items() if not other.users][:-8]:
            self._current.pop(stale).dismiss()
        self._current[key] = zygote
        return zygote

    def dismiss(self) -> None:
        """Ask them all to exit."""
        for zygote in self._all:
            zygote.dismiss()

    def have_ended(self) -> bool:
        return all(zygote.has_ended() for zygote in self._all)

    def close(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        self.dismiss()
        for zygote in self._all:
            if zygote.process and zygote.has_ended(deadline - time.monotonic()):
                zygote.process.wait()
            zygote.requests.close()
            zygote.output.close()
        self._all.clear()

    def _spawn(self, argv: list[str], env: dict[str, str], cwd: Path) -> Zygote:
        ours, theirs = socket.socketpair()
        output = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the zygote
        with theirs:
            return Zygote(self.site.spawn(argv, env, cwd, (ours, theirs), output), ours, env, output)

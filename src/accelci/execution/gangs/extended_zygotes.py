"""Zygotes that have also imported the modules of torch that earlier gangs needed."""

import asyncio
import contextlib
import socket
from dataclasses import dataclass, field, replace
from pathlib import Path

from accelci.execution.debug import log
from accelci.execution.gangs.connection import first_message
from accelci.execution.gangs.zygotes import Zygote, Zygotes
from accelci.worker.codec import Encoder
from accelci.worker.process.preloading.learning import imported_by_several_gangs
from accelci.worker.protocol import ExtendZygote, NotPreloaded, ZygoteReady
from accelci.worker.registry import RANK_VARIABLES
from accelci.worker.variables import native_variables

# Gangs that run at once have different compile caches, which torch._dynamo reads, so each needs its own.
_MAX_ZYGOTES = 16


@dataclass
class _Extended:
    """A fork of a zygote, with the modules that it has added and the variables that it had for that."""

    base: Zygote
    zygote: Zygote
    modules: tuple[str, ...]
    env: dict[str, str]
    cwd: Path
    variables: list[str] = field(default_factory=list)  # that its imports have read

    def suits(self, base: Zygote, env: dict[str, str], cwd: Path) -> bool:
        return (
            (self.base, self.cwd) == (base, cwd)
            and all(env.get(name) == self.env.get(name) for name in self.variables)
            and native_variables(env) == native_variables(self.env)
        )


class ExtendedZygotes:
    """Extends zygotes in the background, one at a time. It owns what is known of each."""

    def __init__(self, zygotes: Zygotes, scratch: Path) -> None:
        self._zygotes = zygotes
        self._scratch = scratch
        self._all: list[_Extended] = []
        self._refused: set[str] = set()
        self._extending: asyncio.Task[None] | None = None

    def best(self, base: Zygote, env: dict[str, str], cwd: Path) -> Zygote:
        """Return the zygote for a gang with these variables. It never waits for one."""
        suitable = [
            e for e in self._all if e.zygote.warm and e.suits(base, env, cwd) and not e.zygote.has_ended()
        ]
        modules = tuple(
            name for name in imported_by_several_gangs(self._scratch) if name not in self._refused
        )
        is_behind = set(modules).difference(*(each.modules for each in suitable[-1:]))
        if is_behind and len(self._all) < _MAX_ZYGOTES and (not self._extending or self._extending.done()):
            self._extending = asyncio.create_task(self._extend(base, modules, env, cwd))
        return suitable[-1].zygote if suitable else base

    async def _extend(self, base: Zygote, modules: tuple[str, ...], env: dict[str, str], cwd: Path) -> None:
        ours, theirs = socket.socketpair()
        new = _Extended(base, replace(base, process=None, requests=ours, warm=False), modules, env, cwd)
        self._all.append(new)
        self._zygotes.adopt(new.zygote)
        with theirs, contextlib.suppress(OSError):  # the zygote has ended, which its next gang will report
            socket.send_fds(base.requests, [b"g"], [theirs.fileno()])
            ours.sendall(Encoder(exact=True).encode(ExtendZygote(modules, env, str(cwd))))
        answer = await first_message(ours)
        log.debug("from a zygote that was to import %s: %r", ", ".join(modules), answer)
        if isinstance(answer, ZygoteReady) and not any(map(RANK_VARIABLES.fullmatch, answer.variables)):
            new.zygote.warm, new.variables = True, answer.variables
        else:  # the later ones mostly build on it
            self._refused.update(
                modules[modules.index(answer.module) if isinstance(answer, NotPreloaded) else 0 :]
            )

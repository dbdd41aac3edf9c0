"""Starts gangs, by the fastest way that is known to work on this host."""

import asyncio
import itertools
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from accelci import backends
from accelci.backends.model import Device, EnvChanges
from accelci.config.model import Suite
from accelci.errors import InfrastructureError
from accelci.execution.debug import log
from accelci.execution.gangs import artifacts
from accelci.execution.gangs.call_logs import calls_folder
from accelci.execution.gangs.connection import first_message
from accelci.execution.gangs.console import Console
from accelci.execution.gangs.extended_zygotes import ExtendedZygotes
from accelci.execution.gangs.gang import Gang
from accelci.execution.gangs.logs import Logs
from accelci.execution.gangs.zygotes import StartMode, Zygote, Zygotes
from accelci.execution.waiting import now
from accelci.host import environment
from accelci.host.compile_caches import CACHE_VARIABLES
from accelci.host.leases import Lease
from accelci.results import Fault
from accelci.worker.emulation import gaps
from accelci.worker.protocol import StartGang, ZygoteReady
from accelci.worker.site import accelci_rendezvous
from accelci.worker.site.accelci_hooks import CALLS_VARIABLE
from accelci.worker.site.accelci_watch import WARM_VARIABLE

_GANG_NUMBERS = itertools.count(1)  # they name folders, which a job's launchers share


class ImportFailed(InfrastructureError):
    """A zygote has ended or hung as it imported torch."""

    has_hung = False


class RankVariables(Enum):
    """Which launcher's variables tell a gang's processes apart."""

    NONE = "none"
    TORCHRUN = "torchrun"
    XDIST = "xdist"


class GangSpec(NamedTuple):
    """One gang to start."""

    suite: str
    title: str
    config: Suite = Suite()  # for its variables and working directory
    processes: int = 1
    variables: RankVariables = RankVariables.NONE
    world_size: int = 0  # what those variables claim, if not `processes`
    cold: bool = False
    watched: bool = False  # its processes log their collectives
    runs_tests: bool = False  # so the Python processes that it starts may be warm
    command: tuple[str, ...] = ()  # a program to run; otherwise the ranks wait for their task
    script: tuple[str, ...] = ()  # the arguments of the `RunScript` that will follow
    nodes: int = 1  # pretend hosts, each with its share of the ranks and devices

    def rank_variables(self) -> list[dict[str, str]]:
        ranks, size = range(self.processes), self.world_size or self.processes
        if self.variables is RankVariables.XDIST:
            run = os.urandom(16).hex()
            return [environment.worker_variables(rank, size, run) for rank in ranks]
        ranked = self.variables is RankVariables.TORCHRUN
        return [environment.rank_variables(rank, size, self.nodes) if ranked else {} for rank in ranks]


class Launcher:
    """Starts gangs from zygotes. It owns the start mode, and what the zygotes have said of their software."""

    def __init__(
        self,
        zygotes: Zygotes,
        workspace: Path,
        scratch: Path,
        logs: Logs,
        timeout: float,
        on_fault: Callable[[Fault], None],
        console: Console,
        store: artifacts.ArtifactStore | None = None,
    ) -> None:
        self.artifacts = store
        self.mode = zygotes.first_mode
        self.python = zygotes.python
        self.stack = zygotes.backend.stack
        self.is_emulated = backends.is_emulated(zygotes.backend)
        self.site = zygotes.site
        self.env = zygotes.env
        self.scratch = scratch
        self.workspace = workspace
        self.timeout = timeout  # for anything that should be quick unless the host is sick
        self.software: dict[str, str] = {}
        self._import_seconds = 0.0
        self._zygotes = zygotes
        self._extended = ExtendedZygotes(zygotes, scratch)
        self._logs = logs
        self._on_fault = on_fault
        self._console = console
        self._warming: dict[Zygote, asyncio.Task[None]] = {}

    @property
    def new_mask_seconds(self) -> float:
        """Return how much longer a gang takes to start on devices that no gang has used yet."""
        return self._import_seconds if self.mode is StartMode.MASKED else 0.0

    def fall_back_to(self, mode: StartMode) -> None:
        """Start all later gangs in this mode, or in a slower one."""
        if mode > self.mode:
            log.debug("gangs start in the %s mode from now on", mode.name)
            self.mode = mode

    @asynccontextmanager
    async def gang(
        self, spec: GangSpec, lease: Lease | None, mode: StartMode | None = None
    ) -> AsyncIterator[Gang]:
        """Start a gang. With no lease, it sees no device. No process of it outlives the block."""
        zygote, mode = await self._zygote_for(spec, lease, self.mode if mode is None else mode)
        number = next(_GANG_NUMBERS)
        scratch = self.scratch / str(number)
        scratch.mkdir()
        env = self._environment(spec, lease) | {"ACCELCI_SCRATCH": str(scratch)}
        gap_file = self.scratch / f"gaps-{number}"  # it must outlast the gang's own folder
        if self.is_emulated and lease:
            env[gaps.FILE_VARIABLE] = str(gap_file)
        if spec.watched:
            calls_folder(scratch).mkdir()
            env[CALLS_VARIABLE] = str(calls_folder(scratch))
        if spec.runs_tests and spec.config.warm and not spec.cold and self.mode is not StartMode.COLD:
            env[WARM_VARIABLE] = str(self.scratch / f"imports-{spec.suite}")
            if mode is not StartMode.COLD:
                zygote = self._extended.best(zygote, env, self._directory(spec))
        hosts_store = spec.script and "torch" in zygote.software and "MASTER_PORT" not in spec.config.env
        start = StartGang(
            cwd=str(self._directory(spec)),
            scratch=str(scratch),
            env=environment.changes_between(zygote.env, env),
            rank_env=self._rank_environments(spec, lease, env),
            python=self.python,
            cold=mode is StartMode.COLD,
            command=spec.command,
            script=spec.script[0] if spec.script[:1] not in ((), ("-m",)) else "",
            store_port=lease.ports.master if hosts_store and lease else 0,
        )

        def hand_over(fds: list[int]) -> None:
            socket.send_fds(zygote.requests, [b"g"], [*fds, *(lease.fds if lease else ())])

        logs = self._logs.for_gang(spec.suite, spec.processes, spec.title)
        gang = Gang(f"gang {number}", scratch, logs, self._on_fault)
        gang.gap_reader = gaps.Reader(gap_file) if self.is_emulated else None
        log.debug("gang %d is %s, in the %s mode", number, spec.title, mode.name)
        try:
            if spec.runs_tests:
                gang.uncaught.create()
                gang.live_output.show_on(self._console, spec.suite)
                gang.debuggers.serve(self._console, scratch, self.workspace)
            await gang.start(hand_over, start)
            yield gang
        finally:
            try:
                await gang.stop()
            finally:
                gang.call_logs.close()
                if lease and not gang.ended_in_order:
                    lease.note_kill()
                gang.debuggers.stop_run_if_quit()

    def prepare(self, config: Suite, devices: Sequence[Device]) -> None:
        """Start importing torch for a later gang on these leased devices, if each mask needs a zygote."""
        if self.mode is StartMode.MASKED and config.warm:
            self._zygotes.get(self.mode, config.env, self.workspace / config.working_directory, devices)

    def coverage_directory(self, suite: str) -> Path:
        return self.scratch / f"coverage-{suite}"

    def _directory(self, spec: GangSpec) -> Path:
        return self.workspace / spec.config.working_directory

    def _environment(self, spec: GangSpec, lease: Lease | None) -> dict[str, str]:
        backend, env = self._zygotes.backend, environment.changed(self.env, spec.config.env)
        if lease:
            # Keep a port that the suite itself sets. A cache that it sets is still divided between gangs.
            chosen = {name: value for name, value in spec.config.env.items() if name not in CACHE_VARIABLES}
            env = environment.changed(environment.under_lease(env, backend, lease), chosen)
            if not spec.command and spec.variables is not RankVariables.TORCHRUN:
                accelci_rendezvous.hide(env)  # now, or it would count as a change before `import torch`
        elif not spec.command or self.stack.device_type == "cpu":  # builds may query devices
            env = environment.changed(env, backend.mask((), env))
        env = environment.changed(env, backends.emulator_variables(backend, env))  # after the suite's own
        if self.artifacts:
            width = len(lease.devices) if lease else 0
            env[artifacts.VARIABLE] = str(self.artifacts.folder(spec.suite, width))
        return environment.with_worker_path(env | {"ACCELCI_BACKEND": self.stack.name})

    def _rank_environments(
        self, spec: GangSpec, lease: Lease | None, env: dict[str, str]
    ) -> list[EnvChanges]:
        """Return what each rank has beyond `env`."""
        ranks: list[EnvChanges] = [dict(variables) for variables in spec.rank_variables()]
        handling = "TORCH_NCCL_ASYNC_ERROR_HANDLING"  # torchrun's default for its ranks
        if spec.variables is RankVariables.TORCHRUN and handling not in (*env, *spec.config.env):
            ranks = [{**variables, handling: "1"} for variables in ranks]
        if lease and spec.nodes > 1:
            for node in environment.node_ranks(spec.processes, spec.nodes):
                own = environment.on_node(env, self._zygotes.backend, [lease.devices[rank] for rank in node])
                for rank in node:
                    ranks[rank] |= environment.changes_between(env, environment.with_worker_path(own))
        return ranks

    async def _zygote_for(
        self, spec: GangSpec, lease: Lease | None, mode: StartMode
    ) -> tuple[Zygote, StartMode]:
        has_one_mask = lease and spec.nodes == 1
        if (
            spec.cold
            or not spec.config.warm
            or spec.command
            or (mode is StartMode.MASKED and not has_one_mask)
        ):
            mode = StartMode.COLD
        zygote = self._zygotes.get(
            mode, spec.config.env, self._directory(spec), lease.devices if lease else ()
        )
        if not zygote.warm:
            if zygote not in self._warming:
                self._warming[zygote] = asyncio.create_task(self._await_warm(zygote))
            zygote.users += 1
            try:
                await asyncio.shield(self._warming[zygote])
            finally:
                zygote.users -= 1
            # The zygote may have turned out to read one of the suite's variables, or the mask, so choose
            # again.
            return await self._zygote_for(spec, lease, max(mode, self.mode))
        if zygote.driver_started:  # on import, so no fork of it can use a device
            self.fall_back_to(StartMode.COLD)
            return await self._zygote_for(spec, lease, StartMode.COLD)
        return zygote, mode

    async def _await_warm(self, zygote: Zygote) -> None:
        start = now()
        try:
            ready = await asyncio.wait_for(first_message(zygote.requests), self.timeout)
        except asyncio.TimeoutError:
            error = ImportFailed(
                f"{self.python} did not finish importing torch in {self.timeout:g} s.",
                "Check the driver and the file system, or raise ACCELCI_PREFLIGHT_TIMEOUT.",
            )
            error.has_hung = True
            raise error from None
        self._import_seconds = self._import_seconds or now() - start
        log.debug("from a zygote: %r", ready)
        if not isinstance(ready, ZygoteReady):
            said = zygote.last_output() or ready or "no output"
            raise ImportFailed(
                f"{self.python} ended while it was importing torch: {said}",
                "It must be Python 3.9 or newer, and able to run `import torch`.",
            )
        self._zygotes.note_ready(zygote, ready.software, ready.driver_started, ready.variables)
        if self.mode is StartMode.SHARED and not set(ready.variables).isdisjoint(self.stack.mask_variables):
            self.fall_back_to(StartMode.MASKED)
        if "torch" in ready.software:
            self.software |= ready.software

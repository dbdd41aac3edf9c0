"""Sees one job through, from `setup` to a complete result, whatever interrupts it."""

import asyncio
import contextlib
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

from accelci.backends.model import Backend, Environment
from accelci.containers import runs_in_place
from accelci.errors import AccelciError, InfrastructureError, UsageError, refusal
from accelci.events import Event, JobStarted, Listener, Printed, WaitingForDevices
from accelci.execution.dispatcher import Dispatcher
from accelci.execution.gangs.container import Container
from accelci.execution.gangs.interpreters import preflight_timeout, warm_up
from accelci.execution.gangs.launcher import Launcher
from accelci.execution.gangs.logs import Logs
from accelci.execution.gangs.preflight import Preflight, check_disks
from accelci.execution.gangs.sites import BARE_METAL, Site
from accelci.execution.gangs.zygotes import Zygotes
from accelci.execution.model.request import Request
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.outcomes.retries import RetryPolicy
from accelci.execution.scheduling.queue import TestQueue
from accelci.execution.suites.replays import Spool
from accelci.execution.suites.session import Services
from accelci.execution.suites.setup import run_setup
from accelci.execution.threads import in_thread
from accelci.host.devices import Host
from accelci.host.leases import PARENT_VARIABLE, LeaseDesk
from accelci.results import Fault, JobResult, Outcome
from accelci.worker.process.gang_parent import CLEAN_UP_SECONDS
from accelci.worker.process.processes import STOP_SIGNALS

# GitHub sends a second signal 7.5 s after the first. Keepers finish the clean-up even if we have gone.
_CANCEL_SECONDS = 5.0
_CHECKPOINT_SECONDS = 1.0


class Supervisor:
    def __init__(
        self, request: Request, listener: Listener, directory: Path, save: Callable[[JobResult], None]
    ) -> None:
        """Logs go under `directory`. `save` gets the result so far, from time to time."""
        job = request.job
        self.result = JobResult(
            job=job.id,
            target=job.target,
            backend=request.backend.stack.name,
            axes=job.axes,
            shard=job.shard,
            runner=os.environ.get("RUNNER_NAME") or socket.gethostname(),
            commit=job.commit or os.environ.get("GITHUB_SHA", ""),
            run_id=os.environ.get("GITHUB_RUN_ID", ""),
            run_attempt=int(os.environ.get("GITHUB_RUN_ATTEMPT") or 1),
            started=time.time(),
            suites=[assignment.name for assignment in request.assignments],
        )
        self.signal = 0
        self.request = request
        self._listeners = [listener]
        self._record = ResultRecorder(self.result, self._emit, request.judge)
        self._logs = Logs(directory, self._abort)
        self.result.logs = self._logs.titles
        self._save = save
        self._saved = 0
        self._next_checkpoint = 0.0
        self._zygotes: list[Zygotes] = []
        self._container: Container | None = None
        self._out_of_time = False
        self._ledger: RetryPolicy | None = None
        self._error: BaseException | None = None

    def run(self, zygotes: Zygotes | None = None) -> JobResult:
        """`zygotes` is from an earlier `warm_up`. Raises UsageError only once the result is complete."""
        self._zygotes += filter(None, [zygotes])
        try:
            with tempfile.TemporaryDirectory(prefix="accelci-", ignore_cleanup_errors=True) as scratch:
                self._scratch = Path(scratch)
                try:
                    with _handlers_restored():
                        asyncio.run(self._run_until_stopped())
                finally:
                    for each in self._zygotes:
                        each.close(1.0 if self.signal else CLEAN_UP_SECONDS)
                    if self._container:
                        self._container.close(in_a_hurry=self._out_of_time)
        except Exception as error:
            self._error = self._error or error
        self._close_books()
        return self.result

    async def work(self, engine: Dispatcher, services: Services) -> None:
        spool = Spool(self._scratch)
        self._listeners.append(spool)
        for assignment in self.request.assignments:
            if assignment.suite.kind == "pytest":
                spool.open(assignment.name)
        engine.assign(self.request.assignments)
        await engine.run()
        if self.request.unmatched and not any(a.stopped for a in self.request.assignments):
            raise UsageError(
                f"No test matches {', '.join(sorted(self.request.unmatched))}.",
                "Give an id as accelci prints it, which is relative to pytest's root folder.",
            )
        for catalog in engine.catalogs.values():
            await spool.replay(catalog, services.launcher, self._record)

    def stop(self, number: int = signal.SIGINT) -> None:
        if not self.signal:
            self.signal = number
            self._task.cancel()
            asyncio.get_running_loop().call_later(_CANCEL_SECONDS, self._give_up_waiting)

    def _give_up_waiting(self) -> None:
        self._out_of_time = True
        for task in asyncio.all_tasks():
            task.cancel()

    def _emit(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)

    def _abort(self, error: OSError) -> None:
        if self._error is None:
            self._error = error
            self._task.cancel()

    async def _run_until_stopped(self) -> None:
        self._task = asyncio.create_task(self._run())
        for number in STOP_SIGNALS:
            # SIGHUP is ignored under nohup. A shell ignores SIGINT for `&`, yet kill should still work.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                with contextlib.suppress(RuntimeError):  # pytest.main was called off the main thread
                    asyncio.get_running_loop().add_signal_handler(number, self.stop, number)
        try:
            await self._task
        except asyncio.CancelledError:
            pass
        except (AccelciError, OSError) as error:
            self._error = self._error or error

    async def _run(self) -> None:
        request, record = self.request, self._record
        self._checkpoint()
        disks = [request.workspace, self._scratch, self._logs.directory]
        check_disks(disks)
        host: Host | None = None
        site: Site = BARE_METAL
        env: Environment = request.env
        lease_env: Environment = {}
        if request.image and not runs_in_place(request.image, os.environ):
            host = await self._find_host(request.env)
            site, env, lease_env = await self._enter_container(host)
        if request.setup:
            self._zygotes.append(Zygotes(site, "", request.backend, env, with_pytest=False))
            exported = await run_setup(request.setup, request.setup_timeout, self._launcher(), record)
            if exported is None:
                return
            env = exported
        if request.setup or not self._zygotes:
            self._zygotes.append(warm_up(request, env, site))
        launcher = self._launcher()
        self.result.software = launcher.software
        host = host or await self._find_host(launcher.env)  # `setup` may have put the vendor's tool on PATH
        agenda = TestQueue(host, request.limit, request.timings, request.job.target)
        self.result.capacity = agenda.scheduler.capacity
        self._ledger = RetryPolicy(record, agenda, host)
        desk = self._desk({**host.env, **lease_env})
        services = Services(
            host, desk, launcher, Preflight(host, launcher), agenda, record, self._ledger, disks
        )
        await self.work(Dispatcher(services, request.limit, self._tick), services)

    async def _find_host(self, env: Environment) -> Host:
        request, record = self.request, self._record
        faults: list[Fault] = []
        host = await in_thread(lambda: Host(request.backend, env, request.limit, faults.append))
        host.on_fault = record.fault
        self.result.capacity = min(request.limit, len(host.devices))
        self.result.devices = {device.id: device.name for device in host.devices}
        record.emit(JobStarted(self.result))
        for fault in faults:
            record.fault(fault)
        host.require_promised(request.promised, request.job.target)
        host.require(1)
        return host

    async def _enter_container(self, host: Host) -> tuple[Site, Environment, Environment]:
        """The container, its environment, and what makes our leases parts of the container's."""
        request, loop = self.request, asyncio.get_running_loop()

        def say(text: str) -> None:
            loop.call_soon_threadsafe(self._emit, Printed("the image's pull", text + "\n"))

        container = self._container = Container(request, self._scratch)
        await in_thread(lambda: container.fetch(say))
        lease = await host.lease(self._desk(host.env), host.widest(request.limit), f"job {request.job.id}")
        host.narrow_to(lease)
        container.guard(lease)
        timeout = preflight_timeout(request.env)
        backend, env = await in_thread(lambda: container.start(lease.devices, timeout))
        request.backend = cast(Backend, backend)
        return container, env, {PARENT_VARIABLE: lease.for_children}

    def _desk(self, env: Environment) -> LeaseDesk:
        return LeaseDesk(env, self.request.lease_timeout, lambda text: self._emit(WaitingForDevices(text)))

    def _launcher(self) -> Launcher:
        timeout = preflight_timeout(self.request.env)
        return Launcher(self._zygotes[-1], self.request.workspace, self._scratch, self._logs, timeout)

    def _tick(self) -> None:
        if time.monotonic() >= self._next_checkpoint and len(self.result.cases) != self._saved:
            self._checkpoint()

    def _checkpoint(self) -> None:
        """Even SIGKILL then leaves what had finished, marked as incomplete."""
        started = time.monotonic()
        self._saved = len(self.result.cases)
        self.result.duration = round(started - self._record.origin, 3)
        self._save(self.result)
        self._next_checkpoint = started + max(_CHECKPOINT_SECONDS, 50 * (time.monotonic() - started))

    def _close_books(self) -> None:
        record, error = self._record, self._error
        if isinstance(error, OSError):
            error = refusal(error)
        down = error.cause if isinstance(error, InfrastructureError) else ""
        if isinstance(error, InfrastructureError):
            record.fault(Fault(cause=error.cause, fix=error.fix, fatal=True))
        while self._ledger and self._ledger.suspects:
            self._ledger.settle(self._ledger.suspects.pop(0), down)
        reason = f"the run got {signal.Signals(self.signal).name}" if self.signal else "the run ended early"
        record.abandon(record.open, Outcome.CANCELLED, reason)
        self.result.duration = round(time.monotonic() - record.origin, 3)
        self.result.finished = not self.signal and (error is None or bool(down))
        if error and not down:
            self._save(self.result)
            raise error


@contextlib.contextmanager
def _handlers_restored() -> Iterator[None]:
    """asyncio resets signals to their defaults. A late one would then cost the results."""
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            for number, handler in before.items():
                signal.signal(number, handler)

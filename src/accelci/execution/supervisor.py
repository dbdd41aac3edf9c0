"""Runs one job from `setup` to the end, and gives a complete result whatever interrupts it."""

import asyncio
import contextlib
import os
import signal
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple, cast

from accelci.backends import unlisted
from accelci.backends.cpu import FALLBACK
from accelci.backends.model import Backend, Device, Environment
from accelci.config.container import ContainerOptions
from accelci.containers import runs_in_place
from accelci.errors import AccelciError, InfrastructureError, UsageError, os_fault
from accelci.events import Event, JobStarted, Listener, Printed, WaitingForDevices
from accelci.execution import debug
from accelci.execution.dispatcher import Dispatcher
from accelci.execution.executor import Executor
from accelci.execution.gangs.artifacts import ArtifactStore
from accelci.execution.gangs.console import Console
from accelci.execution.gangs.container import Container
from accelci.execution.gangs.gang import REPORT_IT
from accelci.execution.gangs.interpreters import preflight_timeout, setup_environment, warm_up
from accelci.execution.gangs.launcher import Launcher
from accelci.execution.gangs.logs import Logs
from accelci.execution.gangs.preflight import check_disks
from accelci.execution.gangs.sites import BARE_METAL, Site
from accelci.execution.gangs.zygotes import Zygotes
from accelci.execution.model.request import Request, with_arguments
from accelci.execution.model.work import SuiteRun
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.suites.replays import Spool
from accelci.execution.suites.setup import Setup
from accelci.execution.waiting import RunningClock
from accelci.github.variables import current_commit, run_attempt
from accelci.host.devices import Host
from accelci.host.leases import PARENT_VARIABLE, LeaseQueue
from accelci.host.scratch import scratch_folder
from accelci.host.threads import in_thread
from accelci.results import Fault, JobResult, Outcome
from accelci.worker.process.gang_parent import CLEAN_UP_SECONDS
from accelci.worker.process.processes import STOP_SIGNALS
from accelci.worker.unpatched import Real

# GitHub sends a second signal 7.5 s after the first. The gangs' parents clean up even if we have gone.
_CANCEL_SECONDS = 5.0
_CHECKPOINT_SECONDS = 1.0
_POLL_SECONDS = 0.01


class Place(NamedTuple):
    """Where a job's suites run, once its `setup` has."""

    host: Host
    site: Site
    env: Environment
    lease_env: Environment  # in a container, the variable that divides the job's lease


class Supervisor:
    """Runs one job in an event loop. It owns the scratch folder, zygotes, container and signals."""

    def __init__(
        self, request: Request, listener: Listener, directory: Path, save: Callable[[JobResult], None]
    ) -> None:
        """Logs go under `directory`. `save` gets the result so far, from time to time."""
        job = request.job
        self.result = JobResult(
            job=job.id,
            target=job.target,
            backend=request.backend.stack.name,
            emulated=request.emulated,
            axes=job.axes,
            shard=job.shard,
            runner=os.environ.get("RUNNER_NAME") or socket.gethostname(),
            commit=job.commit or current_commit(),
            run_id=os.environ.get("GITHUB_RUN_ID", ""),
            run_attempt=run_attempt(),
            started=time.time(),
            suites=[suite.name for suite in request.suites],
            definitions=request.definitions,
            only_tests=list(request.selection.tests),
            options=request.options(),
            earlier_failures=list(request.earlier_failures),
            collected={},
        )
        self.signal = 0
        self.listed: list[Device] | None = None  # set it to save a call of the vendor's tool
        self.request = request
        self._console = Console(listener, self.stop, self._streams_output())
        self._listeners: list[Listener] = [self._console.emit]
        self._recorder = ResultRecorder(self.result, self._emit, request.known_failures)
        self._logs = Logs(directory, self._abort)
        self.result.logs = self._logs.titles
        self._save = save
        self._saved = 0
        self._next_checkpoint = 0.0
        self._zygotes: list[Zygotes] = []
        self._container: Container | None = None
        self._artifacts: ArtifactStore | None = None
        self._out_of_time = False
        self._dispatcher: Dispatcher | None = None
        self._error: BaseException | None = None

    def run(self, zygotes: Zygotes | None = None, *, keep_zygotes: bool = False) -> JobResult:
        """Run the job, with `zygotes` from `warm_up`. Raises UsageError only once the result is saved.

        With `keep_zygotes`, the caller closes them, and may use them for further jobs.
        """
        self._zygotes += filter(None, [zygotes])
        try:
            debug.configure(os.environ)
            with scratch_folder() as self._scratch:
                try:
                    with _handlers_restored():
                        asyncio.run(self._run_until_stopped())
                finally:
                    for each in self._zygotes:
                        if not (keep_zygotes and each is zygotes):
                            each.close(1.0 if self.signal else CLEAN_UP_SECONDS)
                    try:
                        self._tests_have_ended()
                    finally:
                        if self._container:
                            self._container.close(in_a_hurry=self._out_of_time)
        except Exception as error:
            self._error = self._error or error
        self._complete_result()
        return self.result

    async def work(self, executor: Executor) -> None:
        """Run the suites, once the host and the interpreter are ready."""
        spools = [
            Spool(suite, self._scratch) for suite in self.request.suites if suite.config.kind == "pytest"
        ]
        self._listeners += spools
        async with AsyncExitStack() as stack:
            for spool in spools:
                await stack.enter_async_context(
                    spool.offering_controller(executor.dispatcher, executor.launcher)
                )
            executor.dispatcher.start()
            await executor.run()
            self._check_matched(executor.dispatcher.unmatched_tests())
            for spool in spools:
                self._listeners.remove(spool)
                if not self.request.selection.lists_only:
                    await spool.replay(executor.dispatcher, executor.launcher)

    def _streams_output(self) -> bool:
        """Whether the user has asked to see the ranks' output as it comes."""
        return self.request.choices.pytest.shows_output

    def _check_matched(self, unmatched: set[str]) -> None:
        if unmatched:
            raise UsageError(
                f"No test matches {', '.join(sorted(unmatched))}.",
                "Give a path, or an id as `accelci run --list` prints it.",
            )

    def _tests_have_ended(self) -> None:
        """Called once the job's processes have gone, however it ended."""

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
        RunningClock().install()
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
        request, recorder = self.request, self._recorder
        self._checkpoint()
        self._disks = [request.workspace, self._scratch, self._logs.directory]
        check_disks(self._disks)
        host: Host | None = None
        site: Site = BARE_METAL
        env: Environment = request.env
        lease_env: Environment = {}
        if request.image and not runs_in_place(request.image, os.environ):
            host = await self._find_host(request.env)
            site, env, lease_env = await self._enter_container(host)
        elif request.image and request.container != ContainerOptions():
            cause = f"This job's runner is already in {request.image}, so `container` has no effect."
            recorder.fault(Fault(cause=cause, fix="To use its options, run the runner on the host."))
        if request.setup:
            if (exported := await self._set_up(request.setup, site, env)) is None:
                return
            env = exported
        if request.setup or not self._zygotes:
            self._zygotes.append(warm_up(request, env, site))
        # `setup` may have put the vendor's tool on PATH.
        host = host or await self._find_host(self._zygotes[-1].env)
        if request.backend is FALLBACK:  # only now, since `setup` may have installed torch
            zygotes = self._zygotes[-1]
            for cause, fix in await in_thread(lambda: unlisted.check(zygotes.env, zygotes.python)):
                recorder.fault(Fault(cause=cause, fix=fix))
        await self._run_suites(Place(host, site, env, lease_env))

    async def _run_suites(self, place: Place) -> None:
        """Run the request's suites from the latest zygotes."""
        request, recorder, host, launcher = self.request, self._recorder, place.host, self._launcher()
        self.result.software = self.result.software or launcher.software
        request.suites = with_arguments(request, launcher.env)
        self._dispatcher = Dispatcher(request, host, recorder)
        self.result.capacity = self._dispatcher.capacity
        lease_queue = self._lease_queue({**host.env, **place.lease_env})
        await self.work(Executor(self._dispatcher, host, lease_queue, launcher, self._disks, self._tick))

    async def _set_up(
        self, script: str, site: Site, env: Environment, suite: SuiteRun | None = None
    ) -> dict[str, str] | None:
        """Run a `setup`. Returns the environment that it ended with, or None if it failed."""
        request, private = self.request, self.request.setup_variables
        env = setup_environment(request, env)
        zygotes = Zygotes(site.for_setup(), "", request.backend, env, request.workspace, with_pytest=False)
        self._zygotes.append(zygotes)
        setup = Setup(self._launcher(), self._recorder, suite)
        attempt = await setup.run(script, request.setup_timeout)
        await self._end_zygotes()  # as one that ran as root ends, its files become the runner's
        exported = setup.exported(attempt)
        return exported and {name: value for name, value in exported.items() if private.get(name) != value}

    async def _end_zygotes(self) -> None:
        """End the latest zygotes, before others take their place."""
        zygotes, deadline = self._zygotes[-1], Real.monotonic() + CLEAN_UP_SECONDS
        zygotes.dismiss()
        while not zygotes.have_ended() and Real.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)

    async def _find_host(self, env: Environment) -> Host:
        request, recorder = self.request, self._recorder
        faults: list[Fault] = []
        host = await in_thread(
            lambda: Host(
                request.backend, env, request.limit, faults.append, self.listed, waits_for_memory=True
            )
        )
        host.on_fault = recorder.fault
        self.result.capacity = min(request.limit, len(host.devices))
        self.result.devices = {device.id: device.name for device in host.devices}
        recorder.emit(JobStarted(self.result))
        for fault in faults:
            recorder.fault(fault)
        host.require_promised(request.promised, request.job.target)
        host.require(1)
        return host

    async def _enter_container(self, host: Host) -> tuple[Site, Environment, Environment]:
        """Start the container. Returns it, its environment, and the variable that divides its lease."""
        request, loop = self.request, asyncio.get_running_loop()

        def say(text: str) -> None:
            loop.call_soon_threadsafe(self._emit, Printed("the image's pull", text + "\n"))

        container = self._container = Container(request, self._scratch)
        await in_thread(lambda: container.fetch(say))
        lease = await host.for_container().lease(
            self._lease_queue(host.env), request.limit, f"job {request.job.id}", or_fewer=True
        )
        host.narrow_to(lease)
        container.guard(lease)
        timeout = preflight_timeout(request.env)
        backend, env = await in_thread(lambda: container.start(lease.devices, timeout))
        request.backend = cast(Backend, backend)
        return container, env, {PARENT_VARIABLE: lease.for_children}

    def _lease_queue(self, env: Environment) -> LeaseQueue:
        return LeaseQueue(env, self.request.lease_timeout, lambda text: self._emit(WaitingForDevices(text)))

    def _launcher(self) -> Launcher:
        timeout = preflight_timeout(self.request.env)
        return Launcher(
            self._zygotes[-1],
            self.request.workspace,
            self._scratch,
            self._logs,
            timeout,
            self._recorder.fault,
            self._console,
            self._artifacts,
        )

    def _tick(self) -> None:
        if Real.monotonic() >= self._next_checkpoint and len(self.result.cases) != self._saved:
            self._checkpoint()

    def _checkpoint(self) -> None:
        """Save the results so far, marked as incomplete, so that even SIGKILL leaves them."""
        started = Real.monotonic()
        self._saved = len(self.result.cases)
        self.result.duration = round(started - self._recorder.origin, 3)
        self._save(self.result)
        self._next_checkpoint = started + max(_CHECKPOINT_SECONDS, 50 * (Real.monotonic() - started))

    def _complete_result(self) -> None:
        recorder, error = self._recorder, self._error
        if isinstance(error, OSError):
            error = os_fault(error)
        down = ""
        if isinstance(error, InfrastructureError):
            down = error.cause
            recorder.fault(Fault(cause=error.cause, fix=error.fix, fatal=True))
        elif error and not isinstance(error, AccelciError):
            down = f"accelci has crashed: {error!r}."
            detail = "".join(traceback.format_exception(error))
            recorder.fault(Fault(cause=down, fix=REPORT_IT, fatal=True, detail=detail))
        if self._dispatcher:
            self._dispatcher.abort(down)
        reason = f"the run got {signal.Signals(self.signal).name}" if self.signal else "the run ended early"
        reason = "the debugger was quit" if self._console.has_quit else reason
        for test in recorder.open_tests:
            recorder.abandon(test, Outcome.CANCELLED, reason)
        self.result.duration = round(Real.monotonic() - recorder.origin, 3)
        self.result.finished = not self.signal and (error is None or bool(down))
        if error and not down:
            self._save(self.result)
            raise error


@contextlib.contextmanager
def _handlers_restored() -> Iterator[None]:
    """Restore the signal handlers, which asyncio resets. A late signal would otherwise cost the results."""
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            for number, handler in before.items():
                signal.signal(number, handler)

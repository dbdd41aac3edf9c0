"""What the checks of one `doctor --thorough` share: the lease, the warm interpreters and the findings."""

import asyncio
import dataclasses
import shlex
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from accelci.backends.model import Device, Environment, Process
from accelci.config.model import Suite
from accelci.doctor.outcome import Failed, Interrupted, Skipped
from accelci.doctor.session import Session, lease_exactly, sample_arguments
from accelci.events import Event, FaultFound, Listener, Printed, WaitingForDevices
from accelci.execution.executor import Executor
from accelci.execution.gangs.interpreters import preflight_timeout, warm_up
from accelci.execution.gangs.zygotes import StartMode, Zygotes
from accelci.execution.model.request import Request
from accelci.execution.model.work import SuiteRun
from accelci.execution.supervisor import Supervisor
from accelci.host.devices import Host
from accelci.host.leases import PARENT_VARIABLE, Lease, LeaseQueue
from accelci.host.survivors import IDS_VARIABLE
from accelci.results import Fault, JobResult
from accelci.worker.process.gang_parent import CLEAN_UP_SECONDS

T = TypeVar("T")
Work = Callable[[Session], Awaitable[T]]

UNFIT_FIX = "Reset or free these. The checks go on with the others."
# A whole check gets this many times the limit for one step.
_STEPS_PER_CHECK = 3


class _Job(Supervisor):
    """A supervisor that runs a check's work, within a time limit, and keeps how that ended."""

    task: Work[Any]
    folder: Path
    unfit: dict[str, str]  # what earlier checks have found
    session: Session | None = None
    value: Any = None
    raised: Failed | Skipped | None = None

    async def work(self, executor: Executor) -> None:
        async def run_suites() -> JobResult:
            await Supervisor.work(self, executor)
            return self.result

        executor.host.unfit |= self.unfit
        self.session = Session(executor, self.folder, run_suites)
        limit = _STEPS_PER_CHECK * executor.launcher.timeout
        try:
            self.value = await asyncio.wait_for(self.task(self.session), limit)
        except (Failed, Skipped) as error:
            self.raised = error
        except asyncio.TimeoutError:
            fix = "Check the driver, or raise ACCELCI_PREFLIGHT_TIMEOUT."
            self.raised = Failed(f"The check did not end within {limit:g} s", fix)


class Examination:
    """The state of one thorough run. It owns the lease of the host's devices, and the zygotes.

    Each check's job divides that lease, as an accelci inside another does.
    """

    def __init__(self, request: Request, host_python: str, folder: Path, listener: Listener) -> None:
        """`folder` is for the samples' files. `request` may name an image, and then its interpreter."""
        self.request = request
        self.folder = folder
        self.python = host_python
        self.timeout = preflight_timeout(request.env)
        self.listed: Host | None = None
        self.software: dict[str, str] = {}
        self.processes: set[Process] = set()  # all that a tool has shown, for the report to leave out
        self.pairs_are_broken = False
        self.fastest_mode = StartMode.COLD  # that the backend allows, once an interpreter has started
        self._listener = listener
        self._noted: set[str] = set()
        self._lease: Lease | None = None
        self._zygotes: Zygotes | None = None

    @property
    def host(self) -> Host:
        if self.listed is None:
            raise Skipped("no device could be listed")
        return self.listed

    @property
    def usable(self) -> list[Device]:
        return [device for device in self.host.devices if device.key not in self.host.unfit]

    @property
    def pair_or_one(self) -> int:
        """Return the number of devices for a check that uses a collective where it can: two, or else one."""
        return 2 if self.host.footprint(2) and not self.pairs_are_broken else 1

    @property
    def env(self) -> dict[str, str]:
        """The environment of a job that divides our lease, while we hold one."""
        env = self.request.env
        if self._lease is None:
            return env
        ids = f"{env.get(IDS_VARIABLE, '')} {self._lease.id}".lstrip()
        return env | {PARENT_VARIABLE: self._lease.for_children, IDS_VARIABLE: ids}

    def list_devices(self) -> None:
        request = self.request
        self.listed = Host(request.backend, request.env, request.limit, self._note)
        self._remember(self.listed.devices)

    def listing(self) -> dict[str, Device]:
        """Ask the vendor's tool again. Returns the devices by key."""
        devices = self.request.backend.discover(self.request.env)
        self._remember(devices)
        return {device.key: device for device in devices}

    def lease_all(self) -> None:
        """Wait for every device, so that no other job changes what the checks measure."""
        queue = LeaseQueue(
            self.request.env, self.request.lease_timeout, lambda text: self._listener(WaitingForDevices(text))
        )
        self._lease = asyncio.run(lease_exactly(queue, self.host.devices, "doctor --thorough"))

    def require_torch(self) -> None:
        if not self.usable:
            raise Skipped("no device is fit to use")
        if "torch" not in self.software:
            raise Skipped("torch could not be loaded on the host")

    def script(self, sample: str, widths: Sequence[int], notes: Path | None = None) -> Suite:
        """Return a suite that runs a sample at each width."""
        return Suite(
            script=shlex.join(sample_arguments(sample, notes or self.folder)),
            nproc=list(widths),
            timeout=self.timeout,
            working_directory=str(self.folder),
            find_culprits=False,
        )

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def job(self, work: Work[T], suite: Suite | None = None, **changes: Any) -> T:
        """Run `work` in a job on the host. `changes` replace fields of its request."""
        request = dataclasses.replace(
            self._host_request(), suites=[SuiteRun("doctor", suite, [])] if suite else [], **changes
        )
        shares = request.env == self.env and not request.image and not request.setup
        job = _Job(request, self._listen, self.new_folder(), lambda result: None)
        job.task, job.folder, job.unfit = work, self.folder, self.listed.unfit if self.listed else {}
        if shares and self.listed:  # the preflight finds a device that has gone bad since
            job.listed = self.listed.devices
        result = job.run(self._warm() if shares else None, keep_zygotes=True)
        gone_bad = ""
        if job.session:
            self._remember(job.session.host.devices)
            gone_bad = self._take_unfit(job.session.host)
            if shares:  # a start mode that has failed is not tried again
                self._warm().first_mode = job.session.launcher.mode
        if job.signal:
            raise Interrupted(job.signal)
        if job.raised:
            raise job.raised
        if gone_bad:  # the job may have passed on other devices
            raise Failed(gone_bad, UNFIT_FIX)
        for fault in result.faults:
            if fault.fatal:
                raise Failed(fault.cause, fault.fix, fault.detail)
        if job.session is None:
            raise Failed("The config's `setup` failed", "Its output is above.")
        value: T = job.value
        return value

    def run_setup(self) -> None:
        """Run the config's `setup` on the host, and give what it has exported to all later jobs."""

        async def exported(session: Session) -> Environment:
            return session.launcher.env

        request = self.request
        request.env = dict(self.job(exported, setup=request.setup, workspace=request.workspace))

    def release(self) -> None:
        """End the zygotes, and give the devices back."""
        if self._zygotes:
            self._zygotes.close(CLEAN_UP_SECONDS)
        if self._lease:
            self._lease.release()
        self._zygotes = self._lease = None

    def _host_request(self) -> Request:
        return dataclasses.replace(
            self.request,
            env=self.env,
            limit=len(self.listed.devices) if self.listed else self.request.limit,
            promised=0,
            python=self.python,
            image="",
            setup="",
            workspace=self.folder,
        )

    def _warm(self) -> Zygotes:
        if self._zygotes is None:
            with_pytest = [SuiteRun("doctor", Suite(pytest=""), [])]
            self._zygotes = warm_up(dataclasses.replace(self._host_request(), suites=with_pytest), self.env)
            self.fastest_mode = self._zygotes.first_mode
        return self._zygotes

    def _remember(self, devices: Sequence[Device]) -> None:
        self.processes.update(process for device in devices for process in device.processes)

    def _take_unfit(self, host: Host) -> str:
        """Keep later checks off the devices that a job has found unfit. Describes the new ones."""
        known = self.listed.unfit if self.listed else host.unfit
        new = [device for device in host.devices if device.key in host.unfit.keys() - known.keys()]
        known.update(host.unfit)
        return "; ".join(map(host.why_unfit, new))

    def _listen(self, event: Event) -> None:
        if isinstance(event, FaultFound):
            self._note(event.fault)
        elif isinstance(event, WaitingForDevices | Printed):
            self._listener(event)

    def _note(self, fault: Fault) -> None:
        """Show once each fault that a job works around. A fatal one fails its check."""
        if not fault.fatal and fault.cause not in self._noted:
            self._noted.add(fault.cause)
            self._listener(FaultFound(fault))

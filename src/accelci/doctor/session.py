"""One check's job: the engine's own supervisor, running the check's code in place of a config's suites."""

import asyncio
import contextlib
import json
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from accelci.backends.masks import device_ids
from accelci.backends.model import Device
from accelci.config.model import Suite
from accelci.doctor import samples
from accelci.doctor.outcome import Failed
from accelci.execution.diagnosis.phases import ExitTracker
from accelci.execution.executor import Executor
from accelci.execution.gangs.gang import Gang
from accelci.execution.gangs.launcher import GangSpec, RankVariables
from accelci.execution.gangs.preflight import DeviceUnfit
from accelci.execution.gangs.zygotes import StartMode
from accelci.execution.suites.watching import listen, outcome_of
from accelci.execution.waiting import now
from accelci.files import write_atomically
from accelci.host.leases import POLL_SECONDS, Lease, LeaseQueue
from accelci.results import JobResult, Outcome
from accelci.worker.protocol import RunScript

Notes = list[dict[str, Any]]  # by rank


def sample_arguments(sample: str, folder: Path, *arguments: object) -> list[str]:
    return ["-m", f"{samples.__name__}.{sample}", str(folder), *map(str, arguments)]


def notes_of(folder: Path, stage: str, ranks: int) -> Notes:
    """Return what the ranks have noted at a stage. Empty until all of them have reached it."""
    paths = [folder / f"{stage}.{rank}" for rank in range(ranks)]
    return [json.loads(path.read_text()) for path in paths] if all(map(Path.exists, paths)) else []


async def lease_exactly(queue: LeaseQueue, devices: Sequence[Device], purpose: str) -> Lease:
    """Wait for just these devices, whether or not they may work together."""

    def all_or_none(free: list[Device]) -> list[Device] | None:
        return free if len(free) == len(devices) else None

    with contextlib.closing(queue):
        while (lease := queue.try_lease(devices, len(devices), all_or_none, purpose)) is None:
            queue.keep_waiting(devices, len(devices))
            await asyncio.sleep(POLL_SECONDS)
    return lease


async def try_each(executor: Executor, devices: Sequence[Device], place: Suite) -> None:
    """Probe each device on its own, unless that has been done, and mark those that fail as unfit."""
    for device in devices:
        lease = await lease_exactly(executor.lease_queue, [device], "doctor")
        try:
            await executor.preflight.ensure(lease, place, counts_itself=True, collective=False)
        except DeviceUnfit as unfit:
            executor.dispatcher.devices_failed(unfit.devices)
        finally:
            lease.release()


class Program:
    """A sample that is running on a gang. It owns the tracker of the ranks' exits."""

    def __init__(self, gang: Gang, folder: Path, where: str, timeout: float) -> None:
        self.gang = gang
        self._folder = folder
        self._where = where
        self._tracker = ExitTracker(gang.size, True, now(), timeout)

    async def reached(self, stage: str) -> Notes:
        """Wait until every rank has noted this stage. Raises if one fails or hangs first."""
        tracker = self._tracker
        while not (notes := notes_of(self._folder, stage, self.gang.size)):
            if tracker.over or tracker.is_troubled or now() >= tracker.deadline:
                await self.ended()
                raise Failed(f"{self._where}, the ranks exited before their work was done")
            if received := await self.gang.receive(now() + POLL_SECONDS):
                tracker.note(*received, now())
        return notes

    def tell(self, instruction: str, value: object = None) -> None:
        write_atomically(self._folder / instruction, json.dumps(value).encode())

    async def ended(self) -> None:
        """Wait until every rank has exited. Raises unless all did so with 0."""
        await listen(self.gang, self._tracker)
        merged = await outcome_of(self.gang, self._tracker, self._folder)
        if merged.outcome is not Outcome.PASSED:
            said = [*(f.detail for f in merged.failures), *(output.text for output in self.gang.output())]
            cause = next((failure.message for failure in merged.failures), merged.outcome.value)
            raise Failed(f"{self._where}: {cause}", detail="\n".join(filter(None, said)))


class Session:
    """What a check can do inside its job: lease devices, start samples, and run the job's suites."""

    def __init__(
        self, executor: Executor, folder: Path, run_suites: Callable[[], Awaitable[JobResult]]
    ) -> None:
        self.host = executor.host
        self.launcher = executor.launcher
        self.run_suites = run_suites
        self.place = Suite(working_directory=str(folder))
        self._executor = executor
        self._queue = executor.lease_queue
        self._folder = folder

    @contextlib.asynccontextmanager
    async def lease(self, wanted: int | Sequence[Device]) -> AsyncIterator[Lease]:
        """Lease these very devices, or as many as a job would be given."""
        if isinstance(wanted, int):
            lease = await self.host.lease(self._queue, wanted, "doctor")
        else:
            lease = await lease_exactly(self._queue, wanted, "doctor")
        try:
            yield lease
        finally:
            lease.release()

    @contextlib.asynccontextmanager
    async def proven_lease(self, count: int) -> AsyncIterator[Lease]:
        """Lease devices and run a job's preflight, which also waits for what an earlier kill has left."""
        async with self.lease(count) as lease:
            try:
                await self._executor.preflight.ensure(lease, self.place, True, count > 1)
            except DeviceUnfit as unfit:
                causes = (f"{self.host.label(device)} {reason}" for device, reason in unfit.devices)
                raise Failed("; ".join(causes), "Reset the device.") from None
            yield lease

    async def try_each(self, devices: Sequence[Device]) -> None:
        await try_each(self._executor, devices, self.place)

    @contextlib.asynccontextmanager
    async def start(
        self, sample: str, lease: Lease | None, *arguments: object, mode: StartMode | None = None
    ) -> AsyncIterator[Program]:
        """Start a sample with a rank for each leased device, or once under the empty mask."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        argv = sample_arguments(sample, folder, *arguments)
        size = len(lease.devices) if lease else 1
        spec = GangSpec("doctor", sample, self.place, size, RankVariables.TORCHRUN, script=tuple(argv))
        where = f"Under the mask for {device_ids(lease.devices)}" if lease else "With every device hidden"
        async with self.launcher.gang(spec, lease, mode) as gang:
            gang.send(RunScript(argv))
            yield Program(gang, folder, where, self.launcher.timeout)

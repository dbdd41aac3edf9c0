"""One probe: throw-away ranks take each stage of a device check together, and then exit in order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from accelci.config.model import Suite
from accelci.execution.diagnosis.failures import death, is_peer_gone
from accelci.execution.diagnosis.tracking import PEER_GRACE_SECONDS, Aborted, GangEvent
from accelci.execution.gangs.gang import Gang
from accelci.execution.gangs.launcher import GangSpec, ImportFailed, Launcher, RankVariables
from accelci.execution.gangs.zygotes import StartMode
from accelci.execution.waiting import now
from accelci.host.leases import Lease
from accelci.worker import protocol
from accelci.worker.failure_kinds import Step
from accelci.worker.process.gang_parent import CLEAN_UP_SECONDS


class Complaint(NamedTuple):
    """Why one rank of a probe failed."""

    rank: int
    step: Step
    detail: str

    @property
    def summary(self) -> str:
        return self.detail.partition("\n")[0].rstrip(".")


@dataclass
class Findings:
    """What one probe has found."""

    stage: Step = Step.COUNT  # the last that it began
    complaints: list[Complaint] = field(default_factory=list)  # the first cause first
    seconds: dict[Step, float] = field(default_factory=dict)  # of each stage that passed
    used: dict[int, float] = field(default_factory=dict)  # by rank, the share of its device's memory
    import_error: ImportFailed | None = None  # of its zygote

    @property
    def step(self) -> Step | None:
        return self.complaints[0].step if self.complaints else None


async def probe(
    launcher: Launcher, lease: Lease, suite: Suite, mode: StartMode, stages: Sequence[tuple[Step, float]]
) -> Findings:
    """Run the stages, each within its time, until one fails. The first is the count."""
    count, found = len(lease.devices), Findings()
    # A folder that is missing is the suite's failure, not the host's.
    has_folder = (launcher.workspace / suite.working_directory).is_dir()
    place = Suite(env=suite.env, working_directory=suite.working_directory if has_folder else ".")
    spec = GangSpec("(preflight)", "preflight", place, count if stages[1:] else 1, RankVariables.TORCHRUN)
    try:
        async with launcher.gang(spec, lease, mode) as gang:
            gang.send(protocol.Probe(launcher.stack, f"{gang.scratch}/store", count, launcher.timeout))
            running = set(range(gang.size))
            for stage, seconds in stages:
                found.stage = stage
                await _run_stage(gang, found, running, seconds)
                if found.complaints:
                    break
            await _end_in_order(gang, running, PEER_GRACE_SECONDS if found.complaints else CLEAN_UP_SECONDS)
    except ImportFailed as error:
        step = Step.DEADLINE if error.has_hung else Step.CRASH
        found.complaints, found.import_error = [Complaint(0, step, error.cause)], error
    return found


async def _run_stage(gang: Gang, found: Findings, running: set[int], seconds: float) -> None:
    """Wait for each rank's answer. Those that die or hang are taken out of `running`."""
    start, silent = now(), set(running)
    deadline, is_joint = start + seconds, found.stage is Step.COLLECTIVE
    gang.send(protocol.ProbeStage(found.stage))
    while silent and (received := await gang.receive(deadline)):
        rank, event = received
        silent.discard(rank)
        if isinstance(event, protocol.ProbePassed):
            found.used[rank] = max(found.used.get(rank, 0.0), event.used)
            continue
        if all(rank != earlier.rank for earlier in found.complaints):
            found.complaints.append(_complaint(rank, event))
        if isinstance(event, protocol.RankExited):
            running.discard(rank)
        if is_joint or isinstance(event, Aborted):  # the others may never answer
            deadline = min(deadline, now() + PEER_GRACE_SECONDS)
    running -= silent
    if deadline == start + seconds or not found.complaints:
        found.complaints += [Complaint(rank, Step.DEADLINE, f"no answer in {seconds:g} s") for rank in silent]
    found.complaints.sort(key=lambda complaint: is_peer_gone(complaint.detail))
    if not found.complaints:
        found.seconds[found.stage] = now() - start


async def _end_in_order(gang: Gang, running: set[int], seconds: float) -> None:
    """Wait for the ranks to exit by themselves, since torch_npu releases HCCL only in `atexit`."""
    gang.send(protocol.ProbeStage(None))
    deadline = now() + seconds
    while running and (received := await gang.receive(deadline)) and not isinstance(received[1], Aborted):
        if isinstance(received[1], protocol.RankExited):
            running.discard(received[0])


def _complaint(rank: int, event: GangEvent) -> Complaint:
    match event:
        case protocol.DeviceFault():
            return Complaint(rank, event.step, event.detail)
        case protocol.RankExited():
            return Complaint(rank, Step.CRASH, f"rank {rank} {death(event.code, event.at).message}")
        case protocol.Raised():
            return Complaint(rank, Step.CRASH, event.error.message)
    return Complaint(rank, Step.LOST, event.failure.message if isinstance(event, Aborted) else repr(event))

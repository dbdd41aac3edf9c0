"""Checks that hung ranks give their stacks, although the vendor's runtime may handle signals itself."""

import asyncio

from accelci.doctor.examination import Examination
from accelci.doctor.outcome import REPORT_IT, Failed
from accelci.doctor.session import Session
from accelci.execution.diagnosis.failures import death
from accelci.execution.diagnosis.hangs import parse_dump
from accelci.execution.gangs.gang import Gang
from accelci.execution.waiting import now
from accelci.worker.protocol import RankExited
from accelci.worker.site.accelci_watch import STACK_SIGNAL

# Rank 0 enters its collective just after it has said so.
SETTLE_SECONDS = 0.3
_TRIES = 3  # a rank on a busy host may answer late


async def _silent_ranks(gang: Gang) -> set[int]:
    """Ask for the stacks. Returns the ranks whose answer lacks the sample's function."""
    answered = {
        process.rank
        for process in await gang.stacks()
        if any(frame.function == "hang" for stack in parse_dump(process.dump) for frame in stack)
    }
    while received := await gang.receive(now() + SETTLE_SECONDS):
        if isinstance(event := received[1], RankExited):
            ended = death(event.code, event.at).message
            raise Failed(f"Asked for its stack with signal {STACK_SIGNAL}, rank {event.rank} {ended}")
    return set(range(gang.size)) - answered


def check(exam: Examination) -> str:
    exam.require_torch()
    width = exam.pair_or_one

    async def work(session: Session) -> None:
        async with session.proven_lease(width) as lease, session.start("stuck", lease, 1) as program:
            await program.reached("stuck")
            await asyncio.sleep(SETTLE_SECONDS)
            silent = set(range(width))
            for _ in range(_TRIES):
                silent &= await _silent_ranks(program.gang)
                if not silent:
                    return
        raise Failed(
            f"Rank {min(silent)} gave no stack: the runtime may block or handle signal {STACK_SIGNAL}",
            f"A time-out will not say where a test hangs. {REPORT_IT}",
        )

    exam.job(work)
    if width == 1:
        return "a rank that holds a device gives its stack, and keeps running"
    return "a rank that waits in a collective and one that sleeps give their stacks, and keep running"

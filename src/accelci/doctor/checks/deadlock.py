"""Checks that the watch on collectives ends a deadlock within seconds."""

import asyncio

from accelci.doctor.examination import Examination
from accelci.doctor.outcome import REPORT_IT, Failed, Skipped, cause_of, detail_of
from accelci.doctor.session import Session, notes_of
from accelci.execution.waiting import now
from accelci.results import FailureKind, JobResult
from accelci.worker.process.processes import read_stat

_NOTICE_SECONDS = 30.0  # it takes about 2, and stopping the ranks takes up to 3 more
_POLL_SECONDS = 0.05


def check(exam: Examination) -> str:
    exam.require_torch()
    if exam.pair_or_one < 2:
        raise Skipped("it needs two devices on which a collective works")
    folder = exam.new_folder()

    async def work(session: Session) -> JobResult:
        job = asyncio.ensure_future(session.run_suites())
        try:
            while not job.done() and not notes_of(folder, "stuck", 2):
                await asyncio.wait([job], timeout=_POLL_SECONDS)
            pids = [note["pid"] for note in notes_of(folder, "stuck", 2)]
            deadline = now() + _NOTICE_SECONDS
            # The job itself may go on for longer, while the devices recover from the ranks' end.
            while not job.done() and any(map(read_stat, pids)):
                if now() >= deadline:
                    raise Failed(
                        f"Two ranks were deadlocked for {_NOTICE_SECONDS:g} s, and accelci did not notice",
                        f"A deadlock will cost a test its whole time-out. {REPORT_IT}",
                    )
                await asyncio.wait([job], timeout=_POLL_SECONDS)
            return await job
        finally:
            job.cancel()
            await asyncio.wait([job])

    (case,) = exam.job(work, exam.script("deadlock", [2], folder)).cases
    if not any(failure.kind is FailureKind.DEADLOCK for failure in case.failures):
        raise Failed(f"A deadlock was not reported as one: {cause_of(case)}", detail=detail_of(case))
    return "two ranks that wait in the barriers of different groups are reported as deadlocked"

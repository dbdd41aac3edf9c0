"""Runs a job on one device. Its preflight finds the start mode that the later checks use."""

from accelci.doctor.examination import Examination
from accelci.doctor.outcome import require_passed
from accelci.doctor.session import Session


def check(exam: Examination) -> str:
    exam.require_torch()

    async def work(session: Session) -> str:
        require_passed(await session.run_suites(), "A job on one device")
        return f"a job on one device passes, in the {session.launcher.mode.name.lower()} start mode"

    return exam.job(work, exam.script("versions", [1]))

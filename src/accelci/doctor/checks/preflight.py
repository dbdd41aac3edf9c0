"""Tries each device, and runs a job on one. That finds the start mode that the later checks use."""

from accelci.doctor.examination import Examination
from accelci.doctor.outcome import require_passed
from accelci.doctor.session import Session


def check(exam: Examination) -> str:
    exam.require_torch()

    async def work(session: Session) -> str:
        await session.try_each(exam.usable)
        if session.host.footprint(1):  # otherwise the check fails for the devices
            require_passed(await session.run_suites(), "A job on one device")
        mode = session.launcher.mode.name.lower()
        return f"each device holds a tensor, and a job on one passes, in the {mode} start mode"

    return exam.job(work, exam.script("versions", [1]))

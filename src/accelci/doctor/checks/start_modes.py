"""Starts ranks in each mode that a job on this backend may use."""

from accelci.doctor.examination import Examination
from accelci.doctor.identity import started
from accelci.doctor.outcome import REPORT_IT, Failed
from accelci.doctor.session import Session
from accelci.execution.gangs.zygotes import StartMode
from accelci.host.leases import Lease


async def _try(session: Session, lease: Lease, mode: StartMode) -> None:
    async with session.start("look", lease, mode=mode) as program:
        await started(program, lease)
        was_forked = all(note["was_forked"] for note in await program.reached("counted"))
        program.tell("end")
        await program.ended()
    if mode is not StartMode.COLD and not was_forked:
        raise Failed("Importing torch starts the driver or reads the mask, so its ranks had to start cold")


def check(exam: Examination) -> str:
    exam.require_torch()
    modes = [mode for mode in StartMode if mode >= exam.fastest_mode]

    async def work(session: Session) -> dict[StartMode, Failed]:
        broken = {}
        async with session.lease(2 if session.host.footprint(2) else 1) as lease:
            for mode in modes:
                try:
                    await _try(session, lease, mode)
                except Failed as error:
                    broken[mode] = error
        return broken

    if broken := exam.job(work):
        causes = " ".join(f"The {mode.name.lower()} mode fails. {e.cause}" for mode, e in broken.items())
        working = next((mode.name.lower() for mode in modes if mode not in broken), "")
        fix = f"Jobs use the {working} mode. {REPORT_IT}" if working else REPORT_IT
        raise Failed(causes, fix, "\n".join(error.detail for error in broken.values()).strip())
    return f"ranks use their devices in each start mode: {', '.join(mode.name.lower() for mode in modes)}"

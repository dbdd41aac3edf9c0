"""Runs collectives on every width that the hardware allows, as a job's suite."""

from accelci.doctor.examination import Examination
from accelci.doctor.outcome import Failed, cause_of, detail_of
from accelci.doctor.session import Session
from accelci.host.devices import Host
from accelci.results import Outcome

FIX = "Check the links between the devices, and the collective library's install."
_EVERY_WIDTH_UP_TO = 16


def widths_to_try(host: Host) -> list[int]:
    """List the legal widths. Above 16, to bound the time, only powers of two and the widest."""
    legal = [width for width in range(1, len(host.devices) + 1) if host.footprint(width) == width]
    return [n for n in legal if n <= _EVERY_WIDTH_UP_TO or n.bit_count() == 1 or n == legal[-1]]


def _listed(widths: list[int]) -> str:
    return ", ".join(map(str, widths))


def check(exam: Examination) -> str:
    exam.require_torch()
    widths = widths_to_try(exam.host)

    async def work(session: Session) -> None:
        cases = {case.nproc: case for case in (await session.run_suites()).cases}
        failed = [width for width in widths if cases[width].outcome is not Outcome.PASSED]
        exam.pairs_are_broken = 2 in failed
        if failed:
            first = cases[failed[0]]
            cause = f"Collectives fail on {_listed(failed)} device(s). On {first.nproc}: {cause_of(first)}"
            raise Failed(cause, FIX, detail_of(first))

    exam.pairs_are_broken = True  # until the job shows otherwise
    exam.job(work, exam.script("collective", widths))
    return f"all-reduce, broadcast and all-gather give the right values on {_listed(widths)} device(s)"

"""Kills ranks in the middle of a collective, and checks that memory, leases and collectives come back."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence

from accelci.backends.model import Device
from accelci.doctor.checks.stacks import SETTLE_SECONDS
from accelci.doctor.examination import Examination
from accelci.doctor.identity import growth, growth_of
from accelci.doctor.outcome import REPORT_IT, Failed, require_passed
from accelci.doctor.session import Session
from accelci.execution.waiting import now
from accelci.host.leases import holder_of
from accelci.host.threads import in_thread

_HELD_MIB = 256
_FREE_SECONDS = 60.0  # drivers free memory late


async def _holding(
    exam: Examination, before: Mapping[str, Device], devices: Sequence[Device]
) -> dict[str, int]:
    """Return, by id, the MiB of those devices that the tool shows as holding the ranks' memory."""
    if exam.host.is_virtual:
        return {}
    grown = growth(before, await in_thread(exam.listing))
    return {d.id: growth_of(d, grown) for d in devices if growth_of(d, grown) >= _HELD_MIB // 2}


async def _await_memory(exam: Examination, before: Mapping[str, Device], devices: Sequence[Device]) -> None:
    deadline = now() + _FREE_SECONDS
    while kept := await _holding(exam, before, devices):
        if now() >= deadline:
            where = ", ".join(f"{mib} MiB on device {name}" for name, mib in kept.items())
            raise Failed(
                f"{_FREE_SECONDS:g} s after the ranks were killed, their memory has not come back: {where}",
                f"Reset the devices. {REPORT_IT}",
            )
        await asyncio.sleep(1)


def check(exam: Examination) -> str:
    exam.require_torch()
    width = exam.pair_or_one

    async def work(session: Session) -> bool:
        before = await in_thread(exam.listing)
        mib = 1 if exam.host.is_virtual else _HELD_MIB
        async with session.proven_lease(width) as lease, session.start("stuck", lease, mib) as program:
            notes = await program.reached("stuck")
            await asyncio.sleep(SETTLE_SECONDS)
            was_shown = len(await _holding(exam, before, lease.devices)) == width
            for note in notes:
                with contextlib.suppress(ProcessLookupError):  # a peer's death may have ended it
                    os.kill(note["pid"], signal.SIGKILL)
        for device in lease.devices:
            if holder := holder_of(device, session.host.env):
                raise Failed(f"After its ranks were killed, device {device.id} is still leased by {holder}")
        await _await_memory(exam, before, lease.devices)
        require_passed(await session.run_suites(), "After the kill, the next job on those devices")
        return was_shown

    was_shown = exam.job(work, exam.script("collective" if width > 1 else "versions", [width]))
    killed = "two ranks in mid-collective" if width > 1 else "one rank, with no collective"
    back = "the memory and the lease come back" if was_shown else "the lease comes back"
    unseen = "" if was_shown else "; no tool shows their memory, so that was not checked"
    return f"after SIGKILL to {killed}, {back} and the next job passes{unseen}"

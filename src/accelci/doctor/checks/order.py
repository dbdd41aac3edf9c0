"""Checks that accelci's ids count the devices in the order that the runtime does."""

from accelci.backends.model import Device, Pairing
from accelci.doctor.examination import Examination
from accelci.doctor.identity import Evidence, identify_each
from accelci.doctor.outcome import Skipped
from accelci.doctor.session import Session
from accelci.host.placement import footprint, place

_WIDEST = 16  # where the ranks must allocate, each takes more than the last


def legal_groups(devices: list[Device], pairing: Pairing, widest: int) -> list[list[Device]]:
    """Split the devices into sets that may work together, each as wide as it can be."""
    groups = []
    while devices:
        size = next((n for n in range(widest, 1, -1) if footprint(devices, n, pairing) == n), 1)
        groups.append(place(devices, size, pairing) or devices[:1])
        devices = [device for device in devices if device not in groups[-1]]
    return groups


def check(exam: Examination) -> str:
    exam.require_torch()
    if exam.host.is_virtual:
        raise Skipped("these devices are virtual, so no tool gives them an order")
    groups = legal_groups(exam.usable, exam.host.pairing, _WIDEST)

    async def work(session: Session) -> set[Evidence]:
        evidence = await identify_each(exam, session, [group for group in groups if len(group) == 1])
        for group in groups:
            if len(group) > 1:
                evidence |= await identify_each(exam, session, [group])
        return evidence

    evidence = exam.job(work)
    if Evidence.NONE in evidence:
        raise Skipped("torch gives no UUID or bus id that names one device, and the tool shows no allocation")
    tiles = ", as far as the card" if Evidence.MEMORY in evidence and exam.usable[0].tiles > 1 else ""
    by = " and by ".join(sorted(each.value for each in evidence))
    return f"torch counts all {len(exam.usable)} device(s) in the order of their ids, by {by}{tiles}"

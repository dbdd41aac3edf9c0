"""Checks each kind of mask: single devices, subsets, the empty mask, and one that accelci inherits."""

from collections.abc import Sequence

from accelci import backends
from accelci.backends.masks import device_ids
from accelci.backends.model import Device
from accelci.doctor.checks.order import legal_groups
from accelci.doctor.examination import Examination
from accelci.doctor.identity import Evidence, describe, identify_each
from accelci.doctor.outcome import REPORT_IT, Failed, Skipped
from accelci.doctor.session import Session
from accelci.host.environment import changed

_SUBSET = 4


def inheriting(exam: Examination, devices: Sequence[Device]) -> dict[str, str]:
    """Return the environment of a job to which a batch scheduler has given these devices."""
    backend, env = exam.request.backend, exam.env
    if backend.stack.name == "rocm" and not backends.inherited_masks(backend, env):
        return env | {"ROCR_VISIBLE_DEVICES": device_ids(devices)}  # as Slurm does; our mask counts within it
    return changed(env, backend.mask(devices, env))


def _subsets(exam: Examination) -> list[list[Device]]:
    """Return the last legal set among every other device, and the last among all but the first."""
    found: list[list[Device]] = []
    for pool in (exam.usable[::2], exam.usable[1:]):
        groups = [group for group in legal_groups(pool, exam.host.pairing, _SUBSET) if len(group) > 1]
        found += [group for group in groups[-1:] if group not in found]
    return found


async def _check_empty_mask(session: Session) -> None:
    stack = session.launcher.stack
    async with session.start("hidden", None, stack.device_type) as program:
        (note,) = await program.reached("tried")
    if note["allocated"] or (note["count"] and stack.count_obeys_mask):
        mask = " ".join(f"{name}={value}" for name, value in stack.hide_all().items())
        can = "can allocate on a device" if note["allocated"] else f"counts {note['count']} device(s)"
        raise Failed(f"The empty mask ({mask}) should hide every device, but torch {can}")


def _check_inherited_mask(exam: Examination) -> set[Evidence]:
    given = exam.usable[1:] or exam.usable
    env = inheriting(exam, given)
    mask = backends.inherited_masks(exam.request.backend, env)

    async def work(session: Session) -> set[Evidence]:
        found = session.host.devices
        if [device.key for device in found] != [device.key for device in given]:
            raise Failed(f"Under the inherited {mask}, accelci lists other devices than {device_ids(given)}")
        try:
            return await identify_each(exam, session, [found[-1:]])
        except Failed as error:
            raise Failed(f"With {mask} inherited: {error.cause}", REPORT_IT, error.detail) from error

    return exam.job(work, env=env)


def check(exam: Examination) -> str:
    exam.require_torch()
    if exam.host.backend.stack.device_type == "cpu":
        raise Skipped("the cpu backend has no mask")
    subsets = _subsets(exam)

    async def work(session: Session) -> set[Evidence]:
        evidence = await identify_each(exam, session, [[device] for device in exam.usable])
        for subset in subsets:
            evidence |= await identify_each(exam, session, [subset])
        await _check_empty_mask(session)
        return evidence

    evidence = exam.job(work) | _check_inherited_mask(exam)
    several = "".join(f"for {device_ids(subset)}, " for subset in subsets)
    return (
        f"the masks for each device, {several}for none, and under an inherited mask show their devices; "
        + describe(evidence)
    )

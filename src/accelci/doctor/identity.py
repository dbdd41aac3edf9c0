"""Finds out which physical device each rank really has under a mask."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import Enum

from accelci.backends.masks import device_ids
from accelci.backends.model import Device
from accelci.doctor.examination import Examination
from accelci.doctor.outcome import REPORT_IT, Failed
from accelci.doctor.session import Notes, Program, Session
from accelci.execution.gangs.zygotes import StartMode
from accelci.execution.waiting import now
from accelci.host.leases import Lease
from accelci.host.threads import in_thread

# Each rank allocates a different multiple of this, which is well above the drift in a tool's figures.
STEP_MIB = 64
_TOOL_LAG_SECONDS = 5.0
_GANGS_AT_ONCE = 8  # each may need an interpreter with torch in memory
_WRONG_DEVICE = f"Jobs on this host can use each other's devices, so run one at a time. {REPORT_IT}"


class Evidence(Enum):
    """What has shown that the ranks have the right devices."""

    NAME = "UUID or bus id"
    MEMORY = "the memory that the vendor's tool shows"
    NONE = "nothing"


def _uuid_forms(reported: str) -> set[str]:
    """Return the digits that a tool may print for a UUID that torch reports."""
    try:
        raw = bytes.fromhex(reported.replace("-", ""))
    except ValueError:
        return set()
    # xpu-smi prints the bytes in reverse, and ROCm's are the characters of its 16 digits.
    return {raw.hex(), raw[::-1].hex(), raw.decode("latin-1").lower()} if any(raw) else set()


def named_device(names: Mapping[str, str], devices: Sequence[Device]) -> Device | None:
    """Return the one device that torch's UUID or bus id names. Tiles and partitions may share both."""
    forms = _uuid_forms(names.get("uuid", ""))
    digits = [d.uuid.lower().removeprefix("gpu-").removeprefix("mig-").replace("-", "") for d in devices]
    by_uuid = [device for device, own in zip(devices, digits, strict=True) if own in forms]
    by_bus = [d for d in devices if names.get("bus") and d.bus_id.partition(".")[0] == names["bus"]]
    return next((found[0] for found in (by_uuid, by_bus) if len(found) == 1), None)


def _card(device: Device) -> str:
    return device.group if device.tiles > 1 else device.key


def used_by_card(listing: Mapping[str, Device]) -> dict[str, int]:
    """Return the used MiB that the tool shows. It has one figure for all the tiles of a card."""
    return {
        _card(device): device.used_mib * device.tiles // (1 + len(device.covers))
        for device in listing.values()
        if device.used_mib is not None
    }


def growth(before: Mapping[str, Device], after: Mapping[str, Device]) -> dict[str, int]:
    old = used_by_card(before)
    return {card: used - old[card] for card, used in used_by_card(after).items() if card in old}


def growth_of(device: Device, grown: Mapping[str, int]) -> int:
    return grown.get(_card(device), 0)


def misplaced(
    sizes: Mapping[Device, int], grown: Mapping[str, int], devices: Sequence[Device]
) -> dict[Device, Device | None]:
    """Map each device that lacks its allocation to the one that shows it, if any does."""
    owed: Counter[str] = Counter()
    for device, size in sizes.items():
        owed[_card(device)] += size

    def shows(device: Device, size: int) -> bool:
        return abs(growth_of(device, grown) - size) < STEP_MIB / 2

    odd = [device for device in devices if not shows(device, owed[_card(device)])]
    return {
        device: next((other for other in odd if shows(other, owed[_card(device)])), None)
        for device in sizes
        if not shows(device, owed[_card(device)])
    }


def _wrong_device(
    exam: Examination, lease: Lease, meant: Device, found: Device, evidence: Evidence
) -> Failed:
    ids = {device.key: device.id for device in exam.host.devices}  # an inherited mask may renumber them
    return Failed(
        f"Under the mask for {device_ids(lease.devices)}, torch's device {lease.devices.index(meant)} "
        f"should be device {ids[meant.key]}, but by {evidence.value} it is device {found.id}",
        _WRONG_DEVICE,
    )


async def started(program: Program, lease: Lease) -> Notes:
    """Wait until each rank of the `look` sample has counted right, and has used its device."""
    for note in await program.reached("counted"):
        if note["count"] != len(lease.devices):
            raise Failed(
                f"Under the mask for {device_ids(lease.devices)}, torch sees {note['count']} devices, "
                f"not {len(lease.devices)}",
                f"Look for a start-up file that sets a visibility variable. {REPORT_IT}",
            )
    return await program.reached("started")


async def _by_memory(exam: Examination, running: Sequence[tuple[Lease, Program]]) -> Evidence:
    leases = {device: lease for lease, _ in running for device in lease.devices}
    sizes = {device: STEP_MIB * number for number, device in enumerate(leases, 1)}
    before = await in_thread(exam.listing)
    if not used_by_card(before):
        return Evidence.NONE
    for lease, program in running:
        program.tell("allocate", [sizes[device] for device in lease.devices])
    for _, program in running:
        await program.reached("allocated")
    deadline = now() + _TOOL_LAG_SECONDS
    while wrong := misplaced(sizes, growth(before, await in_thread(exam.listing)), exam.host.devices):
        if now() >= deadline:
            for meant, found in wrong.items():
                if found:
                    raise _wrong_device(exam, leases[meant], meant, found, Evidence.MEMORY)
            return Evidence.NONE
        await asyncio.sleep(1)
    return Evidence.MEMORY


async def identify(exam: Examination, session: Session, leases: Sequence[Lease]) -> Evidence:
    """Start ranks on all the leases at once. Raises if one sees too many, too few or the wrong devices."""
    launcher = session.launcher
    if launcher.mode is StartMode.MASKED:  # so that the imports overlap
        for lease in leases:
            launcher.prepare(session.place, lease.devices)
    async with contextlib.AsyncExitStack() as stack:
        running = [(lease, await stack.enter_async_context(session.start("look", lease))) for lease in leases]
        evidence = Evidence.NAME
        for lease, program in running:
            for meant, names in zip(lease.devices, await started(program, lease), strict=True):
                found = named_device(names, exam.host.devices)
                if found and found.key != meant.key:
                    raise _wrong_device(exam, lease, meant, found, Evidence.NAME)
                evidence = evidence if found else Evidence.NONE
        if evidence is Evidence.NONE and not exam.host.is_virtual:
            evidence = await _by_memory(exam, running)
        for _, program in running:
            program.tell("end")
        for _, program in running:
            await program.ended()
    return evidence


async def identify_each(
    exam: Examination, session: Session, sets: Sequence[Sequence[Device]]
) -> set[Evidence]:
    """Do as `identify` for sets that have no device in common, a few at a time."""
    found = set()
    for start in range(0, len(sets), _GANGS_AT_ONCE):
        async with contextlib.AsyncExitStack() as stack:
            batch = sets[start : start + _GANGS_AT_ONCE]
            leases = [await stack.enter_async_context(session.lease(devices)) for devices in batch]
            found.add(await identify(exam, session, leases))
    return found


def describe(evidence: set[Evidence]) -> str:
    """Say, as the end of a sentence, by which evidence the devices were told apart."""
    if Evidence.NONE in evidence:
        return "only their number was checked, since nothing tells these devices apart"
    return f"they are the right ones by {' and by '.join(sorted(each.value for each in evidence))}"

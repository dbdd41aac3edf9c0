"""Huawei Ascend NPUs, through npu-smi.

A chip has three numbers: its card's NPU ID with its place on the card, which stay the same in a
container; the physical id of its device file; and the logical id that the mask takes.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from typing import TypeVar

from msgspec.structs import replace

from accelci.backends import masks, nodes
from accelci.backends.model import Access, Device, EnvChanges, Environment, Health
from accelci.backends.npu_output import Chip, ChipInfo, Place, parse_info, parse_mapping
from accelci.backends.parsing import odd_value
from accelci.backends.readings import with_unread
from accelci.backends.vendor import Vendor
from accelci.worker.registry import STACKS

_HCCL_HOST_PORTS = 32
_HEALTH = {
    "OK": Health.HEALTHY,
    "WARNING": Health.DEGRADED,
    "ALARM": Health.SICK,
    "CRITICAL": Health.SICK,
    "UNKNOWN": Health.SICK,  # npu-smi's word for a chip that is missing or has not started
}
RINGS_OF_4, RINGS_OF_8, PAIRS = "rings of 4", "rings of 8", "pairs"
# What Ascend's container runtime hands over. Each product has only some of them.
_SHARED_NODES = ("/dev/devmm_svm", "/dev/hisi_hdc", "/dev/dvpp_cmdlist")
_DRIVER_FILES = (
    *("/usr/local/Ascend/driver", "/usr/local/dcmi"),
    *("/etc/ascend_install.info", "/etc/hccl_rootinfo.json"),
)
# The 950's UnifiedBus: its device files, and the libraries that open them.
_BUS_NODES = ("/dev/uburma/*", "/dev/ummu/*")
_BUS_LIBRARIES = ("/usr/lib64/libummu*", "/usr/lib64/liburma*", "/usr/lib64/urma", "/usr/lib64/libnl*")

T = TypeVar("T")


class Npu(Vendor):
    """The backend for Huawei Ascend NPUs."""

    stack = STACKS["npu"]
    tools = ("npu-smi",)
    tool_folders = ("/usr/local/sbin", "/usr/local/bin")
    topology_query = "info -t topo"
    kubernetes_resource = "huawei.com/Ascend910"

    def discover(self, env: Environment) -> list[Device]:
        mapping, info = self.ask(env, "info -m", "info")
        statuses = info.optional(parse_info)
        why_missing = f"{info.title} leaves it out" if statuses else info.complaint()
        devices = describe(mapping.listing(parse_mapping), statuses or {}, why_missing)
        mask = env.get("ASCEND_RT_VISIBLE_DEVICES")
        visible = masks.select(
            mask, lambda entry: masks.by_index(entry, devices), devices, repeat="hides all", trim=False
        )
        return visible if visible == _ascending(visible) else []

    def mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        return super().mask(_ascending(devices), env)

    def legal_sets(self, devices: Sequence[Device]) -> tuple[tuple[str, ...], ...] | None:
        if not devices or not devices[0].wiring:
            return None
        # The whole inherited set is trusted to work together, since someone chose it, such as an outer lease.
        sets = chain(([device] for device in devices), _wired_sets(devices), [devices])
        return tuple(dict.fromkeys(tuple(device.key for device in _ascending(group)) for group in sets))

    def port_env(self, ports: range) -> dict[str, str]:
        # Not HCCL_HOST_SOCKET_PORT_RANGE, which would override a base port that the user has set.
        return {
            "HCCL_IF_BASE_PORT": str(ports[0]),
            "HCCL_NPU_SOCKET_PORT_RANGE": f"{ports[_HCCL_HOST_PORTS]}-{ports[-1]}",
        }

    def access(self, devices: Sequence[Device], env: Environment) -> Access:
        bus = nodes.matching(*_BUS_NODES)
        shared = nodes.required("/dev/davinci_manager") | nodes.existing(*_SHARED_NODES) | bus
        driver = nodes.existing(*_DRIVER_FILES) | (nodes.matching(*_BUS_LIBRARIES) if bus else {})
        return Access(nodes=nodes.own(devices) | shared, files=driver | self.tool_file(env))


def _ascending(devices: Sequence[Device]) -> list[Device]:
    return sorted(devices, key=lambda device: int(device.id))


def _subsets(items: Sequence[T], sizes: Sequence[int]) -> Iterator[tuple[T, ...]]:
    return chain.from_iterable(combinations(items, size) for size in sizes)


def _wired_sets(devices: Sequence[Device]) -> Iterator[Sequence[Device]]:
    names = dict.fromkeys(device.group for device in devices)
    groups = [[device for device in devices if device.group == name] for name in names]
    wiring = devices[0].wiring
    if wiring == PAIRS:
        pairs = [group for group in groups if len(group) == 2]
        fewest = 1
    else:
        for ring in groups:
            yield from _subsets(ring, (2, 4) if wiring == RINGS_OF_4 else range(2, 9))
        if wiring == RINGS_OF_4:
            return
        # More than 8 take the same positions on both rings.
        positions = ([d for d in devices if int(d.label) % 8 == position] for position in range(8))
        pairs = [pair for pair in positions if len(pair) == 2]
        fewest = 5
    for chosen in _subsets(pairs, range(fewest, len(pairs) + 1)):
        yield list(chain.from_iterable(chosen))


def _wiring(chips: Sequence[Chip], statuses: dict[Place, ChipInfo]) -> str:
    names = " ".join([chip.name for chip in chips] + [status.name for status in statuses.values()])
    per_card = max(Counter(chip.place[0] for chip in chips).values())
    highest = max(chip.place[0] for chip in chips)
    if per_card == 2 or (per_card == 1 and any(chip.place[1] == 1 for chip in chips)):
        return PAIRS  # A3 modules and 310P Duo cards
    if highest < 8 and (
        re.search(r"910(A|Pro|Premium)", names) or any(s.ddr_and_hbm for s in statuses.values())
    ):
        return RINGS_OF_4
    if per_card == 1 and 8 <= highest < 16 and re.search(r"910B[0-9]", names):
        return RINGS_OF_8
    return ""


def _with_gaps(device: Device, status: ChipInfo | None, why_missing: str) -> Device:
    if status is None:
        return with_unread(device, health=why_missing, memory=why_missing, processes=why_missing)
    return with_unread(
        device,
        health=odd_value("npu-smi", status.health) if device.health is Health.UNKNOWN else "",
        memory=odd_value("npu-smi", None) if status.memory_mib is None else "",
        processes="npu-smi's table of processes has an unknown layout" if status.processes is None else "",
    )


def describe(chips: Sequence[Chip], statuses: dict[Place, ChipInfo], why_missing: str = "") -> list[Device]:
    """Join npu-smi's two tables. `why_missing` explains a chip that has no status."""
    wiring = _wiring(chips, statuses) if chips else ""
    cards_per_group = {RINGS_OF_4: 4, RINGS_OF_8: 8}.get(wiring, 1)
    devices = []
    for chip in sorted(chips, key=lambda chip: chip.logical_id):
        card, slot = chip.place
        status = statuses.get(chip.place, ChipInfo())
        physical = status.physical_id if chip.physical_id is None else chip.physical_id
        health = _HEALTH.get(status.health.upper(), Health.UNKNOWN)
        device = Device(
            backend="npu",
            id="",
            key=f"npu-{card}-{slot}",
            name=f"Ascend {(status.name or chip.name).removeprefix('Ascend').strip()}",
            memory_mib=status.memory_mib,
            used_mib=status.used_mib,
            health=health,
            health_detail="" if health is Health.HEALTHY else status.health,
            processes=status.processes or (),
            label=str(card),
            wiring=wiring,
            group=str(card // cards_per_group),
            bus_id=status.bus_id,
            node="" if physical is None else f"/dev/davinci{physical}",
            physical_id=physical,
        )
        device = _with_gaps(device, statuses.get(chip.place), why_missing)
        devices.append(replace(device, label=str(physical)) if wiring == PAIRS else device)
    return masks.numbered(devices)


BACKEND = Npu()

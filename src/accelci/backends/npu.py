"""Huawei Ascend NPUs, through npu-smi.

A chip has three numbers: its card's NPU ID with its place on the card, which stay the same in a
container; the physical id of its device file; and the logical id that the mask takes.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from accelci.backends import masks, nodes
from accelci.backends.model import Access, Device, EnvChanges, Environment, Health, Process
from accelci.backends.parsing import bus_id, number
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

Place = tuple[int, int]  # NPU ID, chip
T = TypeVar("T")


class Chip(NamedTuple):
    """One chip's ids, from `npu-smi info -m`."""

    place: Place
    logical_id: int
    physical_id: int | None
    name: str


class ChipInfo(NamedTuple):
    """One chip's health and memory, from `npu-smi info`."""

    name: str = ""
    health: str = ""
    bus_id: str = ""
    physical_id: int | None = None
    used_mib: int | None = None
    memory_mib: int | None = None
    ddr_and_hbm: bool = False  # only the first generation of 910 has both
    processes: tuple[Process, ...] = ()


class Npu(Vendor):
    """The backend for Huawei Ascend NPUs."""

    stack = STACKS["npu"]
    tools = ("npu-smi",)
    topology_query = "info -t topo"
    kubernetes_resource = "huawei.com/Ascend910"

    def discover(self, env: Environment) -> list[Device]:
        mapping, info = self.ask(env, "info -m", "info")
        devices = describe(mapping.listing(parse_mapping), info.optional(parse_info) or {})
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
        # Whoever chose the inherited set, such as an outer lease, has vouched for it as a whole.
        sets = chain(([device] for device in devices), _wired_sets(devices), [devices])
        return tuple(dict.fromkeys(tuple(device.key for device in _ascending(group)) for group in sets))

    def port_env(self, ports: range) -> dict[str, str]:
        # Not HCCL_HOST_SOCKET_PORT_RANGE, which would override a base port that the user has set.
        return {
            "HCCL_IF_BASE_PORT": str(ports[0]),
            "HCCL_NPU_SOCKET_PORT_RANGE": f"{ports[_HCCL_HOST_PORTS]}-{ports[-1]}",
        }

    def access(self, devices: Sequence[Device], env: Environment) -> Access:
        shared = nodes.required("/dev/davinci_manager") | nodes.existing("/dev/devmm_svm", "/dev/hisi_hdc")
        driver = nodes.existing("/usr/local/Ascend/driver", "/usr/local/dcmi", "/etc/ascend_install.info")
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


def describe(chips: Sequence[Chip], statuses: dict[Place, ChipInfo]) -> list[Device]:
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
            processes=status.processes,
            label=str(card),
            wiring=wiring,
            group=str(card // cards_per_group),
            bus_id=status.bus_id,
            node="" if physical is None else f"/dev/davinci{physical}",
            physical_id=physical,
        )
        devices.append(replace(device, label=str(physical)) if wiring == PAIRS else device)
    return masks.numbered(devices)


def parse_mapping(text: str) -> list[Chip]:
    """`npu-smi info -m`, whose columns vary by product."""
    lines = text.splitlines()
    start = [line.strip().startswith("NPU ID") for line in lines].index(True)
    columns = re.split(r"\s{2,}|\t", lines[start].strip())
    chips = []
    for line in lines[start + 1 :]:
        row = dict(zip(columns, line.split(maxsplit=len(columns) - 1), strict=False))
        logical = row.get("Chip Logic ID", row.get("NPU ID", ""))
        name = row.get("Chip Name", "").strip()
        if logical.isdigit() and name.lower() != "mcu":
            place = int(row["NPU ID"]), int(row.get("Chip ID", 0))
            chips.append(Chip(place, int(logical), number(row.get("Chip Phy-ID")), name))
    return chips


def parse_info(text: str) -> dict[Place, ChipInfo]:
    """`npu-smi info`: two lines for each chip, then perhaps a table of processes."""
    chips, _, processes = text.partition("Process id")
    rows = _numbered_rows(chips)
    statuses = dict(_status(upper, lower) for upper, lower in zip(rows[::2], rows[1::2], strict=True))
    for where, pid, name, memory, *_ in _numbered_rows(processes):
        card, chip = map(int, where.split())
        if status := statuses.get((card, chip)):
            found = (*status.processes, Process(int(pid), name, number(memory)))
            statuses[card, chip] = status._replace(processes=found)
    return statuses


def _numbered_rows(table: str) -> list[list[str]]:
    lines = [line.strip() for line in table.splitlines() if re.match(r"\s*\|\s*[0-9]", line)]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def _status(upper: list[str], lower: list[str]) -> tuple[Place, ChipInfo]:
    card, *name = upper[0].split()
    chip, *device = lower[0].split()
    pools = [(int(used), int(total)) for used, total in re.findall(r"([0-9]+)\s*/\s*([0-9]+)", lower[-1])]
    pools = [pool for pool in pools if pool[1]]
    used, total = pools[-1] if pools else (None, None)  # HBM comes last
    # Cards with one chip print no device column: their NPU ID is the physical id.
    physical = number(device[0] if device else card)
    status = ChipInfo(" ".join(name), upper[1], bus_id(lower[1]), physical, used, total, len(pools) > 1)
    return (int(card), int(chip)), status


BACKEND = Npu()

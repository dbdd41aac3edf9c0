"""Intel GPUs, through xpu-smi. A card has one or more tiles, and the runtime counts either."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import replace

from accelci.backends import nodes
from accelci.backends.model import Access, Device, EnvChanges, Environment, Health, Process
from accelci.backends.parsing import bus_id, json_document, mebibytes, number, odd_value
from accelci.backends.readings import Reading, with_unread
from accelci.backends.vendor import Vendor
from accelci.worker import masks
from accelci.worker.registry import STACKS

_HIERARCHY = "ZE_FLAT_DEVICE_HIERARCHY"
_PCI_ORDER = "ZE_ENABLE_PCI_ID_DEVICE_ORDER"
_INTEGRATED_BUS = "0000:00:02.0"
# A job opens a context on every card that it can see, which takes a few MiB.
_IDLE_CONTEXT_MIB = 32
_STATUSES = ("OK", "Warning", "Critical", "Unknown")


class Card(NamedTuple):
    """One physical card, with its number of tiles."""

    device: Device
    tiles: int

    @property
    def integrated(self) -> bool:
        return self.device.bus_id == _INTEGRATED_BUS


class Unit(NamedTuple):
    """What the runtime offers as one device."""

    position: int  # its number in PCI order, which the masks that we write use
    card: Card
    tiles: tuple[int, ...]


class Xpu(Vendor):
    """The backend for Intel GPUs."""

    stack = STACKS["xpu"]
    tools = ("xpu-smi",)
    topology_query = "topology -m"
    kubernetes_resource = "gpu.intel.com/i915"

    def discover(self, env: Environment) -> list[Device]:
        cards = self._cards({name: value for name, value in env.items() if name != _HIERARCHY})
        hierarchy = env.get(_HIERARCHY, "")
        if hierarchy not in ("FLAT", "COMBINED", "COMPOSITE"):
            hierarchy = "FLAT" if any(card.tiles > 1 for card in cards) else "COMPOSITE"
        units = _units(cards, hierarchy)
        if env.get(_PCI_ORDER) != "1":
            units.sort(key=lambda unit: unit.card.integrated)
        units = _apply_mask(units, env.get("ZE_AFFINITY_MASK", ""), hierarchy)
        units = _apply_selector(units, env.get(masks.SYCL_SELECTOR, ""))
        discrete = [unit for unit in units if not unit.card.integrated]  # torch prefers these
        return [_device(unit, hierarchy) for unit in discrete or units]

    def beside_mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        # The selector counts within the old mask, and the new one already honours it.
        return {_HIERARCHY: devices[0].wiring, _PCI_ORDER: "1", masks.SYCL_SELECTOR: None}

    def access(self, devices: Sequence[Device], env: Environment) -> Access:
        files = nodes.own([replace(device, node=nodes.render_node(device.bus_id)) for device in devices])
        for device in devices:
            files |= nodes.existing(device.node)
            # oneCCL opens all that it finds under by-path, so the host's whole directory will not do.
            files[nodes.by_path(device.bus_id)] = nodes.render_node(device.bus_id)
        return Access(nodes=files)

    def renumbered(self, devices: Sequence[Device]) -> list[Device]:
        """Return the devices with their ids in a container.

        A card's file brings all its tiles, so those that were not handed over count too.
        """
        cards = {d.group: Card(d, d.tiles) for d in sorted(devices, key=lambda d: d.physical_id or 0)}
        inside = []
        for device in devices:
            tile = int(device.label.partition("/")[2])
            units = _units(list(cards.values()), device.wiring)
            [position] = (u.position for u in units if u.card is cards[device.group] and tile in u.tiles)
            inside.append(replace(device, id=re.sub(r"^[0-9]+", str(position), device.id)))
        return inside

    def _cards(self, env: Environment) -> list[Card]:
        listing, health, ps = self.ask(env, "discovery -j", "health -l -j", "ps -j")
        devices = listing.listing(parse_discovery)
        details = self.ask(env, *(f"discovery -d {device.label} -j" for device in devices))
        states, processes = Reading(health, parse_health), Reading(ps, parse_processes)
        busy = working(processes.answers)
        cards = []
        for device, detail in zip(devices, details, strict=True):
            sizes = detail.optional(parse_details)
            tiles, total, used = sizes or (None, None, None)
            known = replace(
                device, memory_mib=total, used_mib=used, processes=tuple(busy.get(device.label, ()))
            )
            known = with_unread(
                _with_health(known, states.answers.get(device.label, {})),
                health=states.why_missing(device.label),
                memory="" if total is not None else detail.complaint(),
                processes=processes.problem,
            )
            cards.append(Card(known, tiles or (2 if re.search(r"Max 1[45]50", device.name) else 1)))
        return cards


def _with_health(card: Device, statuses: dict[str, str]) -> Device:
    """Judge a card by the worst status of its parts."""
    odd = odd_value("xpu-smi", *(status for status in statuses.values() if status not in _STATUSES))
    for status, health in (("Critical", Health.SICK), ("Warning", Health.DEGRADED), ("OK", Health.HEALTHY)):
        if parts := [part.replace("_", " ") for part in statuses if statuses[part] == status]:
            detail = "" if health is Health.HEALTHY else f"{status}: {', '.join(parts)}"
            return with_unread(replace(card, health=health, health_detail=detail), health=odd)
    return with_unread(replace(card, health_detail="xpu-smi knows the status of no part"), health=odd)


def _units(cards: Sequence[Card], hierarchy: str) -> list[Unit]:
    if hierarchy == "COMPOSITE":
        return [Unit(n, card, tuple(range(card.tiles))) for n, card in enumerate(cards)]
    tiles = [(card, tile) for card in cards for tile in range(card.tiles)]
    return [Unit(n, card, (tile,)) for n, (card, tile) in enumerate(tiles)]


def _named(units: Sequence[Unit], entries: Sequence[str]) -> set[tuple[int, int]]:
    """The (unit, tile) pairs that entries such as `1`, `1.0` and `*` name. Those out of range name none."""
    return {
        (n, tile)
        for n, unit in enumerate(units)
        for tile in unit.tiles
        for root, _, part in (entry.partition(".") for entry in entries)
        if (root == "*" or masks.parse_index(root) == n)
        and (part in ("", "*") or masks.parse_index(part) == tile)
    }


def _keep(units: Sequence[Unit], kept: set[tuple[int, int]]) -> list[Unit]:
    cut = [u._replace(tiles=tuple(t for t in u.tiles if (n, t) in kept)) for n, u in enumerate(units)]
    return [unit for unit in cut if unit.tiles]


def _apply_mask(units: list[Unit], mask: str, hierarchy: str) -> list[Unit]:
    if mask in ("", "default"):
        return units
    entries = [entry.strip() for entry in masks.split_mask(mask, trim=False) if entry]
    if not all(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", entry) for entry in entries):
        return []  # the runtime throws
    return _keep(units, _named(units, [e for e in entries if hierarchy == "COMPOSITE" or "." not in e]))


def _apply_selector(units: list[Unit], selector: str) -> list[Unit]:
    """Apply SYCL's filter, such as `level_zero:0,1;!opencl:*`. torch uses only Level Zero devices."""
    only_discards = all(backend.startswith("!") for backend, _ in masks.selector_terms(selector))
    accepted = ["*"] if only_discards else masks.selector_entries(selector, masks.SYCL_ACCEPTS)
    discarded = masks.selector_entries(selector, masks.SYCL_DISCARDS)
    return _keep(units, _named(units, accepted) - _named(units, discarded))


def _device(unit: Unit, hierarchy: str) -> Device:
    card, count = unit.card
    whole = len(unit.tiles) == count
    key, *covers = (f"{card.key}-{tile}" for tile in unit.tiles)

    def share(mib: int | None) -> int | None:
        return None if mib is None else mib * len(unit.tiles) // count

    return replace(
        card,
        id=str(unit.position) if whole or hierarchy != "COMPOSITE" else f"{unit.position}.{unit.tiles[0]}",
        key=key,
        covers=tuple(covers),
        name=card.name if whole else f"{card.name} tile {unit.tiles[0]}",
        memory_mib=share(card.memory_mib),
        used_mib=share(card.used_mib),
        label=f"{card.label}/{unit.tiles[0]}",
        wiring=hierarchy,
        group=card.key,
        physical_id=int(card.label),
        tiles=count,
    )


def working(processes: Mapping[str, list[Process]]) -> dict[str, list[Process]]:
    return {
        label: [p for p in found if p.memory_mib is None or p.memory_mib >= _IDLE_CONTEXT_MIB]
        for label, found in processes.items()
    }


def parse_discovery(text: str) -> list[Device]:
    devices = []
    for entry in sorted(json_document(text)["device_list"] or [], key=lambda e: int(e["device_id"])):
        label, bus = str(int(entry["device_id"])), bus_id(entry.get("pci_bdf_address"))
        devices.append(
            Device(
                backend="xpu",
                id=label,
                key=f"xpu-{bus or entry['uuid']}",
                name=str(entry["device_name"]),
                label=label,
                uuid=str(entry.get("uuid", "")),
                bus_id=bus,
                node=str(entry.get("drm_device", "")),
            )
        )
    return devices


def parse_details(text: str) -> tuple[int | None, int | None, int | None]:
    """A card's tiles, memory and used memory."""
    facts = json_document(text)
    total, free = (mebibytes(facts.get(f"memory_{kind}_size_byte")) for kind in ("physical", "free"))
    return number(facts.get("number_of_tiles")), total, total - free if total and free is not None else None


def parse_health(text: str) -> dict[str, dict[str, str]]:
    """The status of each part, for the cards that have any."""
    cards = {
        str(entry["device_id"]): {
            part: str(facts["status"]) for part, facts in entry.items() if isinstance(facts, dict)
        }
        for entry in json_document(text)["device_list"]
    }
    return {label: statuses for label, statuses in cards.items() if statuses}


def parse_processes(text: str) -> dict[str, list[Process]]:
    processes: dict[str, list[Process]] = {}
    for entry in json_document(text)["device_util_by_proc_list"] or []:
        # The tool lists itself. From version 2, a name is the whole command line.
        name = str(entry["process_name"]).replace("\0", " ").strip()
        if PurePath(name.partition(" ")[0]).name != "xpu-smi":
            process = Process(int(entry["process_id"]), name, mebibytes(entry.get("mem_size"), 1024))
            processes.setdefault(str(entry["device_id"]), []).append(process)
    return processes


BACKEND = Xpu()

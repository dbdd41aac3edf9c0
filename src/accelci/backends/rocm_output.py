"""Reads what amd-smi and rocm-smi print."""

import re
from collections import Counter
from typing import Any

from msgspec.structs import replace

from accelci.backends.model import Device, Health, Process, Unread
from accelci.backends.parsing import MIB, bus_id, is_answer, json_document, mebibytes, number, odd_value
from accelci.backends.readings import with_unread
from accelci.backends.topology import LinkKinds

_UNIT_BYTES = {"B": 1, "KB": 2**10, "MB": MIB, "GB": 2**30}
# Facts about a GPU as Device fields, by its number in the tool.
Facts = dict[str, dict[str, Any]]


def partition_address(bus: str, partition: int) -> str:
    """Give a partition its GPU's bus id with its own number as the function, as newer tools print it."""
    return f"{bus[:-1]}{partition:x}" if bus and partition else bus


def _in_runtime_order(ranked: list[tuple[int | None, Device]]) -> list[Device]:
    """Sort the GPUs as the runtime counts them, and give each its key.

    Older tools print one bus id and one file for all partitions of a GPU.
    """
    if all(rank is not None for rank, _ in ranked):
        ranked = sorted(ranked, key=lambda pair: pair[0] or 0)
    seen: Counter[str] = Counter()
    gpus: list[Device] = []
    for _, gpu in ranked:
        place = gpu.bus_id or gpu.uuid or gpu.label
        bus = partition_address(gpu.bus_id, seen[place])
        key = bus or place + (f"-{seen[place]}" if seen[place] else "")
        node = "" if any(gpu.node == earlier.node for earlier in gpus) else gpu.node
        gpus.append(replace(gpu, key=f"rocm-{key}", bus_id=bus, node=node))
        seen[place] += 1
    return gpus


def _uuid(unique_id: object) -> str:
    digits = re.fullmatch(r"(?:0x|gpu-)0*([1-9a-f][0-9a-f]{0,15})", str(unique_id).lower())
    return f"GPU-{digits[1]:0>16}" if digits else ""


def _gpu(label: str, unique_id: object, bus: object, **facts: Any) -> Device:
    return Device(
        backend="rocm", id=label, key="", label=label, uuid=_uuid(unique_id), bus_id=bus_id(bus), **facts
    )


def _entries(text: str) -> dict[str, Any]:
    document = json_document(text)
    entries = document["gpu_data"] if isinstance(document, dict) else document
    return {str(int(entry["gpu"])): entry for entry in entries}


def _section(entry: Any, name: str) -> dict[str, Any]:
    """Return a section, or an empty one where amd-smi prints "N/A" because it cannot fill it."""
    section = entry.get(name)
    return section if isinstance(section, dict) else {}


def _field(entry: Any, section: str, name: str) -> Any:
    """Return a field, "N/A" if amd-smi says that of its whole section, or None if it is missing."""
    return "N/A" if entry.get(section) == "N/A" else _section(entry, section).get(name)


def _size(size: Any) -> int | None:
    if isinstance(size, dict):
        return mebibytes(size["value"], _UNIT_BYTES[size["unit"]])
    return number(size)


def parse_list(text: str) -> list[Device]:
    entries = _entries(text)
    order = "hip_id" if all(number(e.get("hip_id")) is not None for e in entries.values()) else "node_id"
    ranked = []
    for label, entry in entries.items():
        render = str(entry.get("render"))
        node = f"/dev/dri/{render}" if render.startswith("renderD") else ""
        bus = partition_address(bus_id(entry["bdf"]), number(entry.get("partition_id")) or 0)
        gpu = _gpu(label, entry.get("hip_uuid"), bus, name="AMD GPU", node=node)
        ranked.append((number(entry.get(order)), gpu))
    return _in_runtime_order(ranked)


def parse_static(text: str) -> Facts:
    facts: Facts = {}
    for label, entry in _entries(text).items():
        asic, size = _section(entry, "asic"), _section(entry, "vram").get("size")
        facts[label] = {"name": str(asic.get("market_name", "AMD GPU")), "memory_mib": _size(size)}
        if uuid := _uuid(asic.get("asic_serial")):  # the runtime's UUID, which `list` gives only from 6.4
            facts[label]["uuid"] = uuid
    return facts


def parse_metric(text: str) -> Facts:
    facts: Facts = {}
    for label, entry in _entries(text).items():
        used, count = (
            _field(entry, "mem_usage", "used_vram"),
            _field(entry, "ecc", "total_uncorrectable_count"),
        )
        answers = {"health": count, "memory": used["value"] if isinstance(used, dict) else used}
        odd = {fact: odd_value("amd-smi", value) for fact, value in answers.items() if not is_answer(value)}
        facts[label] = {"used_mib": _size(used), "unread": tuple(map(Unread._make, odd.items()))}
        if errors := number(count):
            facts[label] |= {"health": Health.SICK, "health_detail": f"uncorrectable ECC errors: {errors}"}
        elif errors == 0:
            facts[label]["health"] = Health.HEALTHY
        else:
            facts[label]["health_detail"] = odd.get("health", "it counts no ECC errors")
    return facts


def parse_processes(text: str) -> Facts:
    def process(info: dict[str, Any]) -> Process:
        memory = _section(info, "memory_usage").get("vram_mem", info.get("mem_usage"))
        return Process(int(info["pid"]), str(info.get("name", "")), _size(memory))

    facts: Facts = {}
    for label, entry in _entries(text).items():
        infos = [item["process_info"] for item in entry["process_list"]]  # a sentence, if the GPU is idle
        facts[label] = {"processes": tuple(process(info) for info in infos if not isinstance(info, str))}
    return facts


def parse_amd_topology(text: str) -> LinkKinds:
    return {
        (label, str(link["gpu"])): str(link["link_type"])
        for label, entry in _entries(text).items()
        for link in entry["links"]
        if str(link["gpu"]) != label
    }


def parse_rocm_smi(text: str) -> list[Device]:
    ranked = []
    for card, written in json_document(text).items():
        if label := re.fullmatch(r"card([0-9]+)", card):
            facts = {name.lower(): value for name, value in written.items()}
            sizes = [facts.get(f"vram total {kind}memory (b)") for kind in ("", "used ")]
            gpu = _gpu(
                label[1],
                facts.get("unique id"),
                facts.get("pci bus"),
                name=str(facts.get("card series", "AMD GPU")),
                memory_mib=mebibytes(sizes[0]),
                used_mib=mebibytes(sizes[1]),
                health_detail="accelci has no health query for rocm-smi",
            )
            gpu = with_unread(gpu, memory=odd_value("rocm-smi", *(s for s in sizes if not is_answer(s))))
            ranked.append((number(facts.get("node id")), gpu))
    return _in_runtime_order(ranked)


def parse_rocm_pids(text: str) -> Facts:
    if "PID" not in text:  # its heading has the word, even on an idle host
        raise ValueError("no processes")
    processes: dict[str, list[Process]] = {}
    for pid, labels in re.findall(r"PID ([0-9]+) is using [0-9]+ DRM device\(s\):\s*\n([0-9 ]+)", text):
        for label in labels.split():
            processes.setdefault(label, []).append(Process(int(pid)))
    return {label: {"processes": tuple(found)} for label, found in processes.items()}


def parse_rocm_topology(text: str) -> LinkKinds:
    return {
        (pair[1], pair[2]): str(kind)
        for name, kind in json_document(text)["system"].items()
        if (pair := re.search(r"Link type between DRM devices ([0-9]+) and ([0-9]+)", name))
    }

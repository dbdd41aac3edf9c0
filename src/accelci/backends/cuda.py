"""NVIDIA GPUs, through nvidia-smi."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from accelci.backends import masks, tool
from accelci.backends.model import Access, Device, EnvChanges, Environment, Health, Pairing, Process
from accelci.backends.parsing import bus_id, number
from accelci.backends.vendor import Vendor
from accelci.errors import InfrastructureError
from accelci.worker.registry import STACKS

_CSV = "--format=csv,noheader,nounits"
GPU_FIELDS = "index,uuid,name,pci.bus_id,memory.total,memory.used"
PROCESS_FIELDS = "gpu_uuid,pid,process_name,used_gpu_memory"
# One unknown field fails a whole query, so each that some drivers lack is asked for by itself.
MIG_FIELDS = "uuid,mig.mode.current"
ECC_FIELDS = "uuid,ecc.errors.uncorrected.volatile.total"
RECOVERY_FIELDS = "uuid,gpu_recovery_action"
_LOST = re.compile(r"requires reset|is lost|unknown error|ERR!", re.IGNORECASE)
# A corrupt infoROM, a GPU that fell off the bus, and any other fault of one GPU. The rows still hold.
_FAULTS_OF_ONE_GPU = (14, 15, 255)
_SLICE_RULE = "a MIG slice works only alone, because NCCL does not support MIG"


class Cuda(Vendor):
    """The backend for NVIDIA GPUs and their MIG slices."""

    stack = STACKS["cuda"]
    tools = ("nvidia-smi",)
    topology_query = "topo -m"
    kubernetes_resource = "nvidia.com/gpu"

    def discover(self, env: Environment) -> list[Device]:
        listing, mig, ecc, recovery, apps = self.ask(
            env,
            *(f"--query-gpu={f} {_CSV}" for f in (GPU_FIELDS, MIG_FIELDS, ECC_FIELDS, RECOVERY_FIELDS)),
            f"--query-compute-apps={PROCESS_FIELDS} {_CSV}",
        )
        errors, actions = ecc.optional(parse_field) or {}, recovery.optional(parse_field) or {}
        processes = apps.optional(parse_processes) or {}
        gpus = [
            replace(
                with_health(gpu, errors.get(gpu.uuid, ""), actions.get(gpu.uuid, "")),
                processes=tuple(processes.get(gpu.uuid, ())),
            )
            for gpu in listing.listing(parse_gpus)
        ]
        mask = env.get("CUDA_VISIBLE_DEVICES")
        sliced = {uuid for uuid, mode in (mig.optional(parse_field) or {}).items() if mode == "Enabled"}
        if sliced or gpus != masks.numbered(gpus):  # with MIG, or a GPU missing, indexes are not safe
            slices = self.ask(env, "-L")[0].listing(parse_slices) if sliced else []
            return _visible_by_uuid(gpus, sliced, slices, mask)
        visible = masks.select(mask, lambda entry: _find(entry, gpus), gpus, repeat="hides all")
        _check_order(visible, gpus, env)
        return visible

    def answered(self, reply: tool.Reply) -> bool:
        return reply.code in _FAULTS_OF_ONE_GPU and "GPU-" in reply.output

    def pairing(self, devices: Sequence[Device], env: Environment) -> Pairing:
        whole = super().pairing([device for device in devices if not _is_slice(device)], env)
        return replace(whole, alone={device.key: _SLICE_RULE for device in devices if _is_slice(device)})

    def beside_mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    def access(self, devices: Sequence[Device], env: Environment) -> Access:
        uuids = tuple(device.uuid for device in devices)
        return Access(plugin="nvidia", plugin_ids=uuids, capabilities=("gpu", "compute", "utility"))

    def renumbered(self, devices: Sequence[Device]) -> list[Device]:
        if any(map(_is_slice, devices)):
            return [replace(device, id=device.uuid) for device in devices]
        return super().renumbered(devices)


def _is_slice(device: Device) -> bool:
    return device.uuid.startswith("MIG-")


def _find(entry: str, gpus: Sequence[Device]) -> Device | None:
    return masks.by_index(entry, gpus) or masks.by_uuid_prefix(entry, gpus)


def _check_order(visible: Sequence[Device], gpus: Sequence[Device], env: Environment) -> None:
    """By default CUDA counts from the fastest GPU, an order that no tool prints."""
    if (
        env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
        and len({gpu.name for gpu in gpus}) > 1
        and len(visible) < len(gpus)
        and any(device.id.isdigit() for device in visible)
    ):
        raise InfrastructureError(
            f"This host mixes GPU models, so CUDA_VISIBLE_DEVICES={env['CUDA_VISIBLE_DEVICES']} "
            "does not say which GPUs it means.",
            "Set CUDA_DEVICE_ORDER=PCI_BUS_ID to count as nvidia-smi does, or list UUIDs.",
        )


def _visible_by_uuid(
    gpus: Sequence[Device], sliced: set[str], slices: Sequence[tuple[str, str, str]], mask: str | None
) -> list[Device]:
    """An entry that names a sliced GPU gets its first slice."""
    parts = {gpu.uuid: [] if gpu.uuid in sliced else [gpu] for gpu in gpus}
    for gpu in gpus:
        parts[gpu.uuid] += [_slice(gpu, profile, uuid) for of, profile, uuid in slices if of == gpu.uuid]
    devices = [device for group in parts.values() for device in group]

    def find(entry: str) -> Device | None:
        if gpu := _find(entry, gpus):
            return next(iter(parts[gpu.uuid]), None)
        return masks.by_uuid_prefix(entry, devices)

    return [replace(d, id=d.uuid) for d in masks.select(mask, find, devices, repeat="hides all")]


def _slice(gpu: Device, profile: str, uuid: str) -> Device:
    size = re.search(r"([0-9]+)gb", profile)
    # nvidia-smi gives used memory and processes for the whole GPU only, and a slice has no NVLink.
    return replace(
        gpu,
        key=_key(uuid),
        uuid=uuid,
        name=f"{gpu.name} MIG {profile}",
        memory_mib=int(size[1]) * 1024 if size else None,
        used_mib=None,
        processes=(),
        label="",
    )


def _key(uuid: str) -> str:
    return f"cuda-{uuid.replace('/', '-')}"


def with_health(gpu: Device, ecc_errors: str, recovery_action: str) -> Device:
    if lost := _LOST.search(f"{gpu.health_detail} {ecc_errors} {recovery_action}"):
        return replace(gpu, health=Health.SICK, health_detail=f"nvidia-smi says '{lost[0]}'")
    if recovery_action[:1].isalpha() and recovery_action not in ("None", "N/A"):
        return replace(gpu, health=Health.SICK, health_detail=f"needs recovery: {recovery_action}")
    if count := number(ecc_errors):
        return replace(gpu, health=Health.SICK, health_detail=f"uncorrected ECC errors: {count}")
    known = recovery_action == "None" or count == 0
    return replace(gpu, health=Health.HEALTHY if known else Health.UNKNOWN)


def _rows(text: str) -> list[list[str]]:
    """nvidia-smi quotes nothing, and prints warnings among the rows."""
    return [[cell.strip() for cell in line.split(",")] for line in text.splitlines() if "GPU-" in line]


def parse_gpus(text: str) -> list[Device]:
    gpus = [
        Device(
            backend="cuda",
            id=index,
            key=_key(uuid),
            name=", ".join(name),
            memory_mib=number(total),
            used_mib=number(used),
            health_detail=used if _LOST.search(used) else "",
            label=index,
            uuid=uuid,
            bus_id=bus_id(bus),
            physical_id=int(index),
        )
        for index, uuid, *name, bus, total, used in (row for row in _rows(text) if row[0].isdigit())
    ]
    if not gpus:
        raise ValueError("no rows")
    return sorted(gpus, key=lambda gpu: int(gpu.id))


def parse_field(text: str) -> dict[str, str]:
    return {row[0]: row[1] for row in _rows(text) if len(row) == 2}


def parse_processes(text: str) -> dict[str, list[Process]]:
    processes: dict[str, list[Process]] = {}
    for uuid, pid, *name, memory in (row for row in _rows(text) if len(row) > 3 and row[1].isdigit()):
        processes.setdefault(uuid, []).append(Process(int(pid), ",".join(name), number(memory)))
    return processes


def parse_slices(text: str) -> list[tuple[str, str, str]]:
    """The parent's UUID, the profile and the UUID of each MIG slice in `nvidia-smi -L`."""
    slices = []
    parent = ""
    for line in text.splitlines():
        if gpu := re.match(r"GPU \d+: .*\(UUID: (\S+)\)", line):
            parent = gpu[1]
        elif part := re.match(r"\s+MIG (\S+) .*\(UUID: (\S+)\)", line):
            slices.append((parent, part[1], part[2]))
    if not parent:
        raise ValueError("no GPUs")
    return slices


BACKEND = Cuda()

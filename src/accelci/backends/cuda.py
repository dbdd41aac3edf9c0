"""NVIDIA GPUs, through nvidia-smi."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from accelci.backends import cuda_output as output
from accelci.backends import masks, nodes, tool
from accelci.backends.model import Access, Device, EnvChanges, Environment, Health, Pairing
from accelci.backends.readings import Reading, with_unread
from accelci.backends.vendor import Vendor
from accelci.errors import InfrastructureError
from accelci.worker.masks import split_mask
from accelci.worker.registry import STACKS

_CSV = "--format=csv,noheader,nounits"
_GPU_QUERIES = (output.GPU_FIELDS, output.MIG_FIELDS, output.STATE_FIELDS, output.RECOVERY_FIELDS)
_UNKNOWN_FIELD = "is not a valid field to query"
# nvidia-smi's exit codes for a corrupt infoROM, a GPU that fell off the bus, and any other fault of one GPU.
# Its output can still be used.
_FAULTS_OF_ONE_GPU = (14, 15, 255)
_SLICE_RULE = "a MIG slice works only alone, because NCCL does not support MIG"
# The last is WSL's one file for all GPUs.
_CONTROL_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/dxg")
_MIG_MINORS = Path("/proc/driver/nvidia-caps/mig-minors")

T = TypeVar("T")


class _NewerField(Reading[T]):
    """The reading of a field that older drivers do not have. That is no failure."""

    def __init__(self, reply: tool.Reply, parse: Callable[[str], Mapping[str, T]]) -> None:
        super().__init__(reply, parse)
        self._is_offered = _UNKNOWN_FIELD not in reply.said

    def why_missing(self, name: str) -> str:
        return super().why_missing(name) if self._is_offered else ""


class Cuda(Vendor):
    """The backend for NVIDIA GPUs and their MIG slices."""

    stack = STACKS["cuda"]
    tools = ("nvidia-smi",)
    tool_folders = ("/usr/lib/wsl/lib", "/usr/sbin")  # on WSL and on Jetson
    topology_query = "topo -m"
    kubernetes_resource = "nvidia.com/gpu"

    def discover(self, env: Environment) -> list[Device]:
        listing, mig, state, recovery, apps = self.ask(
            env,
            *(f"--query-gpu={fields} {_CSV}" for fields in _GPU_QUERIES),
            f"--query-compute-apps={output.PROCESS_FIELDS} {_CSV}",
        )
        modes, actions = _NewerField(mig, output.parse_field), _NewerField(recovery, output.parse_field)
        states, processes = Reading(state, output.parse_states), Reading(apps, output.parse_processes)
        gpus = [
            with_unread(
                _with_state(
                    replace(gpu, processes=tuple(processes.answers.get(gpu.uuid, ()))),
                    states.answers.get(gpu.uuid, output.State()),
                    actions.answers.get(gpu.uuid, ""),
                ),
                health=states.why_missing(gpu.uuid) or actions.why_missing(gpu.uuid),
                processes=processes.problem,
                MIG_mode=modes.why_missing(gpu.uuid),
                neighbours=listing.lost_hardware and f"nvidia-smi says '{listing.lost_hardware}'",
            )
            for gpu in listing.listing(output.parse_gpus)
        ]
        mask = env.get("CUDA_VISIBLE_DEVICES")
        sliced = {uuid for uuid, mode in modes.answers.items() if mode == "Enabled"}
        if sliced or gpus != masks.numbered(gpus):  # with MIG, or a GPU missing, indexes are not safe
            slices = self.ask(env, "-L")[0].listing(output.parse_slices) if sliced else []
            return _visible_by_uuid(gpus, sliced, slices, mask)
        visible = masks.select(mask, lambda entry: _find(entry, gpus), gpus, repeat="hides all")
        _check_order(visible, gpus, env)
        return visible

    def answered(self, reply: tool.Reply) -> bool:
        # With no process to list, only the remark about that GPU is printed.
        has_rows = output.UUID.search(reply.output) or "--query-compute-apps" in reply.command
        return reply.code in _FAULTS_OF_ONE_GPU and bool(has_rows)

    def pairing(self, devices: Sequence[Device], env: Environment) -> Pairing:
        whole = super().pairing([device for device in devices if not _is_slice(device)], env)
        return replace(whole, alone={device.key: _SLICE_RULE for device in devices if _is_slice(device)})

    def beside_mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    def access(self, devices: Sequence[Device], env: Environment) -> Access:
        # The engine does not know of the files that the toolkit's hook adds, so `systemctl daemon-reload`
        # would take those away from a running container.
        minors = dict(self.ask(env, "-q -x")[0].listing(output.parse_minors)) if devices else {}
        files = [file for device in devices for file in (*_own_nodes(device, minors), *_CONTROL_NODES)]
        return Access(
            nodes=nodes.existing(*files),
            plugin="nvidia",
            plugin_ids=tuple(device.uuid for device in devices),
            capabilities=("gpu", "compute", "utility"),
            # NCCL 2.24 to 2.26.4 would otherwise make NUMA calls that Docker blocks.
            variables={"NCCL_CUMEM_HOST_ENABLE": "0"},
        )

    def renumbered(self, devices: Sequence[Device]) -> list[Device]:
        if any(map(_is_slice, devices)):
            return [replace(device, id=device.uuid) for device in devices]
        return super().renumbered(devices)


def _with_state(gpu: Device, state: output.State, recovery_action: str) -> Device:
    gpu = output.with_health(gpu, state.ecc_errors, recovery_action)
    if state.compute_mode == "Prohibited" and gpu.health is not Health.SICK:
        gpu = replace(gpu, health=Health.SICK, health_detail="its compute mode is Prohibited")
    # An MPS server is that one process, on behalf of any number of clients.
    has_mps = any("nvidia-cuda-mps" in process.name for process in gpu.processes)
    return replace(
        gpu,
        exclusive=state.compute_mode.startswith("Exclusive") and not has_mps,
        persistent=state.persistence_mode != "Disabled",
    )


def _own_nodes(device: Device, minors: Mapping[str, output.Minors]) -> list[str]:
    """List a GPU's file, and for a slice also the two that grant its GPU instance and compute instance."""
    found = minors.get(device.group or device.uuid)
    if found is None or found.gpu is None:  # as on WSL and Jetson, which have no file for each GPU
        return []
    files = [f"/dev/nvidia{found.gpu}"]
    if _is_slice(device) and int(device.label) < len(found.slices) and _MIG_MINORS.exists():
        instance, compute = found.slices[int(device.label)]
        grants = rf"^gpu{found.gpu}/gi{instance}/(?:ci{compute}/)?access ([0-9]+)$"
        numbers = re.findall(grants, _MIG_MINORS.read_text(), re.MULTILINE)
        files += [f"/dev/nvidia-caps/nvidia-cap{number}" for number in numbers]
    return files


def _is_slice(device: Device) -> bool:
    return device.uuid.startswith("MIG-")


def _find(entry: str, gpus: Sequence[Device]) -> Device | None:
    return masks.by_index(entry, gpus) or masks.by_uuid_prefix(entry, gpus)


def _check_order(visible: Sequence[Device], gpus: Sequence[Device], env: Environment) -> None:
    """Refuse a numeric mask that is ambiguous on a host with several GPU models.

    By default CUDA counts from the fastest GPU, an order that no tool prints.
    """
    entries = takewhile(lambda entry: _find(entry, gpus), split_mask(env.get("CUDA_VISIBLE_DEVICES", "")))
    if (
        env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
        and len({gpu.name for gpu in gpus}) > 1
        and len(visible) < len(gpus)
        and any(entry.isdigit() for entry in entries)
    ):
        raise InfrastructureError(
            f"This host mixes GPU models, so CUDA_VISIBLE_DEVICES={env['CUDA_VISIBLE_DEVICES']} "
            "does not say which GPUs it means.",
            "Set CUDA_DEVICE_ORDER=PCI_BUS_ID to count as nvidia-smi does, or list UUIDs.",
        )


def _visible_by_uuid(
    gpus: Sequence[Device], sliced: set[str], slices: Sequence[tuple[str, str, str]], mask: str | None
) -> list[Device]:
    """List the GPUs and MIG slices that a mask leaves visible.

    An entry for a sliced GPU gets its first slice.
    """
    parts = {gpu.uuid: [] if gpu.uuid in sliced else [gpu] for gpu in gpus}
    for gpu in gpus:
        own = [(profile, uuid) for parent, profile, uuid in slices if parent == gpu.uuid]
        parts[gpu.uuid] += [_slice(gpu, position, *part) for position, part in enumerate(own)]
    devices = [device for group in parts.values() for device in group]

    def find(entry: str) -> Device | None:
        if gpu := _find(entry, gpus):
            return next(iter(parts[gpu.uuid]), None)
        return masks.by_uuid_prefix(entry, devices)

    return [replace(d, id=d.uuid) for d in masks.select(mask, find, devices, repeat="hides all")]


def _slice(gpu: Device, position: int, profile: str, uuid: str) -> Device:
    size = re.search(r"([0-9]+)gb", profile)
    # nvidia-smi gives used memory and processes for the whole GPU only.
    return replace(
        gpu,
        key=output.key_of(uuid),
        uuid=uuid,
        name=f"{gpu.name} MIG {profile}",
        memory_mib=int(size[1]) * 1024 if size else None,
        used_mib=None,
        processes=(),
        label=str(position),
        group=gpu.uuid,
    )


BACKEND = Cuda()

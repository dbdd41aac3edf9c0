"""AMD GPUs, through amd-smi or else the older rocm-smi."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from accelci.backends import masks, nodes, tool, topology
from accelci.backends.model import Access, Device, EnvChanges, Environment, Health
from accelci.backends.parsing import number
from accelci.backends.readings import Reading, with_plausible_processes, with_unread
from accelci.backends.rocm_output import (
    parse_amd_topology,
    parse_list,
    parse_metric,
    parse_processes,
    parse_rocm_pids,
    parse_rocm_smi,
    parse_rocm_topology,
    parse_static,
    partition_address,
)
from accelci.backends.vendor import Vendor
from accelci.errors import InfrastructureError
from accelci.worker.masks import mask_in_force
from accelci.worker.registry import STACKS

KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


class Rocm(Vendor):
    """The backend for AMD GPUs."""

    stack = STACKS["rocm"]
    tools = ("amd-smi", "rocm-smi")
    tool_folders = ("/opt/rocm/bin",)
    kubernetes_resource = "amd.com/gpu"

    def discover(self, env: Environment) -> list[Device]:
        gpus = in_kernel_order(_with_health_of_whole_gpu(self._list(env)), read_kfd(KFD_NODES))
        gpus = [
            replace(with_plausible_processes(gpu), physical_id=int(gpu.id)) for gpu in masks.numbered(gpus)
        ]
        # ROCr filters first and renumbers. HIP's list counts within what is left.
        lower = env.get("ROCR_VISIBLE_DEVICES")
        left = masks.numbered(masks.select(lower, lambda e: _find(e, gpus), gpus, repeat="ends the list"))
        upper = mask_in_force(env, self.stack.lists)
        return masks.select(upper, lambda e: _find_exact(e, left), left, repeat="is skipped", trim=False)

    def beside_mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        return {"CUDA_VISIBLE_DEVICES": None}

    def access(self, devices: Sequence[Device], env: Environment) -> Access:
        gpus = [replace(gpu, node=gpu.node or nodes.render_node(gpu.bus_id)) for gpu in devices]
        return Access(nodes=nodes.own(gpus) | nodes.required("/dev/kfd"))

    def ask_topology(self, env: Environment) -> tuple[tool.Reply, topology.Parser]:
        if self.locate("amd-smi", env):
            return self.ask(env, "topology --json")[0], parse_amd_topology
        return self.ask(env, "--showtopotype --json", of="rocm-smi")[0], parse_rocm_topology

    def _list(self, env: Environment) -> list[Device]:
        if not self.locate("rocm-smi", env):
            return self._ask_amd_smi(env)
        if not self.locate("amd-smi", env):
            return self._ask_rocm_smi(env)
        try:
            return self._ask_amd_smi(env)
        except InfrastructureError as error:
            # Early amd-smi releases ship beside a rocm-smi that works where they do not.
            return [with_unread(gpu, health=error.cause.rstrip(".")) for gpu in self._ask_rocm_smi(env)]

    def _ask_rocm_smi(self, env: Environment) -> list[Device]:
        query = "--showproductname --showuniqueid --showbus --showmeminfo vram --json"
        listing, reply = self.ask(env, query, "--showpidgpus", of="rocm-smi")
        pids = Reading(reply, parse_rocm_pids)
        return [
            with_unread(_with(gpu, pids), processes=pids.problem) for gpu in listing.listing(parse_rocm_smi)
        ]

    def _ask_amd_smi(self, env: Environment) -> list[Device]:
        full, plain, *replies = self.ask(
            env,
            "list -e --json",  # from ROCm 6.4
            "list --json",
            "static --asic --vram --bus --json",
            "metric --mem-usage --ecc --json",
            "process --json",
        )
        static, metric, process = map(Reading, replies, (parse_static, parse_metric, parse_processes))
        return [
            with_unread(
                _with(gpu, static, metric, process),
                health=metric.why_missing(gpu.label),
                memory=metric.why_missing(gpu.label) or static.why_missing(gpu.label),
                processes=process.why_missing(gpu.label),
            )
            for gpu in full.optional(parse_list) or plain.listing(parse_list)
        ]


def _with(gpu: Device, *readings: Reading[dict[str, Any]]) -> Device:
    facts = {name: value for each in readings for name, value in each.answers.get(gpu.label, {}).items()}
    known = replace(gpu, **facts)
    # A GPU's partitions share a serial number, so the listing's own UUID comes first.
    return replace(known, uuid=gpu.uuid or known.uuid)


def _with_health_of_whole_gpu(gpus: Sequence[Device]) -> list[Device]:
    """Give each partition the health of its GPU's first one.

    Only that one reports what concerns the whole GPU, such as ECC errors.
    """
    first = {gpu.bus_id[:-1]: gpu for gpu in gpus if gpu.bus_id.endswith(".0")}

    def judged(gpu: Device) -> Device:
        whole = first.get(gpu.bus_id[:-1], gpu)
        if whole.health is Health.SICK or (gpu.health is Health.UNKNOWN and not gpu.unread):
            return replace(gpu, health=whole.health, health_detail=whole.health_detail)
        return gpu

    return list(map(judged, gpus))


def _find(entry: str, gpus: Sequence[Device]) -> Device | None:
    return masks.by_index(entry, gpus) or masks.by_uuid_prefix(entry, gpus)


def _find_exact(entry: str, gpus: Sequence[Device]) -> Device | None:
    return next((gpu for gpu in gpus if entry and entry in (gpu.id, gpu.uuid)), None)


def read_kfd(directory: Path) -> list[tuple[str, str]]:
    """List the bus id and render node of each GPU that this process may open, in ROCr's order."""
    gpus = []
    for path in sorted(directory.glob("[0-9]*/properties"), key=lambda path: number(path.parent.name) or 0):
        with suppress(OSError, KeyError):  # a container cannot read those of GPUs that it lacks
            facts = {name: int(n) for name, n in re.findall(r"(\w+) ([0-9]+)", path.read_text())}
            if facts["simd_count"]:
                at = facts["location_id"]
                bus = f"{facts.get('domain', 0):04x}:{at >> 8 & 255:02x}:{at >> 3 & 31:02x}.{at & 7}"
                # A partition's number is in the top four bits, or with other kernels in the function.
                gpus.append(
                    (partition_address(bus, at >> 28), f"/dev/dri/renderD{facts['drm_render_minor']}")
                )
    return gpus


def in_kernel_order(gpus: list[Device], kfd: Sequence[tuple[str, str]]) -> list[Device]:
    """Keep the GPUs that the kernel lets this process open, in the kernel's order.

    Older tools do not print the runtime's order, and list the whole host's GPUs inside a container.
    """
    by_bus = {gpu.bus_id: gpu for gpu in gpus}
    buses = {bus for bus, _ in kfd}
    if kfd and len(by_bus) == len(gpus) and len(buses) == len(kfd) and buses <= by_bus.keys():
        return [replace(by_bus[bus], node=node) for bus, node in kfd]
    return gpus


BACKEND = Rocm()

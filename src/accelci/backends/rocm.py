"""AMD GPUs, through amd-smi or else the older rocm-smi."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from accelci.backends import masks, nodes, tool
from accelci.backends.model import Access, Device, EnvChanges, Environment
from accelci.backends.parsing import number
from accelci.backends.rocm_output import (
    Facts,
    parse_amd_topology,
    parse_list,
    parse_metric,
    parse_processes,
    parse_rocm_pids,
    parse_rocm_smi,
    parse_rocm_topology,
    parse_static,
)
from accelci.backends.topology import LinkKinds
from accelci.backends.vendor import Vendor
from accelci.errors import InfrastructureError
from accelci.worker.masks import mask_in_force
from accelci.worker.registry import STACKS

_KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


class Rocm(Vendor):
    """The backend for AMD GPUs."""

    stack = STACKS["rocm"]
    tools = ("amd-smi", "rocm-smi")
    kubernetes_resource = "amd.com/gpu"

    def discover(self, env: Environment) -> list[Device]:
        gpus = masks.numbered(in_kernel_order(self._list(env), read_kfd(_KFD_NODES)))
        gpus = [replace(gpu, physical_id=int(gpu.id)) for gpu in gpus]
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

    def link_kinds(self, env: Environment) -> LinkKinds:
        if tool.locate("amd-smi", env):
            return self.ask(env, "topology --json")[0].optional(parse_amd_topology) or {}
        return self.ask(env, "--showtopotype --json", of="rocm-smi")[0].optional(parse_rocm_topology) or {}

    def _list(self, env: Environment) -> list[Device]:
        if tool.locate("rocm-smi", env) is None:
            return self._ask_amd_smi(env)
        # Early amd-smi releases ship beside a rocm-smi that works where they do not.
        with suppress(InfrastructureError):
            return self._ask_amd_smi(env)
        query = "--showproductname --showuniqueid --showbus --showmeminfo vram --json"
        listing, pids = self.ask(env, query, "--showpidgpus", of="rocm-smi")
        return _with(listing.listing(parse_rocm_smi), pids.optional(parse_rocm_pids) or {})

    def _ask_amd_smi(self, env: Environment) -> list[Device]:
        full, plain, static, metric, process = self.ask(
            env,
            "list -e --json",  # from ROCm 6.4
            "list --json",
            "static --asic --vram --bus --json",
            "metric --mem-usage --ecc --json",
            "process --json",
        )
        gpus = full.optional(parse_list) or plain.listing(parse_list)
        for reply, parse in ((static, parse_static), (metric, parse_metric), (process, parse_processes)):
            gpus = _with(gpus, reply.optional(parse) or {})
        return gpus


def _with(gpus: list[Device], facts: Facts) -> list[Device]:
    known = [replace(gpu, **facts.get(gpu.label, {})) for gpu in gpus]
    # A GPU's partitions share a serial number, so the listing's own UUID comes first.
    return [replace(new, uuid=old.uuid or new.uuid) for old, new in zip(gpus, known, strict=True)]


def _find(entry: str, gpus: Sequence[Device]) -> Device | None:
    return masks.by_index(entry, gpus) or masks.by_uuid_prefix(entry, gpus)


def _find_exact(entry: str, gpus: Sequence[Device]) -> Device | None:
    return next((gpu for gpu in gpus if entry and entry in (gpu.id, gpu.uuid)), None)


def read_kfd(directory: Path) -> list[tuple[str, str]]:
    """Bus id and render node of each GPU that this process may open, in the order that ROCr counts."""
    gpus = []
    for path in sorted(directory.glob("[0-9]*/properties"), key=lambda path: number(path.parent.name) or 0):
        with suppress(OSError, KeyError):  # a container cannot read those of GPUs that it lacks
            facts = {name: int(n) for name, n in re.findall(r"(\w+) ([0-9]+)", path.read_text())}
            if facts["simd_count"]:
                at = facts["location_id"]
                bus = f"{facts.get('domain', 0):04x}:{at >> 8:02x}:{at >> 3 & 31:02x}.{at & 7}"
                gpus.append((bus, f"/dev/dri/renderD{facts['drm_render_minor']}"))
    return gpus


def in_kernel_order(gpus: list[Device], kfd: Sequence[tuple[str, str]]) -> list[Device]:
    """Older tools do not print the runtime's order, and list the whole host's GPUs inside a container."""
    by_bus = {gpu.bus_id: gpu for gpu in gpus}
    buses = {bus for bus, _ in kfd}
    if kfd and len(by_bus) == len(gpus) and len(buses) == len(kfd) and buses <= by_bus.keys():
        return [replace(by_bus[bus], node=node) for bus, node in kfd]
    return gpus


BACKEND = Rocm()

"""Moore Threads GPUs, through mthreads-gmi."""

import re
from collections.abc import Sequence

from accelci.backends import masks, nodes
from accelci.backends.model import Access, Device, Environment, Process
from accelci.backends.parsing import bus_id, odd_value
from accelci.backends.readings import with_unread
from accelci.backends.vendor import Vendor
from accelci.worker.registry import STACKS

_GPU = re.compile(r"^([0-9]+) +([^|\n]*)\|([^|\n]*)\|.*?(?:\b([0-9]+)MiB\(([0-9]+)MiB\).*)?$", re.MULTILINE)
_PROCESS = re.compile(r"^([0-9]+) +([0-9]+) (.*) ([0-9]+)MiB *$", re.MULTILINE)


class Musa(Vendor):
    """The backend for Moore Threads GPUs."""

    stack = STACKS["musa"]
    tools = ("mthreads-gmi",)
    kubernetes_resource = "mthreads.com/gpu"

    def discover(self, env: Environment) -> list[Device]:
        [reply] = self.ask(env, "")
        gpus = masks.numbered(reply.listing(parse_gpus))
        mask = env.get("MUSA_VISIBLE_DEVICES")
        return masks.select(mask, lambda entry: masks.by_index(entry, gpus), gpus, repeat="hides all")

    def access(self, devices: Sequence[Device], env: Environment) -> Access:
        render = nodes.existing(*(nodes.render_node(device.bus_id) for device in devices))
        return Access(nodes=nodes.own(devices) | render, files=self.tool_file(env))


def parse_gpus(text: str) -> list[Device]:
    """Parse the tool's output: a table of GPUs, then one of processes."""
    table, heading, rest = text.partition("Processes:")
    processes = _PROCESS.findall(rest)
    gpus = [
        Device(
            backend="musa",
            id=index,
            key=f"musa-{bus_id(bus) or index}",
            name=name.strip(),
            memory_mib=int(total) if total else None,
            used_mib=int(used) if used else None,
            health_detail="accelci has no health query for mthreads-gmi",
            processes=tuple(
                Process(int(pid), command.strip(), int(mib))
                for gpu, pid, command, mib in processes
                if gpu == index
            ),
            bus_id=bus_id(bus),
            node=f"/dev/mtgpu.{index}",
            physical_id=int(index),
        )
        for index, name, bus, used, total in _GPU.findall(table)
    ]
    if not gpus:
        raise ValueError("no rows")
    is_read = heading and len(processes) == len(re.findall(r"^[0-9]", rest, re.MULTILINE))
    return [
        with_unread(
            gpu,
            memory=odd_value("mthreads-gmi", None) if gpu.memory_mib is None else "",
            processes="" if is_read else "mthreads-gmi's table of processes has an unknown layout",
        )
        for gpu in gpus
    ]


BACKEND = Musa()

"""What the backends that ask a vendor's tool have in common."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from accelci.backends import masks, nodes, tool, topology
from accelci.backends.model import Access, Device, EnvChanges, Environment, Pairing
from accelci.worker.registry import Stack

_NO_TOPOLOGY = re.compile(r"not support", re.IGNORECASE)


class Vendor(ABC):
    """The base of backends that ask a vendor's tool. Gives the defaults, and holds no state."""

    stack: Stack
    tools: tuple[str, ...]  # any one of them will do
    tool_folders: tuple[str, ...] = ()  # where the vendor installs them, searched after PATH
    topology_query = ""  # arguments that make the first tool print a link matrix
    kubernetes_resource = ""

    def present(self, env: Environment) -> bool:
        return any(self.locate(name, env) for name in self.tools)

    def locate(self, name: str, env: Environment) -> Path | None:
        return tool.locate(name, self._for_tools(env))

    def _for_tools(self, env: Environment) -> dict[str, str]:
        folders = [folder for folder in self.tool_folders if Path(folder).is_dir()]
        path = os.pathsep.join(filter(None, [env.get("PATH", os.defpath), *folders]))
        # Some tools obey the masks, and would renumber what is left.
        return {**masks.lifted(self.stack, env), "PATH": path}

    @abstractmethod
    def discover(self, env: Environment) -> list[Device]: ...

    def pairing(self, devices: Sequence[Device], env: Environment) -> Pairing:
        kinds, unread = self._read_links(devices, env)
        return Pairing(legal=self.legal_sets(devices), links=topology.links(devices, kinds), unread=unread)

    def _read_links(self, devices: Sequence[Device], env: Environment) -> tuple[topology.LinkKinds, str]:
        """Return the links that the tool gives, and why any are missing."""
        asked = self.ask_topology(env) if len(devices) > 1 else None
        if asked is None:
            return {}, ""
        reply, parse = asked
        kinds = reply.optional(parse)
        if not kinds:  # some products have no links, and their tool says so
            return {}, "" if _NO_TOPOLOGY.search(reply.said) else reply.complaint()
        missing = topology.left_out(devices, kinds)
        return kinds, f"{reply.title} leaves out {masks.device_ids(missing)}" if missing else ""

    def legal_sets(self, devices: Sequence[Device]) -> tuple[tuple[str, ...], ...] | None:
        return None

    def ask_topology(self, env: Environment) -> tuple[tool.Reply, topology.Parser] | None:
        """Return the tool's table of links, and what reads it. None if the tool has no such query."""
        return (self.ask(env, self.topology_query)[0], topology.parse_matrix) if self.topology_query else None

    def mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        if not devices:
            return self.stack.hide_all()
        return {self.stack.mask_variables[0]: masks.device_ids(devices), **self.beside_mask(devices, env)}

    def beside_mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        """What else must be set or removed for the mask to mean these devices."""
        return {}

    def port_env(self, ports: range) -> dict[str, str]:
        return {}

    def access(self, devices: Sequence[Device], env: Environment) -> Access:
        return Access(nodes=nodes.own(devices))

    def renumbered(self, devices: Sequence[Device]) -> list[Device]:
        keys = [device.key for device in sorted(devices, key=lambda device: device.physical_id or 0)]
        return [replace(device, id=str(keys.index(device.key))) for device in devices]

    def tool_file(self, env: Environment) -> dict[str, str]:
        """Return the tool's entry for `Access.files`, where it comes with the driver and not the image."""
        path = self.locate(self.tools[0], env)
        return {f"/usr/local/bin/{path.name}": str(path)} if path else {}

    def ask(self, env: Environment, *queries: str, of: str = "", cwd: str | None = None) -> list[tool.Reply]:
        replies = tool.run(of or self.tools[0], queries, self._for_tools(env), cwd)
        return [replace(reply, failure="") if self.answered(reply) else reply for reply in replies]

    def answered(self, reply: tool.Reply) -> bool:
        """Whether the output can be used although the tool failed."""
        return False

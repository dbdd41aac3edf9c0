"""What the backends that ask a vendor's tool have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec.structs import replace

from accelci.backends import masks, nodes, tool, topology
from accelci.backends.model import Access, Device, EnvChanges, Environment, Pairing
from accelci.worker.registry import Stack


class Vendor(ABC):
    """The base of backends that ask a vendor's tool. Gives the defaults, and holds no state."""

    stack: Stack
    tools: tuple[str, ...]  # any one of them will do
    topology_query = ""  # arguments that make the first tool print a link matrix
    kubernetes_resource = ""

    def present(self, env: Environment) -> bool:
        return any(tool.locate(name, env) for name in self.tools)

    @abstractmethod
    def discover(self, env: Environment) -> list[Device]: ...

    def pairing(self, devices: Sequence[Device], env: Environment) -> Pairing:
        kinds = self.link_kinds(env) if len(devices) > 1 else {}
        return Pairing(legal=self.legal_sets(devices), links=topology.links(devices, kinds))

    def legal_sets(self, devices: Sequence[Device]) -> tuple[tuple[str, ...], ...] | None:
        return None

    def link_kinds(self, env: Environment) -> topology.LinkKinds:
        if not self.topology_query:
            return {}
        [reply] = self.ask(env, self.topology_query)
        return reply.optional(topology.parse_matrix) or {}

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
        """For `Access.files`, where the tool comes with the driver and not with the image."""
        path = tool.locate(self.tools[0], env)
        return {f"/usr/local/bin/{path.name}": str(path)} if path else {}

    def ask(self, env: Environment, *queries: str, of: str = "", cwd: str | None = None) -> list[tool.Reply]:
        # Some tools obey the masks, and would renumber what is left.
        replies = tool.run(of or self.tools[0], queries, masks.lifted(self.stack, env), cwd)
        return [replace(reply, failure="") if self.answered(reply) else reply for reply in replies]

    def answered(self, reply: tool.Reply) -> bool:
        """Whether the output holds although the tool failed."""
        return False

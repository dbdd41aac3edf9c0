"""What a device is, and what a vendor module must provide."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple, Protocol

from msgspec import Struct

from accelci.worker.registry import Stack

Environment = Mapping[str, str]
# Changes to an environment; None removes the variable.
EnvChanges = dict[str, str | None]


class Health(Enum):
    """Whether a device is fit to run tests, as its vendor's tool reports it."""

    HEALTHY = "healthy"
    DEGRADED = "degraded"  # the vendor warns, but the device works
    SICK = "sick"
    UNKNOWN = "unknown"  # the tool does not say. The device stays usable, but never counts as healthy.


class Unread(NamedTuple):
    """A fact about a device that its tool should have given, and why it is missing."""

    fact: str  # such as health, memory or processes
    reason: str


class Process(Struct, frozen=True):
    """A process that is using a device."""

    pid: int
    name: str = ""
    memory_mib: int | None = None


class Device(Struct, frozen=True, kw_only=True):
    """One device as a mask can name it, with its state at the time of discovery."""

    backend: str
    # The opaque entry that selects this device in the mask, under the environment it was found in.
    id: str
    # Physical identity: the same in every container and under every mask. Leases lock this.
    key: str
    name: str
    memory_mib: int | None = None
    used_mib: int | None = None
    health: Health = Health.UNKNOWN
    health_detail: str = ""
    processes: tuple[Process, ...] = ()
    # The queries that failed for it. A fact that the vendor does not offer at all is not among them.
    unread: tuple[Unread, ...] = ()
    exclusive: bool = False  # only one process at a time can open it
    persistent: bool = True  # its driver stays started while no process uses it
    # Further keys that a lease must lock: the other tiles of a card that is used whole.
    covers: tuple[str, ...] = ()
    # What the vendor's tool calls this device in its topology.
    label: str = ""
    # The vendor's name for the way this device is wired, and the ring, module or board that it is on.
    wiring: str = ""
    group: str = ""
    # For handing the device to a container. Empty where the tool does not say.
    uuid: str = ""
    bus_id: str = ""
    node: str = ""  # its own file under /dev
    physical_id: int | None = None  # sorts as the runtime counts when nothing is masked
    tiles: int = 1  # how many share its card, and so its file


class Pairing(Struct, frozen=True, kw_only=True):
    """Which devices may, and should, work together. Devices are named by key."""

    # A hard rule: every set that may be reserved, or None if any set may. A request takes the smallest set
    # that is wide enough, and exposes its first devices.
    legal: tuple[tuple[str, ...], ...] | None = None
    # Preference: higher is a faster link. A missing pair counts as 0.
    links: Mapping[frozenset[str], int] = {}
    # Hard rule, beside `legal`: the devices that never work with another, each with a clause that says why.
    alone: Mapping[str, str] = {}
    unread: str = ""  # why some links are unknown, if the tool should have given them

    def why_alone(self, devices: Sequence[Device]) -> str:
        """Say why some of `devices` cannot work with another. Empty if all of them can."""
        return "; ".join(dict.fromkeys(self.alone[d.key] for d in devices if d.key in self.alone))

    def for_pools(self) -> "Pairing":
        """Return the rules for a set that later leases divide, such as a runner's slot."""
        return Pairing(legal=self.legal, links=self.links)


class Access(Struct, frozen=True, kw_only=True):
    """What a container needs in order to use some devices, and no others."""

    # Device files: the path inside, and the host's.
    nodes: Mapping[str, str] = {}
    # The driver's files, mounted read-only: the path inside, and the host's.
    files: Mapping[str, str] = {}
    # If an engine plug-in hands the devices over: the plug-in's name, and the devices' ids.
    plugin: str = ""
    plugin_ids: tuple[str, ...] = ()
    capabilities: tuple[str, ...] = ()  # the parts of the driver that the plug-in is to add
    variables: Mapping[str, str] = {}  # defaults for the container's environment


class Backend(Protocol):
    """What a vendor's module provides: discovery, masks, pairing and access from containers."""

    stack: Stack
    tools: tuple[str, ...]  # the programs that list its devices; any one will do
    kubernetes_resource: str  # as the vendor's device plug-in names it

    def present(self, env: Environment) -> bool:
        """Whether the vendor's tool is installed. Runs nothing."""

    def discover(self, env: Environment) -> list[Device]:
        """The devices that `env`'s masks leave visible, sick ones too, in the runtime's order.

        Raises InfrastructureError if the tool is missing, fails or hangs.
        """

    def pairing(self, devices: Sequence[Device], env: Environment) -> Pairing:
        """The rules among `devices`. May query the topology; never fails for the lack of it."""

    def mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        """Return the variables that make a child of `env` see just `devices`.

        They are given in discovery order, and None hides all.
        """

    def port_env(self, ports: range) -> dict[str, str]:
        """Return default variables that keep the collective library inside `ports`."""

    def access(self, devices: Sequence[Device], env: Environment) -> Access:
        """Return what a container needs in order to use just `devices`."""

    def renumbered(self, devices: Sequence[Device]) -> list[Device]:
        """Return `devices`, in the same order, with the ids that they have in such a container."""

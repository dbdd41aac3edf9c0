"""Virtual devices over gloo."""

import os
from collections.abc import Sequence

from accelci.backends.model import Access, Device, EnvChanges, Environment, Health, Pairing
from accelci.worker.registry import STACKS


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def virtual_devices(count: int) -> list[Device]:
    return [
        Device(backend="cpu", id=str(n), key=f"cpu-{n}", name="virtual CPU device", health=Health.HEALTHY)
        for n in range(count)
    ]


class Cpu:
    """The backend for hosts with no accelerator. Its devices are virtual, and hold no state."""

    stack = STACKS["cpu"]
    tools: tuple[str, ...] = ()
    kubernetes_resource = ""

    def present(self, env: Environment) -> bool:
        return True

    def discover(self, env: Environment) -> list[Device]:
        return self.among(usable_cores(), env)

    def among(self, count: int, env: Environment) -> list[Device]:
        """List the devices of a host that has `count`."""
        return virtual_devices(count)

    def pairing(self, devices: Sequence[Device], env: Environment) -> Pairing:
        return Pairing()

    def mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        return {name: value for stack in STACKS.values() for name, value in stack.hide_all().items()}

    def port_env(self, ports: range) -> dict[str, str]:
        return {}

    def access(self, devices: Sequence[Device], env: Environment) -> Access:
        return Access()

    def renumbered(self, devices: Sequence[Device]) -> list[Device]:
        return list(devices)


BACKEND = Cpu()
# The cpu backend when it is chosen only because no tool lists a device. `unlisted` then asks torch.
FALLBACK = Cpu()

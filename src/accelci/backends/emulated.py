"""Emulated NPUs and MLUs: the vendor's names and masks, on this host's cores."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from accelci.backends.cpu import Cpu, virtual_devices
from accelci.backends.model import Device, EnvChanges, Environment
from accelci.worker import emulation
from accelci.worker.emulation.vendors import VENDORS, visible_devices


class Emulated(Cpu):
    """A vendor's backend without its hardware. It leases the cpu backend's devices, and holds no state."""

    def __init__(self, name: str) -> None:
        self._vendor = VENDORS[name]
        self.stack = self._vendor.stack

    def discover(self, env: Environment) -> list[Device]:
        return self.among(emulation.DEFAULT_COUNT, env)

    def among(self, count: int, env: Environment) -> list[Device]:
        """List `count` devices, or inside an emulated environment those that its mask shows."""
        is_inside = env.get(emulation.BACKEND_VARIABLE) == self.stack.name
        numbers = visible_devices(self._vendor, env) if is_inside else range(count)
        name, devices = self.stack.name, virtual_devices(max(numbers, default=0) + 1)
        return [replace(devices[n], backend=name, name=f"emulated {name.upper()}") for n in numbers]

    def mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        """Hide all real accelerators, switch the emulator on, and show it `devices`."""
        numbers = sorted(int(device.id) for device in devices)
        mask = ",".join(map(str, numbers))
        count = max(
            int(env.get(emulation.COUNT_VARIABLE) or emulation.DEFAULT_COUNT), *(n + 1 for n in numbers), 0
        )
        ours = self.stack.mask_variables[0]
        stronger = self.stack.lists[: self.stack.lists.index(ours)] if self.stack.lists else ()
        return {
            **super().mask(devices, env),
            **dict.fromkeys(stronger),
            ours: mask,
            **self.switch_on(env),
            emulation.COUNT_VARIABLE: str(count),
        }

    def switch_on(self, env: Environment) -> EnvChanges:
        """Return what makes every Python process under `env` load the emulator when it imports torch."""
        folders = [emulation.extension_folder(name) for name in emulation.BACKENDS]
        inherited = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
        path = [emulation.extension_folder(self.stack.name), *(p for p in inherited if p not in folders)]
        return {emulation.BACKEND_VARIABLE: self.stack.name, "PYTHONPATH": os.pathsep.join(path)}

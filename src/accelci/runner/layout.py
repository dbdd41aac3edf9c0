"""How a host splits into slots, and the labels by which accelci.yml asks for one."""

import platform
import re
from collections.abc import Sequence

from accelci import backends
from accelci.backends.model import Device, Environment
from accelci.errors import InfrastructureError, UsageError
from accelci.host.devices import Host, local_devices
from accelci.host.placement import place

CPU_SLOT_DEVICES = 4
_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64"}


def architecture() -> str:
    """Return this host's CPU architecture, as GitHub names it."""
    return _ARCHITECTURES.get(platform.machine(), platform.machine())


def slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))


def labels(devices: Sequence[Device], extra: Sequence[str] = ()) -> list[str]:
    backend = devices[0].backend
    models = {slug(re.sub(r"\((R|TM)\)| tile \d+$", "", device.name)) for device in devices}
    model = models if len(models) == 1 and backend != "cpu" else ()
    ours = ["self-hosted", "linux", architecture(), backend, *model, f"{backend}-{len(devices)}"]
    return list(dict.fromkeys(label.lower() for label in (*ours, *extra)))


def detect(backend_name: str | None, slots: int, env: Environment) -> tuple[Host, list[list[Device]]]:
    """The host, and the devices that each slot gets while all are well."""
    backend, listed = (backends.load(backend_name), None) if backend_name else local_devices(env)
    host = Host(backend, env, slots * CPU_SLOT_DEVICES, lambda fault: None, listed)
    if not host.devices or (host.is_virtual and not backend_name):
        raise InfrastructureError(
            "This host shows no accelerator.",
            "Put the vendor's tool on PATH (sudo resets it: try `sudo env PATH=$PATH accelci ...`), "
            "check `accelci devices`, or serve virtual devices with --backend cpu.",
        )
    if not (split := _split(host, slots)):
        possible = [str(count) for count in range(1, len(host.devices) + 1) if _split(host, count)]
        raise UsageError(
            f"This host's {len(host.devices)} devices cannot be split into {slots} equal, usable slots.",
            f"Use --slots with one of: {', '.join(possible)}.",
        )
    return host, split


def _split(host: Host, slots: int) -> list[list[Device]]:
    size, spare = divmod(len(host.devices), slots)
    free, split = host.devices, []
    while free and not spare and (chosen := place(free, size, host.pairing.for_pools())):
        split.append(chosen)
        free = [device for device in free if device not in chosen]
    return [] if free else split

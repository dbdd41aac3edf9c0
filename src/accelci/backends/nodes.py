"""Finds the host's files for an `Access`. Each keeps its path inside the container."""

from collections.abc import Sequence
from pathlib import Path

from accelci.backends.model import Device
from accelci.errors import InfrastructureError

_PCI_DEVICES = Path("/sys/bus/pci/devices")


def existing(*paths: str) -> dict[str, str]:
    """Return the paths that exist on this host. What a driver installs varies with the product."""
    return {path: path for path in paths if path and Path(path).exists()}


def matching(*patterns: str) -> dict[str, str]:
    """Return the paths on this host that match these patterns, whose last part may hold a wildcard."""
    return existing(
        *(str(path) for each in map(Path, patterns) for path in sorted(each.parent.glob(each.name)))
    )


def required(*paths: str) -> dict[str, str]:
    found = existing(*paths)
    if missing := [path for path in paths if path not in found]:
        raise InfrastructureError(
            f"A container needs {missing[0]}, which this host lacks.", "Check that the driver is loaded."
        )
    return found


def own(devices: Sequence[Device]) -> dict[str, str]:
    for device in devices:
        if not device.node:
            raise InfrastructureError(
                f"Cannot tell which file under /dev is {device.backend} device {device.id} ({device.name}).",
                "Update the driver and the vendor's tool, or run without a container.",
            )
    return required(*(device.node for device in devices))


def by_path(bus_id: str) -> str:
    return f"/dev/dri/by-path/pci-{bus_id}-render"


def render_node(bus_id: str) -> str:
    """The render node of the GPU at a PCI address, or "". Without udev, only sysfs knows it."""
    if (link := Path(by_path(bus_id))).is_symlink():
        return str(link.resolve())
    return (
        next((f"/dev/dri/{path.name}" for path in _PCI_DEVICES.glob(f"{bus_id}/drm/renderD*")), "")
        if bus_id
        else ""
    )

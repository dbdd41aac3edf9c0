"""Visibility lists. Vendors differ in what names a device and in what a repeated entry does."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec.structs import replace

from accelci.backends.model import Device, Environment
from accelci.worker.masks import mask_in_force, parse_index, split_mask
from accelci.worker.registry import Stack

# What people and batch schedulers write to say "no device".
_NOTHING = {"", "-1", "nodevfiles", "none", "void"}


def select(
    mask: str | None,
    find: Callable[[str], Device | None],
    devices: Sequence[Device],
    *,
    repeat: Literal["hides all", "ends the list", "is skipped"],
    trim: bool = True,
) -> list[Device]:
    """The devices that a mask names, in its order, each with its entry as id. A bad entry ends the list."""
    if mask is None:
        return list(devices)
    chosen: dict[str, Device] = {}
    for entry in split_mask(mask, trim=trim):
        device = find(entry)
        if device is None:
            break
        if device.key not in chosen:
            chosen[device.key] = replace(device, id=entry)
        elif repeat == "hides all":
            return []
        elif repeat == "ends the list":
            break
    return list(chosen.values())


def by_index(entry: str, devices: Sequence[Device]) -> Device | None:
    position = parse_index(entry)
    return devices[position] if position is not None and position < len(devices) else None


def by_uuid_prefix(entry: str, devices: Sequence[Device]) -> Device | None:
    """The one device whose UUID, such as GPU-8f6a…, starts with `entry`."""
    matches = [device for device in devices if device.uuid.lower().startswith(entry.lower())]
    return matches[0] if len(matches) == 1 and entry.partition("-")[2] else None


def numbered(devices: Sequence[Device]) -> list[Device]:
    """Renumber devices from 0, as a runtime counts those that it can open, whatever the host calls them."""
    return [replace(device, id=str(position)) for position, device in enumerate(devices)]


def device_ids(devices: Sequence[Device]) -> str:
    return ",".join(device.id for device in devices)


def lifted(stack: Stack, env: Environment) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in stack.mask_variables}


def hides_on_purpose(stack: Stack, env: Environment) -> bool:
    """Whether `env` has a mask that is written to hide all of this stack's devices."""
    # Where an empty mask may show every device, the stack has a value of its own for hiding them.
    nothing = _NOTHING - {""} | {value for _, value in stack.hidden_by} if stack.hidden_by else _NOTHING
    mask = mask_in_force(env, stack.lists or stack.mask_variables[:1])
    return mask is not None and mask.strip().lower() in nothing


def asks_for_devices(stack: Stack, env: Environment) -> bool:
    """Whether `env` has a mask for this stack, other than one that hides everything on purpose."""
    nothing = _NOTHING | {value for _, value in stack.hidden_by}
    values = [env[name].strip().lower() for name in stack.mask_variables if name in env]
    return bool(values) and nothing.isdisjoint(values)

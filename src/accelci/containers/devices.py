"""Handing leased devices to a container."""

import os
import resource
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from accelci.backends import is_emulated
from accelci.backends.model import Backend, Device, EnvChanges, Environment
from accelci.containers.mounts import Mount, bind

_LIMITS = {"memlock": resource.RLIMIT_MEMLOCK, "stack": resource.RLIMIT_STACK}


def device_options(
    backend: Backend,
    devices: Sequence[Device],
    env: Environment,
    mounts: Sequence[Mount] = (),
    variables: Environment | None = None,
) -> dict[str, Any]:
    """Return the keyword arguments for `client.containers.create`.

    `mounts` are added to the driver's, and win where they clash.
    """
    access = backend.access(devices, env)
    driver = [bind(source, target, read_only=True) for target, source in access.files.items()]
    request = {
        "Driver": access.plugin,
        "DeviceIDs": list(access.plugin_ids),
        "Capabilities": [list(access.capabilities)],
    }
    # Add the groups by number: the image may lack a group of that name, or have it under another number.
    groups = {Path(node).stat().st_gid for node in access.nodes.values()} - {0}
    # NVIDIA's images ask for every GPU, and get them all if NVIDIA's runtime is the engine's default.
    unasked = {} if access.plugin == "nvidia" else {"NVIDIA_VISIBLE_DEVICES": "void"}
    return {
        "environment": {**access.variables, **(variables or {}), **unasked},
        "devices": [
            {"PathOnHost": node, "PathInContainer": inside, "CgroupPermissions": "rw"}
            for inside, node in access.nodes.items()
        ],
        "device_requests": [request] if access.plugin_ids else [],
        "mounts": list({mount["Target"]: mount for mount in (*driver, *mounts)}.values()),
        "group_add": [str(group) for group in sorted(groups)],
        # All ranks share one container, so it needs no --ipc=host, only the limits that a host would give.
        "ipc_mode": "private",
        "shm_size": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2,
        "ulimits": [_our_limit(name) for name in _LIMITS],
        "security_opt": ["no-new-privileges"],
    }


def _our_limit(name: str) -> dict[str, Any]:
    soft, hard = resource.getrlimit(_LIMITS[name])
    return {"Name": name, "Soft": soft, "Hard": hard}


def seen_inside(backend: Backend, devices: Sequence[Device]) -> tuple[list[Device], EnvChanges]:
    """The devices as their container numbers them, and what replaces the host's masks there."""
    inside = backend.renumbered(devices)
    if is_emulated(backend):  # each gang gets the emulator, after the image's own PYTHONPATH
        return inside, {}
    return inside, {**dict.fromkeys(backend.stack.mask_variables), **backend.mask(inside, {})}

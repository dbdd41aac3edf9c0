"""Turns a target's `container` key into the engine's options, and checks what the container then got."""

import grp
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from accelci.backends.model import Backend, Device, Environment
from accelci.config.container import (
    RUNTIME_VARIABLES,
    ContainerOptions,
    reaches_accelerators,
    size_in_bytes,
    soft_and_hard,
    why_no_accelerator,
)
from accelci.containers.mounts import Mount
from accelci.errors import InfrastructureError, UsageError

# Files that each stand for one accelerator. Others, such as /dev/kfd, serve them all.
_ONE_ACCELERATOR = re.compile(r"/dev/(dri/renderD|accel/accel|davinci|cambricon_dev|mtgpu\.)\d+")
_ONE_GPU = re.compile(r"/dev/nvidia\d+")


def check_paths(chosen: ContainerOptions, mounts: Sequence[Mount]) -> None:
    """Refuse a device that this host lacks, and a link that leads to an accelerator."""
    sources = [mount["Source"] for mount in mounts if mount["Type"] == "bind"]
    for path in (*sources, *map(str, _device_files(chosen))):
        if reaches_accelerators(real := os.path.realpath(path)):
            raise UsageError(*why_no_accelerator(f"{path}, which is {real},"))


def _device_files(chosen: ContainerOptions) -> list[Path]:
    files = []
    for path in map(Path, chosen.devices):
        found = [each for each in (path, *path.rglob("*")) if each.is_char_device() or each.is_block_device()]
        if not found:
            raise InfrastructureError(
                f"This host has no device file at {path}.",
                "Load its driver, or take it out of the target's `container.devices`.",
            )
        files += sorted(found)
    return files


def with_options(
    base: dict[str, Any], chosen: ContainerOptions, backend: Backend, devices: Sequence[Device]
) -> dict[str, Any]:
    """Return `base`, from `device_options`, with the target's choices."""
    files = _device_files(chosen)
    given = {device["PathInContainer"] for device in base["devices"]}
    added = [
        {"PathOnHost": os.path.realpath(file), "PathInContainer": str(file), "CgroupPermissions": "rw"}
        for file in files
        if str(file) not in given
    ]
    groups = [*map(_group, chosen.group_add), *(str(gid) for file in files if (gid := file.stat().st_gid))]
    limits = {limit["Name"]: limit for limit in base["ulimits"]}
    for name, text in chosen.ulimits.items():
        limits[name] = dict(zip(("Name", "Soft", "Hard"), (name, *(soft_and_hard(text) or ())), strict=True))
    options = base | {
        "devices": base["devices"] + added,
        "group_add": list(dict.fromkeys(base["group_add"] + groups)),
        "ulimits": list(limits.values()),
        "security_opt": base["security_opt"] + chosen.security_opt,
        "cap_add": chosen.cap_add,
        "ipc_mode": chosen.ipc,
        "shm_size": size_in_bytes(chosen.shm_size) or base["shm_size"],
    }
    if chosen.network:
        options["network_mode"] = chosen.network
    if chosen.runtime:
        variables = _runtime_variables(base, backend, devices) | base["environment"]
        options |= {"runtime": chosen.runtime, "environment": variables}
    return options


def _group(name: str) -> str:
    """Return the host's number for a group, since that is what its device files go by."""
    try:
        return str(grp.getgrnam(name).gr_gid)
    except KeyError:  # a number, or a name for the engine to look up in the image
        return name


def _runtime_variables(base: dict[str, Any], backend: Backend, devices: Sequence[Device]) -> dict[str, str]:
    """Overrule the image's variables, which often ask a vendor's runtime for all devices."""
    variables = dict.fromkeys(RUNTIME_VARIABLES, "")
    for request in base["device_requests"]:
        variables[f"{request['Driver'].upper()}_VISIBLE_DEVICES"] = ",".join(request["DeviceIDs"])
    if backend.stack.name == "hpu":  # its runtime adds these devices' network ports
        variables["HABANA_VISIBLE_DEVICES"] = ",".join(str(device.physical_id) for device in devices)
    return variables


def check_device_files(
    inside: Iterable[str], backend: Backend, devices: Sequence[Device], env: Environment
) -> None:
    """Refuse a container to which its runtime has added an accelerator that is not leased."""
    access, files = backend.access(devices, env), sorted(inside)
    leased = {*access.nodes, *access.nodes.values()}
    gpus = list(filter(_ONE_GPU.fullmatch, files))
    extra = gpus if len(gpus) > len(access.plugin_ids) else []
    if not access.plugin:  # which names the files itself
        extra += [file for file in files if _ONE_ACCELERATOR.fullmatch(file) and file not in leased]
    if extra:
        raise InfrastructureError(
            f"The container's runtime has added more devices than the job has leased: {', '.join(extra)}.",
            "Take `runtime` out of the target's `container`: accelci gives the container its leased "
            "devices itself.",
        )

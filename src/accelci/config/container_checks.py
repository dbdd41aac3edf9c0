"""Refuses container options that cannot work, or that would let a job use devices outside its lease."""

import posixpath
import re

from accelci.config.container import (
    CAPABILITIES,
    RUNTIME_VARIABLES,
    ContainerOptions,
    reaches_accelerators,
    size_in_bytes,
    soft_and_hard,
    why_no_accelerator,
)
from accelci.config.document import Document, Location
from accelci.config.model import Config

_DEFEAT_THE_LEASE = ("ALL", "SYS_ADMIN", "SYS_MODULE", "SYS_RAWIO", "MKNOD", "BPF", "DAC_READ_SEARCH")
_SECURITY_OPTIONS = ("seccomp=unconfined", "apparmor=unconfined", "label=disable")
_BUILT_IN_NETWORKS = ("bridge", "host", "none")
_ENGINE_NAME = re.compile(r"(\w[\w.-]*)?", re.ASCII)


def check_container(name: str, config: Config, document: Document) -> None:
    """Check a target's `container` and `mounts`, and give the options the engine's spelling."""
    target, at = config.targets[name], ("targets", name)
    for index, mount in enumerate(target.mounts):
        _check_path(mount.partition(":")[0], (*at, "mounts", index), document)
    options, here = target.container, (*at, "container")
    if options == ContainerOptions():
        return
    has_image_axis = any("image" in entry for entry in config.include) or "image" in config.axes | target.axes
    if not target.image and not has_image_axis:
        document.fail(here, "these are options for an image, and the target has none.", "Add `image:`.")
    _check_values(options, here, document)
    _check_powers(options, here, document)
    for index, device in enumerate(options.devices):
        if not re.fullmatch(r"/dev(/[^:]*)?", _check_path(device, (*here, "devices", index), document)):
            document.fail(
                (*here, "devices", index),
                f"'{device}' is not a device's path.",
                "Give one path, such as /dev/infiniband. It is the same in the container.",
            )
    if options.runtime:
        _check_runtime_variables(name, config, document)


def _check_runtime_variables(name: str, config: Config, document: Document) -> None:
    target = config.targets[name]
    envs = {(): config.env, ("targets", name): target.env} | {
        ("suites", key): suite.env
        for key, suite in config.suites.items()
        if not suite.why_not(name, target.backend, target.devices, 0)
    }
    for at, env in envs.items():
        for variable in filter(env.get, RUNTIME_VARIABLES):
            document.fail(
                (*at, "env", variable),
                f"the runtime '{target.container.runtime}' must add only the devices that accelci has "
                "leased for the job.",
                "Remove it: accelci sets this variable for the container.",
            )


def _check_path(written: str, at: Location, document: Document) -> str:
    path = posixpath.normpath(re.sub("^/+", "/", written))
    if reaches_accelerators(host_path := path.partition(":")[0]):
        document.fail(at, *why_no_accelerator(host_path))
    return path


def _check_values(options: ContainerOptions, at: Location, document: Document) -> None:
    if options.shm_size and not 2**20 <= size_in_bytes(options.shm_size) < 2**60:
        document.fail(
            (*at, "shm-size"), f"'{options.shm_size}' is not a size of 1m or more.", "Write it like 32g."
        )
    for limit, value in options.ulimits.items():
        if soft_and_hard(value) is None:
            document.fail(
                (*at, "ulimits", limit),
                f"'{value}' is not a limit.",
                "Write a number, -1 for unlimited, or SOFT:HARD with the lower one first.",
            )
    if options.network.lower() in _BUILT_IN_NETWORKS:
        options.network = options.network.lower()
    for key, name in {"runtime": options.runtime, "network": options.network}.items():
        if not _ENGINE_NAME.fullmatch(name):
            document.fail((*at, key), f"'{name}' is not the name of a {key}.", "See `docker info`.")


def _check_powers(options: ContainerOptions, at: Location, document: Document) -> None:
    options.cap_add = [name.upper().removeprefix("CAP_") for name in options.cap_add]
    for index, name in enumerate(options.cap_add):
        if name not in CAPABILITIES:
            cause = (
                f"with {name}, a container could reach devices that other jobs hold."
                if name in _DEFEAT_THE_LEASE
                else f"{name} is not a capability that accelci adds."
            )
            document.fail((*at, "cap-add", index), cause, f"Choose from {', '.join(sorted(CAPABILITIES))}.")
    options.security_opt = [option.lower().replace(":", "=", 1) for option in options.security_opt]
    for index, option in enumerate(options.security_opt):
        if option not in _SECURITY_OPTIONS:
            document.fail(
                (*at, "security-opt", index),
                f"'{option}' might let the container reach devices that other jobs hold.",
                f"Choose from {', '.join(_SECURITY_OPTIONS)}.",
            )

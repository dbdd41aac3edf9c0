"""The `container` key of a target: options for the container of its `image`."""

import re
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

_Word = Annotated[str, Meta(min_length=1)]
Limit = Literal[
    "core",
    "cpu",
    "data",
    "fsize",
    "locks",
    "memlock",
    "msgqueue",
    "nice",
    "nofile",
    "nproc",
    "rss",
    "rtprio",
    "rttime",
    "sigpending",
    "stack",
]

# The capabilities that give no access to other devices or to the host's kernel, with their numbers in Linux.
CAPABILITIES = {
    "NET_BIND_SERVICE": 10,
    "NET_RAW": 13,
    "IPC_LOCK": 14,
    "SYS_PTRACE": 19,
    "SYS_NICE": 23,
    "SYS_RESOURCE": 24,
    "PERFMON": 38,
}
# By these, the vendors' container runtimes choose the devices that they add.
RUNTIME_VARIABLES = tuple(
    f"{vendor}_VISIBLE_DEVICES" for vendor in ("NVIDIA", "AMD", "ASCEND", "HABANA", "MTHREADS")
)
_ACCELERATOR_FILES = re.compile(
    r"/dev(/(nvidia.*|dxg|kfd|dri(/(?!by-path$).*)?|accel(/.*)?|hl(_controlD)?\d+|v?davinci.*|devmm_svm|hisi_hdc"
    r"|cambricon.*|mtgpu.*|(char|vfio)(/.*)?|k?mem|port))?"
)
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", re.IGNORECASE | re.ASCII)
_ULIMIT = re.compile(r"(-1|\d{1,18})(?::(-1|\d{1,18}))?", re.ASCII)
_LEASED_ONLY = "accelci hands over the leased devices. The target's `devices` says how many."


class ContainerOptions(Struct, rename="kebab", forbid_unknown_fields=True, kw_only=True):
    """Options for the container of a target's image. None of them can add an accelerator."""

    ipc: Annotated[Literal["private", "host"], Meta(description="The IPC namespace, with /dev/shm.")] = (
        "private"
    )
    shm_size: Annotated[str, Meta(description="The size of /dev/shm, such as 32g.")] = ""
    cap_add: Annotated[list[_Word], Meta(description="Capabilities for setup and tests.")] = []
    ulimits: Annotated[dict[Limit, _Word], Meta(description="Each as SOFT[:HARD]; -1 is unlimited.")] = {}
    runtime: Annotated[str, Meta(description="A runtime that the engine knows.")] = ""
    network: Annotated[str, Meta(description="`host`, `none`, or a network of the engine.")] = ""
    security_opt: Annotated[list[_Word], Meta(description="Such as seccomp=unconfined.")] = []
    group_add: Annotated[list[_Word], Meta(description="Groups of the host, by name or number.")] = []
    devices: Annotated[list[_Word], Meta(description="Device files that are no accelerators.")] = []
    setup_as_root: Annotated[bool, Meta(description="Whether `setup` runs as root, for apt-get.")] = False

    # Keys that Docker or a workflow accepts and accelci refuses, each with the reason and what to do instead.
    refused: ClassVar[dict[str, tuple[str, str]]] = {
        "privileged": (
            "a privileged container can use every device of the host, leased or not.",
            "Name what the tests need with `cap-add`, `devices` and `security-opt`.",
        ),
        "gpus": (
            "the container gets only the GPUs that accelci has leased for the job.",
            f"Remove it: {_LEASED_ONLY}",
        ),
        "device-cgroup-rule": ("a rule could open other jobs' devices.", "Name the files with `devices`."),
        "pid": ("the job's processes must end with its container.", "Remove it."),
        "user": ("tests run as the runner's user.", "For apt-get, write `setup-as-root: true`."),
        "options": ("each option has a key of its own.", "For --ipc=host write `ipc: host`, and so on."),
        "image": ("this is a key of the target.", "Put `image:` beside `container:`."),
        "env": ("this is a key of the target.", "Put `env:` beside `container:`."),
        "volumes": ("the target has a key for these.", "Put `mounts:` beside `container:`."),
        "ports": ("no port is published.", "Remove it, or write `network: host`."),
    }


def reaches_accelerators(path: str) -> bool:
    """Whether this normalised path is an accelerator's device file, holds one, or leads to one."""
    return bool(_ACCELERATOR_FILES.fullmatch(path))


def why_no_accelerator(path: str) -> tuple[str, str]:
    """Return the cause and the fix for refusing a path that `reaches_accelerators`."""
    return f"{path} could give the container devices that other jobs hold.", f"Remove it: {_LEASED_ONLY}"


def size_in_bytes(text: str) -> int:
    """Read a size as Docker does, in powers of 1024. Returns 0 if it is none."""
    found = _SIZE.fullmatch(text.strip())
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2].lower() or " ")) if found else 0


def soft_and_hard(text: str) -> tuple[int, int] | None:
    """Read SOFT[:HARD]. Returns None if it is no such pair, or if the soft limit is the higher."""
    if not (found := _ULIMIT.fullmatch(text.strip().lower().replace("unlimited", "-1"))):
        return None
    soft, hard = int(found[1]), int(found[2] or found[1])
    return (soft, hard) if hard == -1 or 0 <= soft <= hard else None

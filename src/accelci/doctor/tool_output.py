"""Records what the vendors' tools print while accelci lists the devices."""

import copy
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from accelci.backends import rocm, tool
from accelci.backends.model import Backend, Device, Environment
from accelci.backends.vendor import Vendor
from accelci.errors import InfrastructureError

# The other tools print their versions beside the devices.
_VERSION_QUERIES = {
    "nvidia-smi": "--query-gpu=driver_version --format=csv,noheader",
    "amd-smi": "version",
    "rocm-smi": "--showdriverversion",
    "xpu-smi": "--version",
}
# Beside the masks, these change what a listing means.
_ORDER_VARIABLES = ("CUDA_DEVICE_ORDER", "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER")


class Call(Struct, kw_only=True):
    """One call of a vendor's tool."""

    tool: str
    arguments: str
    code: int | None  # None if it hung, was killed or could not start
    failure: str = ""
    output: str
    errors: str = ""
    files: dict[str, str] = {}  # what it wrote into its working directory


class ListedDevice(Struct, kw_only=True):
    """What accelci has made of the tool's output for one device."""

    id: str
    key: str
    name: str
    uuid: str
    bus_id: str
    memory_mib: int | None
    used_mib: int | None
    health: str
    pids: list[int]

    @classmethod
    def of(cls, device: Device) -> "ListedDevice":
        same = {
            name: getattr(device, name) for name in cls.__struct_fields__ if name not in ("health", "pids")
        }
        return cls(**same, health=device.health.value, pids=[process.pid for process in device.processes])


class Listing(Struct, kw_only=True):
    """What one backend asked and found."""

    backend: str
    variables: dict[str, str]
    devices: list[ListedDevice] = []
    error: str = ""
    calls: list[Call] = []
    kernel_gpus: list[tuple[str, str]] = []  # ROCm's order from sysfs: bus id and render node


def _recording(vendor: Vendor, calls: list[Call]) -> Vendor:
    """Return a copy of the backend that adds each call of its tool to `calls`."""

    def ask(env: Environment, *queries: str, of: str = "", cwd: str | None = None) -> list[tool.Reply]:
        replies = vendor.ask(env, *queries, of=of, cwd=cwd)
        name = of or vendor.tools[0]
        written = [path for path in Path(cwd).iterdir() if path.is_file()] if cwd else []
        calls.extend(
            Call(
                tool=name,
                arguments=query,
                code=reply.code,
                failure=reply.failure,
                output=reply.output,
                errors=reply.errors,
                files={path.name: path.read_text(errors="replace") for path in written},
            )
            for query, reply in zip(queries, replies, strict=True)
            if vendor.locate(name, env)
        )
        return replies

    recording = copy.copy(vendor)
    vars(recording)["ask"] = ask
    return recording


def record(backend: Backend, env: Environment) -> Listing:
    """List the devices and their links. A failure is part of the record."""
    names: Sequence[str] = (*backend.stack.mask_variables, *_ORDER_VARIABLES)
    listing = Listing(backend=backend.stack.name, variables={n: env[n] for n in names if n in env})
    asked = _recording(backend, listing.calls) if isinstance(backend, Vendor) else backend
    try:
        devices = asked.discover(env)
        listing.devices = list(map(ListedDevice.of, devices))
        asked.pairing(devices, env)
    except InfrastructureError as error:
        listing.error = error.cause
    except Exception as error:  # a report is most needed where a parser crashes
        listing.error = repr(error)
    if isinstance(asked, Vendor):
        answering = {call.tool for call in listing.calls if call.code is not None}
        for name in sorted(answering & _VERSION_QUERIES.keys()):
            asked.ask(env, _VERSION_QUERIES[name], of=name)
    if isinstance(backend, rocm.Rocm):
        listing.kernel_gpus = rocm.read_kfd(rocm.KFD_NODES)
    return listing

"""This process's emulated devices: which are visible, which is current, and whether they have started."""

from __future__ import annotations

import os
import threading
from typing import Any

import torch

from accelci.worker.emulation.vendors import VENDORS, visible_devices

__tracebackhide__ = True  # pytest shows an error at the user's line

# torch has one slot for a device type of this kind, and `extension.install` has named it by now.
TYPE: str = torch._C._get_privateuse1_backend_name()
VENDOR = VENDORS[TYPE]


class _Driver:
    """The state that a vendor's driver sets once, as it starts: the list of visible devices."""

    visible: list[int] | None = None
    is_forked = False


class _Thread(threading.local):
    """Each thread's current device."""

    index = 0


_driver, _thread = _Driver(), _Thread()


def _after_fork() -> None:
    _driver.is_forked = _driver.visible is not None


os.register_at_fork(after_in_child=_after_fork)


def start() -> list[int]:
    """Start the devices, after which a change of the mask has no effect.

    Returns the host's number for each index.
    """
    if _driver.is_forked:
        raise RuntimeError(
            f"Cannot re-initialize {TYPE.upper()} in forked subprocess: its parent has used the device. "
            "Use the 'spawn' start method."
        )
    if _driver.visible is None:
        if not (visible := visible_devices(VENDOR, os.environ)):
            raise RuntimeError(f"No {TYPE} device is visible{_describe_mask()}.")
        _driver.visible = visible
    return _driver.visible


def _describe_mask() -> str:
    names = VENDOR.stack.lists or VENDOR.stack.mask_variables
    return next((f" under {name}={os.environ[name]!r}" for name in names if name in os.environ), "")


def is_initialized() -> bool:
    return _driver.visible is not None and not _driver.is_forked


def is_in_bad_fork() -> bool:
    return _driver.is_forked


def device_count() -> int:
    return len(_driver.visible or visible_devices(VENDOR, os.environ))


def current_device() -> int:
    start()
    return _thread.index


def index_of(device: Any = None) -> int:
    """Return the index that a device, a string or a number names. Without one, it is the current device."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != TYPE:
            raise ValueError(f"Expected a {TYPE} device, but got: {device}")
        device = device.index
    count = len(start())
    if device is None:
        return _thread.index
    if not 0 <= device < count:
        raise RuntimeError(
            f"Invalid device ordinal: there is no {TYPE}:{device}. "
            f"This process sees {count} device{'s' * (count > 1)}{_describe_mask()}."
        )
    return int(device)


def set_device(device: Any) -> None:
    if not (isinstance(device, int) and device < 0):
        _thread.index = index_of(device)


def exchange_device(device: Any) -> int:
    """Make a device current, and return the one that was. A negative number does nothing."""
    if isinstance(device, int) and device < 0:
        return -1
    previous = current_device()
    set_device(device)
    return previous


class DeviceContext:
    """`torch.npu.device`: makes a device current inside a block. It remembers the one before."""

    def __init__(self, device: Any) -> None:
        self.idx = device if isinstance(device, int) else index_of(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = exchange_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        set_device(self.prev_idx)


class DeviceOf(DeviceContext):
    """`torch.npu.device_of`: makes a tensor's or storage's device current inside a block."""

    def __init__(self, obj: Any) -> None:
        super().__init__(obj.device if obj.device.type == TYPE else -1)

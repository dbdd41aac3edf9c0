"""Makes and resizes storages, for which torch would ask a vendor's allocator."""

from __future__ import annotations

from typing import Any

import torch

from accelci.worker.emulation import devices, gaps, patching
from accelci.worker.emulation.memory import block_of, device_storage, follow_host

__tracebackhide__ = True  # pytest shows an error at the user's line


def _is_on_device(storage: Any) -> bool:
    return bool(storage.device.type == devices.TYPE)


def _create(cls: Any, *values: Any, **keywords: Any) -> Any:
    create, device = torch._C.StorageBase.__new__, keywords.get("device")
    if device is None or torch.device(device).type != devices.TYPE:
        return create(cls, *values, **keywords)
    return device_storage(create(cls, *values), devices.index_of(device))


def _new(original: Any, storage: Any) -> Any:
    return torch.UntypedStorage(device=storage.device) if _is_on_device(storage) else original(storage)


def _resize(original: Any, storage: Any, size: int) -> Any:
    if not _is_on_device(storage):
        return original(storage, size)
    original(block_of(storage).host, size)
    follow_host(storage)
    return storage


def _resizable(original: Any, storage: Any) -> Any:
    return original(block_of(storage).host if _is_on_device(storage) else storage)


def _share(original: Any, storage: Any, *values: Any, **keywords: Any) -> Any:
    if _is_on_device(storage):
        gaps.lacks("sharing a device's memory with another process")
    return original(storage, *values, **keywords)


def install() -> None:
    storage = torch.UntypedStorage
    storage.__new__ = staticmethod(_create)
    patching.wrap(storage, "new", _new)
    patching.wrap(storage, "resize_", _resize)
    patching.wrap(storage, "resizable", _resizable)
    patching.wrap(storage, "_share_fd_cpu_", _share)
    patching.wrap(storage, "_share_filename_cpu_", _share)

"""Adds the emulated device to torch, as importing a vendor's extension does.

This starts no thread, keeps no file open and reads no mask, so a process can be forked afterwards.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import torch

from accelci.worker.emulation import extension_folder, gaps

_OLDEST_TORCH = (2, 13)
_libraries: list[object] = []  # kernels are registered for as long as this holds their library


def install(backend: str, module: Any) -> None:
    """Register the device type `backend`, and fill `module`, which is the vendor's extension."""
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST_TORCH:
        oldest = ".".join(map(str, _OLDEST_TORCH))
        gaps.lacks(f"support for torch {torch.__version__} (it needs torch {oldest} or later)")
    torch.utils.rename_privateuse1_backend(backend)
    # These read the device type's name as they are imported.
    from accelci.worker.emulation import (
        autocast,
        children,
        collectives,
        device_module,
        functions,
        generators,
        kernels,
        native_hooks,
        storages,
        streams,
        vendor_modules,
    )

    if Path(module.__file__).is_relative_to(extension_folder(backend)):  # or another extension builds on ours
        children.install(backend)
    device = device_module.build()
    native_hooks.register(device)
    aten, c10d, everything = (torch.library.Library(name, "IMPL") for name in ("aten", "c10d", "_"))
    _libraries.extend((aten, c10d, everything))
    kernels.register(aten, everything)
    autocast.register(aten, everything)
    collectives.register(c10d)
    storages.install()
    generators.install()
    streams.install()
    functions.install()
    device_module.serve_accelerator_api()
    vendor_modules.fill(module, device)

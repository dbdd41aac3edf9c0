"""Notes how many devices a rank sees, and which one is its own. On request it allocates there."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from accelci import device
from accelci.doctor.samples.notes import instruction, note

_FLOATS_PER_MIB = 2**18


def _names(module: Any, index: int) -> dict[str, str]:
    """Return what torch calls a device. Older releases have neither a UUID nor a PCI address."""
    properties = module.get_device_properties(index)
    address: list[Any] = [getattr(properties, f"pci_{part}_id", None) for part in ("domain", "bus", "device")]
    return {
        "uuid": str(getattr(properties, "uuid", "")),
        "bus": "" if None in address else "{:04x}:{:02x}:{:02x}".format(*address),
    }


def main() -> None:
    was_forked = "libtorch" in Path("/proc/self/maps").read_text()  # a fork hides torch until its import
    note("counted", count=device.count(), was_forked=was_forked)
    import torch

    own = device.get()
    module = getattr(torch, own.type)
    if own.type != "cpu":
        module.set_device(own.index)
    torch.ones(_FLOATS_PER_MIB, device=own).sum().item()  # loads the kernel, which takes memory too
    note("started", **(_names(module, own.index) if own.type in ("cuda", "xpu") else {}))
    name, sizes = instruction("allocate", "end")
    if name == "allocate":
        held = torch.ones(sizes[int(os.environ["RANK"])] * _FLOATS_PER_MIB, device=own)
        module.synchronize()
        note("allocated", floats=held.numel())
        instruction("end")


if __name__ == "__main__":
    main()

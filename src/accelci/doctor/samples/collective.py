"""Runs an all-reduce, a broadcast and an all-gather, and checks every value."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from accelci import device

_FLOATS = 2**18  # enough to leave the libraries' path for short messages


def join() -> Any:
    """Take this rank's device, join the group, and return the device."""
    own = device.get()
    if own.type != "cpu":
        getattr(torch, own.type).set_device(own.index)
    dist.init_process_group(device.collective())
    return own


def _expect(name: str, tensor: Any, value: int) -> None:
    values = tensor.cpu()
    if len(wrong := values[values != value]):
        raise ValueError(f"{name} gave {wrong[0].item():g} where {value} is right")


def main() -> None:
    own = join()
    rank, size = dist.get_rank(), dist.get_world_size()
    total, sent, mine = (torch.full((_FLOATS,), rank + 1.0, device=own) for _ in range(3))
    parts = [torch.zeros(_FLOATS, device=own) for _ in range(size)]
    dist.all_reduce(total)
    dist.broadcast(sent, size - 1)
    dist.all_gather(parts, mine)
    _expect("all_reduce", total, size * (size + 1) // 2)
    _expect("broadcast", sent, size)
    for source, part in enumerate(parts):
        _expect("all_gather", part, source + 1)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

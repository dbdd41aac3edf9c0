"""Holds memory, and hangs: rank 0 waits in an all-reduce that the other ranks never join."""

from __future__ import annotations

import os
import sys
import time

import torch
import torch.distributed as dist

from accelci import device
from accelci.doctor.samples.collective import join
from accelci.doctor.samples.notes import note


def hang(mib: int) -> None:
    has_peers = int(os.environ["WORLD_SIZE"]) > 1
    own = join() if has_peers else device.get()
    held = torch.ones(mib * 2**18, device=own)
    if has_peers:
        dist.all_reduce(held[:8])  # sets up the communicator
    held[:8].cpu()
    note("stuck")
    if has_peers and dist.get_rank() == 0:
        dist.all_reduce(held[:8])
        held[:8].cpu()
    while True:
        time.sleep(60)


if __name__ == "__main__":
    hang(int(sys.argv[2]))

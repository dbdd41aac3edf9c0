"""Deadlocks two ranks, each in the barrier of another group. Only a barrier blocks the host with NCCL."""

from __future__ import annotations

import torch.distributed as dist

from accelci.doctor.samples.collective import join
from accelci.doctor.samples.notes import note


def main() -> None:
    join()
    groups = [dist.group.WORLD, dist.new_group()]
    for group in groups:
        dist.barrier(group)  # sets up its communicator
    note("stuck")
    dist.barrier(groups[dist.get_rank()])


if __name__ == "__main__":
    main()

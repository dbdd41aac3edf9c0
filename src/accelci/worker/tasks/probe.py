"""Checks devices in throw-away ranks, so that the real ones start with an untouched driver."""

from __future__ import annotations

import os

from accelci.worker import runtime
from accelci.worker.channel import Channel
from accelci.worker.protocol import DeviceFault, Probe, ProbePassed


def run(task: Probe, channel: Channel) -> int:
    rank = int(os.environ["RANK"])
    try:
        runtime.check_count(task.stack, task.devices)
        if task.allocate:
            device = runtime.bind(task.stack, rank)
            if task.collective:
                runtime.join_group(task.stack, task.store, rank, task.devices, task.timeout)
                runtime.check_collective(task.stack, device)
    except runtime.HostFault as fault:
        channel.send(DeviceFault(fault.step, str(fault)))
        return 1
    channel.send(ProbePassed())
    channel.receive()  # leaving first would break the connection under a slower rank
    return 0

"""Checks devices in throw-away ranks, so that the real ones start with an untouched driver."""

from __future__ import annotations

import os

from accelci.worker import runtime
from accelci.worker.channel import Channel
from accelci.worker.failure_kinds import Step
from accelci.worker.protocol import DeviceFault, Probe, ProbePassed, ProbeStage


def run(task: Probe, channel: Channel) -> int:
    """Make each check that the supervisor asks for.

    The rank exits only when told to, since leaving first would break a slower rank's connection.
    """
    rank, device = int(os.environ["RANK"]), None
    while isinstance(stage := channel.receive(), ProbeStage) and stage.step:
        used = 0.0
        try:
            if stage.step is Step.COUNT:
                runtime.check_count(task.stack, task.devices)
            elif stage.step is Step.ALLOCATE:
                device = runtime.bind(task.stack, rank)
                used = runtime.share_used(task.stack)
            else:
                runtime.collective_name(task.stack)
                runtime.join_group(task.stack, task.store, rank, task.devices, task.timeout)
                runtime.check_collective(task.stack, device)
        except runtime.HostFault as fault:
            channel.send(DeviceFault(fault.step, str(fault)))
        else:
            channel.send(ProbePassed(used))
    runtime.end_group()
    return 0

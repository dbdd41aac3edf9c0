"""The preflight, in throw-away ranks, so that the real ones start with an untouched driver."""

from __future__ import annotations

import os

from accelci.worker import runtime
from accelci.worker.channel import Channel, Json
from accelci.worker.registry import Stack


def run(task: Json, channel: Channel) -> int:
    stack = Stack(*task["stack"])
    rank = int(os.environ["RANK"])
    try:
        runtime.check_count(stack, task["devices"])
        if task["thorough"]:
            device = runtime.bind(stack, rank)
        if task["thorough"] and task["collective"]:
            runtime.join_group(stack, task["store"], rank, task["devices"], task["timeout"])
            runtime.check_collective(stack, device)
    except runtime.HostFault as fault:
        fault.report(channel)
        return 1
    channel.send("Fit")
    channel.receive()  # leaving first would break the connection under a slower rank
    return 0

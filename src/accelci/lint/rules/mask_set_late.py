import re
from collections.abc import Iterator

from accelci.lint import masks
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.placement import driver_start_before
from accelci.lint.source import Source
from accelci.lint.vendors import ACCELERATORS

_STARTS_A_CHILD = re.compile(r"subprocess\.|Popen|spawn|os\.system|os\.exec")


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    for write in masks.writes(source):
        start = write.in_this_process and driver_start_before(source, write.node)
        if start and not source.says(_STARTS_A_CHILD, write.node):
            yield Hit(
                write.value,
                f"Line {start.lineno} initialises the device, so setting this variable later has no effect.",
                "Set it before the first use of a device, or in a child's environment.",
                ACCELERATORS,
                origin=start,
            )


RULE = Rule("mask-set-late", "advice", "visible devices set after the device was initialised", check)

import ast
import re
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import Source
from accelci.lint.vendors import CPU, NONE

_CHECKED = re.compile(r"is_available\(|device_count\(")
_FALLBACK = re.compile(r"[\"']cpu[\"']")


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    for call in source.nodes(ast.Call, "current_accelerator"):
        if (
            call.args
            or call.keywords
            or flow.qualified(source, call.func) != "torch.accelerator.current_accelerator"
        ):
            continue
        if not source.says(_CHECKED, call):
            # With no fallback of its own, the code may be meant only for accelerators.
            wants_cpu = source.says(_FALLBACK, call)
            yield Hit(
                call,
                "This returns the accelerator that torch was built for, even if the host has none. "
                "On a CPU build it returns None.",
                "Pass `check_available=True` (torch 2.7 or later) and handle None, "
                "or write `accelci.device.get()`.",
                CPU if wants_cpu else NONE,
                breaks_if_named=CPU,
            )


RULE = Rule(
    "unchecked-accelerator", "warning", "an accelerator used without checking that the host has one", check
)

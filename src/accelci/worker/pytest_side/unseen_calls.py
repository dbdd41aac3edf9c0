"""Finds the calls that Python does not report to a profiler: those to Cython and to compiled types."""

from __future__ import annotations

import bisect
import dis
import sys
from collections.abc import Container, Iterable, Sequence
from types import CodeType

_PLAIN_TYPES = [
    "bool",
    "bytes",
    "dict",
    "enumerate",
    "float",
    "frozenset",
    "int",
    "list",
    "range",
    "reversed",
    "set",
    "str",
    "tuple",
    "zip",
]
_CALLEE_SLOTS = 2 if sys.version_info >= (3, 11) else 1


def has_unseen_call(code: CodeType, seen: Iterable[int], shadowed: Container[str]) -> bool:
    """Whether a call at none of the `seen` offsets may be to something other than a plain built-in type."""
    steps = list(dis.get_instructions(code))
    offsets = [step.offset for step in steps]
    known = {bisect.bisect_right(offsets, offset) - 1 for offset in seen}  # it may point into a step's cache
    callees = (
        _callee(steps, index)
        for index, step in enumerate(steps)
        if step.opname.startswith("CALL") and "INTRINSIC" not in step.opname and index not in known
    )
    return any(name not in _PLAIN_TYPES or name in shadowed for name in callees)


def _callee(steps: Sequence[dis.Instruction], call: int) -> str:
    """Return the global name that this step calls. Empty if it calls anything else, or in doubt."""
    depth, loads = 1, []  # of the stack after each step, counted from the start of the call's expression
    for step in reversed(steps[: call + 1]):
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            return ""
        if depth <= _CALLEE_SLOTS and step is not steps[call] and step.opname not in ("PUSH_NULL", "PRECALL"):
            loads.append(step)
        depth -= dis.stack_effect(step.opcode, step.arg)
        if depth <= 0:
            break
    is_name = len(loads) == 1 and loads[0].opname in ("LOAD_NAME", "LOAD_GLOBAL")
    return str(loads[0].argval) if is_name else ""

import ast
import re
from collections.abc import Iterator

from accelci.lint import flow, masks
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import Source
from accelci.lint.vendors import ACCELERATORS
from accelci.worker.registry import STACKS

_HANDLED = re.compile(r"isdigit\(|isnumeric\(|isdecimal\(|except\b.*(ValueError|Exception)|except:|GPU-|MIG-")
# The mask variables of these backends hold only integers.
_ONLY_INTEGERS = frozenset({"npu", "hpu", "musa"})
_MIXED_VARIABLES = masks.any_of(
    masks.VARIABLES - {name for backend in _ONLY_INTEGERS for name in STACKS[backend].mask_variables}
)


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    for call in source.nodes(ast.Call, *masks.WORDS):
        match call:
            case ast.Call(func=ast.Name(id="map"), args=[ast.Name(id="int"), entries]):
                parsed = masks.comes_from_a_mask(source, entries)
            case ast.Call(func=ast.Name(id="int"), args=[entry]):
                parsed = masks.comes_from_a_mask(source, _looped_over(source, entry) or entry)
            case _:
                continue
        if parsed and not source.says(_HANDLED, call) and not _has_only_integers(source, call):
            yield Hit(
                call,
                "This variable may hold UUIDs, MIG ids or tiles such as `0.1`, and then `int()` raises.",
                'Keep them as text: `entries = mask.split(",")`.',
                ACCELERATORS - _ONLY_INTEGERS,
            )


def _has_only_integers(source: Source, call: ast.Call) -> bool:
    return source.says(masks.any_of(masks.VARIABLES), call) and not source.says(_MIXED_VARIABLES, call)


def _looped_over(source: Source, entry: ast.expr) -> ast.expr | None:
    match entry:
        case ast.Call(func=ast.Attribute(value=inner, attr="strip")):
            return _looped_over(source, inner)
        case ast.Name() if found := flow.definitions(source, entry):
            return flow.iterated(source, found[0])
    return None


RULE = Rule("mask-as-integers", "warning", "a list of visible devices parsed as integers", check)

import ast
import re
from collections.abc import Iterator

from accelci.lint import flow, masks
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import Source
from accelci.lint.syntax import dotted, last_name
from accelci.lint.vendors import ACCELERATORS, words_of

_POSITIONS = {"rank", "worker"}
_CHECKS_FIRST = re.compile(rf"({masks.any_of(masks.VARIABLES).pattern})[\"'] +(not +)?in ")


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    writes = [write for write in masks.writes(source) if not write.is_default]
    aware = {source.function_of(read.node) for read in masks.reads(source)} if writes else set()
    for write in writes:
        if source.function_of(write.node) in aware or source.says(_CHECKS_FIRST, write.node):
            continue
        if _counts_from_zero(source, flow.value(source, write.value)):
            yield Hit(
                write.value,
                "This sets the visible devices to numbers from 0, which may be another job's devices.",
                "Pick from the variable's current entries, as `accelci.device.child_env([index])` does.",
                ACCELERATORS,
            )


def _counts_from_zero(source: Source, value: ast.expr) -> bool:
    match value:
        case ast.Call(func=ast.Name(id="str"), args=[number]):
            return _is_position(source, number)
        case ast.JoinedStr(values=[ast.FormattedValue(value=number)]):
            return _is_position(source, number)
        case ast.Call(func=ast.Attribute(attr="join"), args=[entries]):
            match flow.value(source, entries):
                case ast.Call(func=ast.Name(id="map"), args=[_, items]):
                    return dotted(flow.value(source, items)) == "range"
                case ast.GeneratorExp(elt=entry) | ast.ListComp(elt=entry) if entry is not value:
                    return _counts_from_zero(source, entry)
    return False


def _is_position(source: Source, number: ast.expr) -> bool:
    if isinstance(number, ast.BinOp):
        return _is_position(source, number.left)
    found = flow.definitions(source, number) if isinstance(number, ast.Name) else []
    items = flow.iterated(source, found[0]) if found else None
    return (
        dotted(items) in ("range", "enumerate") if items else bool(words_of(last_name(number)) & _POSITIONS)
    )


RULE = Rule("mask-overwritten", "warning", "the list of visible devices overwritten", check)

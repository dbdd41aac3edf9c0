"""Finds where code sets or reads a mask: a variable like CUDA_VISIBLE_DEVICES that limits visible devices."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from accelci.lint import flow
from accelci.lint.source import Source
from accelci.lint.syntax import dotted, last_name, string
from accelci.worker.registry import STACKS

VARIABLES = {name for stack in STACKS.values() for name in stack.mask_variables} - {"ONEAPI_DEVICE_SELECTOR"}
# The words to search a file for. Most of the names have the same ending, so a few words find them all.
WORDS = tuple(sorted({name.lower().partition("_")[2] for name in VARIABLES}))
USE_CHILD_ENV = (
    "Start the child with `env=accelci.device.child_env(n)`, which shows it n of this process's devices."
)

_IN_SHELL = re.compile(
    rf"(?:export |env )?({'|'.join(sorted(VARIABLES))})=(\S*);? +(?:&& )?(?:python|torchrun|\S+ -)"
)


class Write(NamedTuple):
    """A place where code sets a visibility variable."""

    variable: str
    node: ast.expr | ast.keyword
    value: ast.expr
    # The mapping that is changed, as written; empty for a new one or for a keyword.
    mapping: str = ""
    is_default: bool = False

    @property
    def in_this_process(self) -> bool:
        return self.mapping.endswith("environ")


class Read(NamedTuple):
    """A place where code reads a visibility variable."""

    variable: str
    node: ast.expr


def any_of(variables: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(sorted(variables)), re.IGNORECASE)


def _variable(source: Source, node: ast.expr | None) -> str:
    name = string(flow.value(source, node)) if node else None
    return name.upper() if name and name.upper() in VARIABLES else ""


def writes(source: Source) -> Iterator[Write]:
    for assignment in source.nodes(ast.Assign, *WORDS):
        for target in assignment.targets:
            if isinstance(target, ast.Subscript) and (name := _variable(source, target.slice)):
                yield Write(name, target, assignment.value, dotted(target.value))
    for mapping in source.nodes(ast.Dict, *WORDS):
        for key, value in zip(mapping.keys, mapping.values, strict=True):
            if key and (name := _variable(source, key)):
                yield Write(name, key, value, _updated(source.parent(mapping)))
    for call in source.nodes(ast.Call, *WORDS):
        yield from _writes_by_call(source, call)
    for text in source.nodes(ast.Constant, *WORDS):
        found = _IN_SHELL.match(string(text) or "")
        if found and not isinstance(source.parent(text), ast.Expr):
            yield Write(found[1], text, ast.Constant(found[2].strip("\"';")))


def _writes_by_call(source: Source, call: ast.Call) -> Iterator[Write]:
    for keyword in call.keywords:
        # A lower-case keyword counts only if the function's name has "env" in it.
        is_variable = keyword.arg in VARIABLES or "env" in dotted(call).lower()
        if is_variable and keyword.arg and keyword.arg.upper() in VARIABLES:
            yield Write(keyword.arg.upper(), keyword, keyword.value, _updated(call))
    sets = last_name(call) in ("setenv", "putenv", "setdefault") and len(call.args) == 2
    if sets and (name := _variable(source, call.args[0])):
        is_default = last_name(call) == "setdefault"
        mapping = dotted(call).rpartition(".")[0] if is_default else "os.environ"
        yield Write(name, call, call.args[1], mapping, is_default)


def _updated(node: ast.AST) -> str:
    return dotted(node).rpartition(".")[0] if last_name(node) == "update" else ""


def removals(source: Source) -> Iterator[Write]:
    """Yield each place that deletes a mask variable, as a write of None."""
    for entry in source.nodes(ast.Subscript, *WORDS):
        if isinstance(entry.ctx, ast.Del) and (name := _variable(source, entry.slice)):
            yield Write(name, entry, ast.Constant(None), dotted(entry.value))
    for call in source.nodes(ast.Call, *WORDS):
        if last_name(call) in ("pop", "delenv") and call.args and (name := _variable(source, call.args[0])):
            mapping = dotted(call).rpartition(".")[0] if last_name(call) == "pop" else "os.environ"
            yield Write(name, call, ast.Constant(None), mapping)


def read_by(source: Source, node: ast.AST) -> str:
    """Return the name of the mask variable that an expression reads, or an empty string."""
    match node:
        case ast.Subscript(ctx=ast.Load(), slice=key):
            return _variable(source, key)
        case ast.Call(args=[key, *_]) if last_name(node) in ("get", "getenv", "pop"):
            return _variable(source, key)
    return ""


def reads(source: Source) -> Iterator[Read]:
    for node in (*source.nodes(ast.Subscript, *WORDS), *source.nodes(ast.Call, *WORDS)):
        if name := read_by(source, node):
            yield Read(name, node)


def comes_from_a_mask(source: Source, node: ast.expr) -> bool:
    """Return whether a value was read from a mask, perhaps through `.strip()` or `.split()`."""
    for _ in range(2 * flow.MAX_HOPS):
        node = next(flow.values(source, node))
        if read_by(source, node):
            return True
        match node:
            case ast.Call(func=ast.Attribute(value=inner)) | ast.BoolOp(values=[inner, *_]):
                node = inner
            case ast.Subscript(value=inner):
                node = inner
            case _:
                break
    return False

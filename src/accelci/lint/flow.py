"""Resolves a name to what it refers to: an import, a variable's value or a function of the same file."""

import ast
import bisect
import re
from collections.abc import Callable, Iterator

from accelci.lint.source import FUNCTIONS, Binding, Function, Source, position, remembered

MAX_HOPS = 5
_MAX_DEFINITIONS = 8
_MAX_CARRIERS = 50
_STORES_ON_SELF = re.compile(r"self\.\w+(: .*)? ?=[^=]")


def definitions(source: Source, name: ast.Name) -> list[Binding]:
    """Return the bindings that may have given a name its value at this use, latest first."""
    runs_later = False
    for scope in source.scopes(name):
        if bindings := source.bindings(scope, name.id):
            if len(bindings) == 1:
                return bindings
            if runs_later or not isinstance(scope, (ast.Module, ast.ClassDef, *FUNCTIONS)):
                return bindings[::-1][:_MAX_DEFINITIONS]
            return _reaching(source, bindings, name)
        runs_later |= isinstance(scope, (*FUNCTIONS, ast.Lambda))
    return []


def _reaching(source: Source, bindings: list[Binding], use: ast.Name) -> list[Binding]:
    around = set(source.ancestry(use))
    statement = source.statement_of(use)
    end = bisect.bisect_left(bindings, position(use), key=position)
    found: list[Binding] = []
    for binding in reversed(bindings[max(0, end - _MAX_DEFINITIONS) : end]):
        if isinstance(binding, ast.arg):
            return [*found, binding]
        own = source.statement_of(binding)
        if (own is statement and isinstance(own, (ast.Assign, ast.AugAssign))) or exclusive(source, own, use):
            continue
        found.append(binding)
        if source.places[own] in around:
            break
    return found


def exclusive(source: Source, one: ast.AST, other: ast.AST) -> bool:
    """Return whether one node is in the `if` part of a branch and the other in its `else` part."""
    arms: dict[ast.AST, str] = {
        parent: field for parent, field in source.ancestry(one) if isinstance(parent, (ast.If, ast.IfExp))
    }
    return any({arms.get(parent), field} == {"body", "orelse"} for parent, field in source.ancestry(other))


def assigned(source: Source, binding: Binding | ast.Attribute) -> ast.expr | None:
    parent, field = source.places[binding]
    if isinstance(parent, (ast.Assign, ast.AnnAssign, ast.NamedExpr)) and field != "value":
        return parent.value
    if isinstance(parent, ast.Tuple):
        match source.parent(parent):
            case ast.Assign(value=ast.Tuple(elts=values)) if len(values) == len(parent.elts):
                return next(v for target, v in zip(parent.elts, values, strict=True) if target is binding)
    return None


def iterated(source: Source, binding: Binding) -> ast.expr | None:
    """Return what a loop variable iterates over. In `for a, b in x`, only `a` gives a result."""
    parent, field = source.places[binding]
    if isinstance(parent, ast.Tuple) and parent.elts[0] is binding:
        parent, field = source.places[parent]
    return parent.iter if isinstance(parent, (ast.For, ast.comprehension)) and field == "target" else None


def values(source: Source, node: ast.expr, hops: int = MAX_HOPS) -> Iterator[ast.expr]:
    """Yield the expressions that may give a node its value. A name that is not resolved is yielded as is."""
    if isinstance(node, ast.IfExp):
        yield from values(source, node.body, hops)
        yield from values(source, node.orelse, hops)
    elif isinstance(node, ast.NamedExpr):
        yield from values(source, node.value, hops)
    elif isinstance(node, ast.Name) and hops and node.id not in source.declared_global:
        found = _without_default(source, definitions(source, node))
        for value in [assigned(source, binding) for binding in found] or [None]:
            # The remaining depth is divided between the definitions, to keep the search small.
            yield from values(source, value, (hops - 1) // len(found)) if value else [node]
    else:
        yield node


def _without_default(source: Source, found: list[Binding]) -> list[Binding]:
    """Drop a default that a later branch replaces, since it may apply only to some backends."""
    return found[:1] + [older for older in found[1:] if exclusive(source, older, found[0])]


def value(source: Source, node: ast.expr) -> ast.expr:
    """Return the expression that gives a node its value, or the node itself if there are several."""
    found = values(source, node)
    first = next(found)
    return node if next(found, None) else first


def origins(source: Source, node: ast.expr, hops: int = MAX_HOPS) -> Iterator[ast.expr]:
    """Yield what `values` does, and also look through `or`, `self.name` and calls within the file."""
    for found in values(source, node, hops):
        further = _behind(source, found)[:_MAX_DEFINITIONS] if hops else []
        for each in further:
            yield from origins(source, each, (hops - 1) // len(further))
        if not further:
            yield found


def _behind(source: Source, node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.BoolOp(op=ast.Or(), values=operands):
            return operands
        case ast.Call(func=callee) if function := local_function(source, callee):
            return _results(source, function)
        case ast.Attribute() if function := local_function(source, node):
            return _results(source, function) if function.decorator_list else []  # a property
    return stored(source, node)


@remembered
def _results(source: Source, function: Function) -> list[ast.expr]:
    returns = (node for node in ast.walk(function) if isinstance(node, ast.Return))
    return [node.value for node in returns if node.value and source.function_of(node) is function]


def stored(source: Source, node: ast.expr) -> list[ast.expr]:
    """Return the values that a class assigns to `self.name`, in its body and in its methods."""
    match node:
        case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name) if owner := source.class_of(node):
            targets = [*source.bindings(owner, name), *_stores(source).get((owner, name), ())]
            return [found for target in targets[:_MAX_DEFINITIONS] if (found := assigned(source, target))]
    return []


@remembered
def _stores(source: Source) -> dict[tuple[ast.ClassDef | None, str], list[ast.Attribute]]:
    found: dict[tuple[ast.ClassDef | None, str], list[ast.Attribute]] = {}
    for node in source.nodes(ast.Attribute, _STORES_ON_SELF):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                found.setdefault((source.class_of(node), node.attr), []).append(node)
    return found


def carriers(source: Source, word: str, is_wanted: Callable[[ast.expr], bool]) -> list[str]:
    """Return the names of the attributes that store a wanted value and the functions that return one.

    Only code that contains `word` is searched. A rule then searches for these names too, to find where the
    value is used.
    """
    names: list[str] = []
    kinds: list[type[ast.Assign | ast.AnnAssign | ast.Return]] = [ast.Assign, ast.AnnAssign, ast.Return]
    for statement in (statement for kind in kinds for statement in source.nodes(kind, word)):
        name = _carrier(source, statement)
        if name and statement.value and any(map(is_wanted, origins(source, statement.value))):
            names.append(name.lower())
    # With more names, it is faster to walk every function than to search for each name.
    return names if len(names) <= _MAX_CARRIERS else ["def "]


def _carrier(source: Source, statement: ast.stmt) -> str:
    match statement:
        case ast.Return() if function := source.function_of(statement):
            return function.name
        case (
            ast.Assign(targets=[ast.Attribute(attr=name), *_])
            | ast.AnnAssign(target=ast.Attribute(attr=name))
        ):
            return f".{name}"
        case ast.Assign(targets=[ast.Name(id=name), *_]) if isinstance(
            source.parent(statement), ast.ClassDef
        ):
            return f".{name}"
    return ""


def qualified(source: Source, node: ast.AST, hops: int = MAX_HOPS) -> str:
    """Return the full dotted name of something that is imported, or an empty string for anything else.

    After `from torch import cuda as c`, the name of `c.init` is `torch.cuda.init`.
    """
    attributes = ""
    while isinstance(node, ast.Attribute):
        attributes, node = f".{node.attr}{attributes}", node.value
    if not isinstance(node, ast.Name) or not hops:
        return ""
    found = definitions(source, node)
    if not found:  # a star import, or a fragment
        return node.id + attributes if node.id == "torch" else ""
    names = {_imported(source, binding, (hops - 1) // len(found)) for binding in found} - {None}
    base = names.pop() if len(names) == 1 else ""
    return base + attributes if base else ""


def _imported(source: Source, binding: Binding, hops: int) -> str | None:
    """Return the imported name that a binding refers to, or None for an optional import's `torch = None`."""
    if isinstance(binding, ast.alias):
        statement = source.parent(binding)
        if isinstance(statement, ast.ImportFrom):
            return f"{'.' * statement.level}{statement.module or ''}.{binding.name}"
        return binding.name if binding.asname else binding.name.partition(".")[0]
    origin = assigned(source, binding)
    if isinstance(origin, ast.Constant) and origin.value is None:
        return None
    return qualified(source, origin, hops) if origin else ""


def local_function(source: Source, node: ast.expr) -> Function | None:
    """Return the function of this file that `name` or `self.name` refers to."""
    found: list[Binding] = []
    match node:
        case ast.Name():
            found = definitions(source, node)
        case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name):
            found = source.bindings(source.class_of(node) or node, name)
    if len(found) == 1 and isinstance(found[0], FUNCTIONS):
        source.open(found[0])
        return found[0]
    return None


def uses(source: Source, node: ast.AST) -> list[ast.expr]:
    """Return the places that read the variable that the node's statement assigns or appends to."""
    match source.statement_of(node):
        case (
            ast.Assign(targets=[ast.Name() as target])
            | ast.AnnAssign(target=ast.Name() as target)
            | ast.AugAssign(target=ast.Name() as target)
        ):
            return _readers(source, target.id, source.function_of(node)).get(target, [])
        case ast.Expr(
            value=ast.Call(func=ast.Attribute(value=ast.Name() as target, attr="append" | "extend"))
        ):
            readers = _readers(source, target.id, source.function_of(node))
            reads = (read for binding in definitions(source, target) for read in readers.get(binding, ()))
            return [read for read in reads if read.lineno > target.lineno]
    return []


@remembered
def _readers(source: Source, name: str, within: Function | None) -> dict[Binding, list[ast.expr]]:
    found: dict[Binding, list[ast.expr]] = {}
    for read in source.reads(name, within):
        for binding in definitions(source, read) if isinstance(read, ast.Name) else ():
            found.setdefault(binding, []).append(read)
    return found

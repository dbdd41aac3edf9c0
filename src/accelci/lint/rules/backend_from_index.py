import ast
import contextlib
import re
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.placement import BARE_INDEX, bare_index_breaks, is_torch_device
from accelci.lint.source import Source
from accelci.lint.syntax import dotted, integer, last_name
from accelci.lint.vendors import ACCELERATORS

_MAPPINGS = {"dict", "Dict", "Mapping", "MutableMapping", "OrderedDict", "defaultdict"}
_SEQUENCES = {"list", "List", "Sequence", "Iterable", "set", "Set", "tuple", "Tuple"}


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    for attribute in source.nodes(ast.Attribute, "device(", "device as "):
        if attribute.attr != "type":
            continue
        call = flow.value(source, attribute.value)
        if not isinstance(call, ast.Call) or len(call.args) != 1 or not is_torch_device(source, call):
            continue
        if _is_index(source, call.args[0]):
            breaks, _ = bare_index_breaks(audience)
            yield Hit(
                attribute,
                f"`torch.device(index).type` does not tell whether that device exists. {BARE_INDEX}",
                "Ask a tensor for `.device.type`, or use `accelci.device.existing(indices)`.",
                breaks,
                ACCELERATORS,
                call,
            )


def _is_index(source: Source, node: ast.expr) -> bool:
    origin = flow.value(source, node)
    if integer(origin) is not None or (isinstance(origin, ast.Call) and dotted(origin) == "int"):
        return True
    if not isinstance(origin, ast.Name):
        return False
    # Code that checks the value's type already handles integers.
    if source.says(re.compile(rf"isinstance\({origin.id}, *\(?(int|str)\b"), node):
        return False
    for binding in flow.definitions(source, origin):
        if items := flow.iterated(source, binding):
            return _yields_indices(source, items)
        if isinstance(binding, ast.arg) and binding.annotation:
            return _members(binding.annotation) - {"None"} == {"int"}
    return False


def _yields_indices(source: Source, items: ast.expr, hops: int = 2) -> bool:
    match items:
        case ast.Call(func=ast.Name(id="range" | "enumerate")):
            return True
        case ast.Call(func=ast.Attribute(value=inner, attr="keys" | "items")):
            return _yields_indices(source, inner, hops)
        case ast.Call(func=ast.Name(id="sorted" | "list" | "set" | "tuple"), args=[inner]):
            return _yields_indices(source, inner, hops)
        case ast.Name() if any("int" in _item_types(declared) for declared in _annotations(source, items)):
            return True
    literal = items.keys if isinstance(items, ast.Dict) else getattr(items, "elts", [])
    if any(integer(item) is not None for item in literal):
        return True
    behind = [origin for origin in flow.origins(source, items) if origin is not items] if hops else []
    return any(_yields_indices(source, origin, hops - 1) for origin in behind)


def _annotations(source: Source, name: ast.Name) -> Iterator[ast.expr]:
    """Yield every annotation of a name, since it keeps its declared type when it is assigned again."""
    for binding in (found for scope in source.scopes(name) for found in source.bindings(scope, name.id)):
        declared = binding if isinstance(binding, ast.arg) else source.parent(binding)
        if isinstance(declared, (ast.arg, ast.AnnAssign)) and declared.annotation:
            yield declared.annotation


def _alternatives(annotation: ast.expr) -> Iterator[ast.expr]:
    match annotation:
        case ast.BinOp(left=left, right=right):
            yield from (*_alternatives(left), *_alternatives(right))
        case ast.Subscript(value=generic, slice=inner) if last_name(generic) in ("Union", "Optional"):
            for member in getattr(inner, "elts", [inner]):
                yield from _alternatives(member)
        case ast.Constant(value=str(text)):
            with contextlib.suppress(SyntaxError, ValueError):
                yield from _alternatives(ast.parse(text, mode="eval").body)
        case _:
            yield annotation


def _members(annotation: ast.expr) -> set[str]:
    return {last_name(member) or ast.unparse(member) for member in _alternatives(annotation)}


def _item_types(annotation: ast.expr) -> set[str]:
    """Return the names of the types that a loop over a value with this annotation yields."""
    return {
        name
        for option in _alternatives(annotation)
        if isinstance(option, ast.Subscript) and last_name(option.value) in _MAPPINGS | _SEQUENCES
        for first in getattr(option.slice, "elts", [option.slice])[:1]
        for name in _members(first)
    }


RULE = Rule("backend-from-index", "warning", "the backend inferred from a device index", check)

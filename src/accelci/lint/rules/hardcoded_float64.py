import ast
import re
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.conditions import split
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import Source
from accelci.lint.syntax import argument, dotted, expects_error, last_name, template
from accelci.lint.vendors import EVERY, NONE, Backends

_LACK_IT: Backends = frozenset({"npu", "mlu", "hpu", "mps"})
# Intel's Arc A-series has no float64, and MUSA has none for a matrix product.
_PARTLY_LACK_IT: Backends = frozenset({"xpu", "musa"})
_WORDS = ("float64", ".double")
_DTYPES = ("torch.float64", "torch.double")
# They make a tensor on the CPU, unless they are given a device.
_FACTORY = re.compile(
    r"(as_)?tensor|asarray|from_numpy|zeros|ones|empty|full|eye|rand(n|int|perm)?|a?range|l(in|og)space"
    r"|\w+_window|r?fftfreq"
)
_REDUCTIONS = ("sum", "mean", "prod", "cumsum", "cumprod", "softmax", "log_softmax", "norm")
_ASKS_ABOUT_IT = re.compile(r"(has|supports?|no)_(fp64|float64|double)|(fp64|float64|double)_support", re.I)
_COMPARES_A_DTYPE = re.compile(r"(==|!=| is| in) .*(float64|double)")
_AVOIDS_IT_SOMEWHERE = re.compile(r"[\"'._](mps|npu)\b")
_WHY = "Some devices have no float64, so this raises there or computes in float32."
_FIX = "Use float32 on those devices, or do this step on the CPU."


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    for call in source.nodes(ast.Call, *_WORDS):
        for node, origin, backends in _requests(source, call):
            on_device = _is_on_a_device(source, call)
            if on_device is False or expects_error(source, call) or _is_checked(source, origin):
                continue
            # A model's `forward` runs on the device, and so does code that avoids float64 on some of them.
            function = source.function_of(call)
            in_forward = function is not None and function.name == "forward"
            certain = on_device or in_forward or (function and source.says(_AVOIDS_IT_SOMEWHERE, call))
            breaks = _LACK_IT & backends if certain else NONE
            yield Hit(node, _WHY, _FIX, breaks, (_LACK_IT | _PARTLY_LACK_IT) & backends, origin)


def _requests(source: Source, call: ast.Call) -> Iterator[tuple[ast.expr, ast.expr, Backends]]:
    """Yield the argument that asks for float64, where its value was written, and on which backends."""
    name, is_method = last_name(call), isinstance(call.func, ast.Attribute)
    given = [keyword.value for keyword in call.keywords if keyword.arg == "dtype"]
    if is_method and name == "double" and not call.args:
        yield call.func, call.func, EVERY
    elif is_method and name in ("to", "type"):
        given += call.args
    elif not given or not (_is_of_torch(source, call) or name.startswith("new_") or name in _REDUCTIONS):
        return
    for node in given:
        for origin, backends in _dtypes(source, node):
            if flow.qualified(source, origin) in _DTYPES:
                yield node, origin, backends


def _dtypes(source: Source, node: ast.expr) -> Iterator[tuple[ast.expr, Backends]]:
    """Yield each value that a dtype may have. A default holds where the branch that replaces it does not."""
    yield from ((origin, EVERY) for origin in flow.origins(source, node))
    match flow.definitions(source, node) if isinstance(node, ast.Name) else []:
        case [later, earlier] if not isinstance(later, ast.arg) and not flow.exclusive(
            source, earlier, later
        ):
            branch, field = source.places[source.statement_of(later)]
            default = flow.assigned(source, earlier)
            if default and isinstance(branch, ast.If) and field == "body":
                replaced = split(source, branch.test)
                if replaced.false != EVERY:
                    yield default, replaced.false


def _is_of_torch(source: Source, call: ast.Call) -> bool:
    return flow.qualified(source, call.func).startswith("torch.")


def _is_on_a_device(source: Source, call: ast.Call) -> bool | None:
    """Return whether the call's result is on an accelerator, or None if the code does not say."""
    method = source.parent(call)
    if isinstance(method, ast.Attribute) and isinstance(move := source.parent(method), ast.Call):
        keeps_dtype = len(move.args) + sum(each.arg != "non_blocking" for each in move.keywords) == 1
        if keeps_dtype and _names_a_device(source, move):
            return True
    node: ast.expr = call
    for _ in range(2 * flow.MAX_HOPS):
        match node:
            case ast.Call() if (named := _names_a_device(source, node)) is not None:
                return named
            case ast.Call() if _is_of_torch(source, node):
                if _FACTORY.fullmatch(last_name(node)) or last_name(node)[:1].isupper():  # or a new module
                    return False
                if not node.args:
                    break
                node = node.args[0]
            case (
                ast.Call(func=ast.Attribute(value=inner)) | ast.Subscript(value=inner) | ast.BinOp(left=inner)
            ):
                node = inner
            case ast.Name() if (origin := flow.value(source, node)) is not node:
                node = origin
            case _:
                break
    return None


def _names_a_device(source: Source, call: ast.Call) -> bool | None:
    """Return True if the call names a device that may be an accelerator, and False if it names another."""
    if last_name(call) in ("cpu", "cuda"):
        return False  # `hardcoded-cuda` reports the second
    device = argument(call, None, "device")
    if not device and last_name(call) == "to" and call.args:
        first = call.args[0]
        device = first if template(first) or "dev" in dotted(first).lower() else None
    if not device:
        return None
    origin = flow.value(source, device)
    if isinstance(origin, ast.Call) and last_name(origin) == "device" and origin.args:
        origin = origin.args[0]
    return template(origin).partition(":")[0] not in ("cpu", "meta", "cuda")


def _is_checked(source: Source, node: ast.expr) -> bool:
    """Return whether the code asks if the device has float64, or acts on a tensor that already has it."""
    tests = (parent.test for parent, _ in source.ancestry(node) if isinstance(parent, (ast.If, ast.IfExp)))
    return source.says(_ASKS_ABOUT_IT, node) or any(_COMPARES_A_DTYPE.search(ast.unparse(t)) for t in tests)


RULE = Rule("hardcoded-float64", "warning", "float64 on a device that lacks it", check, needs_backends=True)

import ast
import functools
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.placement import BARE_INDEX, bare_index_breaks, is_device_module, slot_of, takes_an_index
from accelci.lint.source import Source
from accelci.lint.syntax import dotted, last_name, string
from accelci.lint.vendors import CUDA, EVERY, NONE, NOT_CUDA, named_by, words_of

_NAMES = ("current_device", "current_device_index", "current_device_idx")
_FIX = "Pass a device with its type: `torch.device(kind, index)`, or `accelci.device.get()`."


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    is_index = functools.partial(_returns_an_index, source)
    words = ["current_device", *flow.carriers(source, "current_device", is_index)]
    for call in source.nodes(ast.Call, *words):
        for node, given in _devices(source, call):
            for origin in filter(is_index, map(_bare, flow.origins(source, _bare(given)))):
                if not takes_an_index(source, call):
                    yield _hit(source, audience, node, origin)


def _devices(source: Source, call: ast.Call) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield the argument that holds a call's device, and the device. They differ only for `**options`."""
    if slot := slot_of(source, call):
        yield slot.value, slot.value
    for spread in (keyword.value for keyword in call.keywords if keyword.arg is None):
        match flow.value(source, spread):
            case ast.Dict(keys=keys, values=entries):
                pairs = zip(keys, entries, strict=True)
                yield from ((spread, entry) for key, entry in pairs if string(key) == "device")
            case ast.Call(func=ast.Name(id="dict"), keywords=keywords):
                yield from ((spread, keyword.value) for keyword in keywords if keyword.arg == "device")


def _bare(node: ast.expr) -> ast.expr:
    return node.args[0] if isinstance(node, ast.Call) and dotted(node) == "int" and node.args else node


def _returns_an_index(source: Source, node: ast.expr) -> bool:
    node = _bare(node)
    if not isinstance(node, ast.Call) or node.args:
        return False
    name = flow.qualified(source, node.func)
    if name.partition(".")[0] == "torch":
        return name.rpartition(".")[2] in _NAMES and name != "torch.cpu.current_device"
    # A project's own function of that name may well return a device.
    callee = flow.value(source, node.func)
    return (
        isinstance(callee, ast.Attribute) and callee.attr in _NAMES and is_device_module(source, callee.value)
    )


def _hit(source: Source, audience: Audience, node: ast.expr, origin: ast.expr) -> Hit:
    assert isinstance(origin, ast.Call)
    name = flow.qualified(source, origin.func)
    vendor = named_by(words_of(name)) if name.startswith("torch") else NONE
    if vendor == CUDA:
        why = "`torch.cuda.current_device()` raises without CUDA, and its result is an index with no type."
        # As with any use of `torch.cuda`, the code may be for CUDA on purpose.
        return Hit(node, why, _FIX, origin=origin, about_cuda=True, breaks_if_named=NOT_CUDA)
    breaks, doubtful = bare_index_breaks(audience)
    why = f"`{last_name(origin)}()` returns an integer. {BARE_INDEX}"
    return Hit(node, why, _FIX, breaks & (vendor or EVERY), doubtful & (vendor or EVERY), origin)


RULE = Rule("index-as-device", "warning", "`current_device()` used as a device", check)

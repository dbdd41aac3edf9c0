"""Finds where code says which device to use, and on which backends an integer is a valid device."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from accelci.lint import flow
from accelci.lint.model import Audience
from accelci.lint.source import Function, Source, Word, position, remembered
from accelci.lint.syntax import LOGGERS, argument, dotted, last_name
from accelci.lint.vendors import CPU, DEVICE_TYPES, NONE, OTHER_ACCELERATORS, Backends, named_by, words_of
from accelci.worker.registry import STACKS

USE_DEVICE = "Take the device from a tensor, from the `device` fixture or from `accelci.device.get()`."
BARE_INDEX = "An integer as a device raises on a host with no accelerator, and means CUDA on an old torch."

_DEVICE_KEYWORDS = ("device", "map_location")
_TAKE_A_DEVICE = ("torch.device", "torch.set_default_device", "torch.Generator")
_START_THE_DRIVER = ("init", "set_device", "current_device", "synchronize", "get_device_properties")
# These backends register as torch's PrivateUse1 type. From torch 2.3, an integer means a device of that type.
_PRIVATE_USE = frozenset(name for name, stack in STACKS.items() if stack.extension == f"torch_{name}")
# These functions only store or print a `device` argument.
_INERT = {"dict", "format", "param", "Mock", "MagicMock", "SimpleNamespace", "Namespace", "subTest", "update"}


class Slot(NamedTuple):
    """An argument that a call uses as a device."""

    value: ast.expr
    call: ast.Call
    # Whether the callee is torch's, and not just something with a parameter named `device`.
    of_torch: bool


def slots(source: Source, *words: Word) -> Iterator[Slot]:
    for call in source.nodes(ast.Call, *words):
        if slot := slot_of(source, call):
            yield slot


def slot_of(source: Source, call: ast.Call) -> Slot | None:
    name = last_name(call)
    if call.keywords and (value := argument(call, None, *_DEVICE_KEYWORDS)):
        if name in _INERT or name in LOGGERS or name.startswith(("assert", "check_", "is_")):
            return None
        of_torch = flow.qualified(source, call.func).startswith("torch.") or name.startswith("new_")
        return Slot(value, call, of_torch or _is_torch_to(source, call))
    if not call.args:
        kind = argument(call, None, "type") if call.keywords else None
        return Slot(kind, call, True) if kind and is_torch_device(source, call) else None
    if name == "to" and isinstance(call.func, ast.Attribute):
        return Slot(call.args[0], call, _is_torch_to(source, call))
    may_be_one = isinstance(call.func, ast.Name) or name in ("device", "set_default_device", "Generator")
    if may_be_one and flow.qualified(source, call.func) in _TAKE_A_DEVICE:
        return Slot(call.args[0], call, True)
    return None


def _is_torch_to(source: Source, call: ast.Call) -> bool:
    """Return whether a call is torch's `.to()`. Other libraries have one too, such as for units."""
    if not isinstance(call.func, ast.Attribute) or call.func.attr != "to" or "torch" not in source.text:
        return False
    receiver = flow.value(source, call.func.value)
    maker = flow.qualified(source, receiver.func if isinstance(receiver, ast.Call) else receiver)
    if isinstance(receiver, ast.Call) and isinstance(receiver.func, ast.Name):
        for found in flow.definitions(source, receiver.func):
            if isinstance(found, ast.ClassDef) and source.bindings(found, "to"):
                return False
    return maker.partition(".")[0] not in ("pint", "astropy", "arrow", "unyt", "jax", "numpy")


def is_torch_device(source: Source, node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and flow.qualified(source, node.func) == "torch.device"


def is_device_module(source: Source, node: ast.expr) -> bool:
    """Return whether a node is a module like `torch.cuda`, or a wrapper like `get_accelerator()`."""
    return any(
        _is_device_module(source, each) for each in (flow.value(source, node), *flow.origins(source, node))
    )


def _is_device_module(source: Source, origin: ast.expr) -> bool:
    match origin:
        case ast.Call(func=ast.Name(id="getattr"), args=[owner, *_]):
            return flow.qualified(source, owner) == "torch"
        case ast.Name() | ast.Attribute() if (name := flow.qualified(source, origin)).startswith("torch"):
            return name == "torch.accelerator" or (name.count(".") == 1 and bool(named_by(words_of(name))))
    imported = flow.qualified(source, origin.func if isinstance(origin, ast.Call) else origin)
    words = words_of(imported.rpartition(".")[2] or last_name(origin))
    return bool(words & {"accelerator", "accel", "acc"}) or (
        "device" in words and bool(words & {"module", "mod", "handle", "interface"})
    )


def takes_an_index(source: Source, call: ast.Call) -> bool:
    """Return whether the called function belongs to one device type, so that an index is enough for it."""
    if isinstance(call.func, ast.Attribute) and is_device_module(source, call.func.value):
        return True
    name = flow.qualified(source, call.func) or dotted(call)
    return last_name(call) in ("set_device", "get_device_capability", "get_device_properties") or bool(
        named_by(words_of(name))
    )


def bare_index_breaks(audience: Audience) -> tuple[Backends, Backends]:
    """Return the backends on which an integer is the wrong device, and those on which it may be.

    The second set holds the backends for which it depends on the torch version, if that is not known.
    """
    if audience.min_torch is None:
        return CPU, OTHER_ACCELERATORS
    follows_from = {name: (2, 3) if name in _PRIVATE_USE else (2, 5) for name in OTHER_ACCELERATORS}
    return CPU | {name for name, version in follows_from.items() if audience.min_torch < version}, NONE


def driver_start_before(source: Source, node: ast.expr | ast.keyword) -> ast.Attribute | None:
    """Return an earlier call in the same function that initialises the device's driver."""
    starts = _driver_starts(source, source.function_of(node))
    return next(
        (at for at in starts if position(at) < position(node) and not flow.exclusive(source, at, node)), None
    )


@remembered
def _driver_starts(source: Source, scope: Function | None) -> list[ast.Attribute]:
    """Return the first few calls in a function that initialise the driver."""
    starts = (
        read
        for name in (*_START_THE_DRIVER, *DEVICE_TYPES)
        for read in source.reads(name, within=scope)
        if isinstance(read, ast.Attribute)
        and source.places[read][1] == "func"
        and source.function_of(read) is scope
        and (name in DEVICE_TYPES or is_device_module(source, read.value))
    )
    return sorted(starts, key=position)[:8]

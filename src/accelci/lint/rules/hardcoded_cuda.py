import ast
import re
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.placement import USE_DEVICE, Slot, is_torch_device, slot_of
from accelci.lint.source import Source
from accelci.lint.syntax import argument, dotted, expects_error, last_name, template
from accelci.lint.vendors import NONE, NOT_CUDA

_CUDA_DEVICE = re.compile(r"cuda(:([0-9]*|\{\}))?")
_WHY = "The device is hard-coded as CUDA, so this raises on a host without CUDA."


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    for hit in (*_calls(source), *_device_maps(source), *_stored(source)):
        if not expects_error(source, hit.node):
            yield hit._replace(about_cuda=True)


def _calls(source: Source) -> Iterator[Hit]:
    for call in source.nodes(ast.Call, "cuda"):
        if _moves_to_cuda(source, call):
            yield Hit(
                call.func, "`.cuda()` raises without CUDA.", f"Write `.to(device)`. {USE_DEVICE}", NOT_CUDA
            )
        elif (slot := slot_of(source, call)) and not _is_only_a_name(source, call):
            for origin in filter(_names_cuda, flow.values(source, slot.value)):
                breaks = NONE if _may_go_unused(source, slot) else NOT_CUDA
                yield Hit(slot.value, _WHY, USE_DEVICE, breaks, NOT_CUDA, origin)


def _device_maps(source: Source) -> Iterator[Hit]:
    """Yield each `device_map="cuda"`, with which Hugging Face's libraries load a model onto CUDA."""
    for call in source.nodes(ast.Call, "device_map"):
        given = argument(call, None, "device_map") if last_name(call).startswith("from_") else None
        if given:
            origins = filter(_names_cuda, flow.values(source, given))
            yield from (Hit(given, _WHY, USE_DEVICE, NOT_CUDA, origin=origin) for origin in origins)


def _may_go_unused(source: Source, slot: Slot) -> bool:
    """Return whether a test may pass this device to its own library without placing anything on it."""
    if not source.is_test:
        return False
    if not is_torch_device(source, slot.call):
        return not slot.of_torch
    parent = source.parent(slot.call)
    taker = source.parent(parent) if isinstance(parent, ast.keyword) else parent
    if isinstance(taker, ast.Call):
        outer = slot_of(source, taker)
        return not (outer and outer.of_torch)
    return isinstance(taker, (ast.ListComp, ast.GeneratorExp))


def _stored(source: Source) -> Iterator[Hit]:
    """Yield each attribute or default named `device` that is set to CUDA, for other code to use."""
    for assignment in source.nodes(ast.Assign, "cuda"):
        match assignment.targets:
            case [ast.Attribute(value=ast.Name(id="self"), attr="device")] if _names_cuda(assignment.value):
                yield Hit(assignment.value, _WHY, USE_DEVICE, NOT_CUDA)
            case [ast.Name(id="device")] if _names_cuda(assignment.value):
                if isinstance(source.parent(assignment), ast.ClassDef):
                    # Outside tests it is often a default that users replace.
                    yield Hit(
                        assignment.value, _WHY, USE_DEVICE, NOT_CUDA if source.is_test else NONE, NOT_CUDA
                    )
    for given in source.nodes(ast.arguments, "cuda"):
        positional = zip(reversed(given.posonlyargs + given.args), reversed(given.defaults), strict=False)
        for parameter, default in (*positional, *zip(given.kwonlyargs, given.kw_defaults, strict=True)):
            if parameter.arg == "device" and default and _names_cuda(default):
                why = "The default device is CUDA, so a call that omits it raises on a host without CUDA."
                yield Hit(default, why, f"Default to None. {USE_DEVICE}", doubtful=NOT_CUDA)


def _names_cuda(node: ast.expr) -> bool:
    return bool(_CUDA_DEVICE.fullmatch(template(node)))


def _moves_to_cuda(source: Source, call: ast.Call) -> bool:
    if not isinstance(call.func, ast.Attribute) or call.func.attr != "cuda":
        return False
    receiver = flow.value(source, call.func.value)
    return dotted(receiver) != "super" and not flow.local_function(source, call.func)


def _is_only_a_name(source: Source, call: ast.Call) -> bool:
    """Return whether a `torch.device("cuda")` is only compared or listed, which works without CUDA."""
    if not is_torch_device(source, call):
        return False
    parent = source.parent(call)
    harmless = (ast.Compare, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Attribute)
    return isinstance(parent, harmless) or last_name(parent).startswith("assert")


RULE = Rule("hardcoded-cuda", "error", "CUDA hard-coded as the device", check, needs_backends=True)

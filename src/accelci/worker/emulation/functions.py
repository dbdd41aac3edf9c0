"""Wraps the functions of torch whose C++ side does not work with a backend that is written in Python.

Chiefly, its device guard always answers that the current device has index 0.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.utils._device

from accelci.worker.emulation import devices, gaps, patching

__tracebackhide__ = True  # pytest shows an error at the user's line

_FROM_DATA = ("tensor", "as_tensor", "asarray")
_WITH_MEMORY = (torch.Tensor, torch.TypedStorage, torch.UntypedStorage)
_WITHOUT_INDEX = torch.device(devices.TYPE)


def _indexed(value: Any) -> Any:
    """Add the current index to a device of ours that has none. Leave any other value."""
    if isinstance(value, (str, torch.device)) and value in (devices.TYPE, _WITHOUT_INDEX):
        return torch.device(devices.TYPE, devices.current_device())
    return value


def _to(original: Any, tensor: Any, *values: Any, **keywords: Any) -> Any:
    if values:
        values = (_indexed(values[0]), *values[1:])
    elif "device" in keywords:
        keywords["device"] = _indexed(keywords["device"])
    return original(tensor, *values, **keywords)


def _create(original: Any, *values: Any, **keywords: Any) -> Any:
    if "device" in keywords:
        keywords["device"] = _indexed(keywords["device"])
    return original(*values, **keywords)


def _create_by_function(original: Any, *values: Any, **keywords: Any) -> Any:
    # Modes, such as `with torch.device(...)`, and subclasses must see the function that `torch` now has.
    if torch.overrides.has_torch_function(values or (None,)):
        wrapper = getattr(torch, original.__name__)
        return torch.overrides.handle_torch_function(wrapper, values, *values, **keywords)
    return _create(original, *values, **keywords)


def _create_beside(original: Any, tensor: Any, *values: Any, **keywords: Any) -> Any:
    """Call `new` or `new_tensor` with their tensor's device named.

    They would otherwise rely on the device guard for its index.
    """
    if tensor.device.type == devices.TYPE and keywords.get("device") is None:
        shares_memory = original.__name__ == "new" and values and isinstance(values[0], _WITH_MEMORY)
        if not shares_memory:  # that form takes no device
            keywords["device"] = tensor.device
    return _create(original, tensor, *values, **keywords)


def _type(original: Any, tensor: Any, *values: Any, **keywords: Any) -> Any:
    converted = original(tensor, *values, **keywords)
    has_moved = (
        isinstance(converted, torch.Tensor) and tensor.is_cpu and converted.device.type == devices.TYPE
    )
    return converted.to(devices.TYPE) if has_moved else converted


def _lacking_on_device(feature: str, original: Any, tensor: Any, *values: Any, **keywords: Any) -> Any:
    if tensor.device.type == devices.TYPE:
        gaps.lacks(feature)
    return original(tensor, *values, **keywords)


def _compile(original: Any, backend: Any, graph: Any, inputs: list[Any], **keywords: Any) -> Any:
    if any(isinstance(value, torch.Tensor) and value.device.type == devices.TYPE for value in inputs):
        gaps.lacks("torch.compile with the backend 'inductor'")
    return original(backend, graph, inputs, **keywords)


class _Engine:
    """Runs autograd in the calling thread, since its engine has a thread only for the device of index 0."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run_backward(self, *values: Any, **keywords: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return self._engine.run_backward(*values, **keywords)


def install() -> None:
    patching.wrap(torch.Tensor, "to", _to)
    patching.wrap(torch.Tensor, "type", _type)
    for name in ("__dlpack__", "__dlpack_device__"):
        patching.wrap(torch.Tensor, name, functools.partial(_lacking_on_device, "DLPack"))
    for name in ("_scatter", "_broadcast_coalesced"):  # only a CUDA build has these
        setattr(torch._C, name, gaps.placeholder("torch.nn.DataParallel"))
    for name in ("new", "new_tensor"):
        patching.wrap(torch.Tensor, name, _create_beside)
    for name in _FROM_DATA:
        patching.wrap(torch, name, _create_by_function)
        torch.jit._builtins._register_builtin(getattr(torch, name), f"aten::{name}")
    torch.utils._device._device_constructors.cache_clear()
    patching.wrap(torch._TorchCompileInductorWrapper, "__call__", _compile)
    variable = torch.autograd.Variable
    variable._execution_engine = _Engine(variable._execution_engine)

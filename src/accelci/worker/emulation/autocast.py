"""Autocast on the emulated device. Both vendors use the policy that torch has for CUDA, so this does too."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from accelci.worker.emulation import devices, patching

__tracebackhide__ = True  # pytest shows an error at the user's line

_KEY = torch._C.DispatchKey.AutocastPrivateUse1
# Operators that CUDA's autocast covers and that are in none of these sets run in float32.
_TO_LOWER_PRECISION = {
    *("addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "chain_matmul", "einsum", "linalg_multi_dot"),
    *("linalg_vecdot", "linear", "matmul", "mm", "mv", "prelu"),
}
_TO_LOWER_PRECISION_FAMILIES = ("conv", "_cell", "scaled_dot_product")
_TO_WIDEST = {
    *("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "grid_sampler", "index_put"),
    *("scatter_add", "tensordot", "vdot"),
}


def _is_eligible(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.device.type == devices.TYPE
        and value.is_floating_point()
        and value.dtype is not torch.float64
    )


def _cast(value: Any, dtype: Any) -> Any:
    if isinstance(value, list):
        return [_cast(item, dtype) for item in value]
    return value.to(dtype) if _is_eligible(value) else value


def _lower_precision(values: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return torch.get_autocast_dtype(devices.TYPE)


def _widest(values: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    lower = torch.get_autocast_dtype(devices.TYPE)
    return torch.float32 if any(_is_eligible(v) and v.dtype is not lower for v in values) else lower


def _float32(values: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Return None for a call that names the dtype of its result."""
    return None if any(isinstance(v, torch.dtype) for v in (*values, *keywords.values())) else torch.float32


def _refused(values: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    raise RuntimeError(
        "binary_cross_entropy and BCELoss are unsafe to autocast. "
        "Use binary_cross_entropy_with_logits or BCEWithLogitsLoss."
    )


def _policy(name: str) -> Callable[..., Any]:
    if name in _TO_LOWER_PRECISION or any(family in name for family in _TO_LOWER_PRECISION_FAMILIES):
        return _lower_precision
    if name in _TO_WIDEST:
        return _widest
    return _refused if name == "binary_cross_entropy" else _float32


def _run(name: str, overload: str, /, *values: Any, **keywords: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)), torch._C.DisableTorchFunction():
        if dtype := _policy(name)(values, keywords):
            values = tuple(_cast(value, dtype) for value in values)
        return getattr(getattr(torch.ops.aten, name), overload or "default")(*values, **keywords)


def register(aten: Any, everything: Any) -> None:
    patching.hide_from_dynamo(_run)
    everything.m.fallback(_KEY, torch.library.fallthrough_kernel, False)
    for full_name in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
        namespace, _, operator = full_name.partition("::")
        if namespace == "aten":
            name, _, overload = operator.partition(".")
            aten.m.impl(operator, _KEY.name, functools.partial(_run, name, overload), False)

"""Registers the device's kernels, and implements those that cannot use the CPU's: views, copies, cells."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from accelci.worker.emulation import devices, gaps, native_hooks, operators, patching
from accelci.worker.emulation.memory import CPU, adopt, block_of, follow_host, twin

__tracebackhide__ = True  # pytest shows an error at the user's line

_aten = torch.ops.aten
_CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# Their CPU kernels touch no data, so they serve any device.
_METADATA_ONLY = (
    *("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"),
    *("is_set_to", "set_.source_Storage", "set_.source_Tensor"),
)
# Operators that get a kernel although torch could build them from others. Built that way, the convolutions
# would need a vendor's kernel, and the rest would be slow.
_WHOLE = (
    *("convolution", "_convolution", "convolution_backward", "clone"),
    *("zeros", "ones", "full", "scalar_tensor", "empty_like", "zeros_like", "ones_like"),
)
_FLASH_ATTENTION = int(torch._C._SDPBackend.FLASH_ATTENTION)
_OTHER_LAYOUTS = {
    "SparsePrivateUse1": "sparse",
    "SparseCsrPrivateUse1": "sparse",
    "QuantizedPrivateUse1": "quantized",
    "NestedTensorPrivateUse1": "nested",
}


def _on_cpu(value: Any) -> Any:
    return twin(value) if isinstance(value, torch.Tensor) and value.device.type == devices.TYPE else value


def _copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    devices.start()
    with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowADInplaceOrView():
        _on_cpu(target).copy_(_on_cpu(source))
    return target


def _to_copy(tensor: Any, *, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    devices.start()
    options.pop("pin_memory", None)
    with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowADInplaceOrView():
        device = tensor.device if device is None else device
        if device.type != devices.TYPE:
            copy = _aten._to_copy.default(_on_cpu(tensor), device=device, **options)
            return copy.pin_memory() if non_blocking and copy.is_cpu else copy
        index = devices.index_of(device)
        return adopt(_aten._to_copy.default(_on_cpu(tensor), device=CPU, **options), index)


def _set_storage(tensor: Any, storage: Any, offset: int, size: list[int], stride: Any = ()) -> Any:
    if storage.device == tensor.device:  # or else the CPU's kernel refuses
        host = block_of(storage).host
        with torch._C.DisableTorchFunction():
            torch.empty(0, dtype=tensor.dtype, device=CPU).set_(host, offset, size, stride)  # grows it
        follow_host(storage)
    return _aten.set_.source_Storage_storage_offset.redispatch(
        _CPU_KEYS, tensor, storage, offset, size, stride
    )


def _set_empty(tensor: Any) -> Any:
    return _set_storage(tensor, torch.UntypedStorage(device=tensor.device), 0, [0], [1])


def _lstm_cell(inputs: Any, hidden: Any, cell: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    gates = _biased(inputs, input_bias) + _biased(hidden, hidden_bias)
    entry, forget, candidate, output = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + entry.sigmoid() * candidate.tanh()
    return output.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(inputs: Any, hidden: Any, state: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    inputs, hidden = _biased(inputs, input_bias).chunk(3, 1), _biased(hidden, hidden_bias).chunk(3, 1)
    reset, update = (inputs[0] + hidden[0]).sigmoid(), (inputs[1] + hidden[1]).sigmoid()
    candidate = (inputs[2] + reset * hidden[2]).tanh()
    return (state - candidate) * update + candidate, candidate


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def _attention(query: Any, key: Any, value: Any, attn_mask: Any = None, *values: Any, **options: Any) -> Any:
    """Use the CPU's fused kernel where the CPU would. torch's plain formula rounds differently."""
    given = (query, key, value, attn_mask, *values)
    with torch._C.DisableTorchFunction():
        is_plain = all(type(tensor) is torch.Tensor for tensor in (query, key, value))
        is_plain = is_plain and not (attn_mask is not None and attn_mask.requires_grad)
        if not is_plain or _aten._fused_sdp_choice(*given, **options) != _FLASH_ATTENTION:
            return _aten.scaled_dot_product_attention.default.decompose(*given, **options)
        if attn_mask is not None and attn_mask.dtype is torch.bool:
            attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -torch.inf)
        fused = _aten._scaled_dot_product_flash_attention_for_cpu
        return fused(query, key, value, *values, attn_mask=attn_mask, scale=options.get("scale"))[0]


def _can_swap_data(tensor: Any, other: Any) -> bool:
    """Let `Module.to` keep its parameters, which an optimizer may already hold."""
    keys = [torch._C._dispatch_keys(each) for each in (tensor, other)]
    return all(
        each.has(torch._C.DispatchKey.CPU) or each.has(torch._C.DispatchKey.PrivateUse1) for each in keys
    )


def _lacks_layout(layout: str, operator: Any, /, *values: Any, **keywords: Any) -> None:
    gaps.lacks(f"{layout} tensors ({operator.name()})")


def _any_other(operator: Any, /, *values: Any, **keywords: Any) -> Any:
    return operators.run(operator.name(), *values, **keywords)


def _own_kernels() -> dict[str, Callable[..., Any]]:
    def cpu_kernel(name: str) -> Callable[..., Any]:
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(_aten, packet), overload or "default")
        return functools.partial(operator._handle.redispatch_boxed, _CPU_KEYS)

    return {
        **{name: cpu_kernel(name) for name in _METADATA_ONLY},
        "copy_": _copy,
        "_copy_from": lambda source, target, non_blocking=False: _copy(target, source),
        "_to_copy": _to_copy,
        "set_": _set_empty,
        "set_.source_Storage_storage_offset": _set_storage,
        "_efficientzerotensor": functools.partial(operators.run, "aten::zeros"),
        "record_stream": lambda tensor, stream: None,
    }


def register(aten: Any, everything: Any) -> None:
    """Give the device its kernels, in libraries for the namespace `aten` and for all namespaces."""
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    # A fallback kernel would do, except that torch prefers an operator's composite kernel to it.
    names = [
        *(name for name in registered("CPU") if name.startswith("aten::")),
        *(name for name in registered("CompositeExplicitAutograd") if name.startswith("aten::_foreach_")),
        *(f"aten::{name}" for name in _WHOLE),
    ]
    generic = {name.partition("::")[2]: functools.partial(operators.run, name) for name in names}
    for name, kernel in {**generic, **_own_kernels()}.items():
        aten.m.impl(name, "PrivateUse1", kernel, False)  # `Library.impl` takes ten times as long
    everything.fallback(_any_other, "PrivateUse1")
    for key, layout in _OTHER_LAYOUTS.items():
        everything.fallback(functools.partial(_lacks_layout, layout), key)
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        aten.impl("_thnn_fused_lstm_cell", _lstm_cell, key)
        aten.impl("_thnn_fused_gru_cell", _gru_cell, key)
        aten.impl("scaled_dot_product_attention", _attention, key)
        aten.impl("_has_compatible_shallow_copy_type", _can_swap_data, key)
    aten.impl("is_pinned", native_hooks.is_pinned, "CPU")
    patching.hide_from_dynamo(
        *(operators.run, _any_other, _copy, _to_copy, _set_storage, _set_empty, _lacks_layout),
        *(_lstm_cell, _gru_cell, _attention, _can_swap_data, native_hooks.is_pinned),
    )

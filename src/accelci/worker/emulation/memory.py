"""Exposes one piece of CPU memory as two tensors: one on the emulated device, and its "twin" on the CPU.

Nothing is copied. A device's storage carries a `Block`, which owns the CPU storage behind it. torch keeps a
storage's Python object, and so its block, for as long as any tensor uses the storage.
"""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from accelci.worker.emulation import devices, usage

CPU = torch.device("cpu")
_EXTENSION_DEVICE = 12  # DLPack's number for torch's PrivateUse1
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_TypeAndIndex = ctypes.c_int32 * 2
_DEVICE_OFFSET = ctypes.sizeof(ctypes.c_void_p)  # in a DLTensor, the device follows the data pointer
_DLPACK_DTYPES = {
    getattr(torch, name)
    for name in (
        *("bool", "uint8", "int8", "int16", "int32", "int64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    )
}
_CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_SET_STORAGE = torch.ops.aten.set_.source_Storage_storage_offset
_empty, _to_dlpack, _from_dlpack = torch.empty, torch._C._to_dlpack, torch._C._from_dlpack
_storage_at = torch._C._construct_storage_from_data_pointer
_storage_of = torch._C.TensorBase.untyped_storage


class Block:
    """The CPU memory behind one device storage. It owns that storage, and a tensor over it for each dtype."""

    __slots__ = ("__weakref__", "host", "typed")

    def __init__(self, host: Any, index: int) -> None:
        self.host = host
        self.typed: dict[Any, Any] = {}
        usage.count(self, index, host.nbytes())


def block_of(storage: Any) -> Block:
    block: Block | None = storage.__dict__.get("_block")
    if block is None:  # torch made the storage over memory that something else owns
        host = _storage_at(storage.data_ptr(), CPU, storage.nbytes())
        block = storage._block = Block(host, storage.device.index)
    return block


def twin(tensor: Any) -> Any:
    """Return a CPU tensor over the memory of a device tensor."""
    block, dtype = block_of(_storage_of(tensor)), tensor.dtype
    typed = block.typed.get(dtype)
    if typed is None:
        typed = block.typed[dtype] = _empty(0, dtype=dtype, device=CPU).set_(block.host)
    view = typed.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    if tensor.is_conj() or tensor.is_neg():
        _copy_lazy_bits(tensor, view)
    return view


def _copy_lazy_bits(source: Any, target: Any) -> None:
    torch._C._set_conj(target, source.is_conj())
    torch._C._set_neg(target, source.is_neg())


def _relabelled(tensor: Any, index: int) -> Any:
    capsule = _to_dlpack(tensor)
    device = _TypeAndIndex.from_address(_capsule_pointer(capsule, b"dltensor") + _DEVICE_OFFSET)
    device[0], device[1] = _EXTENSION_DEVICE, index
    return _from_dlpack(capsule)


def adopt(tensor: Any, index: int) -> Any:
    """Turn a CPU tensor that nothing else uses into a tensor on a device."""
    host, dtype = _storage_of(tensor), tensor.dtype
    size = host.nbytes()
    # DLPack carries only a tensor's own elements, and only some dtypes.
    if size and dtype in _DLPACK_DTYPES and not (tensor.is_conj() or tensor.is_neg()):
        adopted = _relabelled(tensor, index)
        storage = _storage_of(adopted)
        if storage.nbytes() == size:
            block = storage._block = Block(host, index)
            block.typed[dtype] = tensor
            return adopted
    adopted = _relabelled(_empty(16, dtype=torch.uint8, device=CPU), index)
    adopted = torch.ops.aten.view.dtype.redispatch(_CPU_KEYS, adopted, dtype)
    set_layout(adopted, device_storage(host, index), tensor)
    _copy_lazy_bits(tensor, adopted)
    return adopted


def device_storage(host: Any, index: int) -> Any:
    """Turn a CPU storage that nothing else uses into a storage on a device."""
    storage = _storage_at(host.data_ptr(), torch.device(devices.TYPE, index), host.nbytes())
    storage._block = Block(host, index)
    return storage


def set_layout(tensor: Any, storage: Any, like: Any) -> None:
    """Point a device tensor at a storage, with the offset, sizes and strides of `like`."""
    _SET_STORAGE.redispatch(_CPU_KEYS, tensor, storage, like.storage_offset(), like.shape, like.stride())


def follow_host(storage: Any) -> None:
    """Point a device storage, and so all its tensors, at its CPU storage again, if that was resized."""
    host = block_of(storage).host
    if (host.data_ptr(), host.nbytes()) != (storage.data_ptr(), storage.nbytes()):
        # The swap wants one side empty.
        for pointer, size in ((0, 0), (host.data_ptr(), host.nbytes())):
            storage._swap_data_ptr_(_storage_at(pointer, storage.device, size))
        del storage._block
        storage._block = Block(host, storage.device.index)


def follow_twin(tensor: Any, written: Any) -> None:
    """Give a device tensor the layout that its twin has after a CPU kernel has written to it."""
    storage = _storage_of(tensor)
    if _storage_of(written) is block_of(storage).host:
        follow_host(storage)
    else:
        storage = device_storage(_storage_of(written), tensor.device.index)
    set_layout(tensor, storage, written)

"""The two objects through which torch's C++ calls a backend: its hooks and its device guard.

torch lets Python override only some of their methods. Two others are replaced in the objects' tables of
virtual methods, by functions that torch already has.
"""

from __future__ import annotations

import ctypes
import itertools
from typing import Any

import torch

from accelci.worker.emulation import devices, patching

_DeviceType = torch._C._autograd.DeviceType
_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"  # c10::impl::device_guard_impl_registry
_GET_HOOKS = "_ZN2at6detail19getPrivateUse1HooksEv"  # at::detail::getPrivateUse1Hooks()
# c10::GetDefaultMobileCPUAllocator(). Nothing else uses that allocator, so its memory counts as pinned.
_GET_PINNING_ALLOCATOR = "_ZN3c1028GetDefaultMobileCPUAllocatorEv"
# Places among the virtual methods of DeviceGuardImplInterface, and of AcceleratorHooksInterface.
_EXCHANGE_STREAM, _GET_PINNED_MEMORY_ALLOCATOR = 9, 12
_HEADER, _METHODS = 2, 48  # the words of a table before its first method; more than either has methods
_WORD = ctypes.sizeof(ctypes.c_void_p)
_Table = ctypes.c_size_t * (_HEADER + _METHODS)
_StorageWords = ctypes.c_size_t * 10  # a StorageImpl has at least these, and its allocator is among them
_library = ctypes.CDLL(torch._C.__file__)
_get_address = ctypes.CFUNCTYPE(ctypes.c_size_t)
_pinning_allocator = _get_address((_GET_PINNING_ALLOCATOR, _library))()


class Hooks(torch._C._acc.PrivateUse1Hooks):  # type: ignore[misc]
    """Answers torch's questions about the backend as a whole."""

    def is_built(self) -> bool:
        return True

    def is_available(self) -> bool:
        return devices.device_count() > 0

    def has_primary_context(self, index: int) -> bool:
        return devices.is_initialized()


class Guard(torch._C._acc.DeviceGuard):  # type: ignore[misc]
    """Tells torch the device's type."""

    # C++ calls this where it cannot take an exception, so it must run no Python code, nor a signal handler.
    type_ = itertools.repeat(_DeviceType.PrivateUse1).__next__


def _table_of(instance: int) -> Any:
    return _Table.from_address(ctypes.c_size_t.from_address(instance).value - _HEADER * _WORD)


def _replace_method(instance: int, place: int, function: int) -> None:
    table = _Table.from_buffer_copy(_table_of(instance))
    table[_HEADER + place] = function
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))  # C++ uses it until the process ends
    ctypes.c_size_t.from_address(instance).value = ctypes.addressof(table) + _HEADER * _WORD


def register(device_module: Any) -> None:
    set_up = torch.utils.backend_registration._setup_privateuseone_for_python_backend
    patching.hide_from_dynamo(Hooks.is_built, Hooks.is_available, Hooks.has_primary_context)
    set_up(devices.TYPE, device_module, Hooks(), Guard())

    # torch's own `exchangeStream` does nothing but call into Python. Autograd calls it while an exception
    # from a hook is pending, which aborts the process. The CPU's does nothing at all.
    guards = (ctypes.c_size_t * (int(_DeviceType.PrivateUse1) + 1)).in_dll(_library, _GUARDS)
    cpus = _table_of(guards[int(_DeviceType.CPU)])[_HEADER + _EXCHANGE_STREAM]
    _replace_method(guards[int(_DeviceType.PrivateUse1)], _EXCHANGE_STREAM, cpus)

    get_allocator = ctypes.c_size_t.from_buffer_copy(_library[_GET_PINNING_ALLOCATOR]).value
    _replace_method(_get_address((_GET_HOOKS, _library))(), _GET_PINNED_MEMORY_ALLOCATOR, get_allocator)


def is_pinned(tensor: Any, device: Any = None) -> bool:
    storage = tensor.untyped_storage()
    return _pinning_allocator in _StorageWords.from_address(storage._cdata)

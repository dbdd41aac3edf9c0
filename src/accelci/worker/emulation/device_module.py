"""Builds `torch.npu` or `torch.mlu`, and makes `torch.accelerator` agree with it."""

from __future__ import annotations

import functools
import importlib
import re
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from accelci.worker.emulation import devices, gaps, generators, streams, usage
from accelci.worker.emulation.devices import TYPE, VENDOR

_DEVICE_NAME = f"Emulated {TYPE.upper()}"


def _do_nothing(*values: Any, **keywords: Any) -> None:
    pass


def _start() -> None:
    devices.start()


class _Properties(SimpleNamespace):
    """A device's properties. Reading one that only real hardware has is a gap."""

    def __getattr__(self, name: str) -> Any:
        if name in VENDOR.missing_properties.split():
            gaps.lacks(f"the device property {name}")
        raise AttributeError(f"The properties of a {TYPE} device have no attribute '{name}'")


def get_device_properties(device: Any = None) -> Any:
    devices.index_of(device)
    version = dict(zip(("major", "minor"), VENDOR.capability or ()))
    return _Properties(name=_DEVICE_NAME, total_memory=usage.TOTAL_BYTES, **version)


def _can_access_peer(device: Any, peer_device: Any) -> bool:
    return devices.index_of(device) != devices.index_of(peer_device)


def _named(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def _device_functions() -> dict[str, Any]:
    return {
        **_named(devices, "is_initialized device_count current_device set_device"),
        **_named(streams, "Stream Event StreamContext current_stream default_stream set_stream synchronize"),
        "stream": streams.StreamContext,
        "_get_generator": generators.default_generator,
        "init": _start,
        "_lazy_init": _start,
        "_is_in_bad_fork": devices.is_in_bad_fork,
        "_utils": SimpleNamespace(_get_device_index=lambda device, *_, **__: devices.index_of(device)),
        "is_available": lambda: devices.device_count() > 0,
        "device": devices.DeviceContext,
        "device_of": devices.DeviceOf,
        "get_device_properties": get_device_properties,
        "get_device_name": lambda device=None: get_device_properties(device).name,
        "get_device_capability": lambda device=None: VENDOR.capability,
        "can_device_access_peer": _can_access_peer,
        "is_current_stream_capturing": lambda: False,
        "ipc_collect": _do_nothing,
        "_sleep": _do_nothing,
        "is_bf16_supported": (lambda including_emulation=False: True) if TYPE == "npu" else lambda: True,
        "get_amp_supported_dtype": lambda: [torch.float16, torch.bfloat16],
        **{
            name: functools.partial(getattr(torch, name), TYPE)
            for name in (
                "is_autocast_enabled",
                "set_autocast_enabled",
                "get_autocast_dtype",
                "set_autocast_dtype",
            )
        },
    }


def _tuning_functions() -> dict[str, Any]:
    """Return the vendor's settings that choose kernels and formats. They have no effect here."""
    if TYPE != "npu":
        return {}
    return {
        **dict.fromkeys(("set_compile_mode", "set_option", "set_mm_bmm_format_nd"), _do_nothing),
        "is_jit_compile_false": lambda: True,
        "config": SimpleNamespace(allow_internal_format=False),
        "matmul": SimpleNamespace(allow_hf32=False),
        "conv": SimpleNamespace(allow_hf32=False),
    }


def _memory_functions() -> dict[str, Any]:
    return {
        **_named(usage, "memory_stats memory_stats_as_nested_dict memory_summary mem_get_info"),
        **_named(usage, "reset_peak_memory_stats reset_accumulated_memory_stats"),
        **{f"memory_{kind}": usage.memory_allocated for kind in ("allocated", "reserved", "cached")},
        **{f"max_memory_{kind}": usage.max_memory_allocated for kind in ("allocated", "reserved", "cached")},
        **{f"reset_max_memory_{kind}": usage.reset_peak_memory_stats for kind in ("allocated", "cached")},
        "empty_cache": _do_nothing,
    }


def _random_functions() -> dict[str, Any]:
    return {
        **_named(generators, "manual_seed manual_seed_all seed seed_all initial_seed"),
        **_named(generators, "get_rng_state set_rng_state get_rng_state_all set_rng_state_all"),
    }


class Autocast(torch.amp.autocast):  # type: ignore[misc]
    """`torch.npu.amp.autocast`: torch's, for the emulated device."""

    def __init__(self, enabled: bool = True, dtype: Any = torch.float16, cache_enabled: bool = True) -> None:
        super().__init__(TYPE, dtype=dtype, enabled=enabled, cache_enabled=cache_enabled)


class GradScaler(torch.amp.GradScaler):  # type: ignore[misc]
    """`torch.npu.amp.GradScaler`: torch's, for the emulated device."""

    def __init__(self, *values: Any, **keywords: Any) -> None:
        super().__init__(TYPE, *values, **keywords)


def _amp_functions() -> dict[str, Any]:
    return {
        "autocast": Autocast,
        "GradScaler": GradScaler,
        "custom_fwd": functools.partial(torch.amp.custom_fwd, device_type=TYPE),
        "custom_bwd": functools.partial(torch.amp.custom_bwd, device_type=TYPE),
    }


def _attribute(name: str) -> Any:
    if name == "_initialized":  # activation checkpoints save the device's random state only if this is true
        return devices.is_initialized()
    if name == "default_generators":
        count = devices.device_count() if devices.is_initialized() else 0
        return tuple(map(generators.default_generator, range(count)))
    if name in VENDOR.missing_functions.split():
        return gaps.placeholder(f"torch.{TYPE}.{name}")
    if name in VENDOR.missing_device_modules.split():
        return importlib.import_module(f"{VENDOR.stack.extension}.{TYPE}.{name}")
    raise AttributeError(f"module 'torch.{TYPE}' has no attribute '{name}'")


def _memory_attribute(name: str) -> Any:
    if name in VENDOR.missing_functions.split() and re.search("mem|alloc|cache", name.lower()):
        return _attribute(name)
    raise AttributeError(f"module 'torch.{TYPE}.memory' has no attribute '{name}'")


def _module(name: str, contents: dict[str, Any]) -> ModuleType:
    """Make a module that can be imported below both `torch` and the extension."""
    module = ModuleType(f"{VENDOR.stack.extension}.{name}")
    vars(module).update(contents, __path__=[])
    sys.modules[module.__name__] = module
    if name != TYPE:  # torch enters that one itself
        sys.modules[f"torch.{name}"] = module
    return module


def build() -> ModuleType:
    memory, random = _memory_functions(), _random_functions()
    parts = {
        "memory": {**memory, "__getattr__": _memory_attribute},
        "random": random,
        "amp": _amp_functions(),
    }
    parts["streams"] = _named(streams, "Stream Event")
    submodules = {name: _module(f"{TYPE}.{name}", contents) for name, contents in parts.items()}
    functions = {**_device_functions(), **_tuning_functions(), **memory, **random}
    return _module(TYPE, {**functions, **submodules, "__getattr__": _attribute})


def serve_accelerator_api() -> None:
    """Replace the C++ functions behind `torch.accelerator`, which know only the device of index 0."""
    replacements = {
        "getDeviceIndex": devices.current_device,
        "setDeviceIndex": devices.set_device,
        "exchangeDevice": devices.exchange_device,
        "maybeExchangeDevice": devices.exchange_device,
        "getStream": streams.current_stream,
        "setStream": streams.set_stream,
        "synchronizeDevice": streams.synchronize,
        "isAllocatorInitialized": devices.is_initialized,
        "emptyCache": _do_nothing,
        "emptyHostCache": _do_nothing,
        "getDeviceStats": usage.memory_stats_as_nested_dict,
        "getMemoryInfo": usage.mem_get_info,
        "resetAccumulatedStats": usage.reset_accumulated_memory_stats,
        "resetPeakStats": usage.reset_peak_memory_stats,
        "getDeviceCapability": gaps.placeholder("torch.accelerator.get_device_capability"),
    }
    for name, function in replacements.items():
        setattr(torch._C, f"_accelerator_{name}", function)
    torch.accelerator.Graph = gaps.placeholder("torch.accelerator.Graph")

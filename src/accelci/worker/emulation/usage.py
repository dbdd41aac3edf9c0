"""Counts the bytes that each emulated device holds, for the memory statistics."""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict
from typing import Any

from accelci.worker.emulation.devices import TYPE, index_of

TOTAL_BYTES = 64 * 2**30
_ROUNDED_TO = 512  # as the caching allocators do


class _Counter:
    """One device's bytes: now, at most, and in all."""

    current = peak = allocated = freed = 0


_counters: defaultdict[int, _Counter] = defaultdict(_Counter)
_live: dict[weakref.ref[Any], tuple[_Counter, int]] = {}
# The storages that have been freed. The callback that fills this runs no Python code, since an exception from
# a signal handler would be lost there.
_dead: list[weakref.ref[Any]] = []
_lock = threading.RLock()


def count(owner: object, index: int, size: int) -> None:
    """Count `size` bytes on a device for as long as `owner` lives."""
    size = -(-size // _ROUNDED_TO) * _ROUNDED_TO
    with _lock:
        counter = _settled(index)
        _live[weakref.ref(owner, _dead.append)] = counter, size
        counter.current += size
        counter.allocated += size
        if counter.current > counter.peak:
            counter.peak = counter.current


def _settled(index: int) -> _Counter:
    while _dead:
        counter, size = _live.pop(_dead.pop())
        counter.current -= size
        counter.freed += size
    return _counters[index]


def _counter(device: Any) -> _Counter:
    with _lock:
        return _settled(index_of(device))


def memory_stats_as_nested_dict(device: Any = None) -> dict[str, Any]:
    counter = _counter(device)
    figures = {name: getattr(counter, name) for name in ("allocated", "current", "freed", "peak")}
    kinds = ("active_bytes", "allocated_bytes", "requested_bytes", "reserved_bytes")
    return {**{kind: {"all": dict(figures)} for kind in kinds}, "num_alloc_retries": 0, "num_ooms": 0}


def memory_stats(device: Any = None) -> dict[str, int]:
    flat = {}
    for kind, value in memory_stats_as_nested_dict(device).items():
        if isinstance(value, dict):
            flat.update({f"{kind}.all.{name}": figure for name, figure in value["all"].items()})
        else:
            flat[kind] = value
    return flat


def memory_allocated(device: Any = None) -> int:
    return _counter(device).current


def max_memory_allocated(device: Any = None) -> int:
    return _counter(device).peak


def reset_peak_memory_stats(device: Any = None) -> None:
    counter = _counter(device)
    counter.peak = counter.current


def reset_accumulated_memory_stats(device: Any = None) -> None:
    counter = _counter(device)
    counter.allocated = counter.freed = 0


def mem_get_info(device: Any = None) -> tuple[int, int]:
    return max(0, TOTAL_BYTES - memory_allocated(device)), TOTAL_BYTES


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    counter = _counter(device)
    return f"Emulated {TYPE}:{index_of(device)}: {counter.current} bytes allocated, {counter.peak} at most"

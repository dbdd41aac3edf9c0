"""Emulated streams and events.

All work is done when its call returns, so they only track which is current.
"""

from __future__ import annotations

import itertools
import threading
from typing import Any

import torch

from accelci.worker.emulation import devices, gaps, patching
from accelci.worker.unpatched import Real

_TorchStream, _TorchEvent = torch.Stream, torch.Event
_DEVICE_TYPE = int(torch._C._autograd.DeviceType.PrivateUse1)
_stream_ids = itertools.count(1)


class Event(_TorchEvent):  # type: ignore[misc,valid-type]
    """An event on an emulated device. It owns the time at which it was last recorded."""

    def __new__(cls, *values: Any, **keywords: Any) -> Any:
        return super().__new__(cls, devices.TYPE)

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False):
        self._is_timed = enable_timing
        self._recorded_at: float | None = None

    def record(self, stream: Any = None) -> None:
        self._recorded_at = Real.monotonic()

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: Event) -> float:
        if not (self._is_timed and end_event._is_timed):
            raise RuntimeError("Both events must be created with enable_timing=True to measure a time.")
        if self._recorded_at is None or end_event._recorded_at is None:
            raise RuntimeError("Both events must be recorded to measure a time.")
        return (end_event._recorded_at - self._recorded_at) * 1000


class Stream(_TorchStream):  # type: ignore[misc,valid-type]
    """A stream on an emulated device. As a context manager, it owns the contexts that it has entered."""

    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Any:
        identity = identity or {"stream_id": next(_stream_ids), "device_index": devices.index_of(device)}
        return super().__new__(cls, **{"device_type": _DEVICE_TYPE, **identity})

    def __init__(self, device: Any = None, priority: int = 0, **identity: int) -> None:
        self.priority = priority
        self._entered: list[StreamContext] = []

    def __enter__(self) -> Stream:
        self._entered.append(StreamContext(self))
        self._entered[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().__exit__()

    def __getattr__(self, name: str) -> Any:
        if name == f"{devices.TYPE}_stream":
            gaps.lacks(f"Stream.{name}")
        raise AttributeError(f"'Stream' object has no attribute '{name}'")

    def wait_event(self, event: Any) -> None:
        pass

    def wait_stream(self, stream: Any) -> None:
        pass

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event


class _Thread(threading.local):
    """Each thread's current stream on each device."""

    def __init__(self) -> None:
        self.streams: dict[int, Any] = {}


_thread = _Thread()


def default_stream(device: Any = None) -> Any:
    return Stream(stream_id=0, device_index=devices.index_of(device))


def current_stream(device: Any = None) -> Any:
    return _thread.streams.get(devices.index_of(device)) or default_stream(device)


def set_stream(stream: Any) -> None:
    """Make a stream and its device current."""
    if stream is not None:
        devices.set_device(stream.device_index)
        _thread.streams[stream.device_index] = stream


def synchronize(device: Any = None) -> None:
    devices.index_of(device)


class StreamContext:
    """Makes a stream current inside a block. It remembers the streams that were."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self._previous: list[Any] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._previous = [current_stream(self.stream.device_index), current_stream()]
            set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        for stream in self._previous:
            set_stream(stream)


def _is_ours(device: Any) -> bool:
    return device is None or bool(torch.device(device).type == devices.TYPE)


def _create_stream(*values: Any, **keywords: Any) -> Any:
    is_by_identity = len(values) > 2 or "stream_id" in keywords
    is_ours = not is_by_identity and _is_ours(values[0] if values else keywords.get("device"))
    return (Stream if is_ours else _TorchStream)(*values, **keywords)


def _create_event(device: Any = None, **options: bool) -> Any:
    return Event(**options) if _is_ours(device) else _TorchEvent(device, **options)


def install() -> None:
    patching.replace_class(torch, "Stream", _create_stream)
    patching.replace_class(torch, "Event", _create_event)

"""Random number generators. Each device has its own, which gives the CPU's numbers for the same seed."""

from __future__ import annotations

import contextlib
import hashlib
import struct
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from accelci.worker.emulation import devices, gaps, patching

__tracebackhide__ = True  # pytest shows an error at the user's line

_CpuGenerator = torch._C.Generator
# DTensor reads and writes a state as 8 bytes of seed and 8 of offset, as counter-based generators have it.
_DTENSOR = "torch.distributed.tensor._random"
_COUNTER_BYTES = 16
# An offset moves the seed by this odd number, so that neighbouring seeds share no stream.
_OFFSET_STEP = 0x9E3779B97F4A7C15


class Generator(_CpuGenerator):  # type: ignore[misc,valid-type]
    """A CPU generator that belongs to an emulated device.

    The seed and offset that DTensor sees come from its state.
    """

    def __new__(cls, device: Any) -> Any:
        return super().__new__(cls)

    def __init__(self, device: Any) -> None:
        self._device = device
        _on_devices[self._cdata] = self

    def __reduce__(self) -> Any:
        return Generator, (self._device,), self.get_state()

    def __setstate__(self, state: Any) -> None:
        self.set_state(state)

    @property
    def device(self) -> Any:
        return self._device

    def get_offset(self) -> int:
        gaps.lacks("Generator.get_offset")

    def set_offset(self, offset: int) -> Any:
        gaps.lacks("Generator.set_offset")

    def graphsafe_get_state(self) -> Any:
        gaps.lacks("Generator.graphsafe_get_state")

    def graphsafe_set_state(self, state: Any) -> Any:
        gaps.lacks("Generator.graphsafe_set_state")

    def clone_state(self) -> Any:
        return Generator(self._device).set_state(self.get_state())

    def get_state(self) -> Any:
        return self.state_for(sys._getframe(1).f_globals.get("__name__"))

    def state_for(self, module: str | None) -> Any:
        """Return the state in the form that the calling module expects."""
        state, seed = super().get_state(), self.initial_seed()
        if module != _DTENSOR:
            return state
        if not torch.equal(state, _CpuGenerator().manual_seed(seed).get_state()):  # it has been drawn from
            seed = int.from_bytes(hashlib.sha256(bytes(state.tolist())).digest()[:8], "little")
        return torch.tensor([seed, 0], dtype=torch.uint64, device="cpu").view(torch.uint8)

    def set_state(self, state: Any) -> Any:
        if state.numel() != _COUNTER_BYTES:
            return super().set_state(state)
        seed, offset = struct.unpack("=Qq", bytes(state.tolist()))
        return self.manual_seed((seed + offset * _OFFSET_STEP) % 2**64)


# torch hands a kernel another Python object for the same generator, so they are found by address.
_on_devices: weakref.WeakValueDictionary[int, Generator] = weakref.WeakValueDictionary()
_defaults: dict[int, Generator] = {}
_seed_for_all: list[int] = []  # for the default generators that do not exist yet


def default_generator(device: Any = None) -> Generator:
    return _default_at(devices.index_of(device))


def _default_at(index: int) -> Generator:
    if index not in _defaults:
        _defaults[index] = Generator(torch.device(devices.TYPE, index))
        for seed in _seed_for_all:
            _defaults[index].manual_seed(seed)
    return _defaults[index]


def for_operator(given: Any, index: int) -> Any:
    """Return the generator that an operator on a device draws from."""
    if given is None:
        return _default_at(index)
    if given._cdata not in _on_devices:
        raise RuntimeError(f"Expected a '{devices.TYPE}' device type for generator but found 'cpu'")
    return given


@contextlib.contextmanager
def in_place_of_the_cpus(index: int) -> Iterator[None]:
    """Make a CPU kernel that takes no generator draw from a device's generator."""
    ours, cpus = _default_at(index), torch.default_generator
    saved = cpus.get_state()
    cpus.set_state(ours.get_state())
    try:
        yield
    finally:
        ours.set_state(cpus.get_state())
        cpus.set_state(saved)


def manual_seed(seed: int) -> None:
    """Seed the current device. Like the vendors', this does not start it."""
    _default_at(devices.current_device() if devices.is_initialized() else 0).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    _seed_for_all[:] = [int(seed)]
    for generator in _defaults.values():
        generator.manual_seed(int(seed))


def seed() -> None:
    manual_seed(_CpuGenerator().seed())


def seed_all() -> None:
    manual_seed_all(_CpuGenerator().seed())


def initial_seed() -> int:
    return int(default_generator().initial_seed())


def get_rng_state(device: Any = None) -> Any:
    return default_generator(device).state_for(sys._getframe(1).f_globals.get("__name__"))


def set_rng_state(new_state: Any, device: Any = None) -> None:
    default_generator(device).set_state(new_state)


def get_rng_state_all() -> list[Any]:
    return [get_rng_state(index) for index in range(devices.device_count())]


def set_rng_state_all(new_states: Iterable[Any]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def _create(device: Any = "cpu") -> Any:
    device = torch.device("cpu" if device is None else device)
    if device.type != devices.TYPE:
        return _CpuGenerator(device)
    devices.index_of(device)
    return Generator(device)


def install() -> None:
    patching.replace_class(torch, "Generator", _create)

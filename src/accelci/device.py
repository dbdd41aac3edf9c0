"""Devices for tests and scripts, the same on every backend.

    from accelci import device

    x = torch.ones(2, device=device.get())

This runs in the test interpreter, so it needs only the standard library and torch. It works with or
without `accelci run`.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from accelci.worker import masks
from accelci.worker.registry import RANK_VARIABLES, STACKS, Stack
from accelci.worker.runtime import HostFault, collective_name, device_count, load_torch

if TYPE_CHECKING:
    import torch

__all__ = ["backend", "child_env", "collective", "count", "existing", "get"]

_COUNT_TIMEOUT = 300


def backend() -> str:
    """Return the backend's name, such as `cuda`, `rocm`, `xpu` or `cpu`.

    It is the one that accelci chose, or else the one that has a device on this host.
    """
    return _stack().name


def count() -> int:
    """How many devices this process can use. On `cpu` that is one for each rank of this host."""
    stack = _stack()
    if stack.device_type == "cpu":
        return len(_virtual_ids())
    return device_count(stack)


def get(index: int | None = None) -> torch.device:
    """Return a device with its type and index. The default is this rank's, or else the current one."""
    stack = _stack()
    index = _own_index(stack) if index is None else index
    _require([index])
    return load_torch(stack).device(stack.device_type, index)


def existing(indices: Iterable[object]) -> list[int]:
    """Return those of `indices` that name a device here.

    Others, such as `"cpu"` in a device map, are left out.
    """
    size = count()
    return [index for index in indices if type(index) is int and 0 <= index < size]


def collective(with_cpu: bool = False) -> str:
    """The `backend` for `torch.distributed.init_process_group`. `with_cpu` adds gloo for CPU tensors."""
    stack = _stack()
    try:
        name = collective_name(stack)
    except HostFault as fault:
        raise RuntimeError(f"{backend()} cannot run collectives: {fault}.") from None
    return f"cpu:gloo,{stack.device_type}:{name}" if with_cpu and stack.device_type != "cpu" else name


def child_env(devices: int | Sequence[int]) -> dict[str, str]:
    """Return the environment for a child that sees only some of our devices.

    `devices` is how many of the first ones it sees, or else their indices.
    """
    indices = list(range(devices)) if isinstance(devices, int) else sorted(devices)  # Ascend's must ascend
    if not indices or len(set(indices)) < len(indices):
        raise ValueError(f"A child needs at least one device, and each only once; got {devices!r}.")
    _require(indices)
    stack = _stack()
    entries = _entries(stack)
    chosen = [entries[index] for index in indices]
    env = {
        name: value for name, value in _masked(stack, chosen).items() if not RANK_VARIABLES.fullmatch(name)
    }
    ids = ",".join(entry.partition(",")[0] for entry in chosen)
    return {
        **env,
        "ACCELCI_BACKEND": stack.name,
        "ACCELCI_DEVICES": ids,
        "PET_NPROC_PER_NODE": str(len(chosen)),
    }


def _require(indices: list[int]) -> None:
    present = existing(indices)
    for index in indices:
        if index not in present:
            raise IndexError(f"There is no {backend()} device {index!r}: this process sees {count()}.")


def _stack() -> Stack:
    name = os.environ.get("ACCELCI_BACKEND", "").strip().lower()
    if not name:
        return _detected()
    if name in STACKS:
        return STACKS[name]
    if hasattr(getattr(importlib.import_module("torch"), name, None), "device_count"):
        return _unlisted(name)
    raise ValueError(f"ACCELCI_BACKEND is '{name}'. Use one of: {', '.join(STACKS)}.")


@functools.cache
def _detected() -> Stack:
    """Find the backend that has a device here.

    This counts devices, since `is_available()` would start the driver, and no child could be forked after
    that.
    """
    torch = importlib.import_module("torch")
    other_gpu = "cuda" if torch.version.hip else "rocm"
    # Try extensions first: one may make torch.cuda report its own devices, whatever torch was built for.
    for stack in sorted(STACKS.values(), key=lambda stack: not stack.extension):
        package = stack.extension.partition(".")[0] or "torch"
        if stack.name in ("cpu", other_gpu) or not importlib.util.find_spec(package):
            continue
        module = _module(stack)
        if module and module.device_count():
            return stack
    accelerator = getattr(torch, "accelerator", None)  # from torch 2.6
    built_for = accelerator and accelerator.current_accelerator()
    if built_for and built_for.type not in STACKS and accelerator and accelerator.is_available():
        return _unlisted(built_for.type)
    return STACKS["cpu"]


def _unlisted(name: str) -> Stack:
    """Describe a device type that torch knows and accelci does not, such as `mps`."""
    defaults = getattr(importlib.import_module("torch.distributed"), "Backend", None)
    library = getattr(defaults, "default_device_backend_map", {}).get(name, "gloo")
    return Stack(name, name, ((library, ""),), ())


def _module(stack: Stack) -> Any:
    return getattr(load_torch(stack), stack.device_type, None)


def _virtual_ids() -> list[str]:
    if ids := os.environ.get("ACCELCI_DEVICES"):
        return masks.split_mask(ids)
    return list(map(str, range(int(os.environ.get("LOCAL_WORLD_SIZE") or 1))))  # a plain torchrun's


def _own_index(stack: Stack) -> int:
    if os.environ.get("LOCAL_RANK", "").isdecimal():
        return int(os.environ["LOCAL_RANK"])
    module = _module(stack)
    is_started = stack.device_type != "cpu" and getattr(module, "is_initialized", bool)()
    return int(module.current_device()) if is_started else 0


def _entries(stack: Stack) -> list[str]:
    """Return the mask entry that names each of our devices, in torch's order."""
    size = count()
    if not stack.mask_variables:
        if stack.device_type != "cpu" and size > 1:
            raise RuntimeError(f"accelci.device does not know which variable hides {stack.name} devices.")
        return _virtual_ids()
    names = stack.lists or stack.mask_variables[:1]
    mask = masks.mask_in_force(os.environ, names) or ""
    written = list(dict.fromkeys(masks.split_mask(mask)))
    entries = _xpu_entries(written, size) if stack.name == "xpu" else written or list(map(str, range(size)))
    # These two runtimes skip some entries. On the others, the first entry that names no device ends the list.
    if stack.name in ("rocm", "xpu"):
        entries = _without_idle(stack, entries, size)
    if len(entries) < size:
        raise RuntimeError(
            f"torch sees {size} devices, but the mask is '{mask}'. Was it changed after start-up?"
        )
    return entries


def _xpu_entries(written: list[str], size: int) -> list[str]:
    """Return the mask entry of each XPU device.

    The order of the written entries does not matter, a card's tiles may count as one device, and SYCL's
    selector filters what is left.
    """
    accepted, discarded = _selected(masks.SYCL_ACCEPTS), _selected(masks.SYCL_DISCARDS)
    cards: dict[int, list[str]] = {}
    for entry in written:
        root, dot, _ = entry.partition(".")
        # The selector counts positions, and a `card.tile` that the runtime drops takes none.
        is_dropped = dot and (accepted or discarded) and not _count_under(STACKS["xpu"], [entry])
        if (card := masks.parse_index(root)) is not None and not is_dropped:
            cards.setdefault(card, []).append(entry)
    bound = max([size + len(discarded) + _in_pci_order(), *(position + 1 for position in accepted)])
    entries = [",".join(cards[root]) for root in sorted(cards)] or list(map(str, range(bound)))
    return [
        entry for n, entry in enumerate(entries) if (n in accepted or not accepted) and n not in discarded
    ]


def _selected(backends: tuple[str, ...]) -> set[int]:
    """The positions that SYCL's selector lists for these backends. Empty if it lists them all."""
    listed = masks.selector_entries(os.environ.get(masks.SYCL_SELECTOR, ""), backends)
    return set() if "*" in listed else {n for n in map(masks.parse_index, listed) if n is not None}


def _in_pci_order() -> bool:
    return os.environ.get("ZE_ENABLE_PCI_ID_DEVICE_ORDER") == "1"


def _without_idle(stack: Stack, entries: list[str], size: int) -> list[str]:
    """Drop the entries that add no device. Only the runtime knows which they are, so ask a fresh one."""
    # torch hides an integrated GPU beside a discrete one. It comes last, but first in PCI order.
    first = entries[:1] if stack.name == "xpu" and _in_pci_order() else []
    for suspect in dict.fromkeys([*first, *reversed(entries)]):
        rest = [entry for entry in entries if entry != suspect]
        if len(rest) >= size and _count_under(stack, rest) == size:
            entries = rest
    return entries


def _count_under(stack: Stack, entries: list[str]) -> int:
    code = f"import torch; print(torch.{stack.device_type}.device_count())"
    env = _masked(stack, entries)
    output = subprocess.check_output([sys.executable, "-c", code], env=env, timeout=_COUNT_TIMEOUT)
    return int(output.split()[-1])


def _masked(stack: Stack, entries: list[str]) -> dict[str, str]:
    """Return our environment, with `entries` as its only device mask."""
    replaced = (*stack.lists, *([masks.SYCL_SELECTOR] if stack.name == "xpu" else []))
    # A variable that hides devices but is no mask names the one device that a process opens.
    pins = [name for name, _ in stack.hidden_by if name not in stack.mask_variables]
    env = {name: value for name, value in os.environ.items() if name not in (*replaced, *pins)}
    env.update(dict.fromkeys(pins if len(entries) == 1 else (), entries[0]))
    return {**env, **dict.fromkeys(stack.mask_variables[:1], ",".join(entries))}

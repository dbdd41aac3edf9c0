"""A rank's use of torch: check what it sees, take its device, join the group."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from accelci.worker.emulation.gaps import NotEmulated
from accelci.worker.failure_kinds import Step
from accelci.worker.masks import split_mask
from accelci.worker.registry import Stack

# The id of the gloo group that `join_group` set up. A reference would keep its threads alive.
_own_gloo: list[int] = []


class HostFault(Exception):
    """A device check failed. The supervisor's preflight adds the advice."""

    def __init__(self, step: Step, detail: str) -> None:
        super().__init__(detail[:1000])
        self.step = step


@contextlib.contextmanager
def _step(step: Step) -> Iterator[None]:
    try:
        yield
    except HostFault:
        raise
    except (Exception, NotEmulated) as error:
        has_no_torch = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        raise HostFault(
            Step.NO_TORCH if has_no_torch else step, f"{type(error).__name__}: {error}"
        ) from error


def load_torch(stack: Stack) -> Any:
    torch = importlib.import_module("torch")
    if stack.extension:
        importlib.import_module(stack.extension)
    return torch


def device_count(stack: Stack) -> int:
    count = int(getattr(load_torch(stack), stack.device_type).device_count())
    mask = None if stack.count_obeys_mask else os.environ.get(stack.mask_variables[0])
    return count if mask is None else min(count, len(split_mask(mask)))


def _drivers_count(stack: Stack, default: int) -> int:
    """Return the driver's own count of devices, from the extension's native code.

    The extension's `device_count` only reads the mask again at each call.
    """
    native, _, function = stack.drivers_count.partition(".")
    count = getattr(getattr(sys.modules.get(stack.extension), native, None), function, None)
    return int(count()) if count else default


def check_count(stack: Stack, expected: int) -> None:
    with _step(Step.IMPORT):
        torch = load_torch(stack)
    if stack.device_type == "cpu":
        return
    with _step(Step.COUNT):
        seen = device_count(stack)
    if seen != expected:
        raise HostFault(Step.COUNT if seen else Step.BUILD, f"torch {torch.__version__} sees {seen}")
    with _step(Step.COUNT):
        seen = _drivers_count(stack, expected)
    if seen != expected:
        raise HostFault(Step.COUNT, f"its driver sees {seen}, although torch counts {expected}")
    if stack.device_type == "cuda" and bool(torch.version.hip) != (stack.name == "rocm"):
        raise HostFault(Step.BUILD, f"torch {torch.__version__} is built for another vendor")


def bind(stack: Stack, index: int) -> Any:
    """Make a device current, and prove it with an allocation: counting may only have read the mask."""
    torch = load_torch(stack)
    with _step(Step.ALLOCATE):
        device = torch.device(stack.device_type, index)
        if stack.device_type != "cpu":
            getattr(torch, stack.device_type).set_device(index)
            torch.ones(1, device=device).item()
    return device


def share_used(stack: Stack) -> float:
    """Return the share of the current device's memory that any process holds. 0 if torch cannot say."""
    try:
        free, total = getattr(load_torch(stack), stack.device_type).mem_get_info()
        return float(1 - free / total)
    except (Exception, NotEmulated):  # not every runtime and card has the query
        return 0.0


def collective_name(stack: Stack) -> str:
    """The first of the stack's collective libraries that this torch has."""
    distributed = load_torch(stack).distributed
    for name, module in stack.collectives:
        with contextlib.suppress(ImportError):
            if module:
                importlib.import_module(module)
            if distributed.is_available() and distributed.is_backend_available(name):
                return name
    raise HostFault(Step.LIBRARY, f"this torch has no {' or '.join(name for name, _ in stack.collectives)}")


def join_group(
    stack: Stack, store_path: str, rank: int, size: int, timeout: float, on_devices: bool = True
) -> None:
    """Set up the default process group.

    Without `on_devices`, the group serves only CPU tensors, and a torch that lacks gloo gets none.
    """
    with _step(Step.COLLECTIVE):
        distributed = load_torch(stack).distributed
        if not on_devices and not (distributed.is_available() and distributed.is_gloo_available()):
            return
        if not distributed.is_initialized():  # a conftest may have done it on import
            distributed.init_process_group(
                collective_name(stack) if on_devices else "cpu:gloo",
                store=distributed.FileStore(store_path, size),
                rank=rank,
                world_size=size,
                timeout=timedelta(seconds=timeout),
            )
            if distributed.get_backend() in ("gloo", "cpu:gloo"):
                _own_gloo.append(id(default_group()))
        found = distributed.get_rank(), distributed.get_world_size()
    if found != (rank, size):
        raise HostFault(
            Step.COLLECTIVE, f"a process group was already set up, as rank {found[0]} of {found[1]}"
        )


def leave_group() -> None:
    """Destroy our own gloo group, whose threads sometimes abort an interpreter that is being unloaded."""
    if _own_gloo and _own_gloo.pop() == id(default_group()):
        sys.modules["torch"].distributed.distributed_c10d.destroy_process_group()


def end_group() -> None:
    """Destroy the default group, if there is one."""
    if group_counts():
        sys.modules["torch"].distributed.destroy_process_group()


def check_collective(stack: Stack, device: Any) -> None:
    torch = load_torch(stack)
    with _step(Step.COLLECTIVE):
        total = torch.ones(1, device=device)
        torch.distributed.all_reduce(total)
        if total.item() != torch.distributed.get_world_size():
            raise HostFault(Step.COLLECTIVE, f"an all-reduce of ones gave {total.item()}")


def default_group() -> object:
    return sys.modules["torch"].distributed.group.WORLD


def group_counts() -> tuple[int, ...]:
    """Return the counts from which torch names a new group. Ranks whose counts differ cannot make one."""
    world: Any = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    return (world.group_count, len(world.pg_names)) if world and world.default_pg is not None else ()

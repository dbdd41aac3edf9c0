"""What differs between the emulated stacks, as torch_npu's and torch_mlu's sources have it. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from accelci.worker.emulation import COUNT_VARIABLE, DEFAULT_COUNT
from accelci.worker.masks import mask_in_force, parse_index, split_mask
from accelci.worker.registry import STACKS, Stack


class Vendor(NamedTuple):
    """One stack's facts, beyond those in the registry."""

    stack: Stack
    # What `get_device_capability` answers.
    capability: tuple[int, int] | None
    # Whether a mask must ascend and hold no spaces.
    strict_mask: bool
    # Whether a collective's tensor must be contiguous. Otherwise it need only be dense.
    contiguous_collectives: bool
    # The vendor's names that the emulator lacks: in the device's module, and the extension's submodules.
    missing_functions: str
    missing_modules: str

    @property
    def name(self) -> str:
        return self.stack.name

    @property
    def collective(self) -> str:
        return self.stack.collectives[0][0]


_MISSING_IN_BOTH = (
    "graph graph_pool_handle make_graphed_callables ExternalStream caching_allocator_alloc "
    "caching_allocator_delete set_per_process_memory_fraction memory_snapshot change_current_allocator "
    "BoolStorage ByteStorage CharStorage ShortStorage IntStorage LongStorage HalfStorage BFloat16Storage "
    "FloatStorage DoubleStorage BoolTensor ByteTensor CharTensor ShortTensor IntTensor LongTensor HalfTensor "
    "BFloat16Tensor FloatTensor DoubleTensor"
)

VENDORS = {
    "npu": Vendor(
        STACKS["npu"],
        capability=None,
        strict_mask=True,
        contiguous_collectives=True,
        missing_functions=f"{_MISSING_IN_BOTH} NPUGraph NPUPluggableAllocator MemPool use_mem_pool mstx "
        "utilization set_sync_debug_mode get_sync_debug_mode get_npu_overflow_flag clear_npu_overflow_flag "
        "set_aoe set_dump init_dump finalize_dump current_blas_handle host_memory_stats stress_detect",
        missing_modules="_C _inductor contrib distributed dynamo jit multiprocessing onnx optim profiler "
        "testing utils",
    ),
    "mlu": Vendor(
        STACKS["mlu"],
        capability=(5, 0),
        strict_mask=False,
        contiguous_collectives=False,
        missing_functions=f"{_MISSING_IN_BOTH} MLUGraph MLUPluggableAllocator cnpx cnrt cncl_stream",
        missing_modules="_MLUC backends distributed optimizers profiler utils",
    ),
}


def visible_devices(vendor: Vendor, env: Mapping[str, str]) -> list[int]:
    """Return the host's numbers of the devices that `env`'s mask shows, in torch's order."""
    count = int(env.get(COUNT_VARIABLE) or DEFAULT_COUNT)
    mask = mask_in_force(env, vendor.stack.lists or vendor.stack.mask_variables)
    if mask is None:
        return list(range(count))
    chosen = []
    for number in map(parse_index, split_mask(mask, trim=not vendor.strict_mask)):
        if number is None or number >= count:
            break
        chosen.append(number)
    is_valid = len(set(chosen)) == len(chosen) and (chosen == sorted(chosen) or not vendor.strict_mask)
    return chosen if is_valid else []

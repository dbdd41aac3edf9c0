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
    # Whether a group's first barrier takes the device of the rank's number. Otherwise it takes the current.
    barrier_by_rank: bool
    # The namespace of its operators in `torch.ops`, and a pattern for their names.
    operators: tuple[str, str]
    # The fields of `get_device_properties` that only a chip can answer.
    missing_properties: str
    # The submodules of the device's module that the emulator lacks.
    missing_device_modules: str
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
        barrier_by_rank=False,
        operators=("npu", r"_?npu_\w+|fast_gelu|(incre|prompt)_flash_attention|scatter_update_?"),
        missing_properties="cube_core_num vector_core_num L2_cache_size major minor is_multi_gpu_board "
        "is_integrated multi_processor_count max_threads_per_multi_processor warp_size "
        "regs_per_multiprocessor gcnArchName uuid",
        missing_device_modules="aclnn autocast_utils backends deterministic graphs npu_config utils",
        missing_functions=f"{_MISSING_IN_BOTH} NPUGraph NPUPluggableAllocator MemPool use_mem_pool mstx "
        "utilization set_sync_debug_mode get_sync_debug_mode get_npu_overflow_flag clear_npu_overflow_flag "
        "set_aoe set_dump init_dump finalize_dump current_blas_handle host_memory_stats stress_detect "
        "get_per_process_memory_fraction empty_virt_addr_cache get_allocator_backend "
        "CubeMathType get_mm_bmm_format_nd stop_device restart_device check_uce_in_memory "
        "enable_deterministic_with_backward disable_deterministic_with_backward "
        "SyncLaunchStream ExternalEvent graph_task_group_begin graph_task_group_end "
        "graph_task_update_begin graph_task_update_end set_device_limit get_device_limit "
        "set_stream_limit reset_stream_limit get_stream_limit obfuscation_initialize "
        "obfuscation_finalize obfuscation_calculate set_op_timeout_ms host_empty_cache "
        "host_memory_stats_as_nested_dict reset_accumulated_host_memory_stats "
        "reset_peak_host_memory_stats set_deterministic_level use_compatible_impl "
        "are_compatible_impl_enabled NpuGraphOpHandler register_npu_graph_handler "
        "super_kernel_scope_begin super_kernel_scope_end npurt",
        missing_modules="_C _inductor contrib distributed dynamo jit multiprocessing onnx optim profiler "
        "testing utils",
    ),
    "mlu": Vendor(
        STACKS["mlu"],
        capability=(5, 0),
        strict_mask=False,
        contiguous_collectives=False,
        barrier_by_rank=True,
        operators=(
            "torch_mlu",
            r"fused_(sgd|adam|lamb|l2_norm)(_amp)?|amp_unscale|dump|voxel_pooling|nms3D(_cpu)?|warp_ctc_loss"
            r"|boxes_(iou|overlap)_bev(_cpu)?|mask_softmax_dropout_(fprop|bprop_)|points_in_boxes_mlu"
            r"|ctc_loss_(forward|backward)|max_unpool2d(_backward)?|linalg_(slog)?det_backward",
        ),
        missing_properties="multi_processor_count cluster_count "
        "core_num_per_cluster frequency dram_bandwidth "
        "supports_linear_memory",
        missing_device_modules="autocast_utils cncl graphs reductions",
        missing_functions=f"{_MISSING_IN_BOTH} MLUGraph MLUPluggableAllocator cnpx cnrt cncl_stream "
        "ComplexDoubleStorage ComplexFloatStorage",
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

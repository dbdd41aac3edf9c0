"""The list of rules. If two report the same expression with the same severity, the earlier one is shown."""

import importlib

from accelci.lint.model import Rule

_MODULES = (
    "ranks_exceed_mask",
    "index_as_device",
    "integer_device",
    "backend_from_index",
    "hardcoded_cuda",
    "cpu_fallback",
    "backend_left_out",
    "cuda_autocast",
    "cuda_api",
    "hardcoded_nccl",
    "hardcoded_float64",
    "cuda_mask",
    "mask_as_integers",
    "mask_overwritten",
    "mask_set_late",
    "is_cuda_check",
    "uncalled_probe",
    "vendor_oom_message",
    "global_rank_as_device",
    "unguarded_device_index",
    "silent_test_return",
    "unchecked_accelerator",
    "fork_after_init",
)

RULES: tuple[Rule, ...] = tuple(importlib.import_module(f"{__name__}.{name}").RULE for name in _MODULES)

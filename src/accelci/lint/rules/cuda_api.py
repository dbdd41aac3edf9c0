import ast
import re
from collections.abc import Iterator

from accelci.lint import flow
from accelci.lint.model import Audience, Hit, Rule
from accelci.lint.source import Source
from accelci.lint.syntax import is_condition, is_message, last_name, string
from accelci.lint.vendors import NONE, NOT_CUDA, OTHER_ACCELERATORS, Backends

# These are safe on any host, and other backends need no equivalent call.
_HARMLESS = re.compile(r"is_available|is_initialized|_is_\w+|(manual_)?seed(_all)?|OutOfMemoryError|amp\..*")
# These do nothing without CUDA, or have no portable equivalent.
_MINOR = re.compile(
    r"(memory\.)?(empty_cache|_\w+)|is_\w+_supported|ipc_collect|get_arch_list|(nvtx|nccl|profiler|tunable)\..*"
    r"|get_device_capability|jiterator\..*|cudart|CUDAGraph|graph\w*|make_graphed_callables|set_rng_state_all"
)
_READS_AS_ZERO = re.compile(
    r"device_count|(max_)?memory_(allocated|reserved|cached)|memory_stats\w*|get_rng_state_all"
)
# torch.xpu lacks the names in the first pattern, and torch.cpu has only those in the tuple.
_CUDA_ALONE = re.compile(
    r"default_stream|ExternalStream|memory_summary|caching_allocator_\w+|\w*host_memory\w*"
)
_ALSO_ON_CPU = ("synchronize", "set_device", "current_device", "Event", "Stream", "stream", "current_stream")
_RENAMED = {
    "memory_cached": "memory_reserved",
    "max_memory_cached": "max_memory_reserved",
    "reset_max_memory_allocated": "reset_peak_memory_stats",
    "reset_max_memory_cached": "reset_peak_memory_stats",
}


def check(source: Source, audience: Audience) -> Iterator[Hit]:
    for call in source.nodes(ast.Call, "cuda"):
        for node in (call.func, *_tensor_type_arguments(call)):
            module, _, name = (string(node) or flow.qualified(source, node)).partition(".cuda.")
            if module != "torch" or _HARMLESS.fullmatch(name) or not name or _is_probe(source, call, name):
                continue
            breaks = _breaks(source, call, name)
            yield Hit(call, _why(name), _fix(name), breaks, OTHER_ACCELERATORS, about_cuda=True)


def _breaks(source: Source, call: ast.Call, name: str) -> Backends:
    if _MINOR.fullmatch(name):
        return NONE
    if not _READS_AS_ZERO.fullmatch(name):
        return NOT_CUDA
    # A zero does no harm in a log line, or in a loop over the CUDA devices.
    return (
        NONE if is_message(source, call) or last_name(source.parent(call)) == "range" else OTHER_ACCELERATORS
    )


def _tensor_type_arguments(call: ast.Call) -> list[ast.expr]:
    return call.args[:1] if last_name(call) in ("type", "set_default_tensor_type") else []


def _is_probe(source: Source, call: ast.Call, name: str) -> bool:
    return name == "device_count" and all(
        isinstance(source.parent(use), ast.Compare) or is_condition(source, use)
        for use in (source.parent(call) is source.statement_of(call) and flow.uses(source, call)) or [call]
    )


def _why(name: str) -> str:
    if _READS_AS_ZERO.fullmatch(name):
        return f"`torch.cuda.{name}` counts only CUDA devices, so it reports nothing on other accelerators."
    return f"`torch.cuda.{name}` {'works only with' if _MINOR.fullmatch(name) else 'raises without'} CUDA."


def _fix(name: str) -> str:
    if name.endswith("Tensor"):
        return "Write `torch.tensor(data, dtype=..., device=device)`."
    if name == "device_count":
        return "Write `torch.accelerator.device_count()`, or `accelci.device.count()`."
    if _MINOR.fullmatch(name) and not name.endswith("empty_cache"):
        return 'It has no portable form: put it under `if device.type == "cuda":`.'
    if _CUDA_ALONE.fullmatch(name):
        return '`torch.xpu` has no equivalent: put it under `if device.type == "cuda":`.'
    where = "" if name in _ALSO_ON_CPU else " where the device is not the CPU"
    portable = f"torch.get_device_module(device).{_RENAMED.get(name, name)}"
    return f"Write `{portable}`{where}, or put it under a CUDA check."


RULE = Rule("cuda-api", "warning", "`torch.cuda` in code that other backends run", check, needs_backends=True)

"""Reads, from the arguments of torch's c10d operators, the values that all ranks must agree on."""

from __future__ import annotations

from collections.abc import Mapping
from types import FrameType
from typing import Any

from accelci.worker.call_records import RECEIVE, RECEIVE_ANY, SEND, Call
from accelci.worker.frames import is_machinery

# Each operator, with its public name and the argument whose sizes are the same on every rank.
OPERATORS = {
    "allreduce_": ("all_reduce", "tensors"),
    "allreduce_coalesced_": ("all_reduce_coalesced", "tensors"),
    "broadcast_": ("broadcast", "tensors"),
    "reduce_": ("reduce", "tensors"),
    "allgather_": ("all_gather", "output_tensors"),
    "_allgather_base_": ("all_gather_into_tensor", "input_tensor"),
    "allgather_coalesced_": ("all_gather_coalesced", "input_list"),
    "allgather_into_tensor_coalesced_": ("all_gather_into_tensor_coalesced", "inputs"),
    "gather_": ("gather", "input_tensors"),
    "gather_into_tensor_": ("gather_into_tensor", "input_tensor"),
    "scatter_": ("scatter", "output_tensors"),
    "reduce_scatter_": ("reduce_scatter", "input_tensors"),
    "_reduce_scatter_base_": ("reduce_scatter_tensor", "input_tensor"),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter_tensor_coalesced", "inputs"),
    "alltoall_": ("all_to_all", "input_tensors"),
    "alltoall_base_": ("all_to_all_single", "input"),
    "barrier": ("barrier", ""),
    "monitored_barrier_": ("monitored_barrier", ""),
    "send": (SEND, "tensors"),
    "recv_": (RECEIVE, "tensors"),
    "recv_any_source_": (RECEIVE_ANY, "tensors"),
}
# In the order of c10d's enum.
REDUCE_OPS = ("sum", "avg", "product", "min", "max", "band", "bor", "bxor", "premul_sum")


def tensors_in(value: Any) -> list[Any]:
    """Return the tensors of an argument, which is one, a list of them or a list of lists."""
    return [tensor for part in value for tensor in tensors_in(part)] if isinstance(value, list) else [value]


def fill_in(
    call: Call, operator: str, arguments: Mapping[str, Any], size: int, caller: FrameType | None
) -> None:
    """Set the call's dtype, sizes, reduce op, peer and tag. `size` is the group's."""
    tensors = tensors_in(arguments.get(OPERATORS[operator][1], []))
    call.dtype = ", ".join(dict.fromkeys(str(tensor.dtype)[len("torch.") :] for tensor in tensors))
    sizes = tuple(tensor.numel() for tensor in tensors)
    if operator == "alltoall_":
        call.sends, call.receives = sizes, tuple(tensor.numel() for tensor in arguments["output_tensors"])
    elif operator == "alltoall_base_":
        call.sends = _split(arguments["input"], arguments["input_split_sizes"], size)
        call.receives = _split(arguments["output"], arguments["output_split_sizes"], size)
    else:
        call.sizes = sizes
    call.peer = next((arguments[name] for name in ("root_rank", "dst", "src") if name in arguments), -1)
    call.tag = arguments.get("tag", 0) if call.backend == "gloo" else 0  # the others ignore it
    if "reduce_op" in arguments:
        call.reduce_op = _reduce_op(arguments["reduce_op"], None if call.is_native else caller)


def _split(tensor: Any, rows: list[int], size: int) -> tuple[int, ...]:
    if not rows:
        return (tensor.numel() // size,) * size
    return tuple(tensor.numel() // max(1, sum(rows)) * count for count in rows)


def _reduce_op(boxed: Any, caller: FrameType | None) -> str:
    if boxed._has_method("op"):
        number = boxed.op()
    else:  # an older torch, where only the options that its Python function has built can tell
        options = caller.f_locals.get("opts") if caller else None
        number = int(options.reduceOp.op) if options is not None else len(REDUCE_OPS)
    return REDUCE_OPS[number] if number < len(REDUCE_OPS) else ""


def users_line(frame: FrameType | None) -> tuple[str, int]:
    """Return the innermost line of the project's own code, or else of a library's."""
    in_library = "", 0
    while frame:
        path = frame.f_code.co_filename
        if not is_machinery(path):
            if "-packages/" not in path:
                return path, frame.f_lineno or 0
            in_library = in_library if in_library[0] else (path, frame.f_lineno or 0)
        frame = frame.f_back
    return in_library

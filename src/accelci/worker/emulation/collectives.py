"""Emulates `hccl` and `cncl` with gloo, for the emulated device only, and makes the vendors' checks.

The calls pass through torch's c10d operators as they do on hardware, so the watch of collectives sees them.
"""

from __future__ import annotations

import functools
import os
import warnings
import weakref
from typing import Any

import torch
import torch.distributed as dist

from accelci.worker.call_arguments import OPERATORS, REDUCE_OPS, tensors_in
from accelci.worker.emulation import devices, gaps, patching
from accelci.worker.emulation.memory import CPU, twin

__tracebackhide__ = True  # pytest shows an error at the user's line

_NAME = devices.VENDOR.collective
_CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# These use a tensor's memory in place. The others copy through a buffer.
_ON_MEMORY = {
    *("allreduce_", "allreduce_coalesced_", "broadcast_", "reduce_", "send", "recv_", "alltoall_base_"),
    *("_allgather_base_", "_reduce_scatter_base_"),
}
_REDUCIBLE = {  # by gloo
    *(torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.complex64, torch.complex128),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
}


class _Backend(dist.ProcessGroupGloo):  # type: ignore[misc]
    """One group's collective library. It owns the record of the devices that this rank has used there."""

    def __init__(self, store: Any, rank: int, size: int, timeout: Any) -> None:
        super().__init__(store, rank, size, timeout)
        self._store = store
        self._claimed: set[int] = set()
        self.coalesced: list[Any] | None = None  # the works of a block of calls that is still open

    def name(self) -> str:
        return _NAME

    def claim_for_barrier(self) -> None:
        """Claim a device for a barrier, unless the group has already used one.

        A barrier reduces on the devices that the group has used, or else on the one that the vendor's library
        would guess.
        """
        if not self._claimed:
            by_rank = devices.VENDOR.barrier_by_rank
            self.claim(self.rank() % devices.device_count() if by_rank else devices.current_device())

    def claim(self, index: int) -> None:
        """Refuse a device that another rank of the group uses. Waits for no other rank."""
        if index in self._claimed:
            return
        key = f"emulated-device/{os.uname().nodename}/{devices.start()[index]}"
        holder = int(self._store.compare_set(key, "", str(self.rank())))
        if holder != self.rank():
            raise dist.DistBackendError(
                f"Duplicate device detected: ranks {holder} and {self.rank()} of this {_NAME} group both use "
                f"the device that is {devices.TYPE}:{index} here. Each rank needs its own: "
                f"call torch.{devices.TYPE}.set_device with the local rank."
            )
        self._claimed.add(index)


# Each group's backend, and a group that offers it for CPU tensors. In this order the backend is freed last,
# which releases the GIL that its threads may need before they end.
_groups: weakref.WeakKeyDictionary[Any, tuple[_Backend, Any]] = weakref.WeakKeyDictionary()


def _register_backend(original: Any, group: Any, device: Any, backend_type: Any, backend: Any = None) -> None:
    original(group, device, backend_type, backend)
    ours = getattr(backend, "wrapped_pg", backend)  # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps it
    if isinstance(ours, _Backend):
        if CPU not in group._device_types:  # without a backend's name, torch expects gloo to be there
            group._set_default_backend(backend_type)
        on_cpu = dist.ProcessGroup(ours.rank(), ours.size())
        original(on_cpu, CPU, backend_type, backend)
        _groups[group] = ours, on_cpu.boxed()


def _is_dense(tensor: Any) -> bool:
    return bool(tensor.permute(sorted(range(tensor.dim()), key=lambda n: -tensor.stride(n))).is_contiguous())


def _check_tensors(operator: str, tensors: list[Any]) -> None:
    for tensor in tensors:
        if tensor.device != tensors[0].device:
            raise RuntimeError(
                f"The tensors of a {_NAME} collective must be on one {devices.TYPE} device, "
                f"but {OPERATORS[operator][0]} got {tensors[0].device} and {tensor.device}."
            )
        if operator in _ON_MEMORY and not tensor.is_contiguous():
            channels_last = torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d
            may_be_permuted = not devices.VENDOR.contiguous_collectives and _is_dense(tensor)
            if not (may_be_permuted or tensor.is_contiguous(memory_format=channels_last)):
                raise RuntimeError(f"Tensors must be contiguous in {_NAME}'s {OPERATORS[operator][0]}.")


def _check_call(operator: str, arguments: dict[str, Any], dtype: Any) -> None:
    if operator == "recv_any_source_":
        raise RuntimeError(f"{_NAME} cannot receive from any source. Name the sender.")
    if "reduce_op" in arguments:
        reduce_op = REDUCE_OPS[arguments["reduce_op"].op()].upper()
        if reduce_op in ("BAND", "BOR", "BXOR"):
            raise RuntimeError(f"Cannot use ReduceOp.{reduce_op} with {_NAME.upper()}")
        if reduce_op == "PREMUL_SUM":
            gaps.lacks("ReduceOp.PREMUL_SUM")
        if reduce_op == "AVG" and not (dtype.is_floating_point or dtype.is_complex):
            gaps.lacks(f"ReduceOp.AVG of {dtype}")
        if dtype not in _REDUCIBLE:
            gaps.lacks(f"reducing {dtype} in a collective")


def _for_gloo(value: Any, is_flat: bool, as_bytes: bool) -> Any:
    """Return the tensors' CPU twins in a form that gloo accepts.

    It is stricter about shapes and dtypes than the vendors' libraries.
    """
    if isinstance(value, list):
        return [_for_gloo(item, is_flat, as_bytes) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    on_cpu = twin(value)
    if is_flat:
        on_cpu = on_cpu.as_strided((on_cpu.numel(),), (1,))
        on_cpu = on_cpu.view(torch.uint8) if as_bytes else on_cpu
    elif as_bytes:  # its rows keep their numbers
        on_cpu = on_cpu.unsqueeze(-1).view(torch.uint8)
    on_cpu._device_tensor = value
    return on_cpu


def _exchange(group: Any, outputs: list[Any], inputs: list[Any]) -> Any:
    """Send each rank one tensor and receive one from each, of any sizes. Returns the finished work."""
    sizes = [[tensor.numel() for tensor in tensors] for tensors in (outputs, inputs)]
    sent = torch.cat([tensor.reshape(-1) for tensor in inputs])
    received = sent.new_empty(sum(sizes[0]))
    work = torch.ops.c10d.alltoall_base_.default.redispatch(_CPU_KEYS, received, sent, group, *sizes)
    dist.Work.unbox(work).wait()
    for output, part in zip(outputs, received.split(sizes[0])):
        output.copy_(part.view(output.shape))
    return work


def _is_uneven(tensors: Any) -> bool:
    return len({tensor.numel() for tensor in tensors_in(tensors)}) > 1


def _issue(operator: Any, name: str, arguments: dict[str, Any]) -> Any:
    group = arguments["process_group"]
    if name == "alltoall_":
        return None, _exchange(group, arguments["output_tensors"], arguments["input_tensors"])
    if name == "allgather_" and _is_uneven(outputs := arguments["output_tensors"][0]):
        return None, _exchange(group, outputs, arguments["input_tensors"] * len(outputs))
    if name == "reduce_scatter_" and _is_uneven(arguments["input_tensors"]):
        gaps.lacks("reduce_scatter with inputs of different sizes")
    return operator.redispatch(_CPU_KEYS, **arguments)


class _Kernel:
    """The device's kernel for one c10d operator. It owns the names of the operator's arguments."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._operator = getattr(torch.ops.c10d, name).default
        self._argument_names = [argument.name for argument in self._operator._schema.arguments]

    def run(self, *values: Any) -> Any:
        name, arguments = self._name, dict(zip(self._argument_names, values))
        group = dist.ProcessGroup.unbox(arguments["process_group"])
        if group not in _groups:
            group._get_backend(torch.device(devices.TYPE))  # refuses a group that is only for CPU tensors
            gaps.lacks(f"collectives of {devices.TYPE} tensors on another backend than {_NAME}")
        backend, arguments["process_group"] = _groups[group]
        with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowADInplaceOrView():
            tensors = [t for value in values for t in tensors_in(value) if isinstance(t, torch.Tensor)]
            _check_call(name, arguments, tensors[0].dtype)
            _check_tensors(name, tensors)
            if name in ("send", "recv_") and arguments.get("dst", arguments.get("src")) == backend.rank():
                gaps.lacks("a message from a rank to itself")
            if name == "barrier":
                backend.claim_for_barrier()
            else:
                backend.claim(tensors[0].get_device())
            is_flat = name != "alltoall_base_" and (
                name in _ON_MEMORY or all(tensor.is_contiguous() for tensor in tensors)
            )
            as_bytes = "reduce_op" not in arguments and len({tensor.dtype for tensor in tensors}) == 1
            as_bytes &= is_flat or (name == "alltoall_base_" and all(t.is_contiguous() for t in tensors))
            arguments = {key: _for_gloo(value, is_flat, as_bytes) for key, value in arguments.items()}
            if "tag" in arguments:
                arguments["tag"] = 0  # the vendors ignore it
            result = _issue(self._operator, name, arguments)
        if backend.coalesced is not None:
            backend.coalesced.append(result[1] if isinstance(result, tuple) else result)
        return (values[0], result[1]) if isinstance(result, tuple) else result


def _start_coalescing(original: Any, group: Any, device_type: Any) -> None:
    if group in _groups and device_type.type == devices.TYPE:
        _groups[group][0].coalesced = []
    else:
        original(group, device_type)


def _end_coalescing(original: Any, group: Any, device_type: Any) -> Any:
    """End a block of coalesced calls.

    gloo has issued them one by one, so this waits for all but the last, and returns the last one's work.
    """
    if group not in _groups or device_type.type != devices.TYPE:
        return original(group, device_type)
    backend = _groups[group][0]
    works, backend.coalesced = [dist.Work.unbox(work) for work in backend.coalesced or ()], None
    for work in works[:-1]:
        work.wait()
    return works[-1] if works else None


def _on_device(value: Any) -> Any:
    if isinstance(value, list):
        return [_on_device(item) for item in value]
    return getattr(value, "_device_tensor", value)


# The works of sends and receives, which gloo completes only in `wait`.
_messages: weakref.WeakSet[Any] = weakref.WeakSet()


def _message(original: Any, group: Any, tensors: Any, *values: Any, **keywords: Any) -> Any:
    work = original(group, tensors, *values, **keywords)
    if work is not None and tensors[0].device.type == devices.TYPE:
        _messages.add(work)
    return work


def _is_completed(original: Any, work: Any) -> bool:
    is_completed = bool(original(work))
    if not is_completed and work in _messages:
        gaps.lacks("is_completed() of a send or receive before its wait()")
    return is_completed


def _get_future(original: Any, work: Any) -> Any:
    if work in _messages:
        gaps.lacks("get_future() of a send or receive")
    return original(work).then(lambda done: _on_device(done.value()))


def _result(original: Any, work: Any) -> Any:
    return _on_device(original(work))


def register(c10d: Any) -> None:
    dist.Backend.register_backend(_NAME, _Backend, devices=[devices.TYPE])
    setattr(dist, f"is_{_NAME}_available", functools.partial(bool, True))
    patching.wrap(dist.ProcessGroup, "_register_backend", _register_backend)
    patching.wrap(dist.ProcessGroup, "_start_coalescing", _start_coalescing)
    patching.wrap(dist.ProcessGroup, "_end_coalescing", _end_coalescing)
    patching.wrap(dist.ProcessGroup, "send", _message)
    patching.wrap(dist.ProcessGroup, "recv", _message)
    patching.wrap(dist.Work, "is_completed", _is_completed)
    patching.wrap(dist.Work, "get_future", _get_future)
    patching.wrap(dist.Work, "result", _result)
    patching.hide_from_dynamo(_Kernel.run)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that torch's own kernels for the device are replaced
        for name in OPERATORS:
            if hasattr(torch.ops.c10d, name):
                c10d.impl(name, _Kernel(name).run, "PrivateUse1", allow_override=True)

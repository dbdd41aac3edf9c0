"""Runs any operator on the emulated device: checks its arguments' devices, and calls the CPU's kernel."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import torch

from accelci.worker.emulation import devices, gaps, generators
from accelci.worker.emulation.memory import CPU, adopt, follow_twin, twin

__tracebackhide__ = True  # pytest shows an error at the user's line

_Tensor = torch.Tensor
_NUMBERS = (bool, int, float, complex)
# The arguments that may stay on the CPU, besides tensors of no dimensions that are only read.
_ON_CPU = {
    **dict.fromkeys(("index", "index_put", "index_put_", "_index_put_impl_"), ("indices",)),
    **dict.fromkeys(("_ctc_loss", "_ctc_loss_backward"), ("input_lengths", "target_lengths")),
}


class _Call:
    """One call of an operator. It owns the device that the arguments agree on, and the twins written to."""

    __slots__ = ("index", "name", "stray", "written")

    def __init__(self, name: str) -> None:
        self.name = name
        self.index = -1
        self.stray: Any = None  # a tensor that is on another device than it must be
        self.written: list[tuple[Any, Any]] = []

    def to_cpu(self, value: Any, is_written: bool, may_be_on_cpu: bool) -> Any:
        if not isinstance(value, _Tensor):
            if isinstance(value, list):
                return [self.to_cpu(item, is_written, may_be_on_cpu) for item in value]
            return value
        if value.is_cpu:
            if not may_be_on_cpu and (is_written or value.dim()):
                self.stray = value
            return value
        index = value.get_device()
        if index != self.index:
            if self.index >= 0 or index < 0:
                self.stray = value
                return value
            self.index = index
        on_cpu = twin(value)
        if is_written:
            self.written.append((value, on_cpu))
        return on_cpu

    def to_device(self, value: Any) -> Any:
        if isinstance(value, _Tensor):
            for tensor, on_cpu in self.written:
                if on_cpu is value:
                    return tensor
            if value.layout is not torch.strided or value.is_quantized or value.is_nested:
                gaps.lacks(f"sparse, quantized and nested tensors ({self.name})")
            return adopt(value, self.index)
        if isinstance(value, (list, tuple)):
            return type(value)(map(self.to_device, value))
        return value

    def refuse(self) -> NoReturn:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{devices.TYPE}:{self.index} and {self.stray.device}! (in {self.name})"
        )


class Kernel:
    """The device's kernel for one operator. It owns what the operator's schema says of each argument."""

    def __init__(self, operator: Any) -> None:
        schema = operator._schema
        self._operator = operator
        self._name = operator.name()
        short_name = schema.name.partition("::")[2]
        self._names = [argument.name for argument in schema.arguments]
        # For each argument that holds tensors: its position, name, whether it is written, and may be on CPU.
        self._tensors = [
            (position, argument.name, argument.is_write, argument.name in _ON_CPU.get(short_name, ()))
            for position, argument in enumerate(schema.arguments)
            if "Tensor" in str(argument.type)
        ]
        self._takes_numbers = torch._C._should_allow_numbers_as_tensors(short_name)
        self._is_random = "generator" in self._names or torch.Tag.nondeterministic_seeded in operator.tags
        self._is_for_each = short_name.startswith("_foreach_")
        self._has_cpu_kernel = operator.has_kernel_for_any_dispatch_key(
            torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
        ) or operator.has_kernel_for_dispatch_key("CompositeExplicitAutograd")

    def run(self, *given: Any, **given_keywords: Any) -> Any:
        if not self._has_cpu_kernel:
            gaps.lacks(f"the operator {self._name}")
        devices.start()
        call, values, keywords = _Call(self._name), list(given), dict(given_keywords)
        with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowADInplaceOrView():
            self._move_to_cpu(call, values, keywords)
            if call.stray is not None:
                if not self._is_for_each:
                    call.refuse()
                # Its lists may span devices, so let torch call the plain operator on each element.
                composite = torch._C.DispatchKey.CompositeExplicitAutograd
                return self._operator._op_dk(composite, *given, **given_keywords)
            result = self._compute(call.index, values, keywords)
            for tensor, on_cpu in call.written:
                if tensor.data_ptr() != on_cpu.data_ptr() or _layout(tensor) != _layout(on_cpu):
                    follow_twin(tensor, on_cpu)
            if self._is_for_each:  # torch leaves this to their kernels
                torch._C._increment_version([tensor for tensor, _ in call.written])
            return call.to_device(result)

    def _move_to_cpu(self, call: _Call, values: list[Any], keywords: dict[str, Any]) -> None:
        if keywords.get("device") is not None:
            call.index, keywords["device"] = devices.index_of(keywords["device"]), CPU
            if keywords.get("pin_memory"):
                raise RuntimeError("Only dense CPU tensors can be pinned")
        for position, name, is_written, may_be_on_cpu in self._tensors:
            if position < len(values):
                value = values[position]
                if isinstance(value, _NUMBERS) and not self._takes_numbers:
                    value = _number_as_tensor(value, values)
                values[position] = call.to_cpu(value, is_written, may_be_on_cpu)
            elif name in keywords:
                keywords[name] = call.to_cpu(keywords[name], is_written, may_be_on_cpu)

    def _compute(self, index: int, values: list[Any], keywords: dict[str, Any]) -> Any:
        try:
            if not self._is_random:
                return self._operator._op(*values, **keywords)
            keywords.update(zip(self._names, values))
            if "generator" in self._names:
                keywords["generator"] = generators.for_operator(keywords.get("generator"), index)
                return self._operator._op(**keywords)
            with generators.in_place_of_the_cpus(index):
                return self._operator._op(**keywords)
        except NotImplementedError:
            # A device may well have a kernel for a narrow float that the CPU has none for.
            for value in (*values, *keywords.values()):
                if isinstance(value, _Tensor) and _is_narrow_float(value.dtype):
                    gaps.lacks(f"the operator {self._name} for {value.dtype}")
            raise


def _layout(tensor: Any) -> tuple[Any, Any]:
    return tensor.shape, tensor.stride()


def _is_narrow_float(dtype: Any) -> bool:
    return bool((dtype.is_floating_point and dtype.itemsize < 4) or dtype is torch.complex32)


def _number_as_tensor(number: Any, values: list[Any]) -> Any:
    """Undo torch's unwrapping of a scalar operand, with the dtype that the scalar would be promoted to."""
    other = next(value for value in values if isinstance(value, _Tensor))
    return torch.scalar_tensor(number, dtype=torch.result_type(other, number), device=CPU)


@functools.cache
def kernel_of(name: str) -> Kernel:
    """Return the kernel for a name such as `aten::add.Tensor`."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return Kernel(getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default"))


def run(name: str, /, *values: Any, **keywords: Any) -> Any:
    return kernel_of(name).run(*values, **keywords)

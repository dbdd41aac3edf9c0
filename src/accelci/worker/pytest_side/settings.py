"""Notices the global settings of torch, and the variables, that a test leaves changed."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from accelci.worker.unpatched import Real
from accelci.worker.variables import Snapshot

_SETTINGS: dict[str, Callable[[Any], object]] = {
    "the default dtype": lambda torch: torch.get_default_dtype(),
    "the default device": lambda torch: getattr(
        getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", None
    ),
    "grad mode": lambda torch: torch.is_grad_enabled(),
    "inference mode": lambda torch: torch.is_inference_mode_enabled(),
    "autocast": lambda torch: torch._C._is_any_autocast_enabled(),
    "anomaly detection": lambda torch: torch.is_anomaly_enabled(),
    "deterministic algorithms": lambda torch: torch._C._get_deterministic_algorithms(),
    "the float32 matmul precision": lambda torch: torch._C._get_float32_matmul_precision(),
    "the thread count": lambda torch: torch.get_num_threads(),
    "the sharing strategy": lambda torch: torch.multiprocessing.get_sharing_strategy(),
    "cudnn.enabled": lambda torch: torch._C._get_cudnn_enabled(),
    "cudnn.benchmark": lambda torch: torch._C._get_cudnn_benchmark(),
    "cudnn.deterministic": lambda torch: torch._C._get_cudnn_deterministic(),
    "mkldnn.enabled": lambda torch: torch._C._get_mkldnn_enabled(),
    "the number of dispatch modes": lambda torch: torch._C._len_torch_dispatch_stack(),
}
_MAX_CHANGES = 20


class Settings:
    """Compares the process's settings after each test with those before it. It owns that snapshot."""

    def __init__(self) -> None:
        self._values = self._read()
        self._variables = Snapshot()

    def changed(self) -> tuple[str, ...]:
        """Describe what has changed since the last call. A variable is only named: it may hold a secret."""
        before, self._values = self._values, self._read()
        variables, self._variables = self._variables, Snapshot()
        changes = [
            f"{name} ({before[name]} to {value})"
            for name, value in self._values.items()
            if before.get(name, value) != value
        ]
        changes += [
            f"${name}" for name in self._variables.changed_since(variables) if name != "PYTEST_CURRENT_TEST"
        ]
        return tuple(changes[:_MAX_CHANGES])

    @staticmethod
    def _read() -> dict[str, str]:
        torch, values = sys.modules.get("torch"), {}
        for name, read in [
            ("the working directory", lambda _: Real.getcwd()),
            *(_SETTINGS.items() if torch else ()),
        ]:
            try:
                values[name] = str(read(torch))
            except Exception as error:  # this torch lacks it, or a test has broken it
                values[name] = type(error).__name__
        return values

"""Waits for the work that a process has queued on its devices, which is when a kernel's error shows."""

from __future__ import annotations

import faulthandler
import os
import sys
from pathlib import Path
from typing import Any

from accelci.worker.failure_kinds import FailureKind
from accelci.worker.protocol import Error
from accelci.worker.registry import STACKS, Stack
from accelci.worker.unpatched import Real

SYNCHRONISE_SECONDS = 30.0
_FUNCTIONS = (
    "is_initialized",
    "device_count",
    "current_device",
    "synchronize",
    "memory_reserved",
    "memory_allocated",
)


class Devices:
    """The devices that this process has started. It keeps torch's functions, which fixtures may mock."""

    def __init__(self, stack: Stack) -> None:
        self._device_type = stack.device_type
        self._functions: dict[str, Any] = {}
        self._find_functions()

    def _find_functions(self) -> None:
        module = getattr(sys.modules.get("torch"), self._device_type, None)
        if module and not self._functions and self._device_type != "cpu":
            self._functions = {name: getattr(module, name) for name in _FUNCTIONS if hasattr(module, name)}

    @property
    def any_started(self) -> bool:
        self._find_functions()
        return bool(self._functions.get("is_initialized", bool)())

    def synchronise(self) -> None:
        """Wait for all work that is queued. Raises the error of a kernel that has failed."""
        for index in self._started():
            self._functions["synchronize"](index)

    def allocated(self) -> int:
        measure = self._functions.get("memory_allocated")
        return sum(map(measure, self._started())) if measure and self.any_started else 0

    def _started(self) -> list[int]:
        """List the devices that this process has started.

        Touching any other would start it, which uses its memory.
        """
        current, reserved = self._functions["current_device"](), self._functions.get("memory_reserved")
        return [
            n for n in range(self._functions["device_count"]()) if n == current or (reserved and reserved(n))
        ]


def late_error(error: Exception, after: str) -> Error:
    """Describe what `synchronise` has raised."""
    summary, _, detail = f"{type(error).__name__}: {error}".partition("\n")
    return Error(FailureKind.ERROR, Real.monotonic(), f"its device failed after {after}: {summary}", detail)


def check_at_exit(command_parent: int) -> None:
    """Make a program or rank of a `run` suite exit with 1 if the work that it has queued fails or hangs."""
    stack = STACKS.get(os.environ.get("ACCELCI_BACKEND", ""))
    if not stack or hasattr(sys, "last_value") or not (devices := Devices(stack)).any_started:
        return
    if "LOCAL_RANK" not in os.environ and _is_child_of_python(command_parent):
        return  # tests of device-side asserts use such a child, whose device rightly stays in error
    faulthandler.dump_traceback_later(SYNCHRONISE_SECONDS, file=2, exit=True)
    try:
        devices.synchronise()
    except Exception as error:
        sys.stdout.flush()
        print(f"accelci: {late_error(error, 'the program had ended').message}", file=sys.stderr, flush=True)
        Real.exit(1)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _is_child_of_python(command_parent: int) -> bool:
    parent = os.getppid()
    return parent != command_parent and Path(os.path.realpath(f"/proc/{parent}/exe")).name.startswith(
        "python"
    )

"""Emulates an NPU or MLU on stock torch. This module holds what the tool must know, and imports no torch."""

from pathlib import Path

BACKENDS = ("npu", "mlu")
# Names the backend that this environment emulates.
BACKEND_VARIABLE = "ACCELCI_EMULATE"
# How many devices the emulated host has. A mask chooses among them.
COUNT_VARIABLE = "ACCELCI_EMULATED_DEVICES"
DEFAULT_COUNT = 8


def extension_folder(backend: str) -> str:
    """Return the folder that switches the emulator on when it is on PYTHONPATH."""
    return str(Path(__file__).parent / "extensions" / backend)

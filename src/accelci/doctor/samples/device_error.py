"""Two tests for pytest. The first queues a kernel that fails, and ends without waiting for it."""

from __future__ import annotations

import resource
from pathlib import Path
from typing import Any

import torch


def _launch(device: Any, *, failing: bool) -> None:
    if device.type in ("cuda", "xpu"):
        # This touches no memory. An index out of range has hung some AMD GPUs.
        torch._assert_async(torch.full((1,), float(not failing), device=device))
    else:
        # Most Ascend chips lack that operator. One place past the end is still the allocator's memory.
        index = torch.tensor([4 if failing else 3], device=device)
        torch.index_select(torch.ones(4, device=device), 0, index)


def test_guilty(device: Any) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # on xpu, a failed kernel aborts the process
    _launch(device, failing=False)
    torch.ones(1, device=device).item()
    Path(__file__).with_name("launching").touch()
    _launch(device, failing=True)
    Path(__file__).with_name("queued").touch()


def test_innocent(device: Any) -> None:
    assert torch.ones(4, device=device).sum().item() == 4

"""Tries to use a device that the empty mask should hide. Counting may only read the variable."""

from __future__ import annotations

import sys

from accelci import device
from accelci.doctor.samples.notes import note


def main(device_type: str) -> None:
    count = device.count()
    import torch

    try:
        torch.ones(1, device=f"{device_type}:0").item()
    except Exception:  # each runtime has its own kind
        note("tried", count=count, allocated=False)
    else:
        note("tried", count=count, allocated=True)


if __name__ == "__main__":
    main(sys.argv[2])

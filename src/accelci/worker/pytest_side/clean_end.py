"""What a rank does after each test, so that nothing which the test left behind can fail a later one."""

from __future__ import annotations

import gc
import sys

from accelci.worker.started_devices import Devices
from accelci.worker.unpatched import Real

# The time budget for full garbage collections that may free nothing: these seconds, and this share of the
# session's time.
_FREE_SECONDS = 0.25
_SHARE = 0.03


class Garbage:
    """Frees each test's reference cycles, which may hold device memory. It owns the time budget for that."""

    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._start = Real.monotonic()
        self._spent = 0.0
        self._allocated = 0
        self._promotions = _promotions()

    def release(self, wide_fixture_ended: bool) -> None:
        """Collect the young objects, which is cheap. Collect all if older ones may have become garbage."""
        # pytest keeps a failure's frames in these.
        for name in ("last_exc", "last_type", "last_value", "last_traceback"):
            vars(sys).pop(name, None)
        may_be_old = wide_fixture_ended or _promotions() != self._promotions
        gc.collect(1)
        allocated, start = self._devices.allocated(), Real.monotonic()
        is_affordable = self._spent < _FREE_SECONDS + _SHARE * (start - self._start)
        is_due = allocated > self._allocated or (allocated and may_be_old)
        if is_due or (is_affordable and (allocated or may_be_old)):
            gc.collect()
            self._spent += Real.monotonic() - start
            allocated = self._devices.allocated()
        self._allocated, self._promotions = allocated, _promotions()


def _promotions() -> int:
    """Count the collections that have moved young objects to the oldest generation."""
    return sum(generation["collections"] for generation in gc.get_stats()[1:])

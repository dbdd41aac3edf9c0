"""Time and waits. All of a run's times come from the event loop's clock."""

import asyncio

from accelci.worker.unpatched import Real

_HEARTBEAT_SECONDS = 0.25
_SUSPENDED_SECONDS = 1.0


class RunningClock:
    """The event loop's clock, which stands still while accelci is suspended.

    It owns the total of the suspended time.

    Otherwise a test would time out for a Ctrl-Z, although its result may be waiting to be read.
    """

    def __init__(self) -> None:
        self._last = Real.monotonic()
        self._left_out = 0.0

    def time(self) -> float:
        real = Real.monotonic()
        if real - self._last > _SUSPENDED_SECONDS:
            self._left_out += real - self._last
        self._last = real
        return real - self._left_out

    def install(self) -> None:
        """Become the running loop's clock, and keep it from sleeping so long that it seems suspended."""
        vars(asyncio.get_running_loop())["time"] = self.time
        self._beat()

    def _beat(self) -> None:
        asyncio.get_running_loop().call_later(_HEARTBEAT_SECONDS, self._beat)


def now() -> float:
    return asyncio.get_running_loop().time()


async def wait_for_event(event: asyncio.Event, deadline: float) -> None:
    """Wait until the event is set or the deadline has come, then clear it."""
    timer = asyncio.get_running_loop().call_at(deadline, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()
        event.clear()

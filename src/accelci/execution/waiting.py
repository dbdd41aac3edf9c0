"""Time and waits. All of a run's times come from the event loop's clock."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from accelci.worker.unpatched import Real

T = TypeVar("T")

_HEARTBEAT_SECONDS = 0.25
_SUSPENDED_SECONDS = 1.0


class RunningClock:
    """The event loop's clock, which stands still while accelci is suspended. It owns the time left out.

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


async def in_thread(work: Callable[[], T]) -> T:
    """Run `work` in a thread. Unlike with `asyncio.to_thread`, a cancelled run need not wait for it."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)

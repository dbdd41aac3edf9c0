"""Time and waits. All of a run's times come from the event loop's clock."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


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

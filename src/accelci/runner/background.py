"""How the service waits for blocking calls, reports their failures, and stops."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from accelci.errors import AccelciError, InfrastructureError, os_fault
from accelci.host import threads

T = TypeVar("T")


def in_thread(function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    """Start a blocking call, which its caller may give up on."""
    return _may_be_abandoned(threads.in_thread(function, *arguments))


def _may_be_abandoned(work: "asyncio.Future[T]") -> "asyncio.Future[T]":
    """Keep asyncio from logging a late error of work whose caller has already reported giving up."""
    work.add_done_callback(lambda done: done.cancelled() or done.exception())
    return work


async def first_of(*futures: "asyncio.Future[Any]", timeout: float | None = None) -> None:
    """Wait until one of these is done, or the time is up. The others go on."""
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)


@contextlib.contextmanager
def reporting(report: Callable[[str], None]) -> Iterator[None]:
    """Report a failure of GitHub, the engine or the disk, and go on after the block."""
    try:
        yield
    except (AccelciError, OSError) as error:
        report(str(os_fault(error) if isinstance(error, OSError) else error))


class StoppedError(InfrastructureError):
    """The service is stopping, and has given up waiting for a call."""


class Stop:
    """The two stages of stopping: `draining` takes no new job, and `cancelling` ends the running ones."""

    def __init__(self, drain_seconds: float) -> None:
        self._drain_seconds = drain_seconds
        self.draining: asyncio.Future[None] = asyncio.Future()
        self.cancelling: asyncio.Future[None] = asyncio.Future()

    def advance(self) -> None:
        """Go to the next stage."""
        if not self.draining.done():
            self.draining.set_result(None)
            asyncio.get_running_loop().call_later(self._drain_seconds, self.advance)
        elif not self.cancelling.done():
            self.cancelling.set_result(None)

    async def sleep(self, seconds: float) -> None:
        """Wait, but only until the service drains."""
        await first_of(self.draining, timeout=seconds)

    async def wait_for(self, work: "asyncio.Future[T]", what: str, grace: float = 0) -> T:
        """Return the result of `work`. Once the service drains, raise StoppedError after `grace` seconds."""
        await first_of(_may_be_abandoned(work), self.draining)
        if not work.done():
            await first_of(work, timeout=grace)
        if not work.done():
            raise StoppedError(f"Stopped waiting for {what}.")
        return work.result()

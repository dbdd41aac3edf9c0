"""This service's runners on GitHub."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from accelci.github.runners import STANDBY_SECONDS, standby_mark
from accelci.runner.api import Api, Registration, Removal
from accelci.runner.background import in_thread, reporting
from accelci.runner.state import StateDirectory


class Registrations:
    """Registers and removes runners. Owns the names in use: any other of this service's is stale."""

    def __init__(self, api: Api, state: StateDirectory, say: Callable[[str], None]) -> None:
        self._api, self._state, self._say = api, state, say
        self._live: set[str] = set()
        self._unanswered: set[asyncio.Future[Any]] = set()
        self._standby = ""  # its name
        self._renew_standby_at = 0.0
        self.maybe_stale = True

    def register(
        self, name: str, labels: Sequence[str], group_id: int
    ) -> "asyncio.Future[tuple[Registration, str]]":
        """Register a runner. Follow with `remove` or `abandon` even on failure: GitHub may have made it."""
        self._live.add(name)  # before the request, so that a listing meanwhile does not take it for stale
        request = in_thread(self._api.register, name, labels, group_id)
        self._track(request)
        return request

    async def remove(self, registration: Registration) -> Removal:
        removal = await in_thread(self._api.remove, registration)
        if removal is not Removal.BUSY:
            self._live.discard(registration.name)
        return removal

    def remove_later(self, registration: Registration) -> None:
        """Remove a runner that has ended, without waiting for the answer."""

        async def remove() -> None:
            with reporting(self._say):
                await self.remove(registration)
            self.abandon(registration.name)

        self._track(asyncio.create_task(remove()))

    def abandon(self, name: str) -> None:
        """Leave a runner to `remove_stale`, unless it has been removed."""
        if name in self._live:
            self._live.remove(name)
            self.maybe_stale = True

    async def remove_stale(self) -> None:
        """Remove this service's registrations that no slot uses, unless it is known that there are none."""
        if not self.maybe_stale:
            return
        self.maybe_stale, clean = False, False
        try:
            listed = await in_thread(self._api.registrations)
            stale = [r for r in listed if self._state.owns(r.name) and r.name not in self._live]
            clean = not await in_thread(self._api.remove_all, stale)
        finally:
            self.maybe_stale |= not clean

    async def remove_all(self, grace: float) -> None:
        """Remove every runner of this service. Requests that are under way first get `grace` seconds."""
        if self._unanswered:
            await asyncio.wait(self._unanswered, timeout=grace)
        for name in list(self._live):
            self.abandon(name)
        await self.remove_stale()

    async def keep_standby(self, labels: Sequence[str], group_id: int) -> None:
        """Tell plans that this host is up, with a runner that never connects and whose name expires."""
        if self._standby and time.monotonic() < self._renew_standby_at:
            return
        name = self._state.new_runner_name(standby_mark(time.time()))
        try:
            # A stop cancels this call, and `remove_all` must still wait for the request.
            await asyncio.shield(self.register(name, labels, group_id))
            name, self._standby = self._standby, name
            self._renew_standby_at = time.monotonic() + STANDBY_SECONDS / 3
        finally:
            self.abandon(name)  # the old one, or the new one if that failed

    def drop_standby(self) -> None:
        self.abandon(self._standby)
        self._standby = ""

    def _track(self, request: "asyncio.Future[Any]") -> None:
        self._unanswered.add(request)
        request.add_done_callback(self._unanswered.discard)

"""Rereads two things from GitHub now and then: the policy for forks, and the runner program's version."""

import time
from collections.abc import Callable
from pathlib import Path

from accelci.errors import UsageError
from accelci.runner import policy, program
from accelci.runner.background import in_thread
from accelci.runner.setup import Setup

# GitHub is asked less often than the devices: all of an organisation's hosts share one rate limit.
_CHECKS_PER_AUDIT = 20


class Audit:
    """Owns the latest answers: whether runners may be offered, in which group, and with which program."""

    program: Path  # set by `fetch_program`, before any slot starts

    def __init__(self, setup: Setup, group_id: int) -> None:
        self._setup = setup
        self._interval = _CHECKS_PER_AUDIT * setup.settings.check_seconds
        self._due = time.monotonic() + self._interval
        self.group_id = group_id
        self.unsafe = ""  # why outsiders could run code on this host

    def request(self) -> None:
        """Audit at the next check."""
        self._due = 0

    async def fetch_program(self) -> None:
        self.program = await in_thread(self._setup.current_program)

    async def run_if_due(self, programs_in_use: Callable[[], list[Path]]) -> bool:
        """Return whether an audit was completed. A failed one is repeated at the next check."""
        if time.monotonic() < self._due:
            return False
        setup = self._setup
        try:
            self.group_id = await in_thread(policy.safe_group_id, setup.api, setup.settings.group)
        except UsageError as error:
            self.unsafe = str(error)
            return False
        self.unsafe = ""
        await self.fetch_program()
        await in_thread(program.prune, setup.state.programs, [self.program, *programs_in_use()])
        self._due = time.monotonic() + self._interval
        return True

"""The part of the dispatcher that runs tests one at a time once they turn out to hard-code a port."""

import math

from accelci.execution.diagnosis.port_conflicts import as_port_conflict, found_port_taken
from accelci.execution.model.work import GangKind
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.scheduling.queue import TestQueue
from accelci.execution.waiting import now
from accelci.results import Attempt, Fault


class FixedPorts:
    """Recovers from port conflicts. It owns the record of when gangs that may open ports ran side by side."""

    def __init__(self, queue: TestQueue, recorder: ResultRecorder) -> None:
        self._queue = queue
        self._recorder = recorder
        self._found_at = math.inf
        self._last_overlap = -math.inf
        self._running = 0  # gangs that start their own ranks

    def gang_opened(self, kind: GangKind) -> None:
        self._running += kind.starts_own_ranks

    def gang_closed(self, kind: GangKind) -> None:
        if self._running > 1:
            self._last_overlap = now()
        self._running -= kind.starts_own_ranks

    def would_matter(self, kind: GangKind) -> bool:
        """Whether a fixed port in such a gang would change how its suite is run."""
        return self._found_at == math.inf and self._queue.has_room_for_two(kind)

    def serialize(self, because: str) -> None:
        if self._found_at == math.inf:
            self._found_at = now()
            self._queue.serialize_fixed_port_tests()
            cause = f"{because}, so tests that start their own ranks now run one at a time."
            fix = "Use the port in ACCELCI_PORT, not a fixed port, to run them side by side."
            self._recorder.fault(Fault(cause=cause, fix=fix))

    def mark_conflict(self, kind: GangKind, own_port: int, name: str, attempt: Attempt) -> Attempt:
        """Return the attempt, marked if it failed for a port that a gang beside it had."""
        started = self._recorder.origin + attempt.start
        ran_beside = started < self._found_at and (self._running > 1 or self._last_overlap > started)
        if not (kind.starts_own_ranks and ran_beside and found_port_taken(attempt, own_port)):
            return attempt
        self.serialize(f"{name} found a port taken")
        return as_port_conflict(attempt)

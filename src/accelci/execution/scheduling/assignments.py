"""The part of the dispatcher that hands tests to gangs, and takes back those that they leave. Pure."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from accelci.execution.model.work import GangKind, Test
from accelci.execution.scheduling.culprits import Ran
from accelci.execution.scheduling.narrowing import Narrowing
from accelci.execution.scheduling.queue import TestQueue, Tests
from accelci.execution.scheduling.scheduler import Lane, Seat
from accelci.execution.scheduling.sharing import free_worker
from accelci.worker.protocol import Collection, OnlyFiles, Scope, Worker


@dataclass
class GangState:
    """One gang's place in the scheduler, and the tests that it has claimed."""

    seat: Seat[GangKind, Tests]
    claimed: deque[Test]
    started: float
    worker: Worker | None = None  # for a process that runs unmarked tests
    collections: Sequence[Collection] = ()  # one per rank
    only: OnlyFiles | None = None  # that it collects
    running: Test | None = None
    history: list[Ran] = field(default_factory=list)
    open_scope: Scope = Scope.NONE
    dependencies_sent: int = 0
    is_leaving: bool = False
    had_company: bool = False  # another gang of its suite has run beside it
    scratch: Path | None = None  # of a pytest gang that has started

    def narrow(self, narrowing: Narrowing, open_tests: Callable[[], Iterable[Test]]) -> OnlyFiles | None:
        """Choose the files that the gang collects: those of every test that may yet come to it."""
        kind = self.seat.lane.key
        if narrowing.is_possible(kind) and not self.seat.lane.scouts:
            later = [test for test in open_tests() if test.kind == kind] if kind.reusable else []
            self.only = narrowing.only(kind, {test.file for test in (*self.claimed, *later)})
        return self.only

    def in_unit(self, test: Test) -> list[Test]:
        """Return the tests of this one's unit that the gang has just run."""
        latest = itertools.takewhile(lambda ran: ran.test.unit == test.unit, reversed(self.history))
        return [ran.test for ran in latest][::-1]

    def with_open_fixtures(self, earlier: Sequence[Ran]) -> list[Test]:
        """Return the gang's earlier tests that used a fixture whose teardown is still to come."""
        if self.open_scope is Scope.NONE:
            return []
        is_wide = self.open_scope is Scope.SESSION
        return [ran.test for ran in earlier if is_wide or ran.test.file == earlier[-1].test.file]


class Assignments:
    """Moves tests between the queue and the gangs. It owns each gang's `claimed` and `is_leaving`."""

    def __init__(self, queue: TestQueue, clock: Callable[[], float]) -> None:
        self._queue = queue
        self._clock = clock

    def open(
        self, lane: Lane[GangKind, Tests], beside: GangState | None, others: Sequence[GangState]
    ) -> GangState:
        """Give a new gang its first unit. It shares the devices of `beside`; `others` are of its suite."""
        scheduler = self._queue.scheduler
        seat = scheduler.seat(lane, self._clock(), beside.seat if beside else None)
        worker = free_worker(lane.key, (other.worker for other in others if other.worker), scheduler.capacity)
        gang = GangState(seat, deque(seat.unit.work if seat.unit else ()), self._clock(), worker)
        if others and not lane.key.experiment:
            for each in (gang, *others):
                each.had_company = True
        return gang

    def claim(self, gang: GangState, must_make_way: bool) -> Test | None:
        """Return the gang's next test, from a new unit if need be. None if it should end."""
        if not gang.claimed and not gang.is_leaving:
            unit = self._queue.scheduler.advance(gang.seat, self._clock(), may_stay=not must_make_way)
            gang.claimed.extend(unit.work if unit else ())
            gang.is_leaving = unit is None
        test = gang.claimed[0] if gang.claimed else None
        last = gang.running or (gang.history[-1].test if gang.history else None)
        # A chain can be a whole suite, so it gives up its devices where other work would.
        if must_make_way and test and last and (test.kind.has_ranks or test.file != last.file):
            return None
        return None if test and gang.only and test.file not in gang.only.files else test

    def run_again(self, gang: GangState, test: Test, alone: bool = False) -> None:
        """End the gang, and queue a test to run again after the earlier tests of its unit.

        It may need, or fail because of, what they leave behind.
        """
        gang.claimed.appendleft(test)
        preludes = [replace(each, prelude=True) for each in gang.in_unit(test)]
        if alone:
            kind = test.kind._replace(alone=True)
            preludes = [replace(each, kind=kind) for each in preludes]
            gang.claimed = deque(replace(e, kind=kind) if e.unit == test.unit else e for e in gang.claimed)
        self.leave(gang, preludes)

    def leave(self, gang: GangState, preludes: Sequence[Test] = ()) -> None:
        gang.is_leaving = True
        self._queue.scheduler.advance(gang.seat, self._clock(), may_stay=False)
        claimed, gang.claimed = list(gang.claimed), deque()
        if not gang.seat.lane.key.experiment:
            self._queue.put_back(claimed, preludes)

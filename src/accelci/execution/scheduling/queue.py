"""Tests that are waiting to run, in the scheduler's lanes."""

import math
import time
from collections.abc import Iterable

from accelci.backends.cpu import usable_cores
from accelci.execution.model.work import GangKind, Role, SuiteRun, Test
from accelci.execution.scheduling.scheduler import Lane, Scheduler, Seat, Unit
from accelci.host.devices import Host
from accelci.timings import Timings

Tests = list[Test]


class TestQueue:
    def __init__(self, host: Host, limit: int, timings: Timings, target: str) -> None:
        # Pairing rules can make the widest request tie up more than `limit`.
        capacity = max(min(limit, len(host.devices)), host.footprint(host.widest(limit)) or 0)
        self.scheduler: Scheduler[GangKind, Tests] = Scheduler(capacity, usable_cores())
        self.ports_clashed_at: float | None = None
        self._last_company = 0.0
        self._host = host
        self._timings = timings
        self._target = target
        self._lanes: dict[tuple[GangKind, bool], Lane[GangKind, Tests]] = {}

    def scout(self, recipe: GangKind) -> None:
        """Have a gang collect, whether or not there turns out to be work for it."""
        self.scheduler.add(self._lane(recipe, scouts=True), [Unit([])])

    def has_recorded(self, assignment: SuiteRun, nproc: int) -> bool:
        recorded = self._timings.seconds.get(self._target, {}).get(assignment.name, {})
        return any(key.startswith(f"{nproc} ") for key in recorded)

    def add(self, tests: Iterable[Test], first: bool = False) -> None:
        files: dict[tuple[GangKind, str], list[Test]] = {}
        for test in tests:
            files.setdefault((test.recipe, test.file), []).append(test)
        for (recipe, _), in_file in files.items():
            if recipe.role is Role.PYTEST_SINGLE and not recipe.fresh:
                units = [self._unit(in_file)]
            else:
                units = [self._unit([test]) for test in in_file]
                if recipe.spreads:
                    _longest_first(units)
            self.scheduler.add(self._lane(recipe), units, first)

    def drop(self, lane: Lane[GangKind, Tests]) -> list[Test]:
        return [test for unit in self.scheduler.drop(lane) for test in unit.work]

    def release(self, seat: Seat[GangKind, Tests]) -> None:
        if self.overlapped_since(math.inf):
            self._last_company = time.monotonic()
        self.scheduler.release(seat)

    def overlapped_since(self, since: float) -> bool:
        """Whether two gangs that start their own ranks have run side by side since then."""
        together = sum(seat.lane.key.starts_own_ranks for seat in self.scheduler.seats) > 1
        return together or self._last_company > since

    def has_room_for_two(self, recipe: GangKind) -> bool:
        return recipe.spreads and 2 * self._lane(recipe).width <= self.scheduler.capacity

    def settle_in(self, seat: Seat[GangKind, Tests]) -> None:
        """A scout that has collected goes on as an ordinary gang of its kind."""
        self.scheduler.reseat(seat, self._lane(seat.lane.key))

    def serialize_fixed_port_tests(self, now: float) -> None:
        """Some test ignores the port that we offer, so from now on such tests take turns."""
        self.ports_clashed_at = now
        for lane in self._lanes.values():
            lane.turn = self._turn(lane.key)

    def _turn(self, recipe: GangKind) -> str:
        suite = recipe.assignment.suite
        alone = not recipe.spreads or bool(suite.junit)  # two launches would write the same files
        if self.ports_clashed_at and (recipe.starts_own_ranks or alone):
            return "(fixed ports)"
        return recipe.assignment.name if alone else ""

    def _lane(self, recipe: GangKind, scouts: bool = False) -> Lane[GangKind, Tests]:
        if (recipe, scouts) not in self._lanes:
            width = self._host.footprint(recipe.nproc) or recipe.nproc
            self._lanes[recipe, scouts] = Lane(recipe, width, recipe.reusable, scouts, self._turn(recipe))
        return self._lanes[recipe, scouts]

    def _unit(self, tests: list[Test]) -> Unit[Tests]:
        recipe = tests[0].recipe
        recorded = [
            self._timings.get(self._target, recipe.assignment.name, t.name, recipe.nproc) for t in tests
        ]
        known = [seconds for seconds in recorded if seconds is not None]
        return Unit(tests, sum(known) * len(tests) / len(known) if known else None)


def _longest_first(units: list[Unit[Tests]]) -> None:
    """Classes stay together, and short tests keep pytest's order, which spares their fixtures."""

    def parent(unit: Unit[Tests]) -> str:
        return unit.work[0].name.partition("[")[0].rpartition("::")[0]

    def half_seconds(unit: Unit[Tests]) -> int:
        return int((unit.seconds or 0) * 2)

    longest: dict[str, int] = {}
    for unit in units:
        longest[parent(unit)] = max(longest.get(parent(unit), 0), half_seconds(unit))
    if any(longest.values()):
        units.sort(key=lambda unit: (-longest[parent(unit)], parent(unit), -half_seconds(unit)))

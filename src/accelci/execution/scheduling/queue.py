"""The tests that are waiting to run, in the scheduler's lanes or behind the earlier tests of their chain."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from accelci.execution.model.work import GangKind, Role, SuiteRun, Test
from accelci.execution.scheduling.order import longest_first_is_shorter
from accelci.execution.scheduling.scheduler import Lane, Quota, Scheduler, Unit
from accelci.execution.scheduling.sharing import Sharing

Tests = list[Test]
_FIXED_PORTS = "(fixed ports)"


@dataclass
class _Chain:
    """Tests that run one by one. The scheduler has only those up to the next change of gang kind."""

    waiting: list[Test] = field(default_factory=list)  # the next one last
    released: int = 0  # that are in the scheduler, on a gang, or awaiting their result


class TestQueue:
    """Turns tests into the scheduler's units. It owns the scheduler, its lanes, and the chains."""

    def __init__(
        self,
        scheduler: Scheduler[GangKind, Tests],
        footprint: Callable[[int], int | None],
        recorded: Callable[[Test], float | None],
        turns: Mapping[str, frozenset[str]],
    ) -> None:
        """`footprint` gives the devices that a width ties up, and `recorded` a test's earlier duration."""
        self.scheduler = scheduler
        self._has_fixed_ports = False
        self._footprint = footprint
        self._recorded = recorded
        self._turns = turns
        self._lanes: dict[tuple[GangKind, bool], Lane[GangKind, Tests]] = {}
        self._chains: dict[tuple[SuiteRun, str], _Chain] = {}
        self._sharing: dict[SuiteRun, Sharing] = {}
        self._on_one_gang: set[SuiteRun] = set()

    def share(self, suite: SuiteRun, sharing: Sharing) -> None:
        """Set the limits on a suite's gangs, unless it has them already."""
        if suite not in self._sharing:
            self._sharing[suite] = sharing
            for lane in self._lanes.values():
                if lane.key.suite is suite:
                    self._limit(lane)

    def collect_with(self, kind: GangKind) -> None:
        """Have a gang of this kind collect, whether or not there turns out to be work for it."""
        self.scheduler.add(self.lane(kind, scouts=True), [Unit([])])

    def add(self, tests: Iterable[Test], first: bool = False) -> None:
        unchained, chains = [], {}
        for test in tests:
            if test.chain:
                chain = self._chains.setdefault((test.kind.suite, test.chain), _Chain())
                chain.waiting.append(test)
                chains[id(chain)] = chain
            else:
                unchained.append(test)
        self._add_by_file(unchained, first)
        for chain in chains.values():
            chain.waiting.sort(key=lambda test: -test.position)
            self._release(chain)

    def add_unit(self, tests: Tests) -> None:
        """Have one new gang run these tests, and no others."""
        self.scheduler.add(self.lane(tests[0].kind), [self._unit(tests)])

    def repeat(self, tests: Tests) -> None:
        """Have one new gang run these tests again, only for their effect."""
        kind = tests[0].kind._replace(fresh=True)
        self.add_unit([replace(test, kind=kind, prelude=True) for test in tests])

    def put_back(self, tests: Tests, before: Iterable[Test] = ()) -> None:
        """Return tests that were handed out, to run ahead of the others. `before` are new, and go first."""
        self.add([*before, *tests], first=True)
        for test in tests:
            self.resolve(test)

    def resolve(self, test: Test) -> None:
        """Note that a test which was handed out has its result, so that its chain can go on."""
        if chain := self._chains.get((test.kind.suite, test.chain)):
            chain.released -= 1
            self._release(chain)

    def drop(self, lane: Lane[GangKind, Tests]) -> Tests:
        """Empty a lane. The caller must resolve each test."""
        return [test for unit in self.scheduler.drop(lane) for test in unit.work]

    def has_room_for_two(self, kind: GangKind) -> bool:
        shares = (kind.suite.config.share or 1) > 1
        return kind.spreads and (shares or 2 * self.lane(kind).width <= self.scheduler.capacity)

    def serialize_fixed_port_tests(self) -> None:
        """From now on, run the tests that start their own ranks one at a time."""
        self._has_fixed_ports = True
        self._renew_turns()

    def keep_on_one_gang(self, suite: SuiteRun, is_wanted: bool) -> None:
        (self._on_one_gang.add if is_wanted else self._on_one_gang.discard)(suite)
        self._renew_turns()

    def _renew_turns(self) -> None:
        for lane in self._lanes.values():
            lane.turns = self._turns_of(lane.key)

    def lane(self, kind: GangKind, scouts: bool = False) -> Lane[GangKind, Tests]:
        if (kind, scouts) not in self._lanes:
            width = min(self._footprint(kind.nproc) or kind.nproc, self.scheduler.capacity)
            turns = self._turns_of(kind)
            self._lanes[kind, scouts] = Lane(kind, width, kind.reusable, scouts, turns, longest_first=False)
            self._limit(self._lanes[kind, scouts])
        return self._lanes[kind, scouts]

    def _limit(self, lane: Lane[GangKind, Tests]) -> None:
        kind = lane.key
        per_lease, workers = self._sharing.get(kind.suite, Sharing())
        lane.share = 1 if lane.scouts or kind.alone or not kind.spreads else per_lease
        if workers and kind.role is Role.PYTEST_SINGLE:
            lane.quota = Quota(kind.suite.name, workers)

    def _turns_of(self, kind: GangKind) -> frozenset[str]:
        turns = set(self._turns.get(kind.suite.name, ()))
        if not kind.spreads or kind.suite in self._on_one_gang or (kind.experiment and kind.alone):
            turns.add(kind.suite.name)
        if self._has_fixed_ports and kind.starts_own_ranks:
            turns.add(_FIXED_PORTS)
        return frozenset(turns)

    def _release(self, chain: _Chain) -> None:
        if chain.released or not chain.waiting:
            return
        kind = chain.waiting[-1].kind
        alike = itertools.takewhile(lambda test: test.kind == kind, reversed(chain.waiting))
        tests = list(alike) if kind.reusable else chain.waiting[-1:]
        del chain.waiting[-len(tests) :]
        chain.released = len(tests)
        self.scheduler.add(self.lane(kind), [self._unit(tests)])

    def _add_by_file(self, tests: Tests, first: bool) -> None:
        kinds: dict[GangKind, dict[str, dict[str, Tests]]] = {}
        for test in tests:
            kinds.setdefault(test.kind, {}).setdefault(test.file, {}).setdefault(test.unit, []).append(test)
        for kind, files in kinds.items():
            lane = self.lane(kind)
            groups = [list(map(self._unit, in_file.values())) for in_file in files.values()]
            if not lane.turns and not lane.longest_first:
                seconds = [unit.seconds or 0.0 for group in groups for unit in group]
                gangs = self.scheduler.capacity // lane.width * lane.share
                is_alone = len(kinds) == 1 and not self.scheduler.waiting
                lane.longest_first = longest_first_is_shorter(seconds, gangs, is_alone)
            for group in groups:
                self.scheduler.add(lane, _longest_first(group) if lane.longest_first else group, first)

    def _unit(self, tests: Tests) -> Unit[Tests]:
        known = [seconds for seconds in map(self._recorded, tests) if seconds is not None]
        return Unit(tests, sum(known) * len(tests) / len(known) if known else None)


def _longest_first(units: list[Unit[Tests]]) -> list[Unit[Tests]]:
    """Sort one file's units. Classes stay together, and short tests keep their order, to spare fixtures."""

    def parent(unit: Unit[Tests]) -> str:
        return unit.work[0].name.partition("[")[0].rpartition("::")[0]

    def half_seconds(unit: Unit[Tests]) -> int:
        return int((unit.seconds or 0) * 2)

    longest: dict[str, int] = {}
    for unit in units:
        longest[parent(unit)] = max(longest.get(parent(unit), 0), half_seconds(unit))
    places = {name: place for place, name in enumerate(longest)}
    if not any(longest.values()):
        return units
    return sorted(units, key=lambda unit: (-longest[parent(unit)], places[parent(unit)], -half_seconds(unit)))

"""The scheduler, on a fake clock."""

import random
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.execution.scheduling.scheduler import Lane, Scheduler, Unit

TICK = 0.02


@dataclass
class Simulation:
    """Each unit's work is (name, true duration)."""

    capacity: int
    cores: int = 64
    start_cost: float = 0.2
    now: float = 0.0
    gangs: int = 0
    spans: dict = field(default_factory=dict)

    def __post_init__(self):
        self.scheduler = Scheduler(self.capacity, self.cores)
        self._due = {}

    def add(self, lane, durations, recorded=True):
        names = [(lane.key, len(self.spans) + n, random.random()) for n in range(len(durations))]
        units = [Unit((name, d), d if recorded else None) for name, d in zip(names, durations, strict=True)]
        self.scheduler.add(lane, sorted(units, key=lambda unit: -(unit.seconds or 0)))
        return names

    def run(self, until=float("inf")):
        scheduler = self.scheduler
        while (scheduler.waiting or self._due) and self.now < until:
            for seat in [seat for seat, due in self._due.items() if due <= self.now]:
                self._step(seat)
            while lane := scheduler.next_lane(self.now):
                self._due[scheduler.seat(lane, self.now)] = self.now + self.start_cost
                self.gangs += 1
            while beside := scheduler.next_to_share(self.now):
                self._due[scheduler.seat(beside.lane, self.now, beside)] = self.now + self.start_cost
                self.gangs += 1
            assert all(len(seat.hold.seats) <= seat.lane.share for seat in self._due)
            assert sum(hold.width for hold in {seat.hold for seat in self._due}) <= self.capacity
            assert self._due or not scheduler.waiting, "devices are idle although work waits"
            turns = [turn for seat in self._due for turn in seat.lane.turns]
            assert len(turns) == len(set(turns))
            if self._due:
                self.now = min(self.now + TICK, *self._due.values())
        return self.now

    def _step(self, seat):
        if not seat.ready:
            self.scheduler.ready(seat, self.now)
        elif not self.scheduler.advance(seat, self.now):
            self.scheduler.release(seat, self.now)
            del self._due[seat]
            return
        name, duration = seat.unit.work
        assert name not in self.spans
        self.spans[name] = (self.now, self.now + duration)
        self._due[seat] = self.now + duration


lanes = st.tuples(
    st.integers(1, 8),
    st.booleans(),
    st.frozensets(st.sampled_from("ab")),
    st.lists(st.floats(0, 2), min_size=1, max_size=6),
    st.booleans(),
    st.sampled_from([1, 1, 3]),
)


@given(st.lists(lanes, min_size=1, max_size=6), st.sampled_from([2, 64]))
def test_every_unit_runs_once_and_the_devices_are_never_overbooked(specs, cores):
    simulation = Simulation(8, cores)
    names = []
    for key, (width, reusable, turns, durations, recorded, share) in enumerate(specs):
        names += simulation.add(Lane(key, width, reusable, turns=turns, share=share), durations, recorded)
    simulation.run()
    assert sorted(simulation.spans) == sorted(names)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("recorded", [True, False])
def test_mixed_widths_pack_close_to_the_lower_bound_with_few_gangs(seed, recorded):
    chance = random.Random(seed)
    work = {1: [], 2: [], 4: [], 8: []}
    while (bound := sum(width * sum(ds) for width, ds in work.items()) / 8) < 40:
        work[chance.choice([1, 1, 2, 2, 4, 8])].append(chance.uniform(0.5, 5))
    simulation = Simulation(8)
    for width, durations in work.items():
        simulation.add(Lane(width, width), durations, recorded)
    assert simulation.run() <= bound * (1.08 if recorded else 1.15)
    assert simulation.gangs <= 20  # filling the host at each width takes 15


def test_a_stream_of_narrow_work_cannot_starve_a_wide_unit_that_comes_later():
    simulation = Simulation(8)
    simulation.add(Lane("narrow", 1), [1 + n % 7 / 10 for n in range(400)])
    simulation.run(until=3)
    (wide,) = simulation.add(Lane("wide", 8), [1])
    simulation.run()
    assert simulation.spans[wide][0] < 3 + 1.7 + 0.3


def test_short_work_fills_the_wait_for_a_wide_unit_without_delaying_it():
    simulation = Simulation(4)
    simulation.add(Lane("long", 2), [10])
    simulation.run(until=1)
    (wide,) = simulation.add(Lane("wide", 4), [1])
    (short,), (too_long,) = simulation.add(Lane("short", 2), [3]), simulation.add(Lane("too long", 1), [20])
    simulation.run()
    assert simulation.spans[short][1] < simulation.spans[wide][0] < 10.5 < simulation.spans[too_long][0]


def test_a_narrow_unit_that_outlasts_everything_else_starts_at_once():
    simulation = Simulation(8)
    simulation.add(Lane("wide", 4), [2] * 10)
    (long,) = simulation.add(Lane("long", 1), [60])
    simulation.run()
    assert simulation.spans[long][0] < 0.3


@pytest.mark.parametrize(("recorded", "cores"), [(True, 64), (False, 2)])
def test_tiny_tests_do_not_start_gangs_that_would_come_too_late(recorded, cores):
    simulation = Simulation(8, cores)
    simulation.add(Lane("tiny", 2), [0.003] * 40, recorded)
    simulation.run()
    assert simulation.gangs == 1


@pytest.mark.parametrize(("seconds", "gangs"), [(0.001, 2), (0.05, 8)])
def test_a_lane_that_shares_gets_more_gangs_than_cores_only_for_tests_that_may_wait(seconds, gangs):
    simulation = Simulation(1, cores=2)
    simulation.add(Lane("small", 1, share=8), [seconds] * 3000, recorded=False)
    simulation.run()
    assert simulation.gangs == gangs


def test_sharing_cannot_keep_devices_from_a_wide_unit_that_comes_later():
    simulation = Simulation(2)
    simulation.add(Lane("small", 1, share=4), [1 + n % 7 / 10 for n in range(200)])
    simulation.run(until=3)
    (wide,) = simulation.add(Lane("wide", 2), [1])
    simulation.run()
    assert simulation.spans[wide][0] < 3 + 1.7 + 0.5


@pytest.mark.parametrize(("import_seconds", "gangs"), [(0, 2), (5, 1)])
def test_a_gang_whose_mask_needs_another_import_must_repay_that_too(import_seconds, gangs):
    simulation = Simulation(4)
    simulation.scheduler.new_mask_seconds = import_seconds
    simulation.add(Lane("short", 2), [0.1] * 20)
    simulation.run()
    assert simulation.gangs == gangs


@pytest.mark.parametrize("recorded", [True, False])
def test_work_does_not_wait_behind_a_unit_that_takes_far_longer_than_expected(recorded):
    simulation = Simulation(2, cores=2, start_cost=1.5)
    units = [Unit((name, 100), 0.01 if recorded else None) for name in "ab"]
    simulation.scheduler.add(Lane("slow", 1), units)
    assert simulation.run() < 110

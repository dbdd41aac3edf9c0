"""The order in which waiting tests reach the gangs."""

import dataclasses
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.work import queued, suite_run

from accelci.execution.model.work import Role
from accelci.execution.scheduling import queue as queues
from accelci.execution.scheduling.scheduler import Scheduler

SUITE = suite_run()


def queue_of(tests, devices=4, seconds=None, turns=None):
    recorded = (seconds or {}).get
    queue = queues.TestQueue(Scheduler(devices, 64), int, lambda test: recorded(test.name), turns or {})
    queue.add(tests)
    return queue


def rounds(queue, fails_once=()):
    """Fill the devices, finish all that started, and so on. Returns each round's gangs, as lists of names."""
    scheduler, to_fail, done = queue.scheduler, set(fails_once), []
    while scheduler.waiting:
        seats = [scheduler.seat(lane, 0) for lane in iter(lambda: scheduler.next_lane(0), None)]
        assert seats, "work waits although every device is free"
        done.append([run(queue, seat.unit.work, to_fail) for seat in seats])
        for seat in seats:
            scheduler.release(seat)
    return done


def run(queue, tests, to_fail):
    """A failure ends the gang, and the test gets a fresh one."""
    for number, test in enumerate(tests):
        if test.name in to_fail:
            to_fail.remove(test.name)
            queue.put_back(tests[number + 1 :])
            queue.put_back([dataclasses.replace(test, kind=test.kind._replace(fresh=True))])
            return [each.name for each in tests[: number + 1]]
        queue.resolve(test)
    return [test.name for test in tests]


def flat(done):
    return [name for gangs in done for names in gangs for name in names]


specs = st.tuples(
    st.sampled_from(["", "x", "y"]),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([Role.PYTEST_RANKS, Role.PYTEST_SINGLE]),
    st.none() | st.floats(0, 50),
    st.booleans(),
)


@given(st.lists(specs, max_size=10))
def test_a_chain_runs_one_by_one_and_in_order_whatever_its_widths_durations_and_failures(specs):
    tests, seconds, failing = [], {}, []
    for n, (chain, nproc, role, recorded, fails) in enumerate(specs):
        tests.append(queued(f"{n % 3}.py::test_{n}", SUITE, nproc, role, chain=chain, position=n))
        seconds[tests[-1].name] = recorded
        failing += [tests[-1].name] * fails
    done = rounds(queue_of(reversed(tests), seconds=seconds), failing)
    assert sorted(flat(done)) == sorted([*seconds, *failing])
    for chain in "xy":
        names = [test.name for test in tests if test.chain == chain]
        assert [name for name, _ in itertools.groupby(n for n in flat(done) if n in names)] == names
        assert all(sum(not set(gang).isdisjoint(names) for gang in gangs) <= 1 for gangs in done)


@pytest.mark.parametrize(("devices", "order"), [(2, "abc"), (4, "cab")])
def test_durations_reorder_tests_only_where_that_shortens_the_job(devices, order):
    seconds = {"t.py::a": 5, "t.py::b": 5, "t.py::c": 10}
    queue = queue_of([queued(name, SUITE) for name in seconds], devices, seconds)
    assert "".join(name[-1] for name in flat(rounds(queue))) == order


def test_a_files_unmarked_tests_stay_together_and_in_order_whatever_their_durations():
    seconds = {"a.py::1": 1, "b.py::1": 2, "a.py::2": 30, "b.py::2": 9}
    queue = queue_of([queued(name, SUITE, 1, Role.PYTEST_SINGLE) for name in seconds], seconds=seconds)
    assert rounds(queue) == [[["a.py::1", "a.py::2"], ["b.py::1", "b.py::2"]]]


def test_suites_that_share_a_turn_never_run_side_by_side():
    tests = [queued(name, suite_run(name, run="make"), 1, Role.SHELL) for name in "abc"]
    queue = queue_of(tests, turns=dict.fromkeys("ab", frozenset({"reports"})))
    assert [sorted(flat([gangs])) for gangs in rounds(queue)] == [["a", "c"], ["b"]]


def test_a_fixed_port_holds_back_only_the_tests_that_start_their_own_ranks():
    own = [queued(f"{name}.py::own", SUITE, 1, Role.PYTEST_SINGLE) for name in "ab"]
    queue = queue_of([*own, queued("c.py::marked", SUITE)])
    queue.serialize_fixed_port_tests()
    assert [sorted(flat([gangs])) for gangs in rounds(queue)] == [
        ["a.py::own", "c.py::marked"],
        ["b.py::own"],
    ]

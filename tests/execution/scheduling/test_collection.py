"""What is collected, at any width, becomes exactly one test or case."""

import dataclasses
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.work import suite_run

from accelci.errors import UsageError
from accelci.execution.model.selection import Selection
from accelci.execution.model.work import GangKind, Role
from accelci.execution.scheduling.collection import JobFacts, SuiteCollection
from accelci.execution.scheduling.collection_plan import CollectionPlan
from accelci.job import Shard
from accelci.results import Case, CaseKind, FailureKind, Outcome, Tally, case_key
from accelci.shards import ShardFilter
from accelci.timings import Timings
from accelci.worker.protocol import Collection, CollectionProblem, Error, Item, PytestOptions

BROKEN = CollectionProblem("b.py", error=Error(FailureKind.IMPORT, 0, "ImportError: no kernels"))
SKIPPED = CollectionProblem("b.py", "needs more devices")


def listing(*found):
    items = [each for each in found if isinstance(each, Item)]
    problems = tuple(each for each in found if each not in items)
    return Collection(repr(items), items, PytestOptions(), problems, ("WORLD_SIZE",))


def collect(module, shard=None, last_first=False, **config):
    """Collect on 4 cuda devices. `module` gives what a gang of some kind finds."""
    selection = Selection(shard=shard and ShardFilter(shard, Timings(), "cuda"))
    plan = CollectionPlan(suite_run(**config), 4, False)
    collection = SuiteCollection(plan, JobFacts("cuda", 4, selection, Path("/w")))
    found, due = list(collection.launches()), []
    while due := due + collection.due():
        kind = due.pop(-1 if last_first else 0)
        found += collection.absorb(kind, [listing(*module(kind))] * kind.processes)
    assert collection.is_complete
    return collection, [*found, *collection.finish()]


def rows(found):
    return sorted(
        (each.name, each.nproc, each.outcome.value)
        if isinstance(each, Case)
        else (each.name, each.kind.nproc, "runs")
        for each in found
    )


@st.composite
def suites(draw):
    """Items, each with the fewest devices that a process must see to collect it."""
    specs = st.tuples(
        st.sampled_from("abcde"), st.sampled_from([0, 1, 2, 4, 8]), st.booleans(), st.booleans()
    )
    return [
        (Item(f"{file}.py::{n}", nproc, order_keys=("group",) * grouped), min(nproc, 4) * hidden)
        for n, (file, nproc, grouped, hidden) in enumerate(draw(st.lists(specs, min_size=1, max_size=8)))
    ]


def module_of(suite):
    return lambda kind: [item for item, needs in suite if kind.nproc >= needs]


@given(suites(), st.sampled_from([[1], [4], [1, 2], [2, 8]]), st.booleans())
def test_each_test_is_found_once_per_width_whichever_gang_reports_first(suite, nproc, last_first):
    collection, found = collect(module_of(suite), last_first=last_first, nproc=nproc)
    expected = [(item.name, count) for item, _ in suite for count in ([item.nproc] if item.nproc else nproc)]
    assert rows(found) == sorted((name, n, "runs" if n <= 4 else "not-run") for name, n in expected)
    assert collection.tally().own == Tally.of(case_key(*each) for each in expected)


@given(suites(), st.integers(2, 3))
def test_shards_agree_on_the_whole_add_up_to_it_and_split_no_chain(suite, count):
    whole, everything = collect(module_of(suite), nproc=[1])
    shards = [collect(module_of(suite), Shard(n + 1, count), n == 1, nproc=[1]) for n in range(count)]
    assert {collection.tally().whole for collection, _ in shards} == {whole.tally().whole}
    assert sum((collection.tally().own for collection, _ in shards), Tally()) == whole.tally().whole
    assert rows(each for _, found in shards for each in found) == rows(everything)
    grouped = {item.name for item, _ in suite if item.order_keys}
    assert sum(any(each.name in grouped for each in found) for _, found in shards) <= 1


@given(suites(), st.booleans())
def test_without_spreading_all_tests_form_one_chain_in_pytests_order(suite, last_first):
    _, found = collect(module_of(suite), last_first=last_first, nproc=[1], spread=False)
    tests = sorted((each for each in found if not isinstance(each, Case)), key=lambda test: test.position)
    assert [test.name for test in tests] == [item.name for item, _ in suite if item.nproc <= 4]
    assert all(test.chain and test.chain == tests[0].chain for test in tests)


@pytest.mark.parametrize("width", [1, 2, 4])
def test_a_test_that_exists_only_at_its_own_width_is_found(width):
    _, found = collect(lambda kind: [Item("b.py::exact", width) if kind.nproc == width else SKIPPED])
    assert rows(found) == [("b.py::exact", width, "runs")]


@pytest.mark.parametrize("width", [1, 4])
def test_an_error_at_one_width_is_reported_once(width):
    _, found = collect(lambda kind: [Item("a.py::a"), *[BROKEN] * (kind.nproc == width)], nproc=[1])
    assert rows(found) == [("a.py::a", 1, "runs"), ("b.py", 0, "failed")]


def test_what_cannot_run_is_listed():
    def module(kind):
        on_ranks = [Item("a.py::unmarked")] * (kind.role is Role.PYTEST_RANKS)
        return [Item("a.py::ascend", 2, (("npu",),)), SKIPPED, *on_ranks]

    _, found = collect(module, nproc=[1])
    assert rows(found) == [
        ("a.py::ascend", 2, "not-run"),
        ("a.py::unmarked", 2, "not-run"),
        ("b.py", 0, "skipped"),
    ]


def test_an_empty_suite_fails():
    _, (case,) = collect(lambda kind: [], nproc=[1])
    assert (case.kind, case.outcome) == (CaseKind.SESSION, Outcome.FAILED)


def test_an_unmarked_test_needs_the_suites_nproc():
    with pytest.raises(UsageError, match="no nproc marker"):
        collect(lambda kind: [Item("a.py::a")])


ITEM = Item("b.py::pair", 2)


@pytest.mark.parametrize(
    ("ranks", "outcome"),
    [
        ([[ITEM], [ITEM]], None),
        ([[ITEM], []], Outcome.FAILED),
        ([[], []], Outcome.FAILED),
        ([[ITEM], [BROKEN]], Outcome.FAILED),
        ([[ITEM], [SKIPPED]], Outcome.FAILED),
        ([[SKIPPED], [SKIPPED]], Outcome.SKIPPED),
    ],
)
def test_a_test_that_its_own_gang_lacks_fails_unless_every_rank_skipped_its_module(ranks, outcome):
    collection, (test,) = collect(lambda kind: [ITEM])
    listings = [listing(*found) for found in ranks]
    collection.absorb(GangKind(test.kind.suite, Role.PYTEST_RANKS, 2), listings)
    absence = collection.absence(test, listings)
    assert (absence and absence.outcome) is outcome


def test_a_skipped_module_is_lost_only_if_a_whole_host_would_have_collected_it_wider():
    def outcome(nproc):
        plan = CollectionPlan(dataclasses.replace(suite_run(nproc=[nproc]), may_use_markers=False), 2, False)
        collection = SuiteCollection(plan, JobFacts("cuda", 4, Selection(), Path("/w")))
        while due := collection.due():
            for kind in due:
                collection.absorb(kind, [listing(SKIPPED)] * kind.processes)
        (case,) = collection.finish()
        return case.outcome

    assert (outcome(2), outcome(3)) == (Outcome.SKIPPED, Outcome.INFRASTRUCTURE)

"""Which processes collect a suite."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.work import suite_run

from accelci.execution.model.work import Role
from accelci.execution.scheduling.collection_plan import CollectionPlan, View
from accelci.worker.protocol import Collection, Item, PytestOptions

SINGLE, ONLY, AS_RANK = Role.PYTEST_SINGLE, Role.COLLECT_ONLY, Role.COLLECT_AS_RANK


def view(*variables, **fields):
    return View.of({}, [Collection("", [], PytestOptions(), variables=variables, **fields)])


def planned(plan, seen, marked_widths=()):
    """Follow the plan to its end, with every collection seeing the same."""
    views = {}
    while due := [kind for kind in plan.survey(views) if kind not in views]:
        views |= dict.fromkeys(due, seen)
    return [(kind.role, kind.nproc) for kind in [*views, *plan.narrower(views, marked_widths)]]


@pytest.mark.parametrize(
    ("nproc", "is_virtual", "seen", "expected"),
    [
        ([1], True, view("HOME"), [(SINGLE, 1)]),
        ([1], False, view("HOME"), [(SINGLE, 1), (ONLY, 8)]),
        ([1], True, view("ACCELCI_DEVICES"), [(SINGLE, 1), (ONLY, 8)]),
        ([1], True, view(ran_children=True), [(SINGLE, 1), (ONLY, 8)]),
        ([2, 8], False, view(), [(SINGLE, 2), (SINGLE, 8)]),
        ([2], True, view("LOCAL_RANK"), [(SINGLE, 2), (AS_RANK, 8)]),
        ([2], True, view("LOCAL_RANK", ran_children=True), [(SINGLE, 2), (AS_RANK, 8)]),
        ([16], True, view(), [(ONLY, 8)]),
        ([], True, view(), [(AS_RANK, 8)]),
    ],
)
def test_the_widest_view_is_taken_wherever_it_could_show_more(nproc, is_virtual, seen, expected):
    assert planned(CollectionPlan(suite_run(nproc=nproc), 8, is_virtual), seen) == expected


@pytest.mark.parametrize("seen", [view("WORLD_SIZE"), View(has_skipped_module=True)])
def test_smaller_widths_are_searched_if_the_widest_view_may_have_hidden_tests(seen):
    plan = CollectionPlan(suite_run(), 8, False)
    assert planned(plan, seen, {2}) == [(AS_RANK, count) for count in (8, 1, 3, 4, 5, 6, 7)]


@pytest.mark.parametrize("variable", ["ACCELCI_DEVICES", "CUDA_VISIBLE_DEVICES"])
def test_a_suite_that_only_counts_devices_is_searched_at_the_usual_widths(variable):
    plan = CollectionPlan(suite_run(), 8, False)
    assert planned(plan, view(variable), {2}) == [(AS_RANK, 8), (AS_RANK, 1), (AS_RANK, 4)]


def test_a_suite_without_marked_tests_is_searched_only_if_its_own_modules_look_for_ranks():
    plan = CollectionPlan(suite_run(nproc=[3]), 3, False)
    assert planned(plan, view("RANK")) == [(SINGLE, 3), (AS_RANK, 3)]
    assert planned(plan, view("RANK", own_variables=["RANK"]))[2:] == [(AS_RANK, 1), (AS_RANK, 2)]


def test_a_suite_that_sets_rank_variables_itself_and_marks_nothing_is_collected_once():
    plan = CollectionPlan(suite_run(nproc=[2], env={"WORLD_SIZE": "2"}), 4, True)
    assert planned(plan, view("WORLD_SIZE", own_variables=["WORLD_SIZE"])) == [(SINGLE, 2)]


def test_a_project_with_no_sign_of_markers_is_collected_once_unless_one_turns_up():
    plan = CollectionPlan(dataclasses.replace(suite_run(nproc=[2]), may_use_markers=False), 4, False)
    looks = Collection("", [], PytestOptions(), variables=("RANK",), own_variables=("RANK",))
    assert planned(plan, View.of({}, [looks])) == [(SINGLE, 2)]
    assert (AS_RANK, 4) in planned(plan, View.of({"a.py::a": Item("a.py::a", 2)}, [looks]), {2})


def test_a_suite_that_waits_for_peers_is_collected_by_whole_gangs():
    plan = CollectionPlan(suite_run(), 4, False, needs_peers=True)
    assert {role for role, _ in planned(plan, view("RANK"))} == {Role.PYTEST_RANKS}


@given(
    st.lists(st.integers(1, 16), unique=True, max_size=3),
    st.integers(1, 8),
    st.booleans(),
    st.builds(View, st.just({}), st.booleans(), st.frozensets(st.just("RANK")), st.booleans()),
)
def test_something_collects_and_nothing_is_wider_than_the_host(nproc, widest, is_virtual, seen):
    kinds = planned(CollectionPlan(suite_run(nproc=nproc), widest, is_virtual), seen, {1})
    assert 1 <= max(count for _, count in kinds) <= widest
    assert {(SINGLE, count) for count in nproc if count <= widest} <= set(kinds)

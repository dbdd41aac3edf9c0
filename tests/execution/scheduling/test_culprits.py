"""The search for the earlier test that a failure needs, and its budget."""

import math
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.results import failed, job
from support.work import attempt, queued, suite_run

from accelci.execution.investigating import Investigator
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.scheduling.culprits import Ran, search
from accelci.known_failures import KnownFailures
from accelci.results import Failure, FailureKind, Outcome

SUITE = suite_run()


def history(changes, seconds=1.0):
    return [
        Ran(queued(f"a.py::t{n:03}", SUITE), seconds, ("$SEED",) * each) for n, each in enumerate(changes)
    ]


histories = st.lists(st.booleans(), min_size=1, max_size=60).map(history)


def conclude(earlier, fails_after):
    """Return the conclusion, and the runs that led to it."""
    searching, runs, answer = search(earlier), [], None
    try:
        while True:
            runs.append(list(searching.send(answer)))
            answer = fails_after(runs[-1])
    except StopIteration as end:
        return end.value, runs


@given(histories, st.data())
def test_one_culprit_is_found_in_few_runs_whatever_the_others_changed(earlier, data):
    culprit = data.draw(st.sampled_from(earlier))
    conclusion, runs = conclude(earlier, lambda before: culprit in before)
    assert list(conclusion.needs) == [culprit]
    assert [ran for ran in earlier if ran.test.name in conclusion.text] == [culprit]
    assert ("$SEED" in conclusion.text) == bool(culprit.changed)
    assert len(runs) <= 5 + 2 * math.ceil(math.log2(len(earlier)))


@given(histories, st.data())
def test_a_failure_that_needs_several_tests_is_blamed_on_a_list_that_has_them_in_order(earlier, data):
    culprits = data.draw(st.lists(st.sampled_from(earlier), min_size=1, max_size=3))
    conclusion, _ = conclude(earlier, lambda before: all(each in before for each in culprits))
    assert all(each in conclusion.needs for each in culprits)
    assert list(conclusion.needs) == [ran for ran in earlier if ran in conclusion.needs]


@given(histories, st.data())
def test_whatever_the_runs_say_only_tests_after_which_it_has_failed_are_blamed(earlier, data):
    answers = []

    def any_answer(_):
        answers.append(data.draw(st.sampled_from([False, True, None])))
        return answers[-1]

    conclusion, runs = conclude(earlier, any_answer)
    assert runs[0] == []
    assert bool(conclusion.text) == (answers[0] is False)
    if conclusion.needs:
        assert (list(conclusion.needs), True) in zip(runs, answers, strict=True)


@given(histories)
def test_a_test_that_fails_alone_costs_one_run_and_one_that_never_fails_again_blames_nobody(earlier):
    conclusion, runs = conclude(earlier, lambda _: True)
    assert (conclusion.text, list(conclusion.needs), runs) == ("", [], [[]])
    conclusion, _ = conclude(earlier, lambda _: False)
    assert "flaky" in conclusion.text and not conclusion.needs


@pytest.mark.parametrize("had_company", [True, False])
def test_a_failure_that_needs_no_earlier_test_is_put_down_to_the_processes_beside_it(had_company):
    runs = search([], had_company)
    assert next(runs) == []
    with pytest.raises(StopIteration) as end:
        runs.send(False)
    assert ("spread: false" in end.value.value.text) == had_company


def investigate(cases, earlier, job_seconds=0, suite=SUITE):
    """On 2 devices, each case fails after the first earlier test. Also returns the device-seconds."""
    result, units, spent = job("cpu", cases), [], 0
    recorder = ResultRecorder(result, lambda _: None, KnownFailures("cpu", ()))
    investigator = Investigator(SimpleNamespace(add_unit=units.append), recorder)
    seconds = {ran.test.name: ran.seconds for ran in earlier} | {case.name: case.duration for case in cases}
    for case in cases:
        investigator.note_failure(case, queued(case.name, suite), earlier)
    investigator.start(job_seconds, 2)
    while units:
        *before, last = unit = units.pop(0)
        for test in before:
            investigator.note_attempt(test, attempt(Outcome.PASSED))
        fails = any(test.name == earlier[0].test.name for test in before)
        investigator.note_attempt(last, attempt(Outcome.FAILED if fails else Outcome.PASSED))
        cost = 2 * sum(seconds[test.name] for test in unit)
        spent += cost
        investigator.run_ended(last.kind.experiment, cost)
    return result, spent


@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([0.01, 1, 20]), st.sampled_from([0, 3000]))
def test_the_reruns_keep_to_the_budget_and_say_when_it_was_too_small(failures, tests, seconds, job_seconds):
    cases = [failed(f"b.py::t{n}", seconds=seconds) for n in range(failures)]
    earlier = history([False] * tests, seconds)
    result, spent = investigate(cases, earlier, job_seconds)
    assert spent <= 2 * max(30, job_seconds / 10) + 1e-6
    assert [case.outcome for case in result.cases] == [Outcome.FAILED] * failures
    assert all(earlier[0].test.name in case.needs for case in cases if case.needs)
    if not all(case.needs == (earlier[0].test.name,) for case in cases):
        assert [fault.fatal for fault in result.faults] == [False]
    if seconds == 0.01 and failures <= 10:
        assert not result.faults


@pytest.mark.parametrize(
    ("earlier", "kind", "config"),
    [
        ([], FailureKind.ERROR, {}),
        (history([True]), FailureKind.ERROR, {"find_culprits": False}),
        (history([True]), FailureKind.SHARED_TEARDOWN, {}),
    ],
    ids=["the first test", "switched off", "a wide fixture's failure"],
)
def test_nothing_runs_again_for(earlier, kind, config):
    case = failed()
    case.attempts[0].failures = (Failure(kind=kind, message="it broke"),)
    result, spent = investigate([case], earlier, suite=suite_run(**config))
    assert (spent, case.reason, result.faults) == (0, "", [])

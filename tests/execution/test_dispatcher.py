"""The dispatcher and its drivers, with fake gangs whose messages get lost, damaged or delayed."""

from dataclasses import replace
from itertools import count

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.fake_gangs import TIMEOUT, Job, run

from accelci.results import CaseKind, Outcome, Verdict
from accelci.worker.protocol import PytestOptions

FAILURES = ["fail", "teardown", "crash", "exit", "hang"]
WIRE_FAULTS = ["lost", "damaged", "repeated", "cut", 0.5, 1.5, 2 * TIMEOUT, 4 * TIMEOUT]
shares_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@st.composite
def jobs(draw):
    devices = draw(st.integers(1, 4))
    places = draw(
        st.lists(st.sampled_from(["a.py::", "b.py::", "a.py::", "script-"]), min_size=1, max_size=6)
    )
    tests = {f"{place}{n}": draw(st.integers(0, devices)) for n, place in enumerate(places)}
    options = PytestOptions(workers=draw(st.sampled_from([0, 0, 3])))
    return Job(devices, tests, retries=draw(st.integers(0, 1)), spread=draw(st.booleans()), options=options)


wire_faults = st.dictionaries(st.integers(0, 60), st.sampled_from(WIRE_FAULTS), max_size=3)


def plant(data, job, acts):
    name = data.draw(st.sampled_from(list(job.tests)))
    rank = data.draw(st.integers(0, max(job.tests[name] - 1, 0)))
    job.acts[name, rank] = data.draw(st.sampled_from(acts))
    return name


def outcomes(result):
    cases = [case for case in result.cases if case.kind is not CaseKind.SESSION]
    assert len({case.name for case in cases}) == len(cases)
    return {case.name: case.outcome for case in cases}


@shares_folder
@given(job=jobs())
def test_a_sound_job_is_green_and_runs_each_test_once_on_each_rank(tmp_path, job):
    result = run(job, tmp_path)
    assert (result.verdict(), outcomes(result)) == (Verdict.PASSED, dict.fromkeys(job.tests, Outcome.PASSED))
    assert job.completed == {
        (name, rank): 1 for name, width in job.tests.items() for rank in range(width or 1)
    }
    assert job.most_on_a_device <= (job.options.workers or 1)
    assert job.spread or job.started == [name for name in job.tests if "::" in name]


@shares_folder
@given(job=jobs(), data=st.data())
def test_a_failure_costs_only_its_own_test(tmp_path, job, data):
    culprit = plant(data, job, FAILURES)
    result = run(job, tmp_path)
    assert result.verdict() is Verdict.FAILED
    assert {name for name, outcome in outcomes(result).items() if outcome is not Outcome.PASSED} == {culprit}
    assert len(result.cases) == len(job.tests)


@settings(shares_folder, max_examples=150)
@given(job=jobs(), faults=wire_faults, data=st.data())
def test_a_failure_on_any_rank_is_never_green_whatever_happens_to_the_messages(tmp_path, job, faults, data):
    job.faults = faults
    culprit = plant(data, job, FAILURES)
    result = run(job, tmp_path)
    assert result.verdict() is not Verdict.PASSED
    assert outcomes(result).get(culprit) not in (Outcome.PASSED, Outcome.FLAKY)


@shares_folder
@given(job=jobs(), faults=wire_faults)
def test_a_test_is_green_only_if_it_completed_on_every_rank(tmp_path, job, faults):
    job.faults = faults
    result = run(job, tmp_path)
    green = [name for name, outcome in outcomes(result).items() if outcome in (Outcome.PASSED, Outcome.FLAKY)]
    assert all(job.completed[name, rank] for name in green for rank in range(job.tests[name] or 1))
    assert result.verdict() is not Verdict.PASSED or sorted(green) == sorted(job.tests)


@pytest.mark.parametrize("excuse", ["xfail", "known"])
@pytest.mark.parametrize("ending", ["fail", "teardown", "hang", None])
@pytest.mark.parametrize("rank", [0, 1])
def test_the_sessions_end_counts_after_an_excused_failure(tmp_path, excuse, ending, rank):
    acts = {("a.py::0", 1): "xfail" if excuse == "xfail" else "fail", ("end", rank): ending}
    job = Job(2, {"a.py::0": 2}, acts, known=["a.py"] * (excuse == "known"))
    result = run(job, tmp_path)
    assert outcomes(result) == {"a.py::0": Outcome.XFAILED}
    assert result.verdict() is (Verdict.FAILED if ending else Verdict.PASSED)
    assert not ending or any(case.attempts[0].world_size == 2 for case in result.cases[1:])


@pytest.mark.parametrize("fault", ["lost", "damaged", 2 * TIMEOUT])
@pytest.mark.parametrize("act", [("a.py::0", "fail"), ("a.py::0", "teardown"), ("end", "teardown")])
def test_no_single_message_can_hide_a_failure(tmp_path, fault, act):
    job = Job(2, {"a.py::0": 2}, {(act[0], 1): act[1]})
    run(job, tmp_path)
    for number in range(next(job.lines)):
        result = run(replace(job, faults={number: fault}, lines=count()), tmp_path)
        assert result.verdict() is not Verdict.PASSED, number

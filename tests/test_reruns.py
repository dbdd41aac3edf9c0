"""What `--failed` runs, after any series of runs."""

from msgspec.structs import replace
from support.results import case, failed, job, passed

from accelci.job import Shard
from accelci.reruns import still_failing
from accelci.results import SETUP_NAME, CaseKind, Outcome, RunOptions

A, B, C = (f"t/test_a.py::test_{name}" for name in "abc")
AGAIN = RunOptions(only_failed=True)


def left(result):
    return [(rerun.suite, rerun.name, rerun.nproc) for rerun in still_failing(result)]


def after(earlier, cases, options=AGAIN, **fields):
    return job("cpu", cases, earlier_failures=still_failing(earlier), options=options, **fields)


def test_every_kind_of_failure_is_run_again():
    cases = [
        passed(A, nproc=1),
        failed(A, outcome=Outcome.TIMED_OUT),
        case(Outcome.CANCELLED, B),
        case(Outcome.INFRASTRUCTURE, C),
        case(Outcome.NOT_RUN, "t/test_a.py::test_too_wide"),
        failed("t/test_b.py", kind=CaseKind.COLLECTION, nproc=0),
        failed("Kernel.Adds", suite="gtest", imported=True),
        failed("(pytest shutdown)", suite="hooks", kind=CaseKind.SESSION, nproc=0),
    ]
    assert left(job("cpu", cases)) == [
        *(("ranks", name, 2) for name in (A, B, C)),
        ("ranks", "t/test_b.py", 0),
        ("gtest", "gtest", 2),
        ("hooks", ".", 0),
    ]


def test_a_failed_setup_leaves_every_suite_to_run_with_it():
    setup = failed(SETUP_NAME, suite=SETUP_NAME, kind=CaseKind.SETUP, nproc=0)
    reruns = still_failing(job("cpu", [setup], suites=["a", "b"], collected={}))
    assert [(rerun.suite, rerun.name, rerun.in_setup) for rerun in reruns] == [
        ("a", ".", True),
        ("b", ".", True),
    ]


def test_a_test_that_is_gone_is_forgotten_only_by_a_run_that_looked_for_it():
    full = job("cpu", [failed(A), failed(B)])
    filtered = RunOptions(only_failed=True, filters_tests=True)
    assert left(after(full, [passed(B)], filtered)) == [("ranks", A, 2)]
    assert left(after(full, [passed(B)], RunOptions(), only_tests=[B])) == [("ranks", A, 2)]
    assert left(after(full, [passed(B)], finished=False)) == [("ranks", A, 2)]
    assert left(after(full, [passed(B)])) == []


def test_a_pass_with_other_axes_settles_nothing():
    full = job("cpu", [failed(A)], axes={"mode": "b"})
    assert left(after(full, [passed(A)], axes={"mode": "a"})) == [("ranks", A, 2)]
    assert left(after(full, [passed(A)], axes={"mode": "b"})) == []


def test_a_failure_that_needs_another_test_is_over_only_once_it_passes_after_that():
    full = job("cpu", [passed(A), replace(failed(B), needs=(A,)), replace(failed(C), needs=(A,))])
    assert len(left(after(full, [passed(B)], RunOptions(), only_tests=[B]))) == 2
    again = still_failing(after(full, [passed(A), failed(B), passed(C)]))
    assert [rerun.needs for rerun in again] == [(A,), (A,)]
    assert left(after(full, [passed(A), passed(B), passed(C)])) == []


def test_a_skip_that_pytest_arguments_may_have_caused_settles_nothing():
    full, skipped = job("cpu", [failed(A)]), [case(Outcome.SKIPPED, A)]
    setup_only = RunOptions(only_failed=True, filters_tests=True)
    assert left(after(full, skipped, setup_only)) == [("ranks", A, 2)]
    assert left(after(full, skipped)) == []


def test_a_failure_is_kept_by_a_run_that_could_not_have_found_its_test():
    filtered = RunOptions(filters_tests=True)
    with_arguments = job("cpu", [failed(A)], options=filtered)
    assert left(after(with_arguments, [passed(B)])) == [("ranks", A, 2)]
    assert left(after(with_arguments, [passed(A)])) == []
    full = job("cpu", [failed(A)])
    assert left(after(after(full, [failed(A)], filtered), [passed(B)])) == [], "the full run had found it"
    assert left(after(full, [passed(B)], shard=Shard(2, 2))) == [("ranks", A, 2)]

"""A known failure excuses a listed test that ran and failed, and nothing else."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.results import case, failed, job, passed

from accelci.known_failures import KnownFailures
from accelci.node_ids import is_within
from accelci.results import CaseKind, Failure, FailureKind, Outcome, Verdict

EVERYTHING = KnownFailures("npu", ["*"])


def failing(*kinds, outcome=Outcome.FAILED, **fields):
    return case(outcome, failures=tuple(Failure(kind=kind, message="no") for kind in kinds), **fields)


@given(st.text("ab/[]?!:", min_size=1, max_size=6), st.text("ab/[]?!:", max_size=4), st.integers(1, 10))
def test_an_entry_without_a_star_is_a_plain_scope(start, rest, length):
    name = f"t{start}{rest}"
    assert bool(KnownFailures("npu", [name[:length]]).reason_for(name)) == is_within(name, name[:length])


@pytest.mark.parametrize(
    ("entry", "is_listed"),
    [
        ("*test_conv", True),
        ("ops/*.py", True),
        ("*[bf16-*]", True),
        ("./ops/", True),
        ("*test_con", False),
        ("*[f16-*]", False),
        ("ops/test_n?.py", False),
        ("OPS", False),
    ],
)
def test_only_a_star_is_special(entry, is_listed):
    assert bool(KnownFailures("npu", [entry]).reason_for("ops/test_nn.py::test_conv[bf16-3]")) == is_listed


@pytest.mark.parametrize(
    "own",
    [
        failing(FailureKind.ERROR),
        failing(FailureKind.SIGNAL),
        failing(FailureKind.TIMEOUT, outcome=Outcome.TIMED_OUT),
        failing(FailureKind.EXIT, kind=CaseKind.LAUNCH),
    ],
)
def test_a_listed_tests_own_failure_is_expected_and_keeps_its_evidence(own):
    judged = KnownFailures("npu", {"tests": "no such kernel"}).judge(own)
    assert (judged.outcome, judged.known_failure, judged.attempts) == (Outcome.XFAILED, True, own.attempts)
    assert judged.reason == "known failure on npu: no such kernel"
    assert KnownFailures("npu", ["other"]).judge(own) == own


@pytest.mark.parametrize(
    "other",
    [
        failing(FailureKind.NOT_STARTED),
        failing(FailureKind.NO_RESULT),
        failing(FailureKind.ERROR, FailureKind.SHARED_TEARDOWN),
        failing(FailureKind.ERROR, kind=CaseKind.SESSION),
        failing(FailureKind.EXIT, kind=CaseKind.SETUP),
        *map(case, (Outcome.INFRASTRUCTURE, Outcome.CANCELLED, Outcome.SKIPPED, Outcome.NOT_RUN)),
    ],
)
def test_nothing_else_is_excused(other):
    assert EVERYTHING.judge(other) == other


def test_a_listed_test_that_passes_is_marked_so_that_its_entry_can_go():
    judged = EVERYTHING.judge(passed())
    assert (judged.outcome, judged.known_failure) == (Outcome.PASSED, True)


@pytest.mark.parametrize("kind", [CaseKind.COLLECTION, CaseKind.TEST])
def test_an_excused_import_error_is_no_test_that_ran(kind):
    excused = EVERYTHING.judge(failing(FailureKind.IMPORT, kind=kind))
    assert job("npu", [excused]).verdict() is Verdict.NO_TESTS
    assert job("npu", [excused, EVERYTHING.judge(failed("b.py::test_b"))]).verdict() is Verdict.PASSED

"""Finds the suites whose results say nothing about some of their tests. Pure."""

from collections.abc import Iterable

from accelci.results import FAILING, CaseKind, JobResult, Outcome, Verdict


def suites_cut_short(results: Iterable[JobResult]) -> set[str]:
    """Return the suites in which a failure, in any of a job's shards, may have kept tests from running.

    An earlier failure of a test that has no result there must not count as fixed.
    """
    suites: set[str] = set()
    for result in results:
        if result.verdict() is Verdict.FAILED:
            suites.update(result.unaccounted_suites())
            suites.update(
                case.suite
                for case in result.cases
                if case.outcome in (Outcome.CANCELLED, Outcome.NOT_RUN)
                or (case.outcome in FAILING and case.kind is not CaseKind.TEST)
            )
    return suites

"""Works out what `--failed` must run, from a run's results and those that it has carried over. Pure."""

from collections.abc import Iterator

from msgspec.structs import replace

from accelci.node_ids import is_within
from accelci.results import FAILING, SETUP_NAME, Case, CaseKind, JobResult, Outcome, Rerun

WHOLE_SUITE = "."
_NOT_PASSED = FAILING | {Outcome.INFRASTRUCTURE, Outcome.CANCELLED}


def still_failing(result: JobResult) -> list[Rerun]:
    """Return what did not pass in this run, and the earlier failures that it has not shown to be over."""
    earlier = _Earlier(result)
    job = result.origin.job
    elsewhere = [rerun for rerun in result.earlier_failures if rerun.origin.job != job]
    here = (rerun for rerun in result.earlier_failures if rerun.origin.job == job)
    found = {_key(rerun): rerun for rerun in here if not earlier.is_over(rerun)}
    for rerun in _own_failures(result):
        before = found.get(_key(rerun), rerun)
        found[_key(rerun)] = replace(
            rerun,
            needs=rerun.needs or before.needs,
            only_with_arguments=rerun.only_with_arguments and before.only_with_arguments,
        )
    return [*found.values(), *elsewhere]


def _key(entry: Rerun | Case) -> tuple[str, str, int]:
    return entry.suite, entry.name, entry.nproc


def _own_failures(result: JobResult) -> Iterator[Rerun]:
    options, origin = result.options, result.origin

    def rerun(suite: str, name: str = WHOLE_SUITE, nproc: int = 0, case: Case | None = None) -> Rerun:
        return Rerun(
            origin=origin,
            suite=suite,
            name=name,
            nproc=nproc,
            needs=case.needs if case else (),
            seed=case.seed if case and case.seed is not None else options.seed,
            in_setup=bool(case and case.kind is CaseKind.SETUP),
            only_with_arguments=options.filters_tests and bool(nproc),
        )

    if not result.only_tests and not options.only_failed:
        yield from map(rerun, result.unaccounted_suites())
    for case in result.cases:
        if case.outcome not in _NOT_PASSED or case.kind is CaseKind.STEP:
            continue
        if case.imported:
            yield rerun(case.suite, case.suite, case.nproc, case)
        elif case.was_collected:
            yield rerun(case.suite, case.name, case.nproc, case)
        else:  # something around the tests
            suites = result.suites if case.suite == SETUP_NAME else [case.suite]
            yield from (rerun(suite, case=case) for suite in suites)


class _Earlier:
    """Decides which earlier failures one run has shown to be over."""

    def __init__(self, result: JobResult) -> None:
        self._result = result
        self._outcomes = {_key(case): case.outcome for case in result.cases}
        is_whole = result.finished and not (result.options.filters_tests or result.shard)
        self._complete = set(result.suites).difference(result.unaccounted_suites()) if is_whole else set()

    def is_over(self, rerun: Rerun) -> bool:
        outcome = self._outcomes.get(_key(rerun))
        if outcome is None or not rerun.nproc:
            # Whatever is left of it has run, and has results of its own.
            tests = self._result.only_tests
            is_covered = not tests or any(is_within(rerun.name, test) for test in tests)
            return is_covered and rerun.suite in self._complete and not rerun.only_with_arguments
        if outcome in _NOT_PASSED or outcome is Outcome.NOT_RUN:
            return False
        if outcome is Outcome.SKIPPED and self._result.options.filters_tests:  # as under --setup-only
            return False
        return not rerun.needs or self._ran_after_its_needs(rerun)

    def _ran_after_its_needs(self, rerun: Rerun) -> bool:
        """Whether a test has run again after the tests that it needs, in their process.

        Another failure with the same cause may have ended that process first.
        """
        have_run = all((rerun.suite, name, rerun.nproc) in self._outcomes for name in rerun.needs)
        alike = (each for each in self._result.earlier_failures if set(each.needs) & set(rerun.needs))
        return have_run and not any(self._outcomes.get(_key(each)) in FAILING for each in alike)

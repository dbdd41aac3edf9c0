"""Holds the job's result so far, and sends an event for each addition to it."""

import itertools
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from accelci.events import CaseFinished, FailureExplained, FaultFound, Listener, TryingAgain
from accelci.execution.debug import log
from accelci.execution.model.work import Test
from accelci.execution.outcomes.not_emulated import judge_case
from accelci.known_failures import KnownFailures
from accelci.results import FAILING, Attempt, Case, CaseKind, Collected, Fault, JobResult, Outcome
from accelci.worker.unpatched import Real

_TRACEBACK_BUDGET = 32 * 2**20
_MAX_FAILURES_OF_ONE_PHASE = 20
_MAX_NEEDS = 20  # that a reproduce command can name


class ResultRecorder:
    """The only writer of a job's cases and faults. It owns the tests that have no result yet."""

    def __init__(self, result: JobResult, listener: Listener, known_failures: KnownFailures) -> None:
        self.result = result
        self.emit = listener
        self.known_failures = known_failures
        self.origin = Real.monotonic()
        self._open: dict[tuple[str, str], tuple[Test, tuple[Attempt, ...]]] = {}
        self._phase_failures: dict[tuple[str, str], list[str]] = {}
        self._traceback_bytes = 0
        self._passed_dependencies: dict[tuple[str, str], dict[str, None]] = {}  # by suite and chain
        self.failures = 0
        self.round_seed: int | None = None  # under `--repeat`

    @property
    def known(self) -> int:
        """The number of cases that the job is known to have."""
        return len(self.result.cases) + len(self._open)

    @property
    def open_tests(self) -> list[Test]:
        return [test for test, _ in self._open.values()]

    def why_stopped(self, max_failures: int) -> str:
        """Say that the job has had as many failures as `-x` or `--maxfail` allow. Empty if it has not."""
        return f"the run was told to stop after {max_failures} failure(s)" * (
            0 < max_failures <= self.failures
        )

    def expect(self, tests: Iterable[Test]) -> None:
        self._open.update((test.key, (test, ())) for test in tests)

    def attempts_of(self, test: Test) -> tuple[Attempt, ...]:
        """Return the attempts of an open test that were followed by another."""
        return self._open[test.key][1]

    def note_retry(self, test: Test, attempt: Attempt) -> None:
        attempts = (*self.attempts_of(test), self._within_budget(attempt))
        self._open[test.key] = test, attempts
        self.emit(TryingAgain(test.kind.suite.name, test.name, len(attempts), attempt))

    def close(
        self,
        test: Test,
        outcome: Outcome,
        last: Attempt | None = None,
        reason: str = "",
        reports: tuple[str, ...] = (),
        known_failure: bool = False,
    ) -> Case:
        """Give an open test its one result."""
        _, attempts = self._open.pop(test.key)
        case = Case(
            kind=test.case_kind,
            suite=test.kind.suite.name,
            name=test.name,
            nproc=test.kind.nproc,
            outcome=outcome,
            reason=reason,
            attempts=(*attempts, self._within_budget(last)) if last else attempts,
            known_failure=known_failure,
            needs=self._note_dependency(test, outcome) if test.is_dependency else (),
        )
        return self.add(case, reports)

    def _note_dependency(self, test: Test, outcome: Outcome) -> tuple[str, ...]:
        """Return the tests that a failed one may depend on. Without them, pytest-dependency would skip it."""
        passed = self._passed_dependencies.setdefault((test.kind.suite.name, test.chain), {})
        if outcome in (Outcome.PASSED, Outcome.FLAKY):
            passed[test.name] = None
        if outcome not in FAILING or len(passed) > _MAX_NEEDS:
            return ()
        return tuple(itertools.takewhile(lambda name: name != test.name, passed))

    def abandon(self, test: Test, outcome: Outcome, reason: str) -> None:
        """Close a test that will not run. A failure stands if its retry never came."""
        earlier = self.attempts_of(test)
        if earlier and earlier[-1].outcome in FAILING:
            self.close(test, earlier[-1].outcome)
        else:
            self.close(test, outcome, reason=reason)

    def add(self, case: Case, reports: tuple[str, ...] = ()) -> Case:
        """Record a case, and return it as the known failures judge it."""
        case = judge_case(case)
        judged = case if case.known_failure else self.known_failures.judge(case)
        log.debug("result of %s x%d: %s", case.name, case.nproc, judged.outcome.value)
        if judged.outcome in FAILING:
            self.failures += 1
            judged.seed = self.round_seed
        self.result.cases.append(judged)
        self.emit(CaseFinished(judged, len(self.result.cases), self.known, reports))
        return judged

    def add_phase_failure(
        self, suite: str, name: str, attempt: Attempt, kind: CaseKind = CaseKind.SESSION
    ) -> None:
        """Record a failure outside the tests.

        If further processes have the same one, only their logs show it.
        """
        seen = self._phase_failures.setdefault((suite, name), [])
        message = attempt.failures[0].message
        if message not in seen and len(seen) < _MAX_FAILURES_OF_ONE_PHASE:
            seen.append(message)
            name += f" #{len(seen)}" if len(seen) > 1 else ""
            self.add(
                Case(kind=kind, suite=suite, name=name, nproc=0, outcome=attempt.outcome, attempts=(attempt,))
            )

    def explain(self, case: Case, reason: str, needs: Sequence[str]) -> None:
        """Add what reruns have shown to a failed case."""
        case.reason, case.needs = reason, tuple(needs) if len(needs) <= _MAX_NEEDS else ()
        self.emit(FailureExplained(case))

    def declare(self, suite: str, collected: Collected) -> None:
        """State what a suite's results must add up to."""
        self.result.collected = {**(self.result.collected or {}), suite: collected}

    def fault(self, fault: Fault) -> None:
        """Record a fault once. One that had been worked around can become fatal."""
        faults = self.result.faults
        if fault not in faults and replace(fault, fatal=True) not in faults:
            faults[:] = [*(each for each in faults if replace(each, fatal=True) != fault), fault]
            self.emit(FaultFound(fault))

    def _within_budget(self, attempt: Attempt) -> Attempt:
        self._traceback_bytes += sum(len(failure.detail) for failure in attempt.failures)
        if self._traceback_bytes < _TRACEBACK_BUDGET or not attempt.failures:
            return attempt
        return replace(attempt, failures=tuple(replace(f, detail=f.detail[-500:]) for f in attempt.failures))

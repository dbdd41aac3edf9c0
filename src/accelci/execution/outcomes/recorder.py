"""The job's result so far, and the announcement of each addition to it."""

import time
from collections.abc import Callable, Iterable

from accelci.events import CaseFinished, FaultFound, Listener
from accelci.execution.model.work import Test
from accelci.results import FAILING, Attempt, Case, CaseKind, Fault, JobResult, Outcome


class ResultRecorder:
    def __init__(self, result: JobResult, listener: Listener, judge: Callable[[Case], Case]) -> None:
        self.result = result
        self.emit = listener
        self.origin = time.monotonic()
        self.open: dict[Test, None] = {}
        self._judge = judge

    @property
    def known(self) -> int:
        return len(self.result.cases) + len(self.open)

    def add(self, case: Case, reports: tuple[str, ...] = ()) -> Case:
        judged = self._judge(case)
        self.result.cases.append(judged)
        self.emit(CaseFinished(judged, len(self.result.cases), self.known, reports))
        return judged

    def add_failure(self, suite: str, name: str, attempt: Attempt) -> None:
        """Of something around the tests: collection, start-up, shutdown."""
        kind = (
            CaseKind.SETUP
            if name == "(setup)"
            else CaseKind.SESSION
            if name == suite or name[0] == "("
            else CaseKind.COLLECTION
        )
        self.add(
            Case(kind=kind, suite=suite, name=name, nproc=0, outcome=attempt.outcome, attempts=(attempt,))
        )

    def fault(self, fault: Fault) -> None:
        if fault not in self.result.faults:
            self.result.faults.append(fault)
            self.emit(FaultFound(fault))

    def close(self, test: Test, outcome: Outcome, reason: str = "", reports: tuple[str, ...] = ()) -> Case:
        del self.open[test]
        for part in test.parts if outcome is not Outcome.INFRASTRUCTURE else ():
            self.add(part)
        suite, nproc = test.recipe.assignment.name, test.recipe.nproc
        case = Case(
            kind=CaseKind.LAUNCH if test.name == suite else CaseKind.TEST,
            suite=suite,
            name=test.name,
            nproc=nproc,
            outcome=outcome,
            reason=reason,
            attempts=test.attempts,
        )
        return self.add(case, reports)

    def abandon(self, tests: Iterable[Test], outcome: Outcome, reason: str) -> None:
        for test in [test for test in tests if not test.rehearsal]:
            # A failure stands if its retry never came.
            failed = [attempt.outcome for attempt in test.attempts[-1:] if attempt.outcome in FAILING]
            self.close(test, *((failed[0], "") if failed else (outcome, reason)))

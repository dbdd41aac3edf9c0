"""Decides what each attempt means for its test: a result, a retry, or a move to another device."""

from typing import NamedTuple

from msgspec.structs import replace

from accelci.events import TryingAgain
from accelci.execution.model.work import Test
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.scheduling.queue import TestQueue
from accelci.host.devices import Host
from accelci.results import FAILING, Attempt, Failure, Outcome

_TRACEBACK_BUDGET = 32 * 2**20


class Suspect(NamedTuple):
    """A failed attempt whose devices have not been looked at since."""

    test: Test
    attempt: Attempt
    reports: tuple[str, ...]


class RetryPolicy:
    def __init__(self, record: ResultRecorder, agenda: TestQueue, host: Host) -> None:
        self.suspects: list[Suspect] = []
        self._record = record
        self._agenda = agenda
        self._host = host
        self._traceback_bytes = 0

    def enter(self, tests: list[Test]) -> None:
        self._record.open.update(dict.fromkeys(tests))
        self._agenda.add(tests)

    def conclude(self, test: Test, attempt: Attempt, reason: str = "", reports: tuple[str, ...] = ()) -> None:
        if attempt.outcome in FAILING:
            self.suspects.append(Suspect(test, self._within_budget(attempt), reports))
            if self._host.is_cpu:  # nothing to ask, and -x should stop at once
                self.settle(self.suspects.pop())
            return
        flaky = attempt.outcome is Outcome.PASSED and any(a.outcome in FAILING for a in test.attempts)
        test.attempts += (attempt,)
        self._record.close(test, Outcome.FLAKY if flaky else attempt.outcome, reason, reports)

    def settle(self, suspect: Suspect, host_is_down: str = "") -> None:
        test, attempt, reports = suspect
        suite = test.recipe.assignment.suite
        bad = [d for d in self._host.devices if d.id in attempt.devices and d.key in self._host.bad]
        if host_is_down:
            test.attempts += (replace(attempt, outcome=Outcome.INFRASTRUCTURE),)
            self._record.close(test, Outcome.INFRASTRUCTURE, host_is_down)
        elif bad and not test.moved:
            test.moved = True
            self._again(test, replace(attempt, outcome=Outcome.INFRASTRUCTURE))
        elif bad:
            blame = Failure(message=f"{self._host.label(bad[0])} is the second to go bad under this test")
            self._fail(test, replace(attempt, failures=(*attempt.failures, blame)), ())
        elif sum(a.outcome in FAILING for a in test.attempts) < max(test.retries, suite.retries):
            self._again(test, attempt)
        else:
            self._fail(test, attempt, reports)

    def note_retry(self, test: Test, attempt: Attempt) -> None:
        test.attempts += (attempt,)
        self._record.emit(TryingAgain(test.recipe.assignment.name, test.name, len(test.attempts), attempt))

    def _again(self, test: Test, attempt: Attempt) -> None:
        self.note_retry(test, attempt)
        test.recipe = test.recipe._replace(fresh=True)
        self._agenda.add([test], first=True)

    def _fail(self, test: Test, attempt: Attempt, reports: tuple[str, ...]) -> None:
        test.attempts += (attempt,)
        assignment = test.recipe.assignment
        assignment.failures += self._record.close(test, attempt.outcome, "", reports).outcome in FAILING
        if 0 < assignment.maxfail <= assignment.failures:
            assignment.stopped = f"pytest was told to stop after {assignment.maxfail} failure(s)"

    def _within_budget(self, attempt: Attempt) -> Attempt:
        self._traceback_bytes += sum(len(failure.detail) for failure in attempt.failures)
        if self._traceback_bytes < _TRACEBACK_BUDGET:
            return attempt
        return replace(
            attempt, failures=tuple(replace(f, detail=f.detail[-500:]) for f in attempt.failures[:2])
        )
